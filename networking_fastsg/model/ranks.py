"""Says where a provider group stands in the order of evaluation, and what it does with a match.

A group is *ranked* if it has a priority or is in audit mode. Such a group is never a plain allow.
"""

import enum
from typing import NamedTuple

LOWEST_PRIORITY = 1_000


class Action(enum.StrEnum):
    """The actions are in the order in which they are evaluated at one priority."""

    DENY = "deny"
    PASS = "pass"
    ALLOW = "allow"


class Mode(enum.StrEnum):
    AUDIT = "audit"
    ENFORCE = "enforce"


class Rank(NamedTuple):
    action: Action = Action.ALLOW
    priority: int | None = None
    mode: Mode = Mode.ENFORCE
    # True if the group is part of a quarantine: its deny, or an allow that keeps a way in.
    quarantine: bool = False

    @property
    def is_plain(self) -> bool:
        return self.priority is None and self.enforces

    @property
    def enforces(self) -> bool:
        return self.mode == Mode.ENFORCE

    @property
    def blocks(self) -> bool:
        """True if more may pass without the group.

        A pass counts: it keeps packets from later allows.
        """
        return self.enforces and self.action != Action.ALLOW

    @property
    def isolates(self) -> bool:
        """True for the deny of a quarantine, which also stops the traffic that needs no rule."""
        return self.quarantine and self.enforces and self.action == Action.DENY

    @property
    def is_quarantine_exception(self) -> bool:
        return self.quarantine and self.action == Action.ALLOW

    @property
    def place(self) -> tuple[int, int, bool]:
        """Returns a key that sorts groups in the order of evaluation."""
        priority = LOWEST_PRIORITY + 1 if self.priority is None else self.priority
        if self.is_quarantine_exception:
            # No priority is ahead of a quarantine's, which is 0.
            priority = -1
        return priority, list(Action).index(self.action), self.enforces
