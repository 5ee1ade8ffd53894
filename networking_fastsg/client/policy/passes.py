"""Refuses the one kind of change that `planning` cannot order safely.

A pass hands a packet to the groups without a priority. Suppose that a pass comes in ahead of a
deny, while such a group stops allowing the same packets. Both policies drop them, but between the
two changes they would get through. And the other order can fail for other packets.
"""

import ipaddress
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from networking_fastsg.client.policy.model import NO_SCOPE, FileError, Policy, Rule
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import Direction


class _Effect(NamedTuple):
    """One rule in force. A copy of its group, or of its list, has the same effect."""

    rank: Rank
    rule: Rule
    ports: Hashable
    addresses: Hashable


class _Source(NamedTuple):
    name: str
    line: int


def require_safe(old: Policy, new: Policy) -> None:
    before, after = dict(_effects(old)), dict(_effects(new))
    for own, other in ((after, before), (before, after)):
        only_own, only_other = own.keys() - other.keys(), other.keys() - own.keys()
        opposed = {
            Action.DENY: [it for it in only_other if it.rank.is_plain],
            Action.ALLOW: [it for it in only_own if it.rank.is_plain],
        }
        for passing in (it for it in only_own if it.rank.action == Action.PASS):
            for action, changed in opposed.items():
                plain = [it for it in changed if _overlap(it.rule, passing.rule)]
                skipped = (it for it in other if plain and _skips(passing, it, action))
                for one, another in itertools.product(skipped, plain):
                    if _overlap(one.rule, another.rule):
                        sources = before | after
                        raise _error(sources[passing], sources[one], sources[another])


def _error(passing: _Source, skipped: _Source, plain: _Source) -> FileError:
    return FileError(
        plain.line or passing.line or 1,
        f"the pass {passing.name!r}, ahead of {skipped.name!r}, changes for the same packets as "
        f"{plain.name!r} does. No order is sure to be safe: apply one change, and then the other",
    )


def _skips(passing: _Effect, later: _Effect, action: Action) -> bool:
    is_behind = not later.rank.is_plain and later.rank.place > passing.rank.place
    return is_behind and later.rank.action == action and _overlap(later.rule, passing.rule)


def _effects(policy: Policy) -> Iterator[tuple[_Effect, _Source]]:
    for group in policy.groups.values():
        reaches: list[Hashable] = [group.ref] if group.is_attached else []
        if group.scope != NO_SCOPE and group.rank.enforces:
            reaches.append((group.scope, group.project, group.exempt, group.ports, group.stateful))
        for ports, rule in itertools.product(reaches, group.rules):
            named = policy.lists.get(rule.address_group)
            addresses = named and (named.ref if named.addresses is None else named.addresses)
            effect = _Effect(group.rank, rule._replace(address_group=""), ports, addresses)
            yield effect, _Source(group.name, group.line)
    for it in policy.lists.values():
        for direction, version in (
            itertools.product(Direction, (4, 6)) if it.has_other_users else ()
        ):
            effect = _Effect(Rank(), Rule(direction, version), it.ref, it.addresses)
            yield effect, _Source(it.name, it.line)


def _overlap(one: Rule, other: Rule) -> bool:
    """A group or a list may have any address."""
    if one[:2] != other[:2]:
        return False
    if one.protocol is not None and other.protocol is not None:
        if one.protocol != other.protocol:
            return False
        if one.low is not None and other.low is not None:
            ends = (it.low if it.is_icmp else it.high for it in (one, other))
            if max(one.low, other.low) > min(it or 0 for it in ends):
                return False
    if one.cidr and other.cidr:
        return ipaddress.ip_network(one.cidr).overlaps(ipaddress.ip_network(other.cidr))
    return True
