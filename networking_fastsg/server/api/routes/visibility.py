"""Decides what the caller of one of our own routes may see, by Neutron's own rules."""

from collections.abc import Collection
from typing import Any

from neutron_lib import exceptions
from neutron_lib.plugins import directory

from networking_fastsg.server.api import policies
from networking_fastsg.server.compat.rest import SecurityGroupNotFound, policy

_OWNERSHIP = ("id", "project_id", "tenant_id", "shared")


def group(context: Any, group_id: str, fields: Collection[str] = ()) -> dict[str, Any]:
    """Takes the two steps of ``GET /security-groups/{id}``, with one answer for both refusals."""
    found: dict[str, Any] = directory.get_plugin().get_security_group(
        context, group_id, fields=[*_OWNERSHIP, *fields]
    )
    if not policy.check(context, "get_security_group", found):
        raise SecurityGroupNotFound(id=group_id)
    return found


def readable_groups(context: Any, group_ids: Collection[str]) -> set[str]:
    return set(groups(context, group_ids))


def groups(context: Any, ids: Collection[str], fields: Collection[str] = ()) -> dict[str, Any]:
    """Returns, by id, those of the groups that the caller may read."""
    if not ids:
        return {}
    found = directory.get_plugin().get_security_groups(
        context, filters={"id": list(ids)}, fields=[*_OWNERSHIP, *fields]
    )
    return {it["id"]: it for it in found if policy.check(context, "get_security_group", it)}


def own_port(context: Any, port_id: str) -> dict[str, Any]:
    """Refuses another project's port on the caller's network too, though Neutron would show it."""
    port: dict[str, Any] = directory.get_plugin().get_port(context, port_id)
    if not policy.check(context, policies.GET_VERDICT, port):
        raise exceptions.PortNotFound(port_id=port_id)
    return port
