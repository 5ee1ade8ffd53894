"""The shell around the pure core: one lock, the clock and the switch."""

import collections
import contextlib
import random
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.agent.mirror import Difference, Mirror
from networking_fastsg.agent.switch import Connection, Dump, SwitchError
from networking_fastsg.model.messages import Update
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.host import Host

LOG = logging.getLogger(__name__)

# Seconds between looks at the connection, which is how a restarted switch is noticed.
_CONNECTION_CHECK = 0.25
# Of the flows that the stock driver, and nothing else, ends each port's rule tables with.
_STOCK_PORT_PRIORITY = 40


class Engine:
    """Whoever brings an event writes its flows at once, on their own thread."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        conf = cfg.CONF.fastsg
        self.host = Host(conf.tenant_wait, conf.sync_interval, random.Random())
        self.counters: collections.Counter[str] = collections.Counter()
        self.lock = threading.RLock()
        # Set after every event, for the thread that syncs.
        self.changed = threading.Event()
        self.mirror = Mirror(self.host.ledger, connect, self._note_stock_flows, self.counters)
        self.on_admitted: Callable[[], None] = lambda: None
        # Gets the seconds from the arrival of an update to the switch's confirmation.
        self.on_applied: Callable[[float], None] = lambda seconds: None
        self._held_back: set[str] = set()
        self._released: set[str] = set()
        self._reschedule = threading.Event()
        self._settled = 0.0

    def take_over(self, port_ids_by_ofport: Mapping[int, str]) -> None:
        """Adopts what an earlier run left in the switch."""
        with self.event(must_land=True) as (host, now):
            dump = self.mirror.connection().dump()
            host.inheritance.take(dump.ours)
            host.keep_inherited_ports(port_ids_by_ofport, now)

    def start(self) -> None:
        run_forever("fastsg-timers", self._run_timers)
        run_forever("fastsg-verify", self._verify_periodically)

    @contextlib.contextmanager
    def event(self, must_land: bool = False) -> Iterator[tuple[Host, float]]:
        """With `must_land`, raises SwitchError unless the switch has confirmed the outcome."""
        with self.lock:
            yield self.host, time.monotonic()
            landed = self.mirror.write(time.monotonic(), urgent=must_land)
            self._report()
        if must_land and not landed:
            raise SwitchError("the switch has not taken the firewall's flows")

    def receive(self, update: Update) -> None:
        with self.event() as (host, now):
            host.receive(update, now)

    def restore(self) -> bool:
        """Dumps the switch and writes all that it lacks."""
        with self.lock:
            self.mirror.distrust()
            return self.mirror.write(time.monotonic(), urgent=True)

    def hold_back(self, port_ids: Collection[str]) -> set[str]:
        """Those that must not be reported as up yet. `take_released` returns them when they may."""
        with self.lock:
            held = {port_id for port_id in port_ids if not self._is_admitted(port_id)}
            self._held_back = self._held_back.difference(port_ids) | held
            return held

    def take_released(self) -> set[str]:
        # Without the lock, which a large group may hold for a while.
        return {self._released.pop() for _ in range(len(self._released))}

    def verify(self, repair: bool) -> Difference:
        """Compares the switch with the ledger. Changes go on while the dump is read."""
        with self.lock:
            connection, written = self.mirror.connection(), self.mirror.watch()
        try:
            dump = connection.dump()
            with self.lock:
                difference = self.mirror.compare(dump, written)
                if repair and difference.size and connection.alive and self.mirror.confirmed:
                    LOG.warning(
                        "Repairing %d flows that differ from the desired ones", difference.size
                    )
                    self.counters["drift"] += difference.size
                    self.mirror.repair(difference, time.monotonic())
                return difference
        finally:
            with self.lock:
                self.mirror.unwatch(written)

    def _is_admitted(self, port_id: str) -> bool:
        wiring = self.host.ports.wired.get(port_id)
        return wiring is not None and wiring.admitted and self.mirror.confirmed

    def _report(self) -> None:
        for problem in self.host.problems.take_new():
            LOG.warning("%s", problem)
        applied, self.host.replica.applied = self.host.replica.applied, []
        for update, arrived in applied:
            _log_update(update, self.mirror.confirmed)
            if self.mirror.confirmed:
                self.on_applied(time.monotonic() - arrived)
        self._held_back.intersection_update(self.host.ports.wired)
        if admitted := {port_id for port_id in self._held_back if self._is_admitted(port_id)}:
            self._held_back -= admitted
            self._released |= admitted
            self.on_admitted()
        self.changed.set()
        self._reschedule.set()

    def _note_stock_flows(self, dump: Dump) -> None:
        cookies = {
            cookie
            for key, cookie in dump.foreign.items()
            if of.table_of(key) in layout.STOCK_RULE_TABLES
            and of.priority_of(key) == _STOCK_PORT_PRIORITY
        }
        keys = {key for key, cookie in dump.foreign.items() if cookie in cookies}
        self.host.inheritance.stock_keys = keys
        self.host.settle(time.monotonic())

    def _run_timers(self) -> None:
        with self.lock:
            now = time.monotonic()
            if now >= self.host.next_deadline(self._settled) or not self.mirror.confirmed:
                with self.event() as (host, now):
                    host.settle(now)
                self._settled = now
            self._reschedule.clear()
            deadline = self.host.next_deadline(self._settled)
        self._reschedule.wait(min(_CONNECTION_CHECK, deadline - time.monotonic()))

    def _verify_periodically(self) -> None:
        time.sleep(cfg.CONF.fastsg.verify_interval)
        try:
            self.verify(repair=True)
        except SwitchError as error:
            LOG.warning("Cannot verify the switch: %s", error)


def _log_update(update: Update, confirmed: bool) -> None:
    LOG.info(
        "%s revision %d from %s: %s",
        "Applied" if confirmed else "Accepted, but not yet written,",
        update.revision,
        ", ".join(update.request_ids) or "no request",
        ", ".join(f"{name} +{len(d.added)} -{len(d.removed)}" for name, d in update.deltas.items()),
    )


def run_forever(name: str, step: Callable[[], None]) -> None:
    def run() -> None:
        while True:
            try:
                step()
            except Exception:
                LOG.exception("Unexpected error in %s, which carries on", name)
                time.sleep(1)

    threading.Thread(target=run, name=name, daemon=True).start()
