"""Decides what to ask the server, and what its answers mean for the replica.

There are five kinds of call. Each has one call under way at most and a back-off of its own, so a
slow or failing load delays no check, no repair and no small group.
"""

import collections
import enum
import math
import random
from collections.abc import Collection, Iterable, Mapping, Set
from typing import NamedTuple

from networking_fastsg.model import calls
from networking_fastsg.model.calls import (
    CheckReply,
    CheckRequest,
    Outline,
    ReadReply,
    ReadRequest,
    WatchReply,
    WatchRequest,
)
from networking_fastsg.model.messages import Update
from networking_fastsg.pipeline.sync.backoff import Backoff
from networking_fastsg.pipeline.sync.check_timer import CheckTimer
from networking_fastsg.pipeline.sync.replica import Replica
from networking_fastsg.pipeline.sync.round_robin import RoundRobin

# A set that could not be had is asked for again after this many seconds.
_RETRY_PAUSE = 2.0
# The size of a set that is past the budget is asked for again after this many seconds.
_REMEASURE = 30.0
_SETS_PER_PROJECT = 10
# A call that only lets labels go comes at least this many seconds after the call before.
_UNWATCH_PAUSE = 2.0


class CallKind(enum.StrEnum):
    CHECK = "check"
    REPAIR = "repair"
    # This kind is for small sets, and for those whose size is unknown.
    FETCH = "fetch"
    BULK = "bulk"
    WATCH = "watch"


class Want(NamedTuple):
    """A set that the host lacks."""

    project: str
    provider: bool = False
    # If the set does not fit into the budget, only its size is of interest.
    fits: bool = True


