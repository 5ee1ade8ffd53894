"""Answers "why does this packet pass this port, or not?", with only what the caller may know."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from networking_fastsg.model.health import HostAnswer, verdict_of
from networking_fastsg.model.packet import (
    DISCOVERY_HOP_LIMIT,
    PARAMETERS,
    BadParameter,
    Packet,
    PortAddresses,
)
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.sets import source_of
from networking_fastsg.pipeline.connection_limits import LIMIT_TEXT
from networking_fastsg.pipeline.explain import near_misses, unknowns
from networking_fastsg.pipeline.explain.matching import Match
from networking_fastsg.pipeline.explain.verdicts import explain
from networking_fastsg.pipeline.explain.views import PortView, Reason
from networking_fastsg.server.api import errors, policies
from networking_fastsg.server.api.routes import parameters, visibility
from networking_fastsg.server.compat.rest import policy
from networking_fastsg.server.diagnosis import host_queries, labels, ports

ALIAS = "security-group-diagnosis"

_REQUIRED = ("port_id", "direction", "peer", "protocol")
_MOST_RULES = 20
_MOST_MISSES = 3
_MOST_NOTES = 10
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These stand in for a text that would name what the caller cannot read.
_TEXTS_WITHOUT_IDS = {
    Reason.RULE: "a rule allows it",
    Reason.DENY: "a provider group denies it",
    Reason.NO_RULE: "no rule allows it",
}
_HOST_UNKNOWNS: dict[str, str] = {
    Reason.INHERITED: "The host does not know, since flows from before its agent started decide",
    Reason.PENDING: "The host does not know, since it is in the middle of a change",
}
_DISABLED = "disabled"
_DISABLED_TEXT = "the port is disabled, and passes nothing whatever its rules say"


class _Visibility:
    """Knows which of a port's groups the caller may read. A tenant reads none in audit mode."""

    def __init__(self, context: Any, view: PortView, in_detail: bool) -> None:
        self._context, self.in_detail = context, in_detail
        every = [*view.groups, *(it.group for it in view.ranked)]
        audited = {it.group.id for it in view.ranked if not it.rank.enforces}
        self.groups = self.readable({it.id for it in every} - (set() if in_detail else audited))
        unread = [it for it in every if it.id not in self.groups]
        self._hidden = {it.id for it in unread}
        self._hidden.update(source_of(entry) for it in unread for entry in it.rules.entries)

    def readable(self, group_ids: set[str]) -> set[str]:
        return group_ids if self.in_detail else visibility.readable_groups(self._context, group_ids)

    def may_read(self, text: str) -> bool:
        return self._hidden.isdisjoint(_ID.findall(text))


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

    # Groups in audit mode take lookups from the others, whoever asks.
    view = ports.view_of(port, packet, with_audit=True)
    visible = _Visibility(context, view, policy.check(context, policies.GET_VERDICT_DETAILS, port))
    explanation = explain(view, addresses, packet)
    verdict, text = verdict_of(explanation.allowed), explanation.text
    reason: str = explanation.reason
    if not visible.may_read(text):
        text = _TEXTS_WITHOUT_IDS.get(explanation.reason, verdict)
    matches = [it for it in explanation.matches if it.group in visible.groups][:_MOST_RULES]
    notes = _first_notes([it for it in explanation.notes if visible.may_read(it)])
    if explanation.matches and not matches:
        notes.append("the rule that decides is in a group that you cannot read")
    if explanation.reason is Reason.BUILT_IN and not packet.is_dhcp:
        hops = DISCOVERY_HOP_LIMIT if packet.is_discovery else 1
        notes.append(f"that takes a hop limit of {hops}")
    unknown = unknowns.of(view, addresses, packet, asked, explanation)
    if not port["admin_state_up"]:
        verdict, reason, text = verdict_of(False), _DISABLED, _DISABLED_TEXT
        matches, notes, unknown = [], [], []

    host = host_queries.host_of(port)
    if unknown:
        said = HostAnswer("", "The host was not asked, since it would have to guess as well")
    else:
        said = host_queries.ask(context, host, port["id"], _spelled_out(asked, packet))
    if host.without_fastsg:
        unknown.append("fastsg does not filter this port, so this is only what its rules say")
    # Only the host knows how full its connection table is.
    if verdict == verdict_of(True) and said.reason == Reason.CONNECTION_LIMIT:
        verdict, reason, text = said.verdict, Reason.CONNECTION_LIMIT, LIMIT_TEXT

    own = view._replace(groups=[it for it in view.groups if it.id in visible.groups])
    near = near_misses.nearest(own, packet, _MOST_MISSES) if reason == Reason.NO_RULE else []
    shown = [*matches, *(it.match for it in near)]
    texts = [text, *notes, *(f"{it.group} {it.rule_text}" for it in shown)]
    names = labels.group_names(visible.readable(set(_ID.findall(" ".join(texts)))))
    descriptions = labels.rule_descriptions([it.rule for it in shown])

    def show(match: Match) -> dict[str, Any]:
        return _rule(match, visible.in_detail) | {
            "security_group_name": names.get(match.group, ""),
            "description": descriptions.get(match.rule, ""),
        }

    reply = {
        "port_id": port["id"],
        "direction": packet.direction,
        "packet": str(packet),
        "verdict": verdict,
        "reason": reason,
        "text": text,
        "unknown": unknown,
        "rules": [show(it) for it in matches],
        "near_misses": [show(it.match) | {"differs_in": it.differs_in} for it in near],
        "notes": notes,
        "security_group_names": names,
        "host": _host(said, verdict) | ({"name": host.name or None} if visible.in_detail else {}),
    }
    return {"security_group_verdict": parameters.with_fields(request, reply)}


def _first_notes(notes: Sequence[str]) -> list[str]:
    """Limits the notes. Those about single rules can be many, and must not crowd the others out."""
    about_rules = [it for it in notes if _ID.search(it)]
    others = [it for it in notes if not _ID.search(it)]
    return [*about_rules[: _MOST_NOTES - len(others)], *others]


def _spelled_out(asked: Mapping[str, str], packet: Packet) -> dict[str, str]:
    """The host would fill the port's side in from its own copy, and judge another packet."""
    mac = {"mac": packet.mac.hex(":")} if packet.direction is Direction.EGRESS else {}
    return {**asked, "address": str(packet.address), **mac}


def _rule(match: Match, in_detail: bool) -> dict[str, Any]:
    rule = {"id": match.rule, "security_group_id": match.group, "text": match.rule_text}
    details = {"member": match.member, "member_address": match.member_address}
    return rule | {"group_kind": match.group_kind} | (details if in_detail else {})


def _host(said: HostAnswer, verdict: str) -> dict[str, Any]:
    if not said.verdict:
        return {"answer": "silent", "cause": said.reason}
    if said.verdict == verdict_of(None):
        cause = _HOST_UNKNOWNS.get(said.reason, "The host does not know")
        return {"answer": "silent", "cause": cause, **said._asdict()}
    return {"answer": "same" if said.verdict == verdict else "different", **said._asdict()}
