"""Keeps the flows and meters that send the agent samples, and counts what those have met."""

import functools
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from networking_fastsg.agent.switch import openflow_messages
from networking_fastsg.agent.switch.connection import Connection
from networking_fastsg.pipeline.flows import recording
from networking_fastsg.pipeline.flows.recording import METER_IDS, Kind
from networking_fastsg.pipeline.flows.registers import PORT_REG
from networking_fastsg.pipeline.flows.tables import RECORD
from networking_fastsg.pipeline.openflow import Flow

# A meter passes this many packets a second. With many projects it is fewer, so that the host's
# meters of one kind stay within their total.
_RATE, _LOWEST_RATE, _TOTAL_RATE = 20, 1, 400
_BURST_SECONDS = 5


class Source(NamedTuple):
    """A port whose packets are recorded."""

    port_id: str
    project_id: str
    ofport: int

    @property
    def owner(self) -> int:
        return zlib.crc32(self.port_id.encode()) >> 3


class RecordFlows:
    """Is valid for one connection to the switch."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._flows: dict[Source, dict[Kind, Flow]] = {}
        self._meters: dict[int, int] = {}
        self._counts: dict[bytes, int] = {}

    @property
    def sources(self) -> Collection[Source]:
        return self._flows.keys()

    def write(self, sources: Collection[Source], compare: bool, keep_others: bool) -> None:
        """With `compare`, it goes by what the switch has, and not by what it was given.

        `keep_others` is for the time when the ports of an earlier run are not all known again.
        """
        old = dict(flow for flows in self._flows.values() for flow in flows.values())
        if compare:
            old = self._connection.dump([RECORD]).ours
            meters = self._connection.meter_rates()
            self._meters = {it: rate for it, rate in meters.items() if it in METER_IDS}
        first_meters = _first_meters({it.project_id for it in sources})
        rate = max(_LOWEST_RATE, min(_RATE, _TOTAL_RATE // max(1, len(first_meters))))
        meters = {first + kind: rate for first in first_meters.values() for kind in Kind}
        self._connection.send(
            openflow_messages.meter_mod(it, rate, rate * _BURST_SECONDS, it in self._meters)
            for it in meters
            if self._meters.get(it) != rate
        )
        flows = {it: _flows(it, first_meters[it.project_id]) for it in sources}
        changes: dict[bytes, bytes | None] = {} if keep_others else dict.fromkeys(old)
        for source, its in flows.items():
            for kind, (key, instructions) in its.items():
                changes[key] = instructions
                # A flow takes hold of its meter when it is added.
                has_meter = first_meters[source.project_id] + kind in self._meters
                if old.get(key) == instructions and has_meter:
                    del changes[key]
                elif key not in old:
                    self._counts[key] = 0
        self._connection.commit(changes)
        unused = () if keep_others else self._meters.keys() - meters
        self._connection.send(map(openflow_messages.meter_delete, unused))
        self._flows, self._meters = flows, meters
        kept = (key for its in flows.values() for key, _ in its.values())
        self._counts = {key: self._counts[key] for key in kept if key in self._counts}

    def take_counts(self, only: Source | None = None) -> Iterator[tuple[str, Kind, int]]:
        """Yields the packets that each port's flows have met since the last call."""
        match = PORT_REG.equals(only.ofport) if only else b""
        counts = self._connection.packet_counts(RECORD, match)
        for source in [only] if only else self._flows:
            for kind, (key, _) in self._flows[source].items():
                count = counts.get(key, 0)
                # What a flow had counted before this agent started is no loss of this run's.
                before, self._counts[key] = self._counts.get(key, count), count
                if more := count - before if count >= before else count:
                    yield source.port_id, kind, more


@functools.lru_cache(maxsize=2048)
def _flows(source: Source, first_meter: int) -> dict[Kind, Flow]:
    return {
        kind: recording.port_flow(source.ofport, kind, source.owner, first_meter + kind)
        for kind in Kind
    }


def _first_meters(projects: Collection[str]) -> Mapping[str, int]:
    """Gives each project a run of ids that follows from its own, and so outlasts a restart."""
    starts = METER_IDS[:: len(Kind)][:-1]
    taken: dict[int, str] = {}
    for project in sorted(projects):
        at = zlib.crc32(project.encode()) % len(starts)
        while starts[at] in taken:
            at = (at + 1) % len(starts)
        taken[starts[at]] = project
    return {project: start for start, project in taken.items()}
