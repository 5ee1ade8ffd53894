"""Shows a request before Neutron validates it, which no event does."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from neutron.api.v2.base import Controller

# A check takes the context, the resource's name, and the request's items that are objects.
Check = Callable[[Any, str, Sequence[Mapping[str, Any]]], None]

# Each check is listed with whether it sees updates too.
_checks: dict[Check, bool] = {}


def precede(check: Check, updates_too: bool = False) -> None:
    """Neutron then validates a bulk item by item, so the check also sees each item alone."""
    _checks[check] = updates_too
    original = inspect.unwrap(Controller.prepare_request_body)

    @functools.wraps(original)
    def prepare(
        context: Any, body: Any, is_create: bool, resource: str, *args: Any, **kwargs: Any
    ) -> Any:
        for each, sees_updates in _checks.items():
            if (is_create or sees_updates) and isinstance(body, dict):
                each(context, resource, _items(body, resource))
        return original(context, body, is_create, resource, *args, **kwargs)

    Controller.prepare_request_body = staticmethod(prepare)


def _items(body: Mapping[str, Any], resource: str) -> list[Mapping[str, Any]]:
    """An item of a bulk may be wrapped as a single one is."""
    given = body.get(f"{resource}s", [body.get(resource)])
    objects = [it for it in given if isinstance(it, dict)] if isinstance(given, list) else []
    return [item for it in objects if isinstance(item := it.get(resource, it), dict)]
