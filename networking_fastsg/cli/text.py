"""Users' text on its way to a terminal."""

from cliff import columns


def printable(text: str) -> str:
    """With an escape in place of each character that a terminal might act on."""
    return "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in text)


class TextColumn(columns.FormattableColumn[str]):
    """Escaped in a table, and as it is in JSON and YAML."""

    def human_readable(self) -> str:
        return printable(self._value)
