"""Flow mods as the switch received them, read from its debug log.

Unlike a comparison of dumps, this sees re-adds that change nothing, deletes that match
nothing and the messages inside bundles, from every OpenFlow connection.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

_RECORD_START = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z\|")
_FLOW_MOD = re.compile(r"(?:OFPT|NXT)_FLOW_MOD .*?\(xid=(\w+)\): (.*)")
_TABLE = re.compile(r" table:(\d+)")
_COOKIE = re.compile(r" cookie:(0x[0-9a-f]+)")


@dataclass(frozen=True)
class FlowMod:
    command: str  # ADD, MOD, MOD_STRICT, DEL or DEL_STRICT
    table: int  # 255 stands for every table
    cookie: int
    text: str
    xid: int = 0  # The same for all of one bundle of fastsg's

    @classmethod
    def parse(cls, text: str, xid: int = 0) -> "FlowMod":
        table, cookie = _TABLE.search(text), _COOKIE.search(text)
        return cls(
            command=text.split()[0],
            table=int(table[1]) if table else 0,
            cookie=int(cookie[1], 16) if cookie else 0,
            text=text,
            xid=xid,
        )


class FlowMods:
    """A list of flow mods that grows as the log does, until it is closed."""

    def __init__(self, log: Path, foreign_cookies: Collection[int]) -> None:
        self._log = log
        self._offset = log.stat().st_size
        self._foreign_cookies = foreign_cookies
        self._mods: list[FlowMod] = []
        self._in_received = False
        self._closed = False

    def close(self) -> None:
        self._read()
        self._closed = True

    def __len__(self) -> int:
        return len(self._read())

    def __iter__(self) -> Iterator[FlowMod]:
        return iter(list(self._read()))

    def __repr__(self) -> str:
        return "\n".join([f"{len(self)} flow mods", *(mod.text for mod in self._mods[:20])])

    def _read(self) -> list[FlowMod]:
        if self._closed:
            return self._mods
        with self._log.open("rb") as log:
            log.seek(self._offset)
            whole_lines, newline, _ = log.read().rpartition(b"\n")
        self._offset += len(whole_lines) + len(newline)
        for line in whole_lines.decode(errors="replace").splitlines():
            # A record may span lines, and an error that the switch sends quotes the request.
            if _RECORD_START.match(line):
                self._in_received = "|vconn|DBG|" in line and ": received: " in line
            if self._in_received and (found := _FLOW_MOD.search(line)):
                mod = FlowMod.parse(found[2], int(found[1], 16))
                if mod.cookie not in self._foreign_cookies:
                    self._mods.append(mod)
        return self._mods
