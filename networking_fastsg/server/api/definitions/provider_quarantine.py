"""The API extension that marks the groups of a quarantine, as a neutron-lib API definition."""

import re
from collections.abc import Callable
from typing import Any

from neutron_lib import exceptions
from neutron_lib.api import converters

from networking_fastsg.model import limits
from networking_fastsg.server.api.definitions import provider_class, provider_priority
from networking_fastsg.server.api.definitions.provider_scope import ADMIN_WRITES

QUARANTINE = "provider_quarantine"
SERVERS = "provider_servers"
ADD_SERVERS = "provider_servers_add"
REMOVE_SERVERS = "provider_servers_remove"

ALIAS = "security-group-provider-quarantine"
NAME = "Security group provider quarantine"
DESCRIPTION = "Lets a provider security group cut ports and servers off, or keep a way in to them."
UPDATED_TIMESTAMP = "2026-12-30T00:00:00-00:00"
REQUIRED_EXTENSIONS = [provider_priority.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []

_SERVER_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def _server_ids(name: str) -> Callable[[object], list[str]]:
    def convert(value: object) -> list[str]:
        if value is None:
            return []
        if not isinstance(value, list) or len(value) > limits.MAX_PORTS_PER_SCOPE:
            raise exceptions.InvalidInput(
                error_message=f"{name} must be a list of at most {limits.MAX_PORTS_PER_SCOPE} ids"
            )
        for item in value:
            if not (isinstance(item, str) and _SERVER_ID.fullmatch(item)):
                raise exceptions.InvalidInput(
                    error_message=f"{item!r:.100} in {name} is not a server's id"
                )
        return sorted({item.lower() for item in value})

    return convert


def _list_of_servers(name: str, **traits: bool) -> dict[str, Any]:
    return {**ADMIN_WRITES, "default": [], "convert_to": _server_ids(name), **traits}


RESOURCE_ATTRIBUTE_MAP: dict[str, dict[str, dict[str, Any]]] = {
    provider_class.GROUPS: {
        QUARANTINE: {
            **ADMIN_WRITES,
            "default": None,
            "convert_to": converters.convert_to_boolean_if_not_none,
            "is_filter": True,
        },
        SERVERS: _list_of_servers(SERVERS),
        ADD_SERVERS: _list_of_servers(ADD_SERVERS, allow_post=False, is_visible=False),
        REMOVE_SERVERS: _list_of_servers(REMOVE_SERVERS, allow_post=False, is_visible=False),
    },
}
SUB_RESOURCE_ATTRIBUTE_MAP = None
