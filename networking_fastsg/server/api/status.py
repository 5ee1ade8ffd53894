"""Answers "is it applied?" for a group, and "is anything stuck?" for the publisher."""

from typing import Any

from neutron_lib.plugins import directory

from networking_fastsg.server.api import policies
from networking_fastsg.server.compat.rest import SecurityGroupNotFound, policy
from networking_fastsg.server.publishing import status

ALIAS = "security-group-status"


def of_group(context: Any, security_group_id: str) -> dict[str, Any]:
    group = _visible_group(context, security_group_id)
    found = status.group_status(group["id"])
    hosts = {
        "applied": found.applied,
        "pending": found.pending,
        "failed": found.failed,
        "unknown": found.unknown,
    }
    reply = {
        "security_group_id": group["id"],
        "status": _summary(found),
        "unpublished": found.unpublished,
        "causes": found.causes,
        "counts": {state: len(names) for state, names in hosts.items()},
    }
    if policy.check(context, policies.GET_STATUS_HOSTS, group):
        reply["hosts"] = hosts
    return {"security_group_status": reply}


def of_publisher(context: Any) -> dict[str, Any]:
    policy.enforce(context, policies.GET_PUBLISHER, {})
    return {"security_group_publisher": status.of_publisher()}


def _visible_group(context: Any, group_id: str) -> dict[str, Any]:
    """The two steps of ``GET /security-groups/{id}``, with one answer for both refusals."""
    group: dict[str, Any] = directory.get_plugin().get_security_group(
        context, group_id, fields=["id", "project_id", "tenant_id", "shared"]
    )
    if not policy.check(context, "get_security_group", group):
        raise SecurityGroupNotFound(id=group_id)
    return group


def _summary(found: status.GroupStatus) -> str:
    if found.failed or found.causes:
        return "failed"
    if found.pending or found.unpublished:
        return "pending"
    return "unknown" if found.unknown else "applied"
