"""Where a provider group stands in the order of evaluation, and what it does with a match.

A group is *ranked* if it has a priority or is in audit mode. Such a group is never a plain allow.
"""

import enum
from typing import NamedTuple

LOWEST_PRIORITY = 1_000


class Action(enum.StrEnum):
    """In the order in which they go at one priority."""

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

    @property
    def is_plain(self) -> bool:
        return self.priority is None and self.enforces

    @property
    def enforces(self) -> bool:
        return self.mode == Mode.ENFORCE

    @property
    def blocks(self) -> bool:
        """Without it more may pass. A pass counts: it keeps packets from a later allow."""
        return self.enforces and self.action != Action.ALLOW

    @property
    def place(self) -> tuple[int, int, bool]:
        """Sorts in the order of evaluation."""
        priority = LOWEST_PRIORITY + 1 if self.priority is None else self.priority
        return priority, list(Action).index(self.action), self.enforces
