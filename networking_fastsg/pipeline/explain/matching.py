"""Decides whether a rule or a member covers a packet, and puts a rule into words."""

import contextlib
import ipaddress
from collections.abc import Iterator
from typing import NamedTuple

from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.packet import Packet, contains, protocol_name
from networking_fastsg.model.rules import Direction, Rule, traits
from networking_fastsg.model.sets import SetKind, id_of, kind_of, source_of
from networking_fastsg.pipeline.explain.views import GroupKind, GroupView, Reason, SetView


class Match(NamedTuple):
    """A rule that covers the packet."""

    group: str
    group_kind: GroupKind
    rule: str
    rule_text: str
    # For a remote rule, these are the port or address group that has the peer, and its address.
    member: str | None = None
    member_address: str | None = None


def covering_rules(
    group: GroupView, packet: Packet, notes: list[str]
) -> Iterator[tuple[str, Rule]]:
    """Yields the group's rules that cover the packet, leaving their remote sets aside."""
    for entry in sorted(set(group.rules.entries).difference(traits(group.id))):
        try:
            rule = Rule.parse(entry)
        except ValueError as error:
            notes.append(f"rule {source_of(entry)} cannot be enforced: {error}")
        else:
            if covers(rule, packet):
                yield entry, rule


def covers(rule: Rule, packet: Packet) -> bool:
    if (rule.direction, rule.version) != (packet.direction, packet.version):
        return False
    if rule.protocol not in (None, packet.protocol):
        return False
    if rule.prefix and not contains(rule.prefix, packet.peer):
        return False
    return covers_port(rule, packet)


def covers_port(rule: Rule, packet: Packet) -> bool:
    """True if a rule of the packet's protocol covers its port, or its ICMP type and code."""
    if rule.low is None or packet.transport is None:
        return True
    first, second = packet.transport
    if rule.is_icmp:
        return rule.low == first and rule.high in (None, second)
    return rule.low <= second <= (rule.high or rule.low)


def find_peer(
    members: SetView, packet: Packet, in_deny: bool = False
) -> tuple[Reason | None, Member] | None:
    """Returns the member that has the peer's address most exactly, and why the switch lacks it."""
    found = []
    for entry in members.entries:
        # An entry that cannot be read admits nobody, and is among the host's problems already.
        with contextlib.suppress(ValueError):
            member = Member.parse(entry)
            if member.denies_only and not in_deny:
                continue
            if contains(member.prefix, packet.peer) and member.mac in (None, packet.peer_mac):
                found.append((members.why_not(entry), member))
    return min(
        found, key=lambda it: (bool(it[0]), -it[1].prefix.length, it[1].source), default=None
    )


def possible_members(packet: Packet) -> list[str]:
    """Returns every prefix that has the peer's address, as text."""
    lengths = range(packet.peer.max_prefixlen + 1)
    return [str(ipaddress.ip_network((packet.peer, it), strict=False)) for it in lengths]


def describe(rule: Rule) -> str:
    words = [rule.direction, f"IPv{rule.version}"]
    words.append("any" if rule.protocol is None else protocol_name(rule.protocol, rule.version))
    if rule.low is not None and rule.is_icmp:
        words.append(f"type {rule.low}" + ("" if rule.high is None else f" code {rule.high}"))
    elif rule.low is not None:
        words.append(f"port {rule.low}" + ("" if rule.high == rule.low else f"-{rule.high}"))
    words.append("from" if rule.direction is Direction.INGRESS else "to")
    if rule.remote:
        return " ".join([*words, describe_remote(rule.remote)])
    return " ".join([*words, cidr(rule.prefix) if rule.prefix else "anywhere"])


def describe_remote(name: str) -> str:
    what = "members of group" if kind_of(name) is SetKind.MEMBERS else "addresses of address group"
    return f"the {what} {id_of(name)}"


def cidr(prefix: Prefix) -> str:
    return f"{ipaddress.ip_address(prefix.packed)}/{prefix.length}"
