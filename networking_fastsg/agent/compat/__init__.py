"""Holds every use of a private Neutron name. `contract` lists them and checks them at start-up."""

from collections.abc import Callable
from typing import Any


def wrap(target: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes one object's method through `wrapper`, whose first argument is the original."""
    original = getattr(target, name)
    setattr(target, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
