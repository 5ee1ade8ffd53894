"""Makes users' text safe to print on a terminal."""

from cliff import columns


def printable(text: str) -> str:
    """Puts an escape in place of each character that a terminal might act on."""
    return "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in text)


class TextColumn(columns.FormattableColumn[str]):
    """The text is escaped in a table, and left as it is in JSON and YAML."""

    def human_readable(self) -> str:
        return printable(self._value)
