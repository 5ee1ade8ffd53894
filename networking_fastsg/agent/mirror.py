"""Keeps the switch equal to the ledger."""

import collections
import contextlib
import dataclasses
import itertools
import random
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future

from oslo_log import log as logging

from networking_fastsg.agent.survey import Difference, Survey
from networking_fastsg.agent.switch import Connection, Dump, Rejected, SwitchError
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.backoff import Backoff
from networking_fastsg.pipeline.ledger import Changes, Ledger
from networking_fastsg.pipeline.loader import SLICE

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class _Errand:
    survey: Survey
    steps: Iterator[Difference]
    repair: bool
    found: Difference = dataclasses.field(default_factory=Difference)
    done: Future[Difference] = dataclasses.field(default_factory=Future)


class Mirror:
    """Changes go out as they come. After an error or a new connection the switch may hold anything:
    the ports, groups and denies are then compared and put right at once, and large sets in slices.
    """

    def __init__(
        self,
        ledger: Ledger,
        connect: Callable[[], Connection],
        on_dump: Callable[[Dump], None],
        counters: collections.Counter[str],
        blocking: Callable[[], Callable[[bytes], bool]],
    ) -> None:
        self._blocking = blocking
        self._ledger = ledger
        self._connect = connect
        self._on_dump = on_dump
        self._counters = counters
        self._backoff = Backoff(random.Random())
        # None unless the switch's ports and groups have been compared on it.
        self._connection: Connection | None = None
        self._unwritten: set[bytes] = set()
        # Keys that the switch has rejected or that wait for a slice, oldest first.
        self._owed: dict[bytes, None] = {}
        self._restoring: _Errand | None = None
        self._errands: list[_Errand] = []

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.alive

    @property
    def confirmed(self) -> bool:
        """The switch holds exactly what the ledger held at the last write."""
        return self.is_open and not (self._owed or self._restoring)

    @property
    def failing(self) -> bool:
        return not self.is_open or bool(self._owed and self._backoff.until)

    @property
    def is_verifying(self) -> bool:
        return bool(self._errands)

    def lacks_any(self, keys: Collection[bytes]) -> bool:
        return not self._owed.keys().isdisjoint(keys)

    def distrust(self) -> None:
        self._connection = self._restoring = None
        for errand in self._errands:
            errand.done.set_exception(SwitchError("the connection to the switch was lost"))
        self._errands = []

    def write(self, now: float, urgent: bool = False) -> bool:
        """False if the switch cannot be reached. Urgent writes do not back off."""
        self._unwritten.update(self._ledger.take_changes())
        if self.is_open:
            if self._attempt(now, lambda: self._commit(self._unwritten_changes(), {}, now)):
                return True
        elif not urgent and now < self._backoff.until:
            return False
        return self._attempt(now, lambda: self._reopen(now))

    def restore_some(self, now: float) -> bool:
        """One step towards `confirmed`. False if there is none to take now."""
        if self.is_open and self._owed and now >= self._backoff.until:
            self._attempt(now, lambda: self._pay_slice(now))
        elif self.is_open and (errand := self._restoring):
            self._attempt(now, lambda: self._step(errand, now))
        else:
            return False
        return True

    def verify(self, repair: bool) -> Future[Difference]:
        """Begins a comparison, which `verify_some` carries out."""
        if self._connection is None or not self.is_open:
            raise SwitchError("the switch is not connected")
        survey = Survey(self._ledger, self._connection)
        self._errands.append(errand := _Errand(survey, survey.whole(), repair))
        return errand.done

    def packet_counts(self, table: int) -> dict[bytes, int]:
        """By flow key. Empty if the switch cannot be asked."""
        if self._connection is not None and self.is_open:
            with contextlib.suppress(SwitchError):
                return self._connection.packet_counts(table)
        return {}

    def verify_some(self, now: float) -> bool:
        if not (self.is_open and self._errands):
            return False
        self._attempt(now, lambda: self._step(self._errands[0], now))
        return True

    def _attempt(self, now: float, action: Callable[[], object]) -> bool:
        try:
            action()
        except SwitchError as error:
            self._note_failure(error, now)
            self.distrust()
            return False
        return True

    def _reopen(self, now: float) -> None:
        self.distrust()
        connection = self._connect()
        survey = Survey(self._ledger, connection)
        dump = survey.dump_most()
        self._on_dump(dump)
        self._unwritten.update(self._ledger.take_changes(), self._owed)
        self._owed.clear()
        self._connection = connection
        # `_on_dump` may have added flows.
        survey.add(self._unwritten)
        difference = survey.compare_most(dump)
        # Revocations do not wait for the large tables to be compared.
        revoked = {key: None for key in self._unwritten if key not in self._ledger.flows}
        self._restoring = _Errand(survey, survey.rest(), repair=True)
        if any(of.table_of(key) == layout.COUNT_TABLE for key in difference.changes):
            self._restore_denies(dump, now)
        if self._commit(difference.changes | revoked, difference.strays, now):
            self._backoff.succeeded()
        self._unwritten.clear()
        self._step(self._restoring, now)

    def _restore_denies(self, dump: Dump, now: float) -> None:
        """Whole and before the ports, which would otherwise be open without them."""
        flows, is_blocking = self._ledger.flows, self._blocking()
        keys = [key for key in flows if key not in dump.ours and is_blocking(key)]
        for start in range(0, len(keys), SLICE):
            self._commit({key: flows[key] for key in keys[start : start + SLICE]}, {}, now)

    def _grants(self, changes: Changes) -> set[bytes]:
        """The new flows that can only let more through."""
        is_blocking = self._blocking()
        return {
            key
            for key, new in changes.items()
            if new is not None and of.table_of(key) in layout.GRANT_TABLES and not is_blocking(key)
        }

    def _unwritten_changes(self) -> Changes:
        """They stay unwritten until `_send` has had them confirmed."""
        return {key: self._ledger.flows.get(key) for key in self._unwritten}

    def _step(self, errand: _Errand, now: float) -> None:
        difference = next(errand.steps, None)
        if difference is None:
            if errand is self._restoring:
                self._restoring = None
            else:
                self._errands.remove(errand)
                errand.done.set_result(errand.found)
        elif errand is self._restoring:
            self._repair(difference, now)
        else:
            errand.found.changes |= difference.changes
            errand.found.strays |= difference.strays
            drift = difference.size - len(self._owed.keys() & difference.changes.keys())
            if errand.repair and drift and not self._restoring:
                LOG.warning("Repairing %d flows that differ from the desired ones", drift)
                self._counters["drift"] += drift
                self._repair(difference, now)

    def _repair(self, difference: Difference, now: float) -> None:
        """Unwanted flows go first, and what does not fit into a slice is owed."""
        keys = sorted(difference.changes, key=self._grants(difference.changes).__contains__)
        self._owed.update(dict.fromkeys(keys[SLICE:]))
        self._commit({key: difference.changes[key] for key in keys[:SLICE]}, difference.strays, now)

    def _pay_slice(self, now: float) -> None:
        keys = list(itertools.islice(self._owed, SLICE))
        if self._commit({key: self._ledger.flows.get(key) for key in keys}, {}, now):
            self._backoff.succeeded()

    def _commit(self, changes: Changes, strays: dict[bytes, int], now: float) -> bool:
        """False if the switch rejected some of it, which is then owed."""
        try:
            self._send(changes, strays)
        except Rejected as error:
            self._note_failure(error, now)
            # A full table must not keep a revocation, or a new port's plumbing, from the switch.
            grants = self._grants(changes)
            self._owe([key for key in changes if key in grants])
            self._send({}, strays)
            self._send_apart([it for it in changes.items() if it[0] not in grants])
            return False
        return True

    def _send_apart(self, changes: list[tuple[bytes, bytes | None]]) -> None:
        """Halves them until the flows at fault are alone."""
        try:
            self._send(dict(changes), {})
        except Rejected:
            if len(changes) == 1:
                self._owe([changes[0][0]])
            else:
                self._send_apart(changes[: len(changes) // 2])
                self._send_apart(changes[len(changes) // 2 :])

    def _owe(self, keys: list[bytes]) -> None:
        """Behind all that is owed already, so that a rejected slice blocks no other."""
        for key in keys:
            self._unwritten.discard(key)
            self._owed.pop(key, None)
            self._owed[key] = None

    def _send(self, changes: Changes, strays: dict[bytes, int]) -> None:
        if self._connection is None:
            raise SwitchError("not connected to the switch")
        self._connection.commit(changes, strays)
        self._counters["flow_mods"] += len(changes) + len(strays)
        self._unwritten.difference_update(changes)
        for key in self._owed.keys() & changes.keys():
            del self._owed[key]
        for errand in filter(None, (self._restoring, *self._errands)):
            errand.survey.written.update(changes, strays)

    def _note_failure(self, error: SwitchError, now: float) -> None:
        LOG.warning("Cannot write to the switch, and will try again: %s", error)
        self._counters["switch_errors"] += 1
        self._backoff.failed(now)
