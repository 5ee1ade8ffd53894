"""Works out why a packet passes a port or is dropped there.

The answer comes from sets and never from the flows, so that the switch's trace is an independent
check of it. The sets are those that a host holds, or those in the database.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.packet import (
    BROADCAST,
    DHCP_REPLY,
    LINK_LOCAL,
    LINK_MULTICAST,
    MLD_REPORTS,
    NEIGHBOUR_ADVERTISEMENT,
    ROUTER_ADVERTISEMENT,
    Packet,
    PortAddresses,
    contains,
)
from networking_fastsg.model.ranks import Action
from networking_fastsg.model.rules import (
    ERROR_TYPES,
    TOO_BIG,
    UDP,
    Direction,
    ExtensionHeader,
    Rule,
    require_visible,
    traits,
)
from networking_fastsg.model.sets import source_of
from networking_fastsg.pipeline.explain.matching import (
    Match,
    cidr,
    covering_rules,
    covers,
    describe,
    describe_remote,
    find_peer,
)
from networking_fastsg.pipeline.explain.views import PortView, RankedView, Reason
from networking_fastsg.pipeline.flows.group_lookup import OPPOSITE
from networking_fastsg.pipeline.gate.quarantine import sealing

_PARTICIPLES = {Action.ALLOW: "allowed", Action.DENY: "denied", Action.PASS: "passed on"}

_DROPS = {
    Reason.LOOKUP_LIMIT: f"the rules for it are beyond the limit of {limits.MAX_LOOKUPS_PER_PORT} "
    f"lookups a port or {limits.MAX_REMOTE_SETS_PER_GROUP} remote sets a group",
    Reason.BUDGET: "what might allow it does not fit into the project's budget of flows",
    Reason.PENDING: "no rule that is here allows it, and some are still pending",
}


class Explanation(NamedTuple):
    # This is None if the held sets do not decide.
    allowed: bool | None
    reason: Reason
    text: str
    matches: Sequence[Match] = ()
    notes: Sequence[str] = ()


def explain(view: PortView, port: PortAddresses, packet: Packet) -> Explanation:
    if view.inherited_port:
        text = "flows from before the agent started decide, until the port's groups are here"
        return Explanation(None, Reason.INHERITED, text)
    early = _before_rules(port, packet) if view.filtered else None
    if early and not early.allowed:
        return early
    if undecided := _of_extension_header(view, packet):
        return undecided
    notes: list[str] = []
    if sealed := _at_a_sealed_port(view, packet):
        return sealed
    decided = None
    if not _stays_on_link(view, packet):
        decided = _by_ranked_groups(view, packet, notes)
    if decided and not (early and decided.allowed):
        explanation = decided
    elif not view.filtered:
        text = "the port is trusted or has port security off"
        explanation = Explanation(True, Reason.UNFILTERED, text)
    else:
        explanation = early or _by_rules(view, packet)
    if explanation.allowed and packet.direction is Direction.EGRESS and _quarantine_of(view):
        text = f"group {_quarantine_of(view)} is a quarantine: the port can open no connection"
        explanation = Explanation(False, Reason.DENY, text)
    notes += _as_related(view, packet, explanation)
    return explanation._replace(notes=[*notes, *explanation.notes])


def _as_related(view: PortView, packet: Packet, first: Explanation) -> list[str]:
    """Returns a note if a dropped ICMP error would pass as part of an open connection."""
    is_error = (
        packet.is_icmp and packet.transport and packet.transport[0] in ERROR_TYPES[packet.version]
    )
    if not is_error or first.allowed is not False:
        return []
    passes = "as an error about a connection that is allowed, it passes"
    if first.reason is Reason.DENY or view.closed:
        is_spared = packet.transport == TOO_BIG[packet.version] and not view.closed
        return [f"{passes} unless {OPPOSITE[packet.direction]} denies it too"] if is_spared else []
    return [passes]


def _of_extension_header(view: PortView, packet: Packet) -> Explanation | None:
    try:
        require_visible(packet.version, packet.protocol)
    except ExtensionHeader as error:
        if view.filtered or view.ranked or view.denies_rest:
            return Explanation(None, Reason.EXTENSION_HEADER, f"{error}: ask about that protocol")
    return None


def _quarantine_of(view: PortView) -> str | None:
    return next((group_id for group_id, rank in view.listed if rank.isolates), None)


def _at_a_sealed_port(view: PortView, packet: Packet) -> Explanation | None:
    """Returns the verdict for traffic that needs no rule, if the port is closed or quarantined."""
    needs_no_rule = packet.is_dhcp or packet.is_discovery or packet.is_membership
    if not (needs_no_rule and (view.closed or _quarantine_of(view))):
        return None
    if packet.is_dhcp and _is_with_a_server(view, packet):
        return Explanation(True, Reason.BUILT_IN, "DHCP with the network's servers needs no rule")
    if view.closed:
        return _closed(view)
    text = f"group {_quarantine_of(view)} is a quarantine: "
    is_advertisement = packet.is_discovery and packet.icmpv6_type == ROUTER_ADVERTISEMENT
    if is_advertisement and sealing.ways_in(view.listed):
        text += "it passes only if an exception has let a packet in from that MAC within an hour"
        return Explanation(None, Reason.BUILT_IN, text)
    text += "of what needs no rule, only DHCP with the network's servers passes"
    return Explanation(False, Reason.DENY, text)


def _is_with_a_server(view: PortView, packet: Packet) -> bool:
    servers = view.dhcp_servers
    if packet.direction is Direction.EGRESS and _is_to_all(packet):
        return any(not servers.why_not(entry) for entry in servers.entries)
    server = find_peer(servers, packet)
    return bool(server and not server[0])


def _is_to_all(packet: Packet) -> bool:
    return any(contains(it, packet.destination) for it in (LINK_MULTICAST, BROADCAST))


def _closed(view: PortView) -> Explanation:
    text = "the port is new, and passes nothing until its ranked groups are here"
    return Explanation(False, Reason.PENDING, text, (), _pending_notes(view))


def _stays_on_link(view: PortView, packet: Packet) -> bool:
    """True for the traffic that needs no rule and that is not held against ranked groups either."""
    if packet.is_dhcp:
        return _is_to_all(packet) or _is_with_a_server(view, packet)
    if packet.is_discovery:
        return packet.direction is Direction.INGRESS or _is_unroutable(packet)
    return packet.is_membership


def _is_unroutable(packet: Packet) -> bool:
    """True if no router would forward this neighbour discovery.

    The switch makes an advertisement so.
    """
    return (
        packet.icmpv6_type == NEIGHBOUR_ADVERTISEMENT
        or contains(LINK_MULTICAST, packet.peer)
        or any(contains(LINK_LOCAL, it) for it in (packet.peer, packet.address))
    )


def _by_ranked_groups(view: PortView, packet: Packet, notes: list[str]) -> Explanation | None:
    """Returns None if the ranked groups leave the packet to the port's other groups."""
    for ranked in view.ranked:
        group_id, rank = ranked.group.id, ranked.rank
        matches, unsure = _ranked_matches(ranked, view, packet, notes)
        if ranked.is_held and not (matches or unsure):
            text = f"a change to group {group_id} waits for one that takes access away"
            return Explanation(None, Reason.PENDING, text)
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
        return _closed(view)
    if view.denies_rest:
        text = "a deny or pass group cannot be looked up, and drops all that reaches it"
        return Explanation(False, Reason.DENY, text)
    return None


