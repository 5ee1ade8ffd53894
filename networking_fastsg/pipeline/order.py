"""Which of a port's ranked groups the switch looks up, and what stands in for those it cannot."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.groups import Groups


class Order(NamedTuple):
    steps: Sequence[tuple[str, Rank]] = ()
    # In place of a deny or pass that cannot be looked up, all that is still undecided is dropped.
    denies_rest: bool = False
    lookups: int = 0
    past_limit: Sequence[str] = ()


CLOSED = Order(denies_rest=True)


def in_force(ranked: Sequence[str], before: Collection[str], groups: Groups) -> tuple[str, ...]:
    """A new allow waits for the denies ahead of it, or it would let through what they stop."""
    listed, is_behind_a_gap = [], False
    for group_id in ranked:
        rank, was_here = groups.ranks[group_id], groups.is_inherited(group_id)
        if rank.blocks:
            is_behind_a_gap |= not (was_here or groups.is_whole(group_id))
        elif is_behind_a_gap and rank.enforces and not (was_here or group_id in before):
            continue
        listed.append(group_id)
    return tuple(listed)


def of(listed: Sequence[str], direction: Direction, groups: Groups) -> Order:
    """Audit groups get the lookups that are left, so that they change no verdict."""
    costs = {it: limits.ranked_lookups(len(groups.remotes(it, direction))) for it in listed}
    fitting: set[str] = set()
    past_limit, left, end = [], limits.MAX_LOOKUPS_PER_PORT, len(listed)
    for group_id in sorted(listed, key=lambda it: not groups.ranks[it].enforces):
        if listed.index(group_id) > end:
            continue
        if costs[group_id] > left:
            past_limit.append(group_id)
        elif group_id not in groups.broken:
            fitting.add(group_id)
            left -= costs[group_id]
            continue
        if groups.ranks[group_id].blocks:
            end = listed.index(group_id)
    steps = [(it, groups.ranks[it]) for it in listed if it in fitting]
    return Order(steps, end < len(listed), limits.MAX_LOOKUPS_PER_PORT - left, past_limit)
