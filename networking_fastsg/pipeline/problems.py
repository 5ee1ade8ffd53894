"""What this host cannot enforce, by the id of the rule, member, group or port concerned."""


class Problems:
    def __init__(self) -> None:
        self.current: dict[str, str] = {}
        self._unreported: list[str] = []

    def set(self, subject: str, text: str | None) -> None:
        if text is None:
            self.current.pop(subject, None)
        elif self.current.get(subject) != text:
            self.current[subject] = text
            self._unreported.append(text)

    def take_new(self) -> list[str]:
        new, self._unreported = self._unreported, []
        return new
