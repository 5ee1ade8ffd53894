"""Steps in around public methods of the core plugin, where Neutron has no event that would do."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from neutron_lib.plugins import directory

Method = Callable[..., Any]

# CPython maps and unmaps a block of its stack for every call that crosses the end of one, and our
# frames can move a hot loop of Neutron's onto that edge: adding a rule took three times as long.
# A frame of this many slots gets a block of its own, with room for all the calls below it.
_FRAME_SLOTS = 8_200


def wrap(method: str, wrapper: Method) -> None:
    """From now on ``wrapper`` is called instead, with the original before its arguments."""
    plugin = directory.get_plugin()
    original = getattr(plugin, method)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.__code__ = wrapped.__code__.replace(co_stacksize=_FRAME_SLOTS)  # type: ignore[attr-defined]
    setattr(plugin, method, wrapped)


def is_api_read(keywords: Mapping[str, Any]) -> bool:
    """The REST controllers always name ``fields``. Neutron's own callers seldom do."""
    return "fields" in keywords
