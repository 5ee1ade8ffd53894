"""Keeps the switch equal to the desired flows."""

import collections
import contextlib
import dataclasses
import random
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future

from oslo_log import log as logging

from networking_fastsg.agent.switch.connection import Connection, Dump, Rejected, SwitchError
from networking_fastsg.agent.switch.flow_diff import Difference, FlowDiff
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flow_state.catch_up import Atom
from networking_fastsg.pipeline.flow_state.confirmed import UNKNOWN
from networking_fastsg.pipeline.flow_state.desired import Changes
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.sync.backoff import Backoff

LOG = logging.getLogger(__name__)

# One write may try this many bundles. What is left after them is slow work.
_TRIES_PER_WRITE = 3
_MOST_STEPS_TO_WRITE_THROUGH = 10_000


@dataclasses.dataclass
class _Comparison:
    diff: FlowDiff
    steps: Iterator[Difference]
    repair: bool
    found: Difference = dataclasses.field(default_factory=Difference)
    done: Future[Difference] = dataclasses.field(default_factory=Future)


class Reconciler:
    """Writes each step of the core as one bundle.

    A switch that has refused one, or that may hold anything after a new connection, gets what it
    lacks in the order of `pipeline.flow_state.catch_up`.
    """

    def __init__(
        self,
        host: Host,
        connect: Callable[[], Connection],
        on_dump: Callable[[Dump], None],
        counters: collections.Counter[str],
    ) -> None:
        self._host = host
        self._state = host.confirmed
        self._connect = connect
        self._on_dump = on_dump
        self._counters = counters
        self._reconnects, self._retries = Backoff(random.Random()), Backoff(random.Random())
        # This is None unless the switch's ports and groups have been compared on this connection.
        self._connection: Connection | None = None
        # This is False while all that the switch lacks is paused, or waits for something that is.
        self._may_get_further = False
        self._restoring: _Comparison | None = None
        self._comparisons: list[_Comparison] = []

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.alive

    @property
    def confirmed(self) -> bool:
        """True if the switch holds exactly the flows that were desired at the last write."""
        return self.is_open and self._state.is_complete

    @property
    def failing(self) -> bool:
        return not self.is_open or bool(self._state.refused)

    @property
    def is_verifying(self) -> bool:
        return bool(self._comparisons)

    def lacks_any(self, keys: Collection[bytes]) -> bool:
        return any(key in self._state for key in keys)

    def reset(self) -> None:
        self._connection = self._restoring = None
        for comparison in self._comparisons:
            comparison.done.set_exception(SwitchError("the connection to the switch was lost"))
        self._comparisons = []

    def write(self, now: float, urgent: bool = False) -> bool:
        """Returns False if the switch cannot be reached. Urgent writes do not back off."""
        was_complete = self._state.is_complete
        self._may_get_further |= self._state.follow_desired()
        if self.is_open:
            if self._attempt(now, lambda: self._write(now, was_complete)):
                return True
        elif not urgent and now < self._reconnects.until:
            return False
        return self._attempt(now, lambda: self._reopen(now))

    def write_through(self, keys: Collection[bytes], now: float) -> None:
        """Writes whatever has to go ahead of these flows, such as a block list after a restart."""
        for _ in range(_MOST_STEPS_TO_WRITE_THROUGH):
            if not (self.lacks_any(keys) and self.restore_some(now)):
                return

    def restore_some(self, now: float) -> bool:
        """Takes one step towards `confirmed`. Returns False if there is none to take now."""
        if not self.is_open:
            return False
        self._may_get_further |= self._state.follow_desired()
        if self._state.paused and now >= self._retries.until:
            self._state.paused.clear()
            self._may_get_further = True
        if self._may_get_further:
            self._attempt(now, lambda: self._catch_up(now))
        elif comparison := self._restoring:
            self._attempt(now, lambda: self._step(comparison))
        else:
            return False
        return True

    def verify(self, repair: bool) -> Future[Difference]:
        """Begins a comparison, which `verify_some` carries out."""
        if self._connection is None or not self.is_open:
            raise SwitchError("the switch is not connected")
        diff = FlowDiff(self._host.desired, self._connection)
        self._comparisons.append(comparison := _Comparison(diff, diff.whole(), repair))
        return comparison.done

    def packet_counts(self, table: int) -> dict[bytes, int]:
        """Returns a table's packet counts by flow key, or none if the switch cannot be asked."""
        if self._connection is not None and self.is_open:
            with contextlib.suppress(SwitchError):
                return self._connection.packet_counts(table)
        return {}

    def verify_some(self, now: float) -> bool:
        if not (self.is_open and self._comparisons):
            return False
        self._may_get_further |= self._state.follow_desired()
        self._attempt(now, lambda: self._step(self._comparisons[0]))
        return True

    def _attempt(self, now: float, action: Callable[[], object]) -> bool:
        try:
            action()
        except SwitchError as error:
            self._note_failure(error)
            self._reconnects.failed(now)
            self.reset()
            return False
        return True

    def _write(self, now: float, was_complete: bool) -> None:
        if was_complete:
            try:
                self._send(self._state.changes())
                self._may_get_further = False
            except Rejected as error:
                self._note_failure(error)
        for _ in range(_TRIES_PER_WRITE):
            if not self._may_get_further or self._catch_up(now):
                return

    def _reopen(self, now: float) -> None:
        self.reset()
        connection = self._connect()
        diff = FlowDiff(self._host.desired, connection)
        dump = diff.dump_most()
        self._on_dump(dump)
        self._state.follow_desired()
        # `_on_dump` may have changed flows.
        unconfirmed = list(self._state.changes())
        diff.add(unconfirmed)
        self._connection, self._may_get_further = connection, True
        self._state.paused.clear()
        # A bundle that got no answer may or may not have been applied.
        unread = {key: UNKNOWN for key in unconfirmed if of.table_of(key) in diff.large_tables}
        self._state.note_found({key: dump.ours.get(key) for key in unconfirmed} | unread)
        self._state.is_compared = not diff.large_tables
        self._repair(diff.compare_most(dump))
        if diff.large_tables:
            self._restoring = _Comparison(diff, diff.rest(), repair=True)
        self._write(now, was_complete=False)
        self._reconnects.succeeded()

    def _step(self, comparison: _Comparison) -> None:
        difference = next(comparison.steps, None)
        if difference is None and comparison is self._restoring:
            self._restoring, self._state.is_compared, self._may_get_further = None, True, True
        elif difference is None:
            self._comparisons.remove(comparison)
            comparison.done.set_result(comparison.found)
        elif comparison is self._restoring:
            self._repair(difference)
        else:
            comparison.found.changes |= difference.changes
            comparison.found.strays |= difference.strays
            drift = difference.size - sum(key in self._state for key in difference.changes)
            if comparison.repair and drift and not self._restoring:
                LOG.warning("Repairing %d flows that differ from the desired ones", drift)
                self._counters["drift"] += drift
                self._repair(difference)

    def _repair(self, difference: Difference) -> None:
        self._send({}, difference.strays)
        self._state.note_found(difference.found)
        self._may_get_further |= bool(difference.found)

    def _catch_up(self, now: float) -> bool:
        """Writes one bundle.

        Returns False if the switch refused some of it, which is then paused.
        """
        view = self._host.catch_up()
        bundle = view.next_bundle()
        self._may_get_further = bool(bundle)
        if self._takes(bundle):
            if not self._state.refused:
                self._retries.succeeded()
            return True
        essential = view.without_gains(bundle)
        if 0 < len(essential) < len(bundle):
            bundle = bundle if self._takes(essential) else essential
            bundle = [atom for atom in bundle if atom[0] in self._state]
        # Each beginning of the bundle is safe, so halving finds the first atom that is refused.
        while len(bundle) > 1:
            half = len(bundle) // 2
            bundle = bundle[half:] if self._takes(bundle[:half]) else bundle[:half]
        try:
            self._send(self._state.changes(key for atom in bundle for key in atom))
        except Rejected as error:
            if not self._state.paused:
                self._note_failure(error)
                self._retries.failed(now)
            self._state.note_refused(bundle[0])
        return False

    def _takes(self, bundle: list[Atom]) -> bool:
        try:
            self._send(self._state.changes(key for atom in bundle for key in atom))
        except Rejected:
            return False
        return True

    def _send(self, changes: Changes, strays: dict[bytes, int] | None = None) -> None:
        if self._connection is None:
            raise SwitchError("not connected to the switch")
        strays = strays or {}
        self._connection.commit(changes, strays)
        self._counters["flow_mods"] += len(changes) + len(strays)
        self._state.note_written(changes)
        for comparison in filter(None, (self._restoring, *self._comparisons)):
            comparison.diff.written.update(changes, strays)

    def _note_failure(self, error: SwitchError) -> None:
        LOG.warning("Cannot write to the switch, and will try again: %s", error)
        self._counters["switch_errors"] += 1
