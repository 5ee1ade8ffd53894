"""A host's copy of the sets that it follows. Each goes through the server's states in order.

A delta is applied when it is newer than the copy and leads to the digest that it names. One that
does not waits for those before it. Sets do not wait for each other, so a set that is behind, being
read or broken holds back no other.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from networking_fastsg.model.calls import Page
from networking_fastsg.model.messages import Update
from networking_fastsg.model.sets import digest

# A missing update may still be on its way for this many seconds.
GAP_WAIT = 0.5
# A set keeps this many early updates. One that finds no room heals as a lost one does.
_MAX_EARLY = 500

# A listener is called after each change of a set, with its name and the added and removed entries.
Listener = Callable[[str, Collection[str], Collection[str]], None]


class Arrival(NamedTuple):
    update: Update
    arrived: float


@dataclasses.dataclass
class HeldSet:
    entries: set[str] = dataclasses.field(default_factory=set)
    digest: int = 0
    # The copy is the server's as of this revision.
    revision: int = 0
    # This many entries were dropped, since the budget has no room for them. The digest has them.
    omitted: int = 0

    @property
    def size(self) -> int:
        return len(self.entries) + self.omitted


@dataclasses.dataclass
class Reading(HeldSet):
    """A copy that is being read.

    Its pages may be of different revisions, which deltas make up for.
    """

    first_revision: int = 0
    # These are the last entry so far, and the digests that the server's set had at each page.
    after: str = ""
    digests: set[int] = dataclasses.field(default_factory=set)
    last_digest: int = 0
    # This is when the last page came.
    finished: float = math.inf


class Lag(NamedTuple):
    """A held set is known to lack this revision, and is to be repaired if it still does by then."""

    revision: int
    due: float
    reason: str
    # A check has shown that the set did not change again up to this revision.
    unchanged_through: int = 0


_INCOMPLETE = Lag(sys.maxsize, 0.0, "difference")


class Replica:
    def __init__(self, listener: Listener) -> None:
        self.sets: dict[str, HeldSet] = {}
        self.readings: dict[str, Reading] = {}
        self.lags: dict[str, Lag] = {}
        # These updates have been applied, and wait here by revision until they are reported.
        self.applied: dict[int, Arrival] = {}
        self.epoch = ""
        self._listener = listener
        self._early: dict[str, dict[int, Arrival]] = {}

    def receive(self, update: Update, now: float) -> None:
        if self.epoch and update.epoch != self.epoch:
            return
        for name in update.deltas:
            if name in self.sets or name in self.readings:
                early = self._early.setdefault(name, {})
                if len(early) < _MAX_EARLY:
                    early.setdefault(update.revision, Arrival(update, now))
                self._finish_reading(name, now)
                self._advance(name)

    def start_epoch(self, epoch: str) -> None:
        """The revisions that the copies carry no longer mean anything."""
        self.epoch = epoch
        for held in self.sets.values():
            held.revision = 0
        self.readings = {name: Reading() for name in self.readings}
        self.lags.clear()
        self._early = {
            name: {revision: it for revision, it in early.items() if it.update.epoch == epoch}
            for name, early in self._early.items()
        }

    def checked(
        self, digests: Mapping[str, int], revision: int, differing: Mapping[str, int], now: float
    ) -> None:
        """Takes the server's comparison of these digests with its own, as of `revision`."""
        for name, asked in digests.items():
            held = self.sets.get(name)
            # The answer is of no use if the copy has moved on, or if a lagging database node gave
            # it.
            if held is None or held.revision > revision:
                continue
            if name not in differing:
                if held.digest == asked:
                    held.revision = revision
                    self._advance(name)
            elif differing[name] > held.revision:
                lag = Lag(differing[name], now + GAP_WAIT, "difference", revision)
                if name not in self.lags or self.lags[name].revision <= lag.revision:
                    older = self.lags.get(name, lag)
                    self.lags[name] = lag._replace(due=older.due, reason=older.reason)
            elif held.digest == asked:
                self.lags.setdefault(name, Lag(held.revision + 1, now, "difference"))
            elif differing[name]:
                # The update that the server means has come since the host asked.
                held.revision = revision
                self._advance(name)

    def begin_reading(self, name: str) -> str:
        """Keeps the set's deltas from now on. Returns the entry after which to go on."""
        return self.readings.setdefault(name, Reading()).after

    def stop_reading(self, name: str) -> None:
        self.readings.pop(name, None)
        if name not in self.sets:
            self._early.pop(name, None)

    def add_page(self, name: str, after: str, page: Page, revision: int, now: float) -> None:
        reading = self.readings.get(name)
        if reading is None or reading.after != after or revision < reading.revision:
            return
        _change(reading, set(page.entries) - reading.entries, set())
        reading.first_revision = reading.first_revision or revision
        reading.revision, reading.last_digest = revision, page.digest
        reading.digests.add(page.digest)
        if page.last:
            reading.finished = now
            self._finish_reading(name, now)
            self._advance(name)
        else:
            reading.after = page.entries[-1]

    def abandon_stuck_readings(self, now: float) -> list[str]:
        """Gives up and returns the readings whose deltas did not come.

        They have to be read again.
        """
        stuck = [name for name, it in self.readings.items() if now >= it.finished + GAP_WAIT]
        for name in stuck:
            self.stop_reading(name)
        return stuck

    def omit(self, name: str, entries: set[str]) -> None:
        held = self.sets[name]
        held.entries = held.entries - entries
        held.omitted += len(entries)

    def complete(self, name: str) -> None:
        """Has a set with omitted entries read again. No update can make up for that."""
        self.lags[name] = _INCOMPLETE

    def drop(self, name: str) -> None:
        self.sets.pop(name, None)
        self.lags.pop(name, None)
        self.stop_reading(name)

    def deadlines(self) -> Iterable[float]:
        yield from (lag.due for lag in self.lags.values())
        yield from (reading.finished + GAP_WAIT for reading in self.readings.values())

    def _advance(self, name: str) -> None:
        held = self.sets.get(name)
        if held is None:
            return
        early = self._early.get(name, {})
        for revision, arrival in sorted(early.items()):
            delta = arrival.update.deltas[name]
            added, removed = set(delta.added) - held.entries, held.entries & set(delta.removed)
            # A server's delta removes only what the set has, which may be among the omitted.
            gone = set(delta.removed) if held.omitted else removed
            if revision > held.revision and digest(added, gone, held.digest) == delta.digest:
                held.omitted -= len(gone) - len(removed)
                held.entries -= removed
                held.entries |= added
                held.digest, held.revision = delta.digest, revision
                self.applied[revision] = arrival
                self._listener(name, added, removed)
        self._early[name] = {r: arrival for r, arrival in early.items() if r > held.revision}
        if name in self.lags and held.revision >= self.lags[name].revision:
            held.revision = max(held.revision, self.lags.pop(name).unchanged_through)
            self.readings.pop(name, None)
        if waiting := self._early[name]:
            since = min(arrival.arrived for arrival in waiting.values())
            self.lags.setdefault(name, Lag(min(waiting), since + GAP_WAIT, "gap"))

    def _finish_reading(self, name: str, now: float) -> None:
        reading = self.readings.get(name)
        if reading is None or reading.finished > now:
            return
        # Pages that all saw one digest are of one state, even if that digest is wrong.
        if len(reading.digests) > 1:
            for revision, arrival in sorted(self._early.get(name, {}).items()):
                if reading.first_revision < revision <= reading.revision:
                    delta, entries = arrival.update.deltas[name], reading.entries
                    _change(reading, set(delta.added) - entries, entries & set(delta.removed))
            if reading.digest != reading.last_digest:
                return
        del self.readings[name]
        old = self.sets.get(name, HeldSet())
        if reading.revision >= old.revision:
            self.sets[name] = HeldSet(reading.entries, reading.digest, reading.revision)
            lag = self.lags.get(name)
            if lag and (lag is _INCOMPLETE or lag.revision <= reading.revision + 1):
                del self.lags[name]
            self._listener(name, reading.entries - old.entries, old.entries - reading.entries)


def _change(copy: HeldSet, added: set[str], removed: set[str]) -> None:
    copy.entries -= removed
    copy.entries |= added
    copy.digest = digest(added, removed, copy.digest)
