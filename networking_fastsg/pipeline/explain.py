"""Why a packet passes a port or is dropped there.

The answer comes from the held sets and never from the flows, so that the switch's trace is an
independent check of it.
"""

import contextlib
import enum
import ipaddress
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from networking_fastsg.model import limits
from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.rules import ICMPV6, UDP, Direction, Rule, provider_entry
from networking_fastsg.model.scopes import SCOPES
from networking_fastsg.model.sets import SetKind, id_of, kind_of, source_of
from networking_fastsg.pipeline import layout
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
    NO_RULE = "no-rule"
    INHERITED = "inherited"


class GroupKind(enum.StrEnum):
    SCOPED = "scoped provider"
    PROVIDER = "provider"
    TENANT = "tenant"
    # Taken off the port, and in force until the groups that replace it are here.
    OUTGOING = "outgoing"


class GroupView(NamedTuple):
    id: str
    kind: GroupKind
    entries: Sequence[str]
    # Whether it fits within the port's lookups, and which of its remote sets fit within its own.
    looked_up: bool
    remotes: frozenset[str]


class PortView(NamedTuple):
    """A copy of all that decides on one direction of a port, to be read without a lock."""

    filtered: bool
    groups: Sequence[GroupView]
    members: Mapping[str, Sequence[str]]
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
                tuple(sets[SetKind.RULES.of(group)].entries),
                group in looked_up,
                frozenset(host.groups.remotes(group, direction)),
            )
            for group in sorted(wiring.groups | wiring.old_groups)
            if group in host.groups.installed
        ]
        remotes = {name for group in groups for name in sets[SetKind.RULES.of(group.id)].remotes}
        pending = sorted(host.ports.pending(wiring))
        return cls(
            wiring.port.groups is not None,
            groups,
            {name: tuple(sets[name].entries) for name in remotes & sets.keys()},
            pending,
            SCOPES in sets,
            wiring.untouched_until > -math.inf,
            any(layout.group_flow(direction, g, ()).key in host.ledger.flows for g in pending),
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
    peers = {name: _find_peer(entries, packet) for name, entries in view.members.items()}
    allowing: list[Match] = []
    left_out: list[Match] = []
    notes = [f"group {group} is pending" for group in view.pending]
    if not view.knows_scopes:
        notes.append("the list of scoped provider groups is pending")
    is_waiting = bool(notes)
    for group in view.groups:
        for rule in _rules(group, packet, notes):
            match = Match(group.id, group.kind, rule.id, _describe(rule))
            if rule.remote and rule.remote not in peers:
                is_waiting = True
                notes.append(f"rule {rule.id} waits for {_describe_remote(rule.remote)}")
                continue
            if rule.remote:
                if (peer := peers[rule.remote]) is None:
                    notes.append(f"rule {rule.id} admits only {_describe_remote(rule.remote)}")
                    continue
                match = match._replace(member=peer.source, member_address=_cidr(peer.prefix))
            fits = group.looked_up and (not rule.remote or rule.remote in group.remotes)
            (allowing if fits else left_out).append(match)

    if allowing:
        return Explanation(True, Reason.RULE, "a rule allows it", allowing)
    if view.inherited_group:
        text = "a pending group keeps its flows from before the agent started"
        return Explanation(None, Reason.INHERITED, text, (), notes)
    if left_out:
        text = (
            f"the rules for it are beyond the limit of {limits.MAX_LOOKUPS_PER_PORT} lookups a "
            f"port or {limits.MAX_REMOTE_SETS_PER_GROUP} remote sets a group"
        )
        return Explanation(False, Reason.LOOKUP_LIMIT, text, left_out, notes)
    if is_waiting:
        text = "no rule that is here allows it, and some are still pending"
        return Explanation(False, Reason.PENDING, text, (), notes)
    groups = ", ".join(group.id for group in view.groups)
    text = f"no rule allows it in {groups}" if groups else "the port has no security group"
    return Explanation(False, Reason.NO_RULE, text, (), notes)


def _rules(group: GroupView, packet: Packet, notes: list[str]) -> Iterator[Rule]:
    """Those that cover the packet, leaving aside their remote set."""
    for entry in sorted(set(group.entries) - {provider_entry(group.id)}):
        try:
            rule = Rule.parse(entry)
        except ValueError as error:
            notes.append(f"rule {source_of(entry)} cannot be enforced: {error}")
        else:
            if _covers(rule, packet):
                yield rule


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


def _find_peer(entries: Sequence[str], packet: Packet) -> Member | None:
    """The member that has the peer's address most exactly."""
    found = []
    for entry in entries:
        # One that cannot be read admits nobody, and is among the host's problems already.
        with contextlib.suppress(ValueError):
            member = Member.parse(entry)
            if contains(member.prefix, packet.peer) and member.mac in (None, packet.peer_mac):
                found.append(member)
    return min(found, key=lambda member: (-member.prefix.length, member.source), default=None)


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
