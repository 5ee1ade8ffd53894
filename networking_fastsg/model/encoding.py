"""Turns any RPC message into plain JSON values and back, by the annotations of its fields.

A message is a dataclass or a named tuple. A reader ignores the keys that it does not know, and a
field with a default may be missing, so a minor RPC version can add fields.

A library could do this, but fastsg installs beside Neutron without any dependency of its own.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from networking_fastsg.model.sets import kind_of

_T = TypeVar("_T")
Wire = dict[str, Any]


class MalformedMessage(ValueError):
    pass


class AsText(NamedTuple):
    """Annotates a field that travels as a string. `read` raises ValueError for a bad one."""

    what: str
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _set_name(name: str) -> str:
    kind_of(name)
    return name


SetName = Annotated[str, AsText("the name of a set", str, _set_name)]
Digest = Annotated[int, AsText("a digest", "{:x}".format, functools.partial(int, base=16))]
# Entries travel as one string, a line each, because oslo.messaging walks every item of a list.
Entries = Annotated[
    Sequence[str], AsText("entries", "\n".join, lambda text: text.split("\n") if text else [])
]


class _Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def encode(message: Any) -> Wire:
    kind: Any = type(message)
    wire: Wire = _codec(kind).encode(message)
    return wire


def decode(kind: type[_T], wire: object) -> _T:
    """Raises MalformedMessage, which names the field at fault."""
    message: _T = _codec(typing.cast(Any, kind)).decode(wire)
    return message


@functools.cache
def _codec(kind: Any) -> _Codec:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _Codec(arguments[1].write, functools.partial(_read_text, arguments[1]))
    if origin is Mapping:
        key, value = map(_codec, arguments)
        return _Codec(
            lambda items: {key.encode(k): value.encode(v) for k, v in items.items()},
            lambda wire: {key.decode(k): value.decode(v) for k, v in _checked(dict, wire).items()},
        )
    if origin in (Sequence, Collection):
        item, container = _codec(arguments[0]), tuple if origin is Sequence else frozenset
        return _Codec(
            lambda items: list(map(item.encode, items)),
            lambda wire: container(map(item.decode, _checked(list, wire))),
        )
    if kind in (str, int, bool, object):
        return _Codec(lambda value: value, functools.partial(_checked, kind))
    return _message_codec(kind)


def _message_codec(kind: Any) -> _Codec:
    parameters = inspect.signature(kind).parameters
    annotations = typing.get_type_hints(kind, include_extras=True)
    fields = {name: _codec(annotations[name]) for name in parameters}

    def read(wire: object) -> Any:
        given, values = _checked(dict, wire), {}
        for name, field in fields.items():
            if name in given or parameters[name].default is inspect.Parameter.empty:
                try:
                    values[name] = field.decode(given.get(name))
                except MalformedMessage as error:
                    raise MalformedMessage(f"{name}: {error}") from None
        return kind(**values)

    return _Codec(
        lambda it: {name: f.encode(getattr(it, name)) for name, f in fields.items()}, read
    )


def _read_text(form: AsText, wire: object) -> Any:
    text = _checked(str, wire)
    try:
        return form.read(text)
    except ValueError:
        raise MalformedMessage(f"{text!r:.100} is not {form.what}") from None


def _checked(kind: type[_T], wire: object) -> _T:
    if not isinstance(wire, kind):
        expected = "a mapping" if kind is dict else kind.__name__
        raise MalformedMessage(f"expected {expected}, got {type(wire).__name__}")
    return wire
