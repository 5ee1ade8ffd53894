"""Why a packet passes a port or is dropped there.

The answer comes from the held sets and never from the flows, so that the switch's trace is an
independent check of it.
"""

import contextlib
import enum
import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from networking_fastsg.model import limits
from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.rules import ICMPV6, UDP, Direction, Rule, traits
from networking_fastsg.model.scopes import SCOPES
from networking_fastsg.model.sets import SetKind, id_of, kind_of, source_of
from networking_fastsg.pipeline import states
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.packet import (
    DHCP_REPLY,
    DHCP_REQUEST,
    NEIGHBOUR_ADVERTISEMENT,
    Packet,
    PortAddresses,
    contains,
    protocol_name,
)
from networking_fastsg.pipeline.parts import PartKey, Stage
from networking_fastsg.pipeline.ports import Wiring

_ROUTER_ADVERTISEMENT = 134
# The ICMPv6 types that Neutron's plumbing passes whatever the rules say.
_DISCOVERY = {Direction.INGRESS: (130, 134, 135, 136), Direction.EGRESS: (130, 133, 135)}


class Reason(enum.StrEnum):
    RULE = "rule"
    UNFILTERED = "unfiltered"
    BUILT_IN = "built-in"
    ANTI_SPOOFING = "anti-spoofing"
    PENDING = "pending"
    LOOKUP_LIMIT = "lookup-limit"
    BUDGET = "budget"
    NO_RULE = "no-rule"
    INHERITED = "inherited"


_DROPS = {
    Reason.LOOKUP_LIMIT: f"the rules for it are beyond the limit of {limits.MAX_LOOKUPS_PER_PORT} "
    f"lookups a port or {limits.MAX_REMOTE_SETS_PER_GROUP} remote sets a group",
    Reason.BUDGET: "what might allow it does not fit into the project's budget of flows",
    Reason.PENDING: "no rule that is here allows it, and some are still pending",
}


class GroupKind(enum.StrEnum):
    SCOPED = "scoped provider"
    PROVIDER = "provider"
    TENANT = "tenant"
    # Taken off the port, and in force until the groups that replace it are here.
    OUTGOING = "outgoing"


class SetView(NamedTuple):
    entries: Sequence[str]
    # Why the switch has none of it, or lacks one entry.
    missing: Reason | None
    waiting: frozenset[str]
    over_budget: frozenset[str]

    @classmethod
    def of(cls, host: Host, key: PartKey) -> Self:
        held, part = host.replica.sets.get(key.name), host.workshop.parts.get(key)
        entries = tuple(held.entries) if held else ()
        if part is None:
            return cls(entries, None, frozenset(), frozenset())
        missing = {Stage.ON: None, Stage.REFUSED: Reason.BUDGET}.get(part.stage, Reason.PENDING)
        return cls(entries, missing, frozenset(part.to_add), frozenset(part.over_budget))

    def why_not(self, entry: str) -> Reason | None:
        if entry in self.over_budget:
            return Reason.BUDGET
        return self.missing or (Reason.PENDING if entry in self.waiting else None)


class GroupView(NamedTuple):
    id: str
    kind: GroupKind
    rules: SetView
    # Whether it fits within the port's lookups.
    looked_up: bool
    stateless: bool


class PortView(NamedTuple):
    """A copy of all that decides on one direction of a port, to be read off the agent's loop."""

    filtered: bool
    groups: Sequence[GroupView]
    members: Mapping[str, SetView]
    pending: Sequence[str]
    knows_scopes: bool
    # Flows from before the agent started still decide: for the port, or for a pending group.
    inherited_port: bool
    inherited_group: bool

    @classmethod
    def of(cls, host: Host, wiring: Wiring, direction: Direction) -> Self:
        sets, looked_up = host.replica.sets, host.ports.looked_up(wiring, direction)
        groups = [
            GroupView(
                group,
                _kind(host, wiring, group),
                SetView.of(host, PartKey(SetKind.RULES.of(group))),
                group in looked_up,
                host.groups.is_stateless(group),
            )
            for group in sorted(wiring.groups | wiring.old_groups)
            if group in host.groups.installed
        ]
        parts = [host.workshop.parts[PartKey(SetKind.RULES.of(group.id))] for group in groups]
        remotes = {key for part in parts for key in part.remotes if key.direction is direction}
        pending = sorted(host.ports.pending(wiring))
        return cls(
            wiring.port.groups is not None,
            groups,
            {key.name: SetView.of(host, key) for key in remotes if key in host.workshop.parts},
            pending,
            SCOPES in sets,
            wiring.state in states.UNTOUCHED,
            any(map(host.inheritance.has_group, pending)),
        )


class Match(NamedTuple):
    """A rule that covers the packet."""

    group: str
    group_kind: GroupKind
    rule: str
    rule_text: str
    # The port or address group through which a remote rule does, and the address that it has.
    member: str | None = None
    member_address: str | None = None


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
    if not view.filtered:
        return Explanation(True, Reason.UNFILTERED, "the port is trusted or has port security off")
    return _before_rules(port, packet) or _by_rules(view, packet)


def _kind(host: Host, wiring: Wiring, group: str) -> GroupKind:
    if group not in wiring.groups:
        return GroupKind.OUTGOING
    if group not in (wiring.port.groups or ()):
        return GroupKind.SCOPED
    return GroupKind.PROVIDER if host.groups.is_provider(group) else GroupKind.TENANT


