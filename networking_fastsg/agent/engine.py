"""Runs the one loop that owns the core and the switch. Other threads hand it jobs.

Each turn runs the jobs that have come, which is quick, and writes the outcome with all small
changes in one bundle. Only a turn that found nothing of that kind takes a step of slow work:
restoring the switch, a slice of a large set, verifying, or recomputing.
"""

import collections
import contextlib
import dataclasses
import itertools
import queue
import random
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.agent.switch.connection import Connection, Dump, Rejected, SwitchError
from networking_fastsg.agent.switch.flow_diff import Difference
from networking_fastsg.agent.switch.reconciler import Reconciler
from networking_fastsg.model.messages import Update
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.tables import ALL_TABLES
from networking_fastsg.pipeline.gate import entry
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports.states import State

LOG = logging.getLogger(__name__)

_T = TypeVar("_T")

# The loop looks at the connection this often, in seconds, and so notices a restarted switch.
_CONNECTION_CHECK = 0.25
_JOBS_PER_TURN = 50
# Less urgent work may be passed over for this many turns in a row.
_MOST_TURNS_SKIPPED = 10
# At these tables and priorities the stock driver, and nothing else, has a flow for each port.
_STOCK_PORT_FLOWS = {
    (tables.STOCK_RULES_EGRESS, 40),
    (tables.STOCK_RULES_INGRESS, 40),
    (tables.ACCEPT_OR_INGRESS, 80),
}


@dataclasses.dataclass
class _Job:
    run: Callable[[Host, float], Any]
    changes: bool = True
    # Unless this is None, the job fails if the switch cannot be reached or rejects one of these
    # flows.
    required_keys: Collection[bytes] | None = None
    done: Future[Any] = dataclasses.field(default_factory=Future)


class Takeover(NamedTuple):
    """Says how far the flows of an earlier run, or of the stock driver, have been replaced."""

    has_inherited_ports: bool = False
    has_stock_flows: bool = False
    needs_old_flows: bool = True
    is_gate_closed: bool = False