def _ranked_matches(
    ranked: RankedView, view: PortView, packet: Packet, notes: list[str]
) -> tuple[list[Match], list[Match]]:
    """Returns the rules that match, and those that cannot be enforced but could."""
    group, matches, unsure = ranked.group, [], []
    in_deny = ranked.rank.action == Action.DENY
    for entry in sorted(set(group.rules.entries).difference(traits(group.id))):
        try:
            rule, is_exact = Rule.parse(entry), True
        except ExtensionHeader as error:
            notes.append(f"rule {source_of(entry)} of group {group.id} matches nothing: {error}")
            continue
        except ValueError:
            covering = [it for it in Rule.widest(entry) if covers(it, packet)]
            if not covering:
                continue
            rule, is_exact = covering[0], False
        if not covers(rule, packet):
            continue
        match = Match(group.id, group.kind, rule.id, describe(rule))
        members = view.members.get(rule.remote or "")
        is_pending = group.rules.why_not(entry) or rule.remote in group.left_out
        if rule.remote in ranked.lost or not (is_exact or is_pending):
            unsure.append(match)
        elif is_pending or (rule.remote and (not members or members.missing)):
            notes.append(f"rule {rule.id} of group {group.id} is pending")
        elif not members:
            matches.append(match)
        elif (peer := find_peer(members, packet, in_deny)) and not peer[0]:
            member = peer[1]
            matches.append(match._replace(member=member.source, member_address=cidr(member.prefix)))
    return matches, unsure


