"""Keeps the switch equal to the ledger."""

import collections
import random
from collections.abc import Callable
from typing import NamedTuple

from oslo_log import log as logging

from networking_fastsg.agent.switch import Connection, Dump, Rejected, SwitchError
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.ledger import Changes, Ledger
from networking_fastsg.pipeline.schedule import Backoff

LOG = logging.getLogger(__name__)


class Difference(NamedTuple):
    changes: Changes
    # Foreign flows in our own tables, with their cookies.
    strays: dict[bytes, int]

    @property
    def size(self) -> int:
        return len(self.changes) + len(self.strays)


class Mirror:
    """Changes go out as they are only while the switch is known to hold all earlier ones. After
    any error or new connection, the next write is a dump and a diff. The caller holds the lock.
    """

    def __init__(
        self,
        ledger: Ledger,
        connect: Callable[[], Connection],
        on_dump: Callable[[Dump], None],
        counters: collections.Counter[str],
    ) -> None:
        self._ledger = ledger
        self._connect = connect
        self._on_dump = on_dump
        self._counters = counters
        self._backoff = Backoff(random.Random())
        self._connection: Connection | None = None
        self._confirmed = False
        # For each dump under way outside the lock, the keys written since it began.
        self._watches: list[set[bytes]] = []

    @property
    def confirmed(self) -> bool:
        """The switch holds exactly what the ledger held at the last write."""
        return self._confirmed and self._connection is not None and self._connection.alive

    def distrust(self) -> None:
        self._confirmed = False

    def connection(self) -> Connection:
        if self._connection is None or not self._connection.alive:
            self._confirmed = False
            self._connection = self._connect()
        return self._connection

    def write(self, now: float, urgent: bool = False) -> bool:
        """True if the switch now allows no more than the ledger. Urgent writes do not back off."""
        try:
            if self.confirmed:
                self._commit(Difference(self._ledger.take_changes(), {}))
                return True
        except SwitchError as error:
            self._failed(error, now)
            urgent = True
        if not urgent and now < self._backoff.until:
            self._ledger.take_changes()
            return False
        try:
            self._reconcile(now)
        except SwitchError as error:
            self._failed(error, now)
            return False
        return True

    def watch(self) -> set[bytes]:
        self._watches.append(written := set[bytes]())
        return written

    def unwatch(self, written: set[bytes]) -> None:
        self._watches = [watch for watch in self._watches if watch is not written]

    def compare(self, dump: Dump, ignoring: set[bytes]) -> Difference:
        wanted, found = self._ledger.flows, dump.ours
        changes: Changes = {key: new for key, new in wanted.items() if found.get(key) != new}
        changes.update(dict.fromkeys(found.keys() - wanted.keys()))
        strays = {k: c for k, c in dump.foreign.items() if of.table_of(k) in layout.OWN_TABLES}
        for key in ignoring:
            changes.pop(key, None)
            strays.pop(key, None)
        return Difference(changes, strays)

    def repair(self, difference: Difference, now: float) -> None:
        try:
            self._commit(difference)
        except SwitchError as error:
            self._failed(error, now)

    def _reconcile(self, now: float) -> None:
        dump = self.connection().dump()
        self._on_dump(dump)
        self._ledger.take_changes()
        difference = self.compare(dump, set())
        try:
            self._commit(difference)
        except Rejected as error:
            self._failed(error, now)
            # A full table must not keep a revocation, or a new port's plumbing, from the switch.
            narrowing = {
                key: new
                for key, new in difference.changes.items()
                if new is None or of.table_of(key) not in layout.GRANT_TABLES
            }
            self._commit(Difference(narrowing, difference.strays))
        else:
            self._confirmed = True
            self._backoff.succeeded()

    def _commit(self, difference: Difference) -> None:
        for watch in self._watches:
            watch.update(difference.changes, difference.strays)
        confirmed, self._confirmed = self._confirmed, False
        connection = self._connection
        if connection is None:
            raise SwitchError("not connected to the switch")
        connection.commit(*difference)
        self._confirmed = confirmed
        self._counters["flow_mods"] += difference.size

    def _failed(self, error: SwitchError, now: float) -> None:
        LOG.warning("Cannot write to the switch, will dump it and try again: %s", error)
        self._counters["switch_errors"] += 1
        self._confirmed = False
        self._backoff.failed(now)
