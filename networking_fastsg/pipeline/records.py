"""Keeps a host's summary of dropped and audited packets, within a fixed room."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator

from networking_fastsg.model.traffic import KEPT_FOR, Record, Traffic
from networking_fastsg.pipeline.flows.recording import Kind

MOST_RECORDS = 20_000
# A port's unrecorded packets are added up over this many seconds.
_LOSS_SPAN = 3 * 3600
_MOST_LOSSES = 20_000


@dataclasses.dataclass(slots=True)
class _Count:
    packets: int
    first_seen: float
    last_seen: float

    def add(self, packets: int, now: float) -> None:
        self.packets += packets
        self.last_seen = max(self.last_seen, now)


class Records:
    def __init__(self, room: int = MOST_RECORDS) -> None:
        self._room = room
        # Each project has a share for each kind of record, in which the oldest comes first.
        self._shares: dict[tuple[str, Kind], collections.OrderedDict[Traffic, _Count]] = {}
        self._size = 0
        self._losses: dict[tuple[str, Kind, int], _Count] = {}
        # Nothing is known of the time before this, once even the losses have found no room.
        self.known_since = 0.0

    def __len__(self) -> int:
        return self._size

    def add(self, kind: Kind, traffic: Traffic, now: float) -> None:
        """The largest share makes room, so that a flood pushes out only its own records."""
        share = self._shares.setdefault((traffic.project_id, kind), collections.OrderedDict())
        if traffic not in share:
            share[traffic] = _Count(0, now, now)
            self._size += 1
        share[traffic].add(1, now)
        share.move_to_end(traffic)
        if self._size > self._room:
            largest = max(self._shares, key=lambda it: len(self._shares[it]))
            oldest, count = self._pop_oldest(largest)
            self.add_unrecorded(oldest.port_id, largest[1], count.packets, count.last_seen)

    def add_unrecorded(self, port_id: str, kind: Kind, packets: int, now: float) -> None:
        key = port_id, kind, int(now // _LOSS_SPAN)
        self._losses.setdefault(key, _Count(0, now, now)).add(packets, now)
        if len(self._losses) > _MOST_LOSSES:
            forgotten = self._losses.pop(next(iter(self._losses)))
            self.known_since = max(self.known_since, forgotten.last_seen)

    def expire(self, now: float) -> None:
        oldest = now - KEPT_FOR
        for key, share in list(self._shares.items()):
            while share and next(iter(share.values())).last_seen < oldest:
                self._pop_oldest(key)
        self._losses = {key: it for key, it in self._losses.items() if it.last_seen >= oldest}

    def find(
        self, kinds: Collection[Kind], wanted: Callable[[Traffic], bool], since: float, now: float
    ) -> Iterator[Record]:
        """Yields the records last seen since then. Each counts from when it was first seen."""
        for (_, kind), share in self._shares.items():
            for traffic, count in share.items() if kind in kinds else ():
                if count.last_seen >= since and wanted(traffic):
                    ages = int(now - count.first_seen), int(now - count.last_seen)
                    yield Record(traffic, count.packets, *ages)

    def unrecorded(self, port_ids: Iterable[str], kinds: Collection[Kind], since: float) -> int:
        ports = set(port_ids)
        return sum(
            count.packets
            for (port_id, kind, _), count in self._losses.items()
            if port_id in ports and kind in kinds and count.last_seen >= since
        )

    def _pop_oldest(self, key: tuple[str, Kind]) -> tuple[Traffic, _Count]:
        oldest = self._shares[key].popitem(last=False)
        self._size -= 1
        if not self._shares[key]:
            del self._shares[key]
        return oldest
