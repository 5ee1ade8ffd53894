"""Steps in around public methods of the core plugin, where Neutron has no event that would do."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from neutron_lib.plugins import directory

Method = Callable[..., Any]


def wrap(method: str, wrapper: Method) -> None:
    """From now on ``wrapper`` is called instead, with the original before its arguments."""
    plugin = directory.get_plugin()
    original = getattr(plugin, method)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(plugin, method, wrapped)


def is_api_read(keywords: Mapping[str, Any]) -> bool:
    """The REST controllers always name ``fields``. Neutron's own callers seldom do."""
    return "fields" in keywords
