"""Why a packet passes a port or is dropped there.

The answer comes from sets and never from the flows, so that the switch's trace is an independent
check of it. The sets are those that a host holds, or those in the database.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.ranks import Action
from networking_fastsg.model.rules import ICMPV6, UDP, Direction, Rule, traits
from networking_fastsg.pipeline.matching import (
    Match,
    cidr,
    covering_rules,
    covers,
    describe,
    describe_remote,
    find_peer,
)
from networking_fastsg.pipeline.packet import (
    BROADCAST,
    DHCP_OF,
    DHCP_REPLY,
    DHCP_REQUEST,
    DISCOVERY,
    LINK_LOCAL,
    LINK_MULTICAST,
    NEIGHBOUR_ADVERTISEMENT,
    Packet,
    PortAddresses,
    contains,
)
from networking_fastsg.pipeline.views import GroupKind, PortView, RankedView, Reason

_ROUTER_ADVERTISEMENT = 134
_PARTICIPLES = {Action.ALLOW: "allowed", Action.DENY: "denied", Action.PASS: "passed on"}

_DROPS = {
    Reason.LOOKUP_LIMIT: f"the rules for it are beyond the limit of {limits.MAX_LOOKUPS_PER_PORT} "
    f"lookups a port or {limits.MAX_REMOTE_SETS_PER_GROUP} remote sets a group",
    Reason.BUDGET: "what might allow it does not fit into the project's budget of flows",
    Reason.PENDING: "no rule that is here allows it, and some are still pending",
}


class Explanation(NamedTuple):
    # None if the held sets do not decide.
    allowed: bool | None
    reason: Reason
    text: str
    matches: Sequence[Match] = ()
    notes: Sequence[str] = ()


def explain(view: PortView, port: PortAddresses, packet: Packet) -> Explanation:
    if view.inherited_port:
        text = "the port keeps its flows from before the agent started, until its groups are here"
        return Explanation(None, Reason.INHERITED, text)
    early = _before_rules(port, packet) if view.filtered or packet.is_flooded else None
    if early and (not early.allowed or packet.is_flooded):
        return early
    notes: list[str] = []
    decided = None
    if not (_is_built_in(packet) and _stays_on_link(view, packet)):
        decided = _by_ranked_groups(view, packet, notes)
    if decided and not (early and decided.allowed):
        explanation = decided
    elif not view.filtered:
        text = "the port is trusted or has port security off"
        explanation = Explanation(True, Reason.UNFILTERED, text)
    else:
        explanation = early or _by_rules(view, packet)
    return explanation._replace(notes=[*notes, *explanation.notes])


def _icmpv6_type(packet: Packet) -> int | None:
    is_icmpv6 = (packet.version, packet.protocol) == (6, ICMPV6)
    return packet.transport[0] if is_icmpv6 and packet.transport else None


def _is_built_in(packet: Packet) -> bool:
    is_dhcp = (packet.protocol, packet.transport) == (
        UDP,
        DHCP_OF[packet.direction][packet.version],
    )
    return is_dhcp or _icmpv6_type(packet) in DISCOVERY[packet.direction]


def _stays_on_link(view: PortView, packet: Packet) -> bool:
    """Such traffic is not held against ranked groups. The packet asked about has been routed."""
    is_egress = packet.direction is Direction.EGRESS
    destination = packet.peer if is_egress else packet.address
    if contains(LINK_MULTICAST, destination) or contains(BROADCAST, destination):
        return True
    if packet.protocol == UDP:
        server = find_peer(view.dhcp_servers, packet)
        return bool(server and not server[0])
    is_answer = is_egress and _icmpv6_type(packet) == NEIGHBOUR_ADVERTISEMENT
    return is_answer or any(contains(LINK_LOCAL, it) for it in (packet.peer, packet.address))


def _by_ranked_groups(view: PortView, packet: Packet, notes: list[str]) -> Explanation | None:
    """None if they leave it to the port's other groups."""
    for ranked in view.ranked:
        group_id, rank = ranked.group.id, ranked.rank
        matches, unsure = _ranked_matches(ranked, view, packet, notes)
        if not (matches or (unsure and rank.action != Action.ALLOW)):
            continue
        action = rank.action if matches else Action.DENY
        at = "" if rank.priority is None else f" at priority {rank.priority}"
        by = f"rule {(matches or unsure)[0].rule} of group {group_id}{at}"
        if not rank.enforces:
            notes.append(f"would be {_PARTICIPLES[action]} by {by}, which is in audit mode")
        elif action == Action.PASS:
            notes.append(f"passed to the port's other groups by {by}")
            return None
        elif action == Action.ALLOW:
            return Explanation(True, Reason.RULE, f"allowed by {by}", matches)
        else:
            why = "" if matches else ", which cannot be enforced and drops all that it could match"
            return Explanation(False, Reason.DENY, f"denied by {by}{why}", matches or unsure)
    if view.closed:
        text = "the port is new, and passes nothing until its ranked groups are here"
        return Explanation(False, Reason.PENDING, text, (), _pending_notes(view))
    if view.denies_rest:
        text = "a deny or pass group cannot be looked up, and drops all that reaches it"
        return Explanation(False, Reason.DENY, text)
    return None


