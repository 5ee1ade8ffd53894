"""Says how the groups that a port looks up may change while some narrowing is still due."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from networking_fastsg.model.effects import Role, role_of
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.pipeline.ordering.holds import Holds

Steps = tuple[tuple[str, Rank], ...]


class Lookups(NamedTuple):
    # These are the ranked groups, in the order of evaluation.
    steps: Steps = ()
    plain: frozenset[str] = frozenset()

    @property
    def groups(self) -> set[str]:
        return {*self.plain, *dict(self.steps)}

    @property
    def actions(self) -> list[tuple[str, Action]]:
        """Returns the steps that can decide on a packet."""
        return [(group_id, rank.action) for group_id, rank in self.steps if rank.enforces]

    def roles(self) -> Iterator[tuple[str, Role, bool]]:
        """Yields each group with its role, and whether it is a deny or a pass."""
        yield from _step_roles(self.steps)
        yield from ((group_id, Role.OPENS, False) for group_id in sorted(self.plain))


class Progress(NamedTuple):
    lookups: Lookups
    # True if the port's denies and passes are complete, so that it may be given more.
    may_gain: bool
    # True if an allow or a pass is still ahead of a step that it should be behind.
    is_misordered: bool


def advance(
    now: Lookups, wanted: Lookups, holds: Holds, is_loaded: Callable[[str], bool], keeps_old: bool
) -> Progress:
    """Returns as much of `wanted` as is safe. `keeps_old` says that the port is in a handover.

    New denies start at once, and allows that are no longer wanted end at once. All else opens
    something, and waits until the groups that it relies on have been narrowed.
    """
    plain, had = now.plain & wanted.plain, set(now.actions)
    blocks = [group_id for group_id, rank in wanted.steps if rank.blocks]
    allows = [it for it, action in wanted.actions if (it, action) in had]
    plain_is_right = not (keeps_old or any(map(holds.has, plain)))

    def is_ready(group_id: str) -> bool:
        return is_loaded(group_id) and not holds.has(group_id)

    def may_stay_or_start(group_id: str, rank: Rank) -> bool:
        is_free = not rank.enforces or rank.action == Action.DENY
        return is_free or (group_id, rank.action) in had or is_ready(group_id)

    blocks_are_right = not (holds.everything or any(map(holds.has, blocks)))
    if blocks_are_right and plain_is_right and not any(map(holds.has, allows)):
        steps = tuple(step for step in wanted.steps if may_stay_or_start(*step))
    else:
        steps = _narrowed(now.steps, wanted.steps, holds, is_ready, plain_is_right)
    is_misordered = _is_misordered(Lookups(steps), wanted)
    if may_gain := blocks_are_right and not is_misordered:
        plain = plain.union(filter(is_ready, wanted.plain - plain))
    return Progress(Lookups(steps, plain), may_gain, is_misordered)


def allows_no_more(new: Lookups, old: Lookups) -> bool:
    """True if `new` only adds denies and drops allows. False may also mean that it is unclear."""
    had, has = old.actions, new.actions
    kept = [it for it in had if it in has or it[1] != Action.ALLOW]
    known = [it for it in has if it in had or it[1] != Action.DENY]
    return new.plain <= old.plain and kept == known


def _narrowed(
    old: Steps, wanted: Steps, holds: Holds, is_ready: Callable[[str], bool], may_pass: bool
) -> Steps:
    steps, ahead, blocks_ahead_are_right = _kept(old, dict(wanted)), set[str](), True
    for group_id, rank in wanted:
        listed = [it for it, _ in steps]
        place = max((at + 1 for at, it in enumerate(listed) if it in ahead), default=0)
        if group_id not in listed:
            may_open = blocks_ahead_are_right and (may_pass or rank.action != Action.PASS)
            if not rank.enforces or rank.action == Action.DENY or (may_open and is_ready(group_id)):
                steps.insert(place, (group_id, rank))
        elif rank.enforces and rank.action == Action.DENY and listed.index(group_id) > place:
            steps.insert(place, steps.pop(listed.index(group_id)))
        ahead.add(group_id)
        if rank.blocks:
            blocks_ahead_are_right &= (group_id, rank) in steps and not holds.has(group_id)
    return tuple(steps)


def _kept(old: Steps, wanted: dict[str, Rank]) -> list[tuple[str, Rank]]:
    """Returns the old steps, less those that can go or become a deny with no more let through."""
    kept: list[tuple[str, Rank]] = []
    for group_id, rank in reversed(old):
        new = wanted.get(group_id)
        if not rank.enforces:
            continue
        if new and new.enforces and new.action in (rank.action, Action.DENY):
            kept.append((group_id, new))
        elif Role.CLOSES in role_of(rank, (it for _, it in kept)):
            kept.append((group_id, rank))
    return kept[::-1]


def _is_misordered(now: Lookups, wanted: Lookups) -> bool:
    has, wants = now.actions, wanted.actions
    if all(action == Action.DENY for _, action in has):
        return False
    # An old deny only drops more. So does the lack of an allow, or of a pass with none behind it.
    needed = {it for it, role, _ in _step_roles(wanted.steps) if Role.CLOSES in role}
    return [it for it in has if it in wants or it[1] != Action.DENY] != [
        it for it in wants if it in has or it[0] in needed
    ]


@functools.lru_cache(maxsize=256)
def _step_roles(steps: Steps) -> list[tuple[str, Role, bool]]:
    return [
        (group_id, role_of(rank, (it for _, it in steps[at + 1 :])), rank.blocks)
        for at, (group_id, rank) in enumerate(steps)
    ]