def _before_rules(port: PortAddresses, packet: Packet) -> Explanation | None:
    ports = packet.transport if packet.protocol == UDP else None
    is_icmpv6 = (packet.version, packet.protocol) == (6, ICMPV6)
    icmp_type = packet.transport[0] if is_icmpv6 and packet.transport else None
    dhcp = Explanation(True, Reason.BUILT_IN, "DHCP needs no rule")
    discovery = Explanation(True, Reason.BUILT_IN, "IPv6 neighbour discovery needs no rule")
    if packet.is_flooded:
        text = "multicast and broadcast reach every port of the network, whatever its ingress rules"
        return Explanation(True, Reason.BUILT_IN, text)
    if packet.direction is Direction.INGRESS:
        if ports == DHCP_REPLY[packet.version]:
            return dhcp
        return discovery if icmp_type in _DISCOVERY[packet.direction] else None

    macs = port.macs_for(packet.address)
    if is_icmpv6 and packet.transport == (NEIGHBOUR_ADVERTISEMENT, 0) and macs:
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
    return discovery if icmp_type in _DISCOVERY[packet.direction] else None


def _spoofed(text: str) -> Explanation:
    return Explanation(False, Reason.ANTI_SPOOFING, f"anti-spoofing: {text}")


def _by_rules(view: PortView, packet: Packet) -> Explanation:
    notes = [f"group {group} is pending" for group in view.pending]
    if not view.knows_scopes:
        notes.append("the list of scoped provider groups is pending")
    # The rules that cover the packet, by what keeps them from allowing it.
    found: dict[Reason | None, list[Match]] = {Reason.PENDING: []} if notes else {}
    peers = {name: _find_peer(members, packet) for name, members in view.members.items()}
    for group in view.groups:
        if group.rules.missing is Reason.BUDGET:
            found.setdefault(Reason.BUDGET, [])
            notes.append(f"group {group.id} is past the budget")
        for entry, rule in _rules(group, packet, notes):
            match = Match(group.id, group.kind, rule.id, _describe(rule))
            why_not = group.rules.why_not(entry)
            if rule.remote and not why_not:
                members, remote = view.members.get(rule.remote), _describe_remote(rule.remote)
                if members is None:
                    why_not = Reason.LOOKUP_LIMIT
                elif why_not := members.missing:
                    state = "waits for" if why_not is Reason.PENDING else "has no room for"
                    notes.append(f"rule {rule.id} {state} {remote}")
                elif peer := peers[rule.remote]:
                    why_not, member = peer
                    match = match._replace(
                        member=member.source, member_address=_cidr(member.prefix)
                    )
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


def _rules(group: GroupView, packet: Packet, notes: list[str]) -> Iterator[tuple[str, Rule]]:
    """Those that cover the packet, leaving aside their remote set."""
    for entry in sorted(set(group.rules.entries).difference(traits(group.id))):
        try:
            rule = Rule.parse(entry)
        except ValueError as error:
            notes.append(f"rule {source_of(entry)} cannot be enforced: {error}")
        else:
            if _covers(rule, packet):
                yield entry, rule


def _covers(rule: Rule, packet: Packet) -> bool:
    if (rule.direction, rule.version) != (packet.direction, packet.version):
        return False
    if rule.protocol not in (None, packet.protocol):
        return False
    if rule.prefix and not contains(rule.prefix, packet.peer):
        return False
    if rule.low is None or packet.transport is None:
        return True
    first, second = packet.transport
    if rule.is_icmp:
        return rule.low == first and rule.high in (None, second)
    return rule.low <= second <= (rule.high or rule.low)


def _find_peer(members: SetView, packet: Packet) -> tuple[Reason | None, Member] | None:
    """The member that has the peer's address most exactly, and why the switch lacks it."""
    found = []
    for entry in members.entries:
        # One that cannot be read admits nobody, and is among the host's problems already.
        with contextlib.suppress(ValueError):
            member = Member.parse(entry)
            if contains(member.prefix, packet.peer) and member.mac in (None, packet.peer_mac):
                found.append((members.why_not(entry), member))
    return min(
        found, key=lambda it: (bool(it[0]), -it[1].prefix.length, it[1].source), default=None
    )


def _describe(rule: Rule) -> str:
    words = [rule.direction, f"IPv{rule.version}"]
    words.append("any" if rule.protocol is None else protocol_name(rule.protocol, rule.version))
    if rule.low is not None and rule.is_icmp:
        words.append(f"type {rule.low}" + ("" if rule.high is None else f" code {rule.high}"))
    elif rule.low is not None:
        words.append(f"port {rule.low}" + ("" if rule.high == rule.low else f"-{rule.high}"))
    words.append("from" if rule.direction is Direction.INGRESS else "to")
    if rule.remote:
        return " ".join([*words, _describe_remote(rule.remote)])
    return " ".join([*words, _cidr(rule.prefix) if rule.prefix else "anywhere"])


def _describe_remote(name: str) -> str:
    what = "members of group" if kind_of(name) is SetKind.MEMBERS else "addresses of address group"
    return f"the {what} {id_of(name)}"


def _cidr(prefix: Prefix) -> str:
    return f"{ipaddress.ip_address(prefix.packed)}/{prefix.length}"