def _pending_notes(view: PortView) -> list[str]:
    notes = [f"group {group} is pending" for group in view.pending]
    if not view.knows_scopes:
        notes.append("the list of scoped provider groups is pending")
    return notes


def _before_rules(port: PortAddresses, packet: Packet) -> Explanation | None:
    if packet.direction is Direction.EGRESS and (refusal := _anti_spoofing(port, packet)):
        return refusal
    for is_it, what in (
        (packet.is_dhcp, "DHCP"),
        (packet.is_discovery, "IPv6 neighbour discovery"),
        (packet.is_membership, "IGMP" if packet.version == 4 else "MLD"),
    ):
        if is_it:
            return Explanation(True, Reason.BUILT_IN, f"{what} needs no rule")
    return None


def _anti_spoofing(port: PortAddresses, packet: Packet) -> Explanation | None:
    is_report = packet.is_membership and packet.icmpv6_type in MLD_REPORTS
    may_lack_address = is_report or (packet.is_dhcp and packet.version == 4)
    if may_lack_address and packet.address.is_unspecified and packet.mac == port.mac:
        return None
    if packet.mac not in port.macs_for(packet.address):
        source = f"{packet.address} with MAC {packet.mac.hex(':')}"
        return _spoofed(f"{source} is neither an address nor an allowed address pair of the port")
    if (packet.protocol, packet.transport) == (UDP, DHCP_REPLY[packet.version]):
        return _spoofed("a port may not act as a DHCP server")
    if packet.icmpv6_type == ROUTER_ADVERTISEMENT:
        return _spoofed("a port may not send router advertisements")
    is_on_link = any(contains(link, packet.peer) for link in port.ipv6_links)
    if packet.is_discovery and not (is_on_link or _is_unroutable(packet)):
        return _spoofed("neighbour discovery may not leave the link")
    return None


def _spoofed(text: str) -> Explanation:
    return Explanation(False, Reason.ANTI_SPOOFING, f"anti-spoofing: {text}")


def _by_rules(view: PortView, packet: Packet) -> Explanation:
    notes = _pending_notes(view)
    # The rules that cover the packet are sorted by what keeps them from allowing it.
    found: dict[Reason | None, list[Match]] = {Reason.PENDING: []} if notes else {}
    peer_in = functools.cache(lambda name: find_peer(view.members[name], packet))
    for group in view.groups:
        if group.rules.missing is Reason.BUDGET or group.rules.is_partial:
            found.setdefault(Reason.BUDGET, [])
            notes.append(f"group {group.id} is past the budget")
        for entry, rule in covering_rules(group, packet, notes):
            match = Match(group.id, group.kind, rule.id, describe(rule))
            why_not = group.rules.why_not(entry)
            if rule.remote and not why_not:
                members, remote = view.members.get(rule.remote), describe_remote(rule.remote)
                if members is None:
                    why_not = Reason.LOOKUP_LIMIT
                elif why_not := members.missing or group.left_out.get(rule.remote):
                    state = "waits for" if why_not is Reason.PENDING else "has no room for"
                    notes.append(f"rule {rule.id} {state} {remote}")
                elif peer := peer_in(rule.remote):
                    why_not, member = peer
                    match = match._replace(member=member.source, member_address=cidr(member.prefix))
                elif members.is_partial:
                    why_not = Reason.BUDGET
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
        text = "a group still has flows from before the agent started"
        return Explanation(None, Reason.INHERITED, text, (), notes)
    for reason, text in _DROPS.items():
        if reason in found:
            matches = () if reason is Reason.PENDING else found[reason]
            return Explanation(False, reason, text, matches, notes)
    groups = ", ".join(group.id for group in view.groups)
    text = f"no rule allows it in {groups}" if groups else "the port has no security group"
    return Explanation(False, Reason.NO_RULE, text, (), notes)
