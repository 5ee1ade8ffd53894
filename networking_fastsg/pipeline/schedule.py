"""When to sync, and which missing sets to ask for first."""

import itertools
import random
from collections.abc import Collection, Iterable, Mapping

from networking_fastsg.model.messages import SyncReply, SyncRequest

_FIRST_RETRY, _LONGEST_RETRY = 0.25, 4.0
# Seconds before a set that the server could not provide is asked for again.
_REST = 2.0
# Seconds before a bulk load, which would slow the server down while it makes a new port ACTIVE.
BULK_DELAY = 0.3
_MAX_BULK_SETS = 100


class Backoff:
    """Doubles with each failure. Jitter keeps hosts that failed together from retrying together."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._delay = 0.0
        self.until = 0.0

    def failed(self, now: float) -> None:
        self._delay = min(_LONGEST_RETRY, 2 * self._delay or _FIRST_RETRY)
        self.until = now + self._delay * self._rng.uniform(0.5, 1)

    def succeeded(self) -> None:
        self._delay = self.until = 0.0


class Schedule:
    """Any set may be a provider group until the server has said otherwise, so unknown sets go
    first. Large tenant groups follow one at a time, with projects taking turns.
    """

    def __init__(self, interval: float, rng: random.Random) -> None:
        self._interval = interval
        self._rng = rng
        self.backoff = Backoff(rng)
        self.next_check = 0.0
        # Sets of tenant groups that the server has put off.
        self.deferred: set[str] = set()
        self._resting: dict[str, float] = {}
        # Deferred sets whose first rest has not been started again.
        self._may_rest_again: set[str] = set()
        self._last_turn: dict[str, int] = {}
        self._turns = itertools.count(1)

    def choose(self, missing: Mapping[str, str], now: float) -> tuple[tuple[str, ...], bool]:
        """What to ask for and whether as a bulk load, from the missing sets and their projects."""
        self.deferred.intersection_update(missing)
        self._resting = {n: t for n, t in self._resting.items() if t > now and n in missing}
        self._may_rest_again.intersection_update(self._resting)
        projects = set(missing.values())
        self._last_turn = {p: turn for p, turn in self._last_turn.items() if p in projects}

        available = [name for name in missing if name not in self._resting]
        if unknown := [name for name in available if name not in self.deferred]:
            return tuple(unknown), False
        if not available:
            return (), False
        available.sort(key=lambda name: self._last_turn.get(missing[name], 0))
        self._last_turn[missing[available[0]]] = next(self._turns)
        return tuple(available[:_MAX_BULK_SETS]), True

    def asked(self, now: float) -> None:
        self.next_check = now + self._interval * self._rng.uniform(0.7, 1)

    def failed(self, now: float) -> None:
        self.next_check = now
        self.backoff.failed(now)

    def answered(self, request: SyncRequest, reply: SyncReply, now: float) -> None:
        self.backoff.succeeded()
        newly_deferred = set(reply.deferred) - self.deferred
        self._resting.update(dict.fromkeys(newly_deferred, now + BULK_DELAY))
        self._may_rest_again |= newly_deferred
        self.deferred.difference_update(request.wanted)
        self.deferred.update(reply.deferred)
        due = set(request.wanted).difference(reply.deferred).union(request.forced)
        self._rest(due.difference(reply.snapshots), now)

    def port_went_early(self, now: float) -> None:
        """Its groups may have been deferred when it was bound. Once only, so that none starves."""
        self._resting.update(dict.fromkeys(self._may_rest_again, now + BULK_DELAY))
        self._may_rest_again.clear()

    def deadlines(self) -> Iterable[float]:
        return (self.next_check, self.backoff.until, *self._resting.values())

    def _rest(self, names: Collection[str], now: float) -> None:
        for name in names:
            self._resting[name] = now + _REST * self._rng.uniform(0.5, 1)
