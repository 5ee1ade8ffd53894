"""What the API tells of the objects that a release has stored."""

import json
from collections.abc import Collection
from typing import Any

from tests.fixtures.rest import Caller

_KINDS = ("security_group", "security_group_rule", "address_group", "port")
# Attributes that the last release does not have.
_NEW = ("provider_quarantine", "provider_servers")


class Stored:
    """The objects that exist when this is made."""

    def __init__(self, admin: Caller, tenant: Caller) -> None:
        self._callers = admin, tenant
        self._ids = {kind: [found["id"] for found in admin.find(kind)] for kind in _KINDS}
        assert all(self._ids.values())

    def replies(self, without: Collection[str] = ()) -> dict[str, Any]:
        """To an admin and to the tenant."""
        return {
            f"{kind} {found['id']} for {caller.project}": _comparable(found, (*without, *_NEW))
            for caller in self._callers
            for kind, ids in self._ids.items()
            for found in caller.find(kind, id=ids)
        }


def _comparable(value: Any, without: Collection[str]) -> Any:
    """Neutron's lists have no order."""
    if isinstance(value, dict):
        return {k: _comparable(v, without) for k, v in sorted(value.items()) if k not in without}
    if isinstance(value, list):
        return sorted((_comparable(item, without) for item in value), key=json.dumps)
    return value
