"""Answers "which rules apply to this port, in what order, and does its host have them?"."""

import contextlib
from typing import Any

from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.utils import net

from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import MATCH_FIELDS
from networking_fastsg.server import waiting
from networking_fastsg.server.api import policies
from networking_fastsg.server.api.routes import parameters, visibility
from networking_fastsg.server.compat.rest import policy
from networking_fastsg.server.db import coverage
from networking_fastsg.server.entries import store
from networking_fastsg.server.status import on_host

ALIAS = "security-group-effective-rules"

_RULES = "security_group_rules"
_RULE_FIELDS = ("id", "description", *MATCH_FIELDS)


def of_port(request: Any) -> dict[str, Any]:
    context = request.context
    asked = parameters.single(request, ["port_id"], ["port_id"])
    port = visibility.own_port(context, asked["port_id"])
    with store.transaction() as db:
        [covered] = coverage.of_ports(db, [port])
    in_detail = policy.check(context, policies.GET_VERDICT_DETAILS, port)
    ranks = {it: rank for it, rank in covered.ranked.items() if rank.enforces or in_detail}
    attached = [] if net.is_port_trusted(port) else sorted(map(folded, port["security_groups"]))
    applying = dict.fromkeys([*ranks, *covered.plain], "scope")
    applying |= dict.fromkeys(attached, "attachment")
    groups = visibility.groups(context, applying, ["name", "provider_class", _RULES])
    is_up = port["status"] == constants.PORT_STATUS_ACTIVE
    with contextlib.ExitStack() as stack:
        wait = waiting.FOR_HOSTS.wait(context)
        states = on_host.states(
            port.get(portbindings.HOST_ID) or "",
            groups,
            applying if is_up else ranks,
            lambda: stack.enter_context(wait),
        )

    def describe(group_id: str) -> dict[str, Any]:
        group, rank = groups.get(group_id, {}), ranks.get(group_id, Rank())
        return {
            "id": group_id,
            "name": group.get("name"),
            "readable": bool(group),
            "applies_by": applying[group_id],
            "on_host": states.get(group_id),
            "provider_class": group.get("provider_class"),
            "provider_action": rank.action,
            "provider_priority": rank.priority,
            "provider_mode": rank.mode,
            _RULES: [{key: it.get(key) for key in _RULE_FIELDS} for it in group.get(_RULES, ())],
        }

    reply = {
        "port_id": port["id"],
        "filtered": coverage.is_filtered(port),
        "quarantined": bool(covered.quarantines),
        "security_groups": list(map(describe, applying)),
    }
    return {"security_group_effective_rules": parameters.with_fields(request, reply)}
