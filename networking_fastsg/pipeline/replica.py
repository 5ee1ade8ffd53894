"""A host's copy of the sets that it follows, kept in order.

The copy is always the server's state as of `revision`. An update is applied once the one that it
names as previous has been. A sync's reply takes its place in that same chain: it waits for the
updates before it, and the updates that overtook it are replayed on its snapshots. So updates never
wait for a sync, and a sync never has to resend a set only because it is busy.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from networking_fastsg.model.messages import SyncReply, Update
from networking_fastsg.model.rules import remote_of
from networking_fastsg.model.sets import SetKind, digest, kind_of

# Seconds for which a missing update may still be on its way.
GAP_WAIT = 0.5
# Seconds for which an update waits for a set that one of its rules newly admits. Without the wait,
# a change that replaces one rule by another would drop traffic that both allow.
REMOTE_WAIT = 2.0
_MAX_EARLY = 1_000

# Called after each change of a set with its name and the entries added and removed.
Listener = Callable[[str, Collection[str], Collection[str]], None]


@dataclasses.dataclass
class HeldSet:
    entries: set[str] = dataclasses.field(default_factory=set)
    digest: int = 0
    # The sets that its rules admit, and by how many rules.
    remotes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


class Arrival(NamedTuple):
    update: Update
    arrived: float


@dataclasses.dataclass
class _Sync:
    """A sync from its request until its reply is applied or given up."""

    asked: float
    revision: int
    applied_since: list[Update] = dataclasses.field(default_factory=list)
    reply: SyncReply | None = None
    answered: float = math.inf


class Replica:
    def __init__(self, listener: Listener) -> None:
        self.epoch = ""
        self.revision = 0
        self.sets: dict[str, HeldSet] = {}
        # Applied updates, for whoever reports them.
        self.applied: list[Arrival] = []
        self._listener = listener
        self._early: dict[tuple[str, int], Arrival] = {}
        self._sync: _Sync | None = None
        self._damaged = False

    @property
    def syncing(self) -> bool:
        return self._sync is not None

    def receive(self, update: Update, now: float) -> None:
        repeat = update.epoch == self.epoch and update.revision <= self.revision
        # An update that finds no room is as good as lost, and heals the same way.
        if not repeat and len(self._early) < _MAX_EARLY:
            self._early.setdefault((update.epoch, update.revision), Arrival(update, now))
        self.advance(now)

    def begin_sync(self, now: float) -> None:
        self._sync = _Sync(now, self.revision)

    def distrust(self) -> None:
        self._damaged = True

    def abandon_sync(self) -> None:
        self._sync = None

    def answer(self, reply: SyncReply, now: float) -> None:
        sync = self._sync
        if sync is None:
            return
        if reply.epoch == self.epoch and reply.revision < sync.revision:
            self._sync = None
            return
        sync.reply, sync.answered = reply, now
        if reply.complete and not sync.applied_since:
            self.epoch = reply.epoch
            self._damaged = False
            self._apply_reply(sync, reply)
            # What came before the request is either in the reply or from a state that is gone.
            self._early = {
                k: early for k, early in self._early.items() if early.arrived >= sync.asked
            }
        self.advance(now)

    def advance(self, now: float) -> None:
        """Applies all that is in order, and gives up a reply that has waited too long."""
        for key in sorted(key for key in self._early if key[0] == self.epoch):
            self._apply_reply_if_due()
            update, arrived = self._early[key]
            if update.revision > self.revision:
                if update.previous > self.revision:
                    break
                if now < arrived + REMOTE_WAIT and self._new_remotes(update) - self._coming():
                    break
                self._apply_update(update)
                self.applied.append(self._early[key])
            del self._early[key]
        self._apply_reply_if_due()
        if self._sync and now >= self._sync.answered + GAP_WAIT:
            self._sync = None
            self._damaged = True

    def repair_reason(self, now: float) -> str | None:
        """Why waiting for updates will not bring this copy up to date."""
        if not self.epoch:
            return "start"
        if self._damaged:
            return "difference"
        return "gap" if now >= self._gap_since() + GAP_WAIT else None

    def awaited_sets(self) -> set[str]:
        """The sets for which the next update is waiting."""
        head = self._head()
        return self._new_remotes(head.update) if head else set()

    def deadlines(self) -> Iterable[float]:
        yield self._gap_since() + GAP_WAIT
        if head := self._head():
            yield head.arrived + REMOTE_WAIT
        if self._sync:
            yield self._sync.answered + GAP_WAIT

    def drop(self, name: str) -> None:
        self._replace(name, set())
        del self.sets[name]

    def _head(self) -> Arrival | None:
        in_turn = (
            early
            for (epoch, _), early in sorted(self._early.items())
            if epoch == self.epoch and early.update.previous <= self.revision
        )
        return next(in_turn, None)

    def _gap_since(self) -> float:
        if self._head():
            return math.inf
        return min((early.arrived for early in self._early.values()), default=math.inf)

    def _new_remotes(self, update: Update) -> set[str]:
        return {
            remote
            for name, delta in update.deltas.items()
            if name in self.sets and kind_of(name) is SetKind.RULES
            for remote in _remotes(delta.added)
            if remote not in self.sets
        }

    def _coming(self) -> set[str]:
        return set(self._sync.reply.snapshots) if self._sync and self._sync.reply else set()

    def _apply_update(self, update: Update) -> None:
        self.revision = update.revision
        if self._sync:
            self._sync.applied_since.append(update)
        for name, delta in update.deltas.items():
            if held := self.sets.get(name):
                added = set(delta.added) - held.entries
                self._change(name, added, held.entries.intersection(delta.removed))
                self._damaged |= held.digest != delta.digest

    def _apply_reply_if_due(self) -> None:
        sync = self._sync
        reply = sync.reply if sync else None
        if sync and reply and reply.epoch == self.epoch and reply.previous <= self.revision:
            self._apply_reply(sync, reply)

    def _apply_reply(self, sync: _Sync, reply: SyncReply) -> None:
        self._sync = None
        later = [update for update in sync.applied_since if update.revision > reply.revision]
        self.revision = later[-1].revision if later else reply.revision
        for name, snapshot in reply.snapshots.items():
            entries = set(snapshot)
            for delta in (update.deltas[name] for update in later if name in update.deltas):
                entries.difference_update(delta.removed)
                entries.update(delta.added)
            self._replace(name, entries)

    def _replace(self, name: str, entries: set[str]) -> None:
        held = self.sets.setdefault(name, HeldSet())
        self._change(name, entries - held.entries, held.entries - entries)

    def _change(self, name: str, added: set[str], removed: set[str]) -> None:
        held = self.sets[name]
        held.entries |= added
        held.entries -= removed
        held.digest = digest(added, removed, held.digest)
        if kind_of(name) is SetKind.RULES:
            held.remotes += collections.Counter(_remotes(added))
            held.remotes -= collections.Counter(_remotes(removed))
        self._listener(name, added, removed)


def _remotes(entries: Iterable[str]) -> Iterable[str]:
    return filter(None, map(remote_of, entries))
