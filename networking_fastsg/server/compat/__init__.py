"""Holds every name of Neutron's that the server side wraps, or that is not in neutron-lib.

Keep this file free of imports, for the reason that ``server/api/__init__.py`` gives.
"""

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes a method through `wrapper`, whose first argument is the original."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)
