"""Shows on ports the provider groups that apply to them, at one query for a whole request.

A resource extender would run once a port, and for every port that Neutron handles internally.
"""

from collections.abc import Sequence
from typing import Any

from neutron_lib.db import api as db_api

from networking_fastsg.server.api.definitions.provider_priority import PRIORITY_GROUPS
from networking_fastsg.server.api.definitions.provider_scope import PROVIDER_GROUPS
from networking_fastsg.server.compat import core_plugin
from networking_fastsg.server.db import coverage

_SHOWN = frozenset({PROVIDER_GROUPS, PRIORITY_GROUPS})


def register() -> None:
    for method in ("get_port", "get_ports"):
        core_plugin.wrap(method, _read)
    for method in ("create_port", "create_port_bulk", "update_port"):
        core_plugin.wrap(method, _with_groups)


def _read(original: core_plugin.Method, context: Any, *args: Any, **kwargs: Any) -> Any:
    fields = kwargs.get("fields")
    if not core_plugin.is_api_read(kwargs) or (fields and _SHOWN.isdisjoint(fields)):
        return original(context, *args, **kwargs)
    if fields:
        # The API drops the fields that the caller did not ask for.
        kwargs["fields"] = [*fields, *coverage.NEEDED_FIELDS]
    return _with_groups(original, context, *args, **kwargs)


def _with_groups(original: core_plugin.Method, context: Any, *args: Any, **kwargs: Any) -> Any:
    reply = original(context, *args, **kwargs)
    _add_groups(context, reply if isinstance(reply, list) else [reply])
    return reply


def _add_groups(context: Any, ports: Sequence[dict[str, Any]]) -> None:
    if not ports:
        return
    with db_api.CONTEXT_READER.using(context) as session:
        found = coverage.of_ports(session, ports)
    for port, covering in zip(ports, found, strict=True):
        port[PROVIDER_GROUPS], port[PRIORITY_GROUPS] = covering.plain, covering.enforcing
