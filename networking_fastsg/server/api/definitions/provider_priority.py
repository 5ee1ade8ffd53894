"""The API extension that lets a provider group block, as a neutron-lib API definition."""

import enum
from collections.abc import Callable
from typing import Any

from neutron_lib import exceptions
from oslo_utils import uuidutils

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import LOWEST_PRIORITY, Action, Mode
from networking_fastsg.server.api.definitions import provider_class, provider_scope
from networking_fastsg.server.api.definitions.provider_scope import ADMIN_WRITES

ACTION = "provider_action"
PRIORITY = "provider_priority"
MODE = "provider_mode"
PORTS = "provider_ports"
ADD_PORTS = "provider_ports_add"
REMOVE_PORTS = "provider_ports_remove"
PRIORITY_GROUPS = "provider_priority_groups"

ALIAS = "security-group-provider-priority"
NAME = "Security group provider priority"
DESCRIPTION = "Lets a provider security group deny, pass or allow ahead of a port's own groups."
UPDATED_TIMESTAMP = "2026-12-26T00:00:00-00:00"
REQUIRED_EXTENSIONS = [provider_scope.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []


def _invalid(name: str, expected: str, value: object) -> Exception:
    error: Exception = exceptions.InvalidInput(
        error_message=f"{name} must be {expected}, not {value!r:.100}"
    )
    return error


def _one_of(name: str, choices: type[enum.StrEnum]) -> Callable[[object], object]:
    def convert(value: object) -> object:
        if value not in list(choices):
            raise _invalid(name, " or ".join(repr(it.value) for it in choices), value)
        return value

    return convert


def _priority(value: object) -> int | None:
    if value in (None, ""):
        return None
    if str(value) not in map(str, range(LOWEST_PRIORITY + 1)):
        raise _invalid(PRIORITY, f"a whole number from 0 to {LOWEST_PRIORITY}, or null", value)
    return int(str(value))


def _port_ids(name: str) -> Callable[[object], list[str]]:
    def convert(value: object) -> list[str]:
        if value is None:
            return []
        if not isinstance(value, list) or len(value) > limits.MAX_PORTS_PER_SCOPE:
            raise _invalid(name, f"a list of at most {limits.MAX_PORTS_PER_SCOPE} port ids", value)
        ids = [folded(it) if isinstance(it, str) else "" for it in value]
        for typed, plain in zip(value, ids, strict=True):
            if not (plain.isascii() and uuidutils.is_uuid_like(plain)):
                raise _invalid(f"each item of {name}", "a port's id", typed)
        return sorted(set(ids))

    return convert


def _change_of_ports(name: str) -> dict[str, Any]:
    only_written = {"allow_post": False, "is_visible": False}
    return {**ADMIN_WRITES, **only_written, "default": [], "convert_to": _port_ids(name)}


RESOURCE_ATTRIBUTE_MAP: dict[str, dict[str, dict[str, Any]]] = {
    provider_class.GROUPS: {
        ACTION: {
            **ADMIN_WRITES,
            "default": Action.ALLOW.value,
            "convert_to": _one_of(ACTION, Action),
            "is_filter": True,
        },
        PRIORITY: {**ADMIN_WRITES, "default": None, "convert_to": _priority},
        MODE: {
            **ADMIN_WRITES,
            "default": Mode.ENFORCE.value,
            "convert_to": _one_of(MODE, Mode),
            "is_filter": True,
        },
        PORTS: {**ADMIN_WRITES, "default": [], "convert_to": _port_ids(PORTS)},
        ADD_PORTS: _change_of_ports(ADD_PORTS),
        REMOVE_PORTS: _change_of_ports(REMOVE_PORTS),
    },
    "ports": {
        PRIORITY_GROUPS: {
            "allow_post": False,
            "allow_put": False,
            "default": [],
            "is_visible": True,
        },
    },
}
SUB_RESOURCE_ATTRIBUTE_MAP = None
