"""Answers "is it applied?" for a group, and "is anything stuck?" for the publisher."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from neutron_lib.api.definitions import portbindings

from networking_fastsg.model.ids import folded
from networking_fastsg.server import waiting
from networking_fastsg.server.api import errors, policies
from networking_fastsg.server.api.routes import parameters, visibility
from networking_fastsg.server.compat.rest import policy
from networking_fastsg.server.status import applied

ALIAS = "security-group-status"

_GROUP, _MOST_GROUPS = "security_group_id", 50


def of_group(request: Any, security_group_id: str) -> dict[str, Any]:
    context = request.context
    group = visibility.group(context, security_group_id)
    port_id = parameters.optional(request, "port_id")
    port = port_id and visibility.own_port(context, port_id)
    with contextlib.ExitStack() as stack:
        wait = waiting.FOR_HOSTS.wait(context)
        found = applied.group_status(group["id"], lambda: stack.enter_context(wait))
    hosts, reply = _hosts(found), _described(group["id"], found)
    if policy.check(context, policies.GET_STATUS_HOSTS, group):
        reply["hosts"] = hosts
    if port:
        reply["port_host"] = _state_of(port.get(portbindings.HOST_ID), hosts, found.unpublished)
    return {"security_group_status": reply}


def of_groups(request: Any) -> dict[str, Any]:
    """Leaves out the groups that the caller cannot see."""
    policy.enforce(request.context, policies.GET_STATUSES, {})
    asked = set(parameters.every(request, [_GROUP]).get(_GROUP, ()))
    if not 0 < len(asked) <= _MOST_GROUPS:
        raise errors.BadParameter(name=_GROUP, reason=f"give it 1 to {_MOST_GROUPS} times")
    found = applied.group_statuses(visibility.readable_groups(request.context, asked))
    return {"security_group_statuses": [_described(*it) for it in sorted(found.items())]}


def of_publisher(request: Any) -> dict[str, Any]:
    policy.enforce(request.context, policies.GET_PUBLISHER, {})
    return {"security_group_publisher": applied.of_publisher()}


def _hosts(found: applied.GroupStatus) -> dict[str, Collection[str]]:
    return {it: getattr(found, it) for it in ("applied", "pending", "failed", "unknown")}


def _described(group_id: str, found: applied.GroupStatus) -> dict[str, Any]:
    return {
        "security_group_id": group_id,
        "status": _summary(found),
        "unpublished": found.unpublished,
        "causes": found.causes,
        "counts": {state: len(names) for state, names in _hosts(found).items()},
    }


def _state_of(host: str | None, hosts: Mapping[str, Collection[str]], unpublished: bool) -> str:
    for state, names in hosts.items():
        if folded(host or "") in map(folded, names):
            return "pending" if unpublished and state == "applied" else state
    return "absent" if host else "unbound"


def _summary(found: applied.GroupStatus) -> str:
    if found.failed or found.causes:
        return "failed"
    if found.pending or found.unpublished:
        return "pending"
    return "unknown" if found.unknown else "applied"