class SyncClient:
    def __init__(self, replica: Replica, interval: float, rng: random.Random) -> None:
        self._replica = replica
        self._rng = rng
        # This is the latest revision that the host has heard of.
        self.revision = 0
        # This is when a check was last answered.
        self.last_check: float | None = None
        self.check_timer = CheckTimer(interval, rng)
        self.outlines: dict[str, Outline] = {}
        # The server cannot publish these sets. Each has the time at which it last said so.
        self.unavailable: dict[str, float] = {}
        self._outline_expiry: dict[str, float] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self._backoffs = {call_kind: Backoff(rng) for call_kind in CallKind}
        self._turns = {call_kind: RoundRobin() for call_kind in CallKind}
        self._under_way: dict[CallKind, Collection[str]] = {}
        self._paused: dict[str, float] = {}
        self._next_unwatch = 0.0
        # The last check said nothing about these sets, though their copies are older than it.
        self._unchecked: set[str] = set()

    @property
    def possibly_stale(self) -> set[str]:
        """Returns the sets whose copy may lack a change that is older than others here."""
        sets, covered = self._replica.sets, self.check_timer.covered
        old = (it for it in self._unchecked if it in sets and sets[it].revision < covered)
        return {*self._replica.lags, *old}

    def receive(self, update: Update, now: float) -> None:
        if update.epoch == self._replica.epoch:
            self.revision = max(self.revision, update.revision)
            self.check_timer.heard(update, now)
        elif update.previous:
            self.check_timer.soon()
        readings = len(self._replica.readings)
        self._replica.receive(update, now)
        if self._unchecked or readings != len(self._replica.readings):
            self._find_unchecked()

    def keep_only(self, needed: Collection[str]) -> None:
        replica = self._replica
        for name in {*replica.sets, *replica.readings}.difference(needed):
            replica.drop(name)
        for notes in (self.outlines, self._outline_expiry, self._paused, self.unavailable):
            for name in notes.keys() - needed:
                del notes[name]

    def is_in_sync(self, since: float) -> bool:
        """True if a check that began after `since` has found no set that still differs."""
        return self.check_timer.last_began >= since and not self._replica.lags

    def is_free(self, call_kind: CallKind, now: float) -> bool:
        return call_kind not in self._under_way and now >= self._backoffs[call_kind].until

    def check(
        self, pending: Collection[str], failures: Mapping[str, str], failing: bool, now: float
    ) -> CheckRequest:
        replica, after = self._replica, self.check_timer.after
        self.counts[str(self.check_timer.reason(now)) if replica.epoch else "start"] += 1
        self.check_timer.asked(now)
        self._under_way[CallKind.CHECK] = ()
        rest = sorted(n for n in {*replica.sets, *replica.readings, *failures} if n > after)
        names = rest[: calls.SETS_PER_CHECK]
        return CheckRequest(
            replica.epoch,
            self.revision,
            {name: replica.sets[name].digest for name in names if name in replica.sets},
            [name for name in names if name in pending or name not in replica.sets],
            {name: failures[name][: calls.CAUSE_LENGTH] for name in names if name in failures},
            failing,
            after=after,
            through=names[-1] if len(rest) > len(names) else "",
        )

    def read(
        self, call_kind: CallKind, wants: Mapping[str, Want], now: float
    ) -> ReadRequest | None:
        replica = self._replica
        self._pause(replica.abandon_stuck_readings(now), now)
        busy = set[str]().union(*self._under_way.values())
        busy.update(name for name, until in self._paused.items() if until > now)
        busy.update(name for name, it in replica.readings.items() if it.finished < math.inf)
        busy.update(
            name
            for name, want in wants.items()
            if not want.fits and now < self._outline_expiry.get(name, 0)
        )
        if call_kind is CallKind.REPAIR:
            due = [name for name, lag in replica.lags.items() if now >= lag.due]
            names = self._to_repair([name for name in due if name not in busy])
        else:
            names = self._to_fetch(
                call_kind, {n: want for n, want in wants.items() if n not in busy}
            )
        if not names:
            return None
        self.counts[replica.lags[names[0]].reason if call_kind is CallKind.REPAIR else "fetch"] += 1
        self._under_way[call_kind] = names
        wanted = {name: replica.begin_reading(name) for name in names}
        return ReadRequest(
            replica.epoch, self.revision, wanted, bulk=call_kind is not CallKind.FETCH
        )

    def watch(self, lacking: Set[str], needless: Set[str], now: float) -> WatchRequest | None:
        if not (lacking or (needless and now >= self._next_unwatch)):
            return None
        self.counts["watch"] += 1
        self._under_way[CallKind.WATCH], self._next_unwatch = (), now + _UNWATCH_PAUSE
        begin, end = (sorted(it)[: calls.LABELS_PER_WATCH] for it in (lacking, needless))
        return WatchRequest(self._replica.epoch, begin, end)

    def watched(self, request: WatchRequest, reply: WatchReply, now: float) -> None:
        if not self._accept(CallKind.WATCH, request.epoch, reply):
            return
        for update in reply.updates:
            self.receive(update, now)
        if not reply.updates:
            # The server's view is not the one that this host has, which a check will show.
            self._backoffs[CallKind.WATCH].failed(now)
            self.check_timer.soon()

    def checked(self, request: CheckRequest, reply: CheckReply, now: float) -> None:
        if self._accept(CallKind.CHECK, request.epoch, reply):
            self.last_check = now
            self._replica.checked(request.held, reply.revision, reply.differing, now)
            self.check_timer.answered(request.after, request.through, reply.revision, now)
            self._find_unchecked()

    def was_read(
        self, call_kind: CallKind, request: ReadRequest, reply: ReadReply, now: float
    ) -> None:
        if not self._accept(call_kind, request.epoch, reply):
            return
        replica = self._replica
        self._pause(reply.failed, now)
        self.unavailable.update(dict.fromkeys(reply.failed, now))
        for name, outline in reply.outlines.items():
            self.outlines[name], self._outline_expiry[name] = outline, now + _REMEASURE
            if name not in reply.pages:
                replica.stop_reading(name)
        for name in request.wanted.keys() & reply.pages.keys():
            replica.add_page(name, request.wanted[name], reply.pages[name], reply.revision, now)
        self.check_timer.expect(reply.previous, now)
        self._find_unchecked()

    def failed(self, call_kind: CallKind, now: float) -> None:
        self._under_way.pop(call_kind, None)
        self._backoffs[call_kind].failed(now)
        if call_kind is CallKind.CHECK:
            self.check_timer.soon()

    def deadlines(self) -> Iterable[float]:
        yield from self.check_timer.deadlines()
        yield from self._replica.deadlines()
        yield from (*self._paused.values(), self._next_unwatch)
        yield from self._outline_expiry.values()
        yield from (backoff.until for backoff in self._backoffs.values())

    def _find_unchecked(self) -> None:
        replica, covered = self._replica, self.check_timer.covered
        self._unchecked = {name for name, it in replica.sets.items() if it.revision < covered}
        if self._unchecked - replica.lags.keys():
            self.check_timer.soon()

    def _accept(
        self, call_kind: CallKind, asked_in: str, reply: CheckReply | ReadReply | WatchReply
    ) -> bool:
        self._under_way.pop(call_kind, None)
        self._backoffs[call_kind].succeeded()
        if reply.epoch != self._replica.epoch:
            # A call of another kind has brought a later epoch since this one was made.
            if asked_in != self._replica.epoch:
                self.check_timer.soon()
                return False
            self._replica.start_epoch(reply.epoch)
            self.check_timer.start_epoch(reply.revision)
            self.revision = 0
        self.revision = max(self.revision, reply.revision)
        return True

    def _to_repair(self, due: list[str]) -> list[str]:
        """Chooses small sets together, and before large ones, which take turns by the page."""
        sets, turns = self._replica.sets, self._turns[CallKind.REPAIR]
        turns.keep(self._replica.lags)
        due.sort(key=lambda name: (turns.last(name), sets[name].size))
        small = [name for name in due if sets[name].size <= calls.SMALL_SET]
        names = small[: calls.SETS_PER_READ] if small[:1] == due[:1] else due[:1]
        for name in names:
            turns.take(name)
        return names

    def _to_fetch(self, call_kind: CallKind, wants: Mapping[str, Want]) -> list[str]:
        """Chooses provider groups first, and then the sets of each project in turn."""
        turns = self._turns[call_kind]
        turns.keep({want.project for want in wants.values()})
        queues: dict[str, list[str]] = collections.defaultdict(list)
        for name, want in wants.items():
            if self._call_kind_of(name, want) is call_kind:
                queues[want.project].append(name)
        ranked = sorted(
            (not wants[name].provider, place, turns.last(project), name)
            for project, queue in queues.items()
            for place, name in enumerate(queue)
            if place < _SETS_PER_PROJECT or wants[name].provider
        )
        names = [
            name for *_, name in ranked[: calls.SETS_PER_READ if call_kind is CallKind.FETCH else 1]
        ]
        if names:
            turns.take(wants[names[0]].project)
        return names

    def _call_kind_of(self, name: str, want: Want) -> CallKind:
        outline, reading = self.outlines.get(name), self._replica.readings.get(name)
        is_large = (outline and outline.size > calls.SMALL_SET) or (reading and reading.after)
        return CallKind.BULK if is_large and want.fits else CallKind.FETCH

    def _pause(self, names: Iterable[str], now: float) -> None:
        for name in names:
            self._paused[name] = now + _RETRY_PAUSE * self._rng.uniform(0.5, 1)
