"""Has the one rule of order: a widening waits for the narrowings that concern it.

Allows add up, so an allow that is behind makes only its own group unsafe to widen. A deny or a pass
takes part in the verdict of every other group of its ports, in both directions.
"""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

from networking_fastsg.model.effects import Role


class Reach(NamedTuple):
    """Says what a group or a set is used for, and so whom a change to it concerns."""

    groups: frozenset[str] = frozenset()
    # These are the ports that look the groups up, or their projects.
    users: frozenset[Hashable] = frozenset()
    role: Role = Role.NONE
    # True if one of the groups is a deny or a pass.
    blocks: bool = False

    @classmethod
    def union(cls, reaches: Iterable["Reach"]) -> Self:
        groups: set[str] = set()
        users: set[Hashable] = set()
        role, blocks = Role.NONE, False
        for reach in reaches:
            groups |= reach.groups
            users |= reach.users
            role |= reach.role
            blocks |= reach.blocks
        return cls(frozenset(groups), frozenset(users), role, blocks)


@dataclasses.dataclass
class Holds:
    """Holds the narrowings that are due and have not been made."""

    # True if an update may be missing, and nothing says what it was about.
    everything: bool = False
    groups: set[str] = dataclasses.field(default_factory=set)
    users: set[Hashable] = dataclasses.field(default_factory=set)
    blocked_users: set[Hashable] = dataclasses.field(default_factory=set)

    def plus(self, narrowings: Iterable[Reach]) -> "Holds":
        holds = Holds(self.everything, {*self.groups}, {*self.users}, {*self.blocked_users})
        for reach in narrowings:
            holds.add(reach)
        return holds

    def add(self, narrowing: Reach) -> None:
        self.groups |= narrowing.groups
        self.users |= narrowing.users
        if narrowing.blocks:
            self.blocked_users |= narrowing.users

    def stops(self, widening: Reach) -> bool:
        users = self.users if widening.blocks else self.blocked_users
        is_apart = self.groups.isdisjoint(widening.groups) and users.isdisjoint(widening.users)
        return self.everything or not is_apart

    def has(self, group_id: str) -> bool:
        """True if the group's flows may let through more than they should."""
        return self.everything or group_id in self.groups