class Engine:
    def __init__(self, connect: Callable[[], Connection], name: str = "") -> None:
        conf = cfg.CONF.fastsg
        self._host = Host(
            conf.tenant_wait,
            conf.sync_interval,
            conf.project_flow_budget,
            random.Random(),
            name,
        )
        self._connect = connect
        # Only jobs may use the counters and the reconciler.
        self.counters: collections.Counter[str] = collections.Counter()
        self.reconciler = Reconciler(self._host, connect, self._note_stock_flows, self.counters)
        # Any thread may read this. It is as of the last turn.
        self.takeover = Takeover()
        self.on_admitted: Callable[[], None] = lambda: None
        # This is called with the seconds from the arrival of an update to the switch's
        # confirmation.
        self.on_applied: Callable[[float], None] = lambda seconds: None
        # This runs on the loop after each turn.
        self.after_turn: Callable[[Host, float], None] = lambda host, now: None
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._held_back: set[str] = set()
        self._released: set[str] = set()
        self._started = self._has_work = False
        self._deadline = 0.0
        self._passed_over = 0
        self._slow_steps = itertools.count()
        self._next_verify = time.monotonic() + conf.verify_interval

    def take_over(self, settings: BridgeSettings, port_ids_by_ofport: Mapping[int, str]) -> None:
        """Adopts what an earlier run left in the switch."""

        def adopt(host: Host, now: float) -> None:
            dump = self._connect().dump(ALL_TABLES)
            is_forwarding = any(of.table_of(key) == tables.TRANSIENT for key in dump.foreign)
            host.take_over(dump.ours, settings, is_forwarding)
            host.keep_inherited_ports(port_ids_by_ofport, now)

        self.change(adopt, required_keys=())

    def start(self) -> None:
        self._started = True
        run_forever("fastsg-loop", lambda: self._turn(self._take_jobs()))

    def post(self, change: Callable[[Host, float], object]) -> None:
        """Hands the loop a change, and does not wait for it."""
        self._submit(_Job(change))

    def change(
        self, change: Callable[[Host, float], _T], required_keys: Collection[bytes] | None = None
    ) -> _T:
        """Returns once the outcome is written.

        Raises SwitchError as `_Job.required_keys` describes.
        """
        result: _T = self._submit(_Job(change, required_keys=required_keys)).result()
        return result

    def read(self, read: Callable[[Host, float], _T]) -> _T:
        result: _T = self._submit(_Job(read, changes=False)).result()
        return result

    def restore(self) -> bool:
        """Compares the switch's ports and groups and writes what they lack. Large sets follow."""
        try:
            self.change(lambda host, now: self.reconciler.reset(), [entry.GATE_FLOW.key])
        except SwitchError:
            return False
        return True

    def verify(self, repair: bool) -> Difference:
        """Compares the switch with the desired flows. Changes go on meanwhile."""
        return self.read(lambda host, now: self.reconciler.verify(repair)).result()

    def hold_back(self, port_ids: Collection[str]) -> set[str]:
        """Returns the ports that must not be reported as up yet.

        `take_released` has them when they may.
        """

        def hold(_host: Host, _now: float) -> set[str]:
            held = set(port_ids) - self._admitted(port_ids)
            self._held_back = self._held_back.difference(port_ids) | held
            return held

        return self.read(hold)

    def take_released(self) -> set[str]:
        return {self._released.pop() for _ in range(len(self._released))}

    def _submit(self, job: _Job) -> Future[Any]:
        if self._started:
            self._jobs.put(job)
        else:
            # The agent is still being built, on one thread, and may yet be built again.
            self._turn([job])
        return job.done

    def _take_jobs(self) -> list[_Job]:
        wait = min(_CONNECTION_CHECK, self._deadline - time.monotonic())
        jobs: list[_Job] = []
        with contextlib.suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=0 if self._has_work else max(0, wait)))
            while len(jobs) < _JOBS_PER_TURN:
                jobs.append(self._jobs.get_nowait())
        return jobs

    def _turn(self, jobs: list[_Job]) -> None:
        try:
            is_due = time.monotonic() >= self._deadline
            if jobs or is_due or self._has_work or not self.reconciler.confirmed:
                self._serve(jobs, is_due)
        except Exception as error:
            for job in jobs:
                if not job.done.done():
                    job.done.set_exception(error)
            self.reconciler.reset()
            raise

    def _serve(self, jobs: list[_Job], is_due: bool) -> None:
        began = time.monotonic()
        results = [(job, self._run(job)) for job in jobs if job.changes]
        if is_due or self._host.problems.needs_rebuild:
            self._step(Host.tick)
        was_urgent = self._step(Host.work)
        self.reconciler.write(
            time.monotonic(), urgent=any(it.required_keys is not None for it in jobs)
        )
        self.reconciler.write_through(
            [key for job in jobs for key in job.required_keys or ()], time.monotonic()
        )
        is_open = self.reconciler.is_open
        # Questions come after the write, so that they are told what the switch holds.
        results += [(job, self._run(job)) for job in jobs if not job.changes]
        was_urgent |= self._report()
        for job, result in results:
            self._answer(job, result, is_open)
        self._passed_over += 1
        self._has_work = True
        if self._passed_over > _MOST_TURNS_SKIPPED or (not was_urgent and self._jobs.empty()):
            self._passed_over = 0
            self._has_work = self._slow_step() or was_urgent
        self._deadline = min(self._host.next_deadline(began), self._next_verify)

    def _run(self, job: _Job) -> Any:
        try:
            return job.run(self._host, time.monotonic())
        except Exception as error:
            if job.changes:
                self._note_unexpected_error()
            job.done.set_exception(error)
            return None

    def _step(self, step: Callable[[Host, float], object]) -> bool:
        """Runs one of the loop's own steps, for which no other thread waits."""
        try:
            return bool(step(self._host, time.monotonic()))
        except Exception:
            self._note_unexpected_error()
            return False

    def _note_unexpected_error(self) -> None:
        LOG.exception("Unexpected error; all flows will be worked out afresh")
        self._host.problems.needs_rebuild = True

    def _answer(self, job: _Job, result: object, is_open: bool) -> None:
        if job.done.done():
            return
        if job.required_keys is not None and not is_open:
            job.done.set_exception(SwitchError("the switch has not taken the firewall's flows"))
        elif job.required_keys and self.reconciler.lacks_any(job.required_keys):
            job.done.set_exception(Rejected("the switch has rejected a port's flows"))
        else:
            job.done.set_result(result)

    def _slow_step(self) -> bool:
        now, reconciler = time.monotonic(), self.reconciler
        if now >= self._next_verify:
            self._next_verify = now + cfg.CONF.fastsg.verify_interval
            if reconciler.is_open and not reconciler.is_verifying:
                with contextlib.suppress(SwitchError):
                    reconciler.verify(repair=True)
        steps = [
            reconciler.restore_some,
            self._load_some,
            reconciler.verify_some,
            self._recompute_some,
        ]
        if next(self._slow_steps) % _MOST_TURNS_SKIPPED == 0:
            steps.reverse()
        if not any(step(now) for step in steps):
            return False
        self._report()
        return True

    def _load_some(self, now: float) -> bool:
        if not (self.reconciler.is_open and self._step(Host.load)):
            return False
        self.reconciler.write(now)
        return True

    def _recompute_some(self, _now: float) -> bool:
        def recompute(host: Host, _now: float) -> bool:
            if differing := host.recompute_some():
                numbers = sorted(set(map(of.table_of, differing)))
                text = "Unexpected error: %d flows of tables %s differ from a fresh computation"
                LOG.error(text, len(differing), numbers)
                self.counters["recompute_differences"] += len(differing)
            return differing is not None

        return self._step(recompute)

    def _admitted(self, port_ids: Collection[str]) -> set[str]:
        """Returns the ports that are ready, and whose flows and groups the switch has confirmed."""
        wired, reconciler = self._host.ports.wired, self.reconciler
        ready = {it for it in port_ids if it in wired and wired[it].admitted and reconciler.is_open}
        if not ready or reconciler.confirmed:
            return ready
        behind = self._host.catch_up()
        return {it for it in ready if not behind.lacks_for_port(wired[it].port.ofport)}

    def _report(self) -> bool:
        """True if what the switch has confirmed may let more be done."""
        host, confirmed = self._host, self.reconciler.confirmed
        may_go_on = self._step(lambda host, _: host.note_switch())
        self._held_back.intersection_update(host.ports.wired)
        if admitted := self._admitted(self._held_back):
            self._held_back -= admitted
            self._released |= admitted
            self.on_admitted()
        self.takeover = Takeover(
            host.inherited_flows.has_ports,
            bool(host.inherited_flows.stock_keys),
            not (confirmed and host.is_gate_closed)
            or host.ports.is_any(State.STOCK, State.OUTDATED),
            host.is_gate_closed,
        )
        for problem, error in host.problems.take_new():
            LOG.warning("%s", problem, exc_info=error)
        for update, arrived in host.take_applied():
            _log_update(update, confirmed)
            if confirmed:
                self.on_applied(time.monotonic() - arrived)
        self._step(self.after_turn)
        return may_go_on

    def _note_stock_flows(self, dump: Dump) -> None:
        cookies = {
            cookie
            for key, cookie in dump.foreign.items()
            if (of.table_of(key), of.priority_of(key)) in _STOCK_PORT_FLOWS
        }
        keys = {key for key, cookie in dump.foreign.items() if cookie in cookies}
        self._host.inherited_flows.stock_keys = keys
        self._step(Host.settle)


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
