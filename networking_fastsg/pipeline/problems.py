"""What this host cannot enforce."""

from collections.abc import Collection


class Problems:
    def __init__(self) -> None:
        # By a key that names the rule, member, group or port concerned.
        self.current: dict[str, str] = {}
        self._groups: dict[str, Collection[str]] = {}
        self._unreported: list[str] = []

    @property
    def groups(self) -> set[str]:
        """The groups that allow less here than their rules say."""
        return set[str]().union(*self._groups.values())

    def note(self, subject: str, text: str, groups: Collection[str] = ()) -> None:
        if self.current.get(subject) != text:
            self._unreported.append(text)
        self.current[subject] = text
        self._groups[subject] = groups

    def clear(self, subject: str) -> None:
        self.current.pop(subject, None)
        self._groups.pop(subject, None)

    def take_new(self) -> list[str]:
        new, self._unreported = self._unreported, []
        return new
