"""Finds the rules that come nearest to allowing a packet that none allows."""

import contextlib
import functools
import heapq
from collections.abc import Iterator
from typing import NamedTuple

from networking_fastsg.model.packet import Packet, contains
from networking_fastsg.model.rules import Rule, traits
from networking_fastsg.pipeline.explain.matching import Match, covers_port, describe, find_peer
from networking_fastsg.pipeline.explain.views import GroupView, PortView, SetView


class Miss(NamedTuple):
    match: Match
    # This has some of "protocol", "port" and "peer".
    differs_in: list[str]


def nearest(view: PortView, packet: Packet, most: int) -> list[Miss]:
    """Returns first the rules that differ in one thing only, and of those the nearest in port."""
    has_peer = functools.cache(lambda name: find_peer(view.members.get(name, SetView(())), packet))
    candidates = []
    for group, rule in _rules_like(view, packet):
        differs_in, distance = [], 0
        if rule.protocol not in (None, packet.protocol):
            differs_in, distance = ["protocol"], 1 << 16
        elif not covers_port(rule, packet):
            differs_in, distance = ["port"], _distance(rule, packet)
        is_outside = rule.prefix and not contains(rule.prefix, packet.peer)
        if is_outside or (rule.remote and not has_peer(rule.remote)):
            differs_in.append("peer")
        if differs_in:
            candidates.append(((len(differs_in), distance, rule.id), group, rule, differs_in))
    return [
        Miss(Match(group.id, group.kind, rule.id, describe(rule)), differs_in)
        for _, group, rule, differs_in in heapq.nsmallest(most, candidates, key=lambda it: it[0])
    ]


def _rules_like(view: PortView, packet: Packet) -> Iterator[tuple[GroupView, Rule]]:
    """Yields the rules of the packet's direction and IP version."""
    for group in view.groups:
        for entry in set(group.rules.entries).difference(traits(group.id)):
            with contextlib.suppress(ValueError):
                rule = Rule.parse(entry)
                if (rule.direction, rule.version) == (packet.direction, packet.version):
                    yield group, rule


def _distance(rule: Rule, packet: Packet) -> int:
    if rule.is_icmp or packet.transport is None:
        return 1
    return min(abs(packet.transport[1] - (end or 0)) for end in (rule.low, rule.high))