def _ranked_matches(
    ranked: RankedView, view: PortView, packet: Packet, notes: list[str]
) -> tuple[list[Match], list[Match]]:
    """The rules that match, and those that cannot be enforced but could."""
    group, matches, unsure = ranked.group, [], []
    for entry in sorted(set(group.rules.entries).difference(traits(group.id))):
        try:
            rule, is_exact = Rule.parse(entry), True
        except ValueError:
            covering = [it for it in Rule.widest(entry) if covers(it, packet)]
            if not covering:
                continue
            rule, is_exact = covering[0], False
        if not covers(rule, packet):
            continue
        match = Match(group.id, group.kind, rule.id, describe(rule))
        members = view.members.get(rule.remote or "")
        if not is_exact or rule.remote in ranked.lost:
            unsure.append(match)
        elif group.rules.why_not(entry) or (rule.remote and (not members or members.missing)):
            notes.append(f"rule {rule.id} of group {group.id} is pending")
        elif not members:
            matches.append(match)
        elif (peer := find_peer(members, packet)) and not peer[0]:
            member = peer[1]
            matches.append(match._replace(member=member.source, member_address=cidr(member.prefix)))
    return matches, unsure


def _pending_notes(view: PortView) -> list[str]:
    notes = [f"group {group} is pending" for group in view.pending]
    if not view.knows_scopes:
        notes.append("the list of scoped provider groups is pending")
    return notes


def _before_rules(port: PortAddresses, packet: Packet) -> Explanation | None:
    ports = packet.transport if packet.protocol == UDP else None
    icmp_type = _icmpv6_type(packet)
    dhcp = Explanation(True, Reason.BUILT_IN, "DHCP needs no rule")
    discovery = Explanation(True, Reason.BUILT_IN, "IPv6 neighbour discovery needs no rule")
    if packet.is_flooded:
        text = "multicast and broadcast reach every port of the network, whatever its ingress rules"
        return Explanation(True, Reason.BUILT_IN, text)
    if packet.direction is Direction.INGRESS:
        if ports == DHCP_REPLY[packet.version]:
            return dhcp
        return discovery if icmp_type in DISCOVERY[packet.direction] else None

    macs = port.macs_for(packet.address)
    if icmp_type and packet.transport == (NEIGHBOUR_ADVERTISEMENT, 0) and macs:
        return discovery
    has_no_lease = packet.version == 4 and packet.address.is_unspecified and packet.mac == port.mac
    if ports == DHCP_REQUEST[packet.version] and (packet.mac in macs or has_no_lease):
        return dhcp
    if packet.mac not in macs:
        source = f"{packet.address} with MAC {packet.mac.hex(':')}"
        return _spoofed(f"{source} is neither an address nor an allowed address pair of the port")
    if ports == DHCP_REPLY[packet.version]:
        return _spoofed("a port may not act as a DHCP server")
    if icmp_type == _ROUTER_ADVERTISEMENT:
        return _spoofed("a port may not send router advertisements")
    is_discovery = icmp_type in DISCOVERY[packet.direction] and icmp_type != NEIGHBOUR_ADVERTISEMENT
    return discovery if is_discovery else None


def _spoofed(text: str) -> Explanation:
    return Explanation(False, Reason.ANTI_SPOOFING, f"anti-spoofing: {text}")


def _by_rules(view: PortView, packet: Packet) -> Explanation:
    notes = _pending_notes(view)
    # The rules that cover the packet, by what keeps them from allowing it.
    found: dict[Reason | None, list[Match]] = {Reason.PENDING: []} if notes else {}
    peer_in = functools.cache(
        lambda name, has_left: find_peer(view.members[name].for_port(has_left), packet)
    )
    for group in view.groups:
        if group.rules.missing is Reason.BUDGET:
            found.setdefault(Reason.BUDGET, [])
            notes.append(f"group {group.id} is past the budget")
        for entry, rule in covering_rules(group, packet, notes):
            match = Match(group.id, group.kind, rule.id, describe(rule))
            why_not = group.rules.why_not(entry)
            if rule.remote and not why_not:
                members, remote = view.members.get(rule.remote), describe_remote(rule.remote)
                if members is None:
                    why_not = Reason.LOOKUP_LIMIT
                elif why_not := members.missing:
                    state = "waits for" if why_not is Reason.PENDING else "has no room for"
                    notes.append(f"rule {rule.id} {state} {remote}")
                elif peer := peer_in(rule.remote, group.kind is GroupKind.OUTGOING):
                    why_not, member = peer
                    match = match._replace(member=member.source, member_address=cidr(member.prefix))
                else:
                    notes.append(f"rule {rule.id} admits only {remote}")
                    continue
            found.setdefault(why_not if group.looked_up else Reason.LOOKUP_LIMIT, []).append(match)

    if None in found:
        stateless = {group.id for group in view.groups if group.stateless}
        is_tracked = any(match.group not in stateless for match in found[None])
        notes = [] if is_tracked else ["only stateless groups do, so a reply needs its own rule"]
        return Explanation(True, Reason.RULE, "a rule allows it", found[None], notes)
    if view.inherited_group:
        text = "a pending group keeps its flows from before the agent started"
        return Explanation(None, Reason.INHERITED, text, (), notes)
    for reason, text in _DROPS.items():
        if reason in found:
            matches = () if reason is Reason.PENDING else found[reason]
            return Explanation(False, reason, text, matches, notes)
    groups = ", ".join(group.id for group in view.groups)
    text = f"no rule allows it in {groups}" if groups else "the port has no security group"
    return Explanation(False, Reason.NO_RULE, text, (), notes)
