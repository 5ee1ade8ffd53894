"""Answers "why does this packet pass this port, or not?", with only what the caller may know."""

import functools
from typing import Any

from neutron_lib.api.definitions import portbindings

from networking_fastsg.model.health import HostAnswer, verdict_of
from networking_fastsg.pipeline import misses
from networking_fastsg.pipeline.connection_limits import LIMIT_TEXT
from networking_fastsg.pipeline.explain import explain
from networking_fastsg.pipeline.matching import Match
from networking_fastsg.pipeline.packet import PARAMETERS, BadParameter, Packet, PortAddresses
from networking_fastsg.pipeline.views import Reason
from networking_fastsg.server.api import errors, parameters, policies, visibility
from networking_fastsg.server.compat.rest import policy
from networking_fastsg.server.diagnosis import asking, ports

ALIAS = "security-group-diagnosis"

_REQUIRED = ("port_id", "direction", "peer", "protocol")
_MOST_RULES = 20
_MOST_MISSES = 3
_MOST_NOTES = 10
# In place of a text that would name what the caller cannot read.
_DISCREET = {
    Reason.RULE: "a rule allows it",
    Reason.DENY: "a provider group denies it",
    Reason.NO_RULE: "no rule allows it",
}


def of_packet(request: Any) -> dict[str, Any]:
    context = request.context
    asked = parameters.single(request, {"port_id", *PARAMETERS}, _REQUIRED)
    port = visibility.own_port(context, asked.pop("port_id"))
    addresses = PortAddresses.of(
        port | {"fixed_ips": [it["ip_address"] for it in port["fixed_ips"]]}
    )
    try:
        packet = Packet.parse(asked, addresses)
    except BadParameter as error:
        raise errors.BadParameter(name=error.name, reason=error) from None

    in_detail = policy.check(context, policies.GET_VERDICT_DETAILS, port)
    view = ports.view_of(port, packet, with_audit=in_detail)
    explanation = explain(view, addresses, packet)
    group_ids = [it.id for it in view.groups] + [it.group.id for it in view.ranked]
    readable = set(group_ids) if in_detail else visibility.readable_groups(context, group_ids)
    text, notes = explanation.text, list(explanation.notes[:_MOST_NOTES])
    if not readable.issuperset(group_ids):
        text, notes = _DISCREET.get(explanation.reason, text), []
    if not port["admin_state_up"]:
        notes.append("the port is disabled, and passes nothing whatever its rules say")

    show = functools.partial(_rule, in_detail=in_detail)
    own = view._replace(groups=[it for it in view.groups if it.id in readable])
    near = misses.nearest(own, packet, _MOST_MISSES) if explanation.reason is Reason.NO_RULE else []
    host = port.get(portbindings.HOST_ID) or ""
    said = asking.ask(host, port["id"], asked)
    verdict, reason = verdict_of(explanation.allowed), explanation.reason
    # Only the host knows how full its connection table is.
    if explanation.allowed and said.reason == Reason.CONNECTION_LIMIT:
        verdict, reason, text = said.verdict, Reason.CONNECTION_LIMIT, LIMIT_TEXT
    reply = {
        "port_id": port["id"],
        "direction": packet.direction,
        "packet": str(packet),
        "verdict": verdict,
        "reason": reason,
        "text": text,
        "rules": [show(it) for it in explanation.matches if it.group in readable][:_MOST_RULES],
        "near_misses": [show(it.match) | {"differs_in": it.differs_in} for it in near],
        "notes": notes,
        "host": _host(said, verdict) | ({"name": host or None} if in_detail else {}),
    }
    return {"security_group_verdict": parameters.with_fields(request, reply)}


def _rule(match: Match, in_detail: bool) -> dict[str, Any]:
    rule = {"id": match.rule, "security_group_id": match.group, "text": match.rule_text}
    details = {"member": match.member, "member_address": match.member_address}
    return rule | {"group_kind": match.group_kind} | (details if in_detail else {})


def _host(said: HostAnswer, verdict: str) -> dict[str, Any]:
    if not said.verdict:
        return {"answer": "silent", "cause": said.reason}
    answer = "same" if said.verdict == verdict else "different"
    return {"answer": answer, "verdict": said.verdict, "reason": said.reason}
