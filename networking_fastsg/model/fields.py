"""Reads the fields of a message from the wire.

Entries travel as one string, a line each: oslo.messaging walks every item of a list. Readers
ignore keys that they do not know, so a minor RPC version may add some.
"""

from typing import Any, TypeVar

from networking_fastsg.model.sets import kind_of

_T = TypeVar("_T")
Wire = dict[str, Any]


class MalformedMessage(ValueError):
    pass


def value(wire: object, key: str, kind: type[_T]) -> _T:
    if not isinstance(wire, dict):
        raise MalformedMessage(f"expected a mapping, got {type(wire).__name__}")
    found = wire.get(key)
    if not isinstance(found, kind):
        raise MalformedMessage(f"{key!r} is missing or is not of type {kind.__name__}")
    return found


def mapping(wire: object, key: str, kind: type[_T]) -> dict[str, _T]:
    found = value(wire, key, dict)
    if not all(isinstance(item, kind) for item in found.values()):
        raise MalformedMessage(f"{key!r} has a value that is not of type {kind.__name__}")
    return found


def by_set(wire: object, key: str, kind: type[_T]) -> dict[str, _T]:
    return {set_name(name): item for name, item in mapping(wire, key, kind).items()}


def strings(wire: object, key: str) -> tuple[str, ...]:
    items = value(wire, key, list)
    if not all(isinstance(item, str) for item in items):
        raise MalformedMessage(f"{key!r} has an item that is not a string")
    return tuple(items)


def lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def digest(text: str) -> int:
    try:
        return int(text, 16)
    except ValueError:
        raise MalformedMessage(f"{text!r} is not a digest") from None


def digests(wire: object, key: str) -> dict[str, int]:
    return {name: digest(text) for name, text in by_set(wire, key, str).items()}


def set_name(name: str) -> str:
    try:
        kind_of(name)
    except ValueError:
        raise MalformedMessage(f"{name!r} is not the name of a set") from None
    return name
