"""Decides whether a change takes access away or gives it.

Adding to a set is neither by itself: it depends on the groups that use the set. The publisher, the
agent's scheduler and its recovery from a switch's error all ask here. Each lets a narrowing go
first, and makes a widening wait for the narrowings that concern the same ports.
"""

import enum
from collections.abc import Iterable

from networking_fastsg.model.ranks import Action, Rank


class Role(enum.Flag):
    """Says what one more entry in a set can do to a packet.

    A set may have both roles, or neither.
    """

    NONE = 0
    OPENS = enum.auto()
    CLOSES = enum.auto()


class Effect(enum.Flag):
    NONE = 0
    WIDENS = enum.auto()
    NARROWS = enum.auto()
    BOTH = WIDENS | NARROWS


def role_of(rank: Rank, later: Iterable[Rank] = ()) -> Role:
    """Returns the role of a group's rules and their sets. `later` are the groups behind it."""
    if not rank.enforces:
        return Role.NONE
    if rank.action == Action.DENY:
        return Role.CLOSES
    # A pass keeps a packet from the later denies, but also from the later allows.
    if rank.action == Action.PASS and any(it.enforces and not it.blocks for it in later):
        return Role.OPENS | Role.CLOSES
    return Role.OPENS


def effect_of(role: Role, is_added: bool) -> Effect:
    """Returns the effect of adding an entry to a set that has this role, or of removing one."""
    widening, narrowing = (Role.OPENS, Role.CLOSES) if is_added else (Role.CLOSES, Role.OPENS)
    effect = Effect.WIDENS if widening in role else Effect.NONE
    return effect | Effect.NARROWS if narrowing in role else effect
