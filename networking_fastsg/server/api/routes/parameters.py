"""Reads the query string of our own routes."""

from collections.abc import Collection, Mapping
from typing import Any

from networking_fastsg.server.api import errors

_LONGEST = 255


def every(request: Any, known: Collection[str]) -> dict[str, list[str]]:
    """Returns the values of every parameter but ``fields``, which any route takes."""
    given = _given(request)
    given.pop("fields", None)
    for name, values in given.items():
        if name not in known:
            reason = f"there is no such parameter; use {', '.join(sorted(known))}"
            raise errors.BadParameter(name=name[:_LONGEST], reason=reason)
        _require_plain(name, values)
    return given


def optional(request: Any, name: str) -> str:
    """Reads one parameter of a route that ignores those that it does not know."""
    try:
        values = _given(request).get(name, [""])
    except errors.BadParameter:
        return ""
    _require_plain(name, values)
    return values[-1]


def single(request: Any, known: Collection[str], required: Collection[str] = ()) -> dict[str, str]:
    """Reads parameters that have one value each. An empty value counts as left out."""
    given = every(request, known)
    for name, values in given.items():
        if len(values) > 1:
            raise errors.BadParameter(name=name, reason="it is given more than once")
    found = {name: value for name, [value] in given.items() if value}
    for name in required:
        if name not in found:
            raise errors.BadParameter(name=name, reason="it is required")
    return found


def with_fields(request: Any, item: Mapping[str, Any]) -> dict[str, Any]:
    wanted = set(filter(None, request.GET.getall("fields")))
    return {name: value for name, value in item.items() if not wanted or name in wanted}


def _given(request: Any) -> dict[str, list[str]]:
    try:
        return dict(request.GET.dict_of_lists())
    except UnicodeDecodeError:
        raise errors.BadParameter(name="the query", reason="it is not UTF-8") from None


def _require_plain(name: str, values: Collection[str]) -> None:
    """A database refuses to compare its text with a character that it cannot hold."""
    if any(len(it) > _LONGEST or max(it, default="") > "\uffff" for it in values):
        raise errors.BadParameter(name=name, reason="it is too long, or has an odd character")
