"""Decides when to check with the server: periodically, and soon after a sign of a lost update."""

import math
import random
from collections.abc import Iterable

from networking_fastsg.model.messages import Update
from networking_fastsg.pipeline.sync.replica import GAP_WAIT


class CheckTimer:
    def __init__(self, interval: float, rng: random.Random) -> None:
        self._interval = interval
        self._rng = rng
        self._next, self._reason = 0.0, "check"
        # A check of many sets takes several calls. This is the name after which the next starts.
        self.after = ""
        # Every update up to this revision has arrived, or has been made up for.
        self.covered = 0
        self._round_revision, self._round_began = 0, 0.0
        # This is when the last check began that was answered in full.
        self.last_began = -math.inf
        self._seen: set[int] = set()
        # Later updates named these as their predecessors. Each has the time at which to stop
        # waiting.
        self._missed: dict[int, float] = {}

    @property
    def has_gap(self) -> bool:
        return bool(self._missed)

    def heard(self, update: Update, now: float) -> None:
        self._seen.add(update.revision)
        self._missed.pop(update.revision, None)
        self.expect(update.previous, now)

    def expect(self, revision: int, now: float) -> None:
        """Notes that the server says it has sent this host that update."""
        if revision > self.covered and revision not in self._seen:
            self._missed.setdefault(revision, now + GAP_WAIT)

    def start_epoch(self, revision: int) -> None:
        self.covered, self.after = revision, ""
        self._seen.clear()
        self._missed.clear()
        self.soon()

    def soon(self, reason: str | None = None) -> None:
        """Makes a check due at once. The reason is for the metrics."""
        self._next, self._reason = 0, reason or self._reason

    def reason(self, now: float) -> str | None:
        """Returns why a check is due, if one is."""
        if now >= min(self._missed.values(), default=math.inf):
            return "gap"
        return self._reason if self.after or now >= self._next else None

    def asked(self, now: float) -> None:
        if not self.after:
            self._round_began, self._reason = now, "check"
            self._next = now + self._interval * self._rng.uniform(0.7, 1)

    def answered(self, after: str, through: str, revision: int, now: float) -> None:
        self._round_revision = min(self._round_revision, revision) if after else revision
        self.after = through
        if not through:
            self.last_began = self._round_began
            self.covered = max(self.covered, self._round_revision)
            self._seen = {seen for seen in self._seen if seen > self.covered}
            # An update that a lagging database node did not know of is no reason to ask at once.
            self._missed = {r: now + GAP_WAIT for r in self._missed if r > self.covered}

    def deadlines(self) -> Iterable[float]:
        return (self._next, *self._missed.values())
