"""Compares the switch with the desired flows, a bounded chunk at a time.

The switch answers nothing else while it dumps, so a large table is read in chunks, by the register
that names a flow's group or set. The most that one chunk can hold is one set.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from networking_fastsg.agent.switch.connection import Connection, Dump
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flow_state.desired import Changes, DesiredFlows
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.tables import ALL_TABLES, GRANT_TABLES, OWN_TABLES

# This many flows are read at once, unless one group or set has more.
_CHUNK_SIZE = 5_000
# A reply holds about 500 flows.
_REPLIES_PER_STEP = 4
_BITS = 32


@dataclasses.dataclass
class Difference:
    changes: Changes = dataclasses.field(default_factory=dict)
    # These are foreign flows in our own tables, with their cookies.
    strays: dict[bytes, int] = dataclasses.field(default_factory=dict)
    # This is what the switch has under the keys of `changes`.
    found: Changes = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.changes) + len(self.strays)


class _Chunk(NamedTuple):
    table: int
    match: bytes
    keys: list[bytes]


class FlowDiff:
    def __init__(self, desired: DesiredFlows, connection: Connection) -> None:
        self._flows = desired.flows
        self._connection = connection
        # These keys were written since the comparison began, so their flows are known to be right.
        self.written: set[bytes] = set()
        self._tables: dict[int, list[bytes]] = collections.defaultdict(list)
        for key in self._flows:
            self._tables[key[0]].append(key)
        # A switch that has just restarted has little to read, however much it should have.
        large = (table for table in GRANT_TABLES if len(self._tables[table]) > _CHUNK_SIZE)
        self.large_tables = [table for table in large if connection.count(table, b"") > _CHUNK_SIZE]

    def add(self, keys: Iterable[bytes]) -> None:
        """Takes in flows that may have become desired since the comparison began."""
        for key in keys:
            self._tables[key[0]].append(key)

    def dump_most(self) -> Dump:
        """Dumps all but the large tables of rules and members."""
        return self._connection.dump(ALL_TABLES.difference(self.large_tables))

    def compare_most(self, dump: Dump) -> Difference:
        tables = ALL_TABLES.difference(self.large_tables)
        return self._compare((key for table in tables for key in self._tables[table]), dump)

    def whole(self) -> Iterator[Difference]:
        yield self.compare_most(self.dump_most())
        yield from self.rest()

    def rest(self) -> Iterator[Difference]:
        """Compares the large tables, small groups and sets first. Each step is short."""
        chunks = []
        for table in self.large_tables:
            by_owner = collections.defaultdict(list)
            for key in self._tables[table]:
                by_owner[group_lookup.grant_owner(key)].append(key)
            chunks.append(_Chunk(table, group_lookup.IS_ALLOWED, by_owner.pop(None, [])))
            owned = [(group_lookup.owner_number(keys[0]), keys) for keys in by_owner.values()]
            chunks += _split(table, owned, 0, 0)
            yield Difference()
        for chunk in sorted(chunks, key=lambda chunk: len(chunk.keys)):
            yield from self._read(chunk)
        for table in self.large_tables:
            if self._has_flows_of_nobody(table):
                yield from self._read(_Chunk(table, b"", self._tables[table]))

    def _read(self, chunk: _Chunk) -> Iterator[Difference]:
        replies, found = self._connection.dump_replies(chunk.table, chunk.match), Dump()
        for start in range(0, len(replies), _REPLIES_PER_STEP):
            yield Difference()
            found.add(replies[start : start + _REPLIES_PER_STEP])
        yield self._compare(chunk.keys, found)

    def _has_flows_of_nobody(self, table: int) -> bool:
        """True if the table has flows that no chunk covers."""
        count = self._connection.count
        covering = (group_lookup.IS_ALLOWED, _match(table, 0, 1), _match(table, 1, 1))
        return count(table, b"") != sum(count(table, match) for match in covering)

    def _compare(self, keys: Iterable[bytes], dump: Dump) -> Difference:
        wanted, found = self._flows, dump.ours
        differing = [key for key in keys if key not in found and key in wanted]
        differing += [key for key, instructions in found.items() if wanted.get(key) != instructions]
        differing = [key for key in differing if key not in self.written]
        return Difference(
            {key: wanted.get(key) for key in differing},
            {
                key: cookie
                for key, cookie in dump.foreign.items()
                if of.table_of(key) in OWN_TABLES and key not in self.written
            },
            {key: found.get(key) for key in differing},
        )


def _split(
    table: int, owned: Collection[tuple[int, list[bytes]]], prefix: int, bits: int
) -> list[_Chunk]:
    """Returns chunks that together cover every value of the owner's register that starts with
    `prefix`.
    """
    is_small = len(owned) == 1 or sum(len(keys) for _, keys in owned) <= _CHUNK_SIZE
    if bits == _BITS or (bits and is_small):
        return [_Chunk(table, _match(table, prefix, bits), [k for _, keys in owned for k in keys])]
    return [
        chunk
        for longer in (2 * prefix, 2 * prefix + 1)
        for chunk in _split(
            table, [it for it in owned if it[0] >> (_BITS - bits - 1) == longer], longer, bits + 1
        )
    ]


def _match(table: int, prefix: int, bits: int) -> bytes:
    shift = _BITS - bits
    return group_lookup.owner_register(table).masked(prefix << shift, ((1 << bits) - 1) << shift)
