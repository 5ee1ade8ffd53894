"""Records what this host cannot enforce."""

from collections.abc import Collection, Hashable
from typing import NamedTuple


class Problem(NamedTuple):
    text: str
    # These groups allow less here than their rules say.
    groups: Collection[str] = ()
    # This goes into those groups' status, which tenants read, so it names no port or project.
    cause: str = ""
    # True if the agent has noted the problem, and the core would not find it again.
    is_external: bool = False


class Problems:
    def __init__(self) -> None:
        # Each key names the rule, member, group or port concerned.
        self.current: dict[Hashable, Problem] = {}
        self._unreported: list[tuple[str, Exception | None]] = []
        # An error that only a fault in fastsg explains sets this.
        self.needs_rebuild = False

    @property
    def causes(self) -> dict[str, str]:
        """Returns one cause for each group that has a problem."""
        return {group: it.cause for it in self.current.values() for group in it.groups}

    def note(self, subject: Hashable, problem: Problem, error: Exception | None = None) -> None:
        if self.current.get(subject) != problem:
            self._unreported.append((problem.text, error))
        self.current[subject] = problem
        self.needs_rebuild |= error is not None

    def clear(self, subject: Hashable) -> None:
        self.current.pop(subject, None)

    def forget_those_of_core(self) -> None:
        self.current = {subject: it for subject, it in self.current.items() if it.is_external}
        self.needs_rebuild = False

    def take_new(self) -> list[tuple[str, Exception | None]]:
        new, self._unreported = self._unreported, []
        return new
