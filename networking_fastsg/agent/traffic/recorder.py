"""Runs the thread that turns the switch's samples into records, and answers from those.

The switch never waits for it. What it does not get to is counted as unrecorded.
"""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterable

from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.agent.engine import Engine, run_forever
from networking_fastsg.agent.switch import connection
from networking_fastsg.agent.switch.connection import Connection, Rejected, SwitchError
from networking_fastsg.agent.traffic import samples
from networking_fastsg.agent.traffic.descriptions import Describer, source_of_port
from networking_fastsg.agent.traffic.log_file import LogFile
from networking_fastsg.agent.traffic.record_flows import RecordFlows, Source
from networking_fastsg.model.traffic import (
    AUDITED,
    KEPT_FOR,
    Traffic,
    TrafficAnswer,
    TrafficQuestion,
    largest_first,
)
from networking_fastsg.pipeline.flows.recording import AUDIT_KINDS, DROP_KINDS, Kind
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.problems import Problem
from networking_fastsg.pipeline.records import Records

LOG = logging.getLogger(__name__)

_MOST_WAITING_SAMPLES = 5_000
# A round takes all that has come since the last, so it comes no oftener than this, in seconds.
_PAUSE = 0.2
_COMPARE_EVERY = 30.0
# The switch brings its counters up to date twice a second.
_COUNT_AT_MOST_EVERY = 0.5
_LONGEST_WAIT = 0.5


class Recorder:
    def __init__(self, engine: Engine, connect: Callable[[], Connection]) -> None:
        conf = cfg.CONF.fastsg
        self._engine, self._connect = engine, connect
        self._is_on = conf.record_traffic
        self._describer, self._records = Describer(engine), Records()
        self._log = LogFile(conf.traffic_log) if conf.traffic_log else None
        self._samples = collections.deque[bytes](maxlen=_MOST_WAITING_SAMPLES)
        self._has_work, self._ports_changed = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._flows: RecordFlows | None = None
        # For each port and kind, these are the packets that the switch met and that made no record.
        self._missing = collections.Counter[tuple[str, Kind]]()
        # These are when recording began on the host, and for each of its ports.
        self._began = math.inf
        self._port_began: dict[str, float] = {}
        self._next_compare = self._next_count = 0.0
        self._had_old_ports = False

    def start(self) -> None:
        connection.send_samples_to(self._take_sample)
        self.note_ports_changed()
        run_forever("fastsg-records", self._round)

    def note_ports_changed(self) -> None:
        self._ports_changed.set()
        self._has_work.set()

    def answer(self, question: TrafficQuestion) -> TrafficAnswer:
        if not self._is_on:
            return TrafficAnswer(cause="A host has traffic records switched off")
        if not self._lock.acquire(timeout=_LONGEST_WAIT):
            return TrafficAnswer(cause="A host is busy with its records")
        try:
            self._record_samples()
            if self._flows is None:
                return TrafficAnswer(cause="A host cannot have its switch record traffic")
            if time.monotonic() >= self._next_count:
                self._count(self._flows)
            return self._answer(question, time.monotonic())
        except SwitchError:
            return TrafficAnswer(cause="A host cannot reach its switch")
        finally:
            self._lock.release()

    def _take_sample(self, message: bytes) -> None:
        self._samples.append(message)
        self._has_work.set()

    def _round(self) -> None:
        self._has_work.wait(1)
        self._has_work.clear()
        with self._lock:
            self._record_samples()
            try:
                self._keep_flows(time.monotonic())
            except SwitchError as error:
                self._give_up(error)
            lines = self._log.take_due() if self._log else []
        if self._log and lines:
            self._log.write(lines)
        time.sleep(_PAUSE)

    def _keep_flows(self, now: float) -> None:
        is_new = not (self._connection and self._connection.alive)
        compare = is_new or now >= self._next_compare
        if not (compare or (self._flows and self._ports_changed.is_set())):
            return
        self._ports_changed.clear()
        sources, has_old_ports = self._engine.read(self._sources)
        compare, self._had_old_ports = compare or self._had_old_ports, has_old_ports
        if is_new or self._flows is None:
            self._connection = self._connect()
            # A switch that has restarted did not record meanwhile.
            self._flows, self._began, self._port_began = RecordFlows(self._connection), now, {}
        else:
            for leaving in set(self._flows.sources) - sources:
                self._count(self._flows, leaving)
        self._flows.write(sources, compare, keep_others=has_old_ports)
        self._port_began = {it.port_id: self._port_began.get(it.port_id, now) for it in sources}
        if compare:
            self._count(self._flows)
            self._next_compare = now + _COMPARE_EVERY
            self._records.expire(now)
            self._engine.read(lambda host, _: host.problems.clear(Recorder))

    def _sources(self, host: Host, _now: float) -> tuple[set[Source], bool]:
        """Also says whether ports of an earlier run have yet to be wired again."""
        if not self._is_on:
            return set(), False
        return set(map(source_of_port, host.ports.wired.values())), host.inherited_flows.has_ports

    def _give_up(self, error: SwitchError) -> None:
        self._flows = None
        self._next_compare = time.monotonic() + _COMPARE_EVERY
        if isinstance(error, Rejected) and self._is_on:
            problem = Problem(f"No traffic is recorded, since {error}", is_external=True)
            self._engine.post(lambda host, _: host.problems.note(Recorder, problem))

    def _record_samples(self) -> None:
        parsed = []
        for _ in range(len(self._samples)):
            # Anybody can send a frame that cannot be read. It counts as unrecorded.
            with contextlib.suppress(Exception):
                parsed.append(samples.parse(self._samples.popleft()))
        now = time.monotonic()
        for kind, traffic in self._describer.describe(parsed) if parsed else ():
            self._records.add(kind, traffic, now)
            self._missing[traffic.port_id, kind] -= 1
            if self._log:
                self._log.add(traffic)

    def _count(self, flows: RecordFlows, only: Source | None = None) -> None:
        """A counter lags behind the samples, so a balance below 0 is carried over."""
        for port_id, kind, packets in flows.take_counts(only):
            self._missing[port_id, kind] += packets
        self._record_samples()
        now, projects = time.monotonic(), {it.port_id: it.project_id for it in flows.sources}
        for (port_id, kind), packets in (+self._missing).items():
            self._records.add_unrecorded(port_id, kind, packets, now)
            if self._log:
                self._log.add_unrecorded(projects.get(port_id, ""), port_id, kind, packets)
        early = {key: it for key, it in self._missing.items() if it < 0 and key[0] in projects}
        self._missing = collections.Counter(early)
        self._next_count = self._next_count if only else now + _COUNT_AT_MOST_EVERY

    def _answer(self, question: TrafficQuestion, now: float) -> TrafficAnswer:
        port_id, group_id, project_id, max_age, limit, by = question
        kinds = DROP_KINDS if project_id else tuple(Kind)

        def is_wanted(traffic: Traffic) -> bool:
            whose = traffic.port_id == port_id if port_id else traffic.security_group_id == group_id
            return whose and project_id in ("", traffic.project_id)

        found = list(self._records.find(kinds, is_wanted, now - max_age, now))
        ports: Iterable[str] = [port_id]
        began = self._port_began.get(port_id, now) if port_id else self._began
        if group_id:
            ports, is_audit = self._engine.read(lambda host, _: _ports_of(host, question))
            ports = {*ports, *(it.traffic.port_id for it in found)}
            audits = {is_audit, *(it.traffic.verdict == AUDITED for it in found)}
            of_group = {it for audit in audits for it in (AUDIT_KINDS if audit else [Kind.DENIED])}
            kinds = tuple(of_group.intersection(kinds))
        records = largest_first(found, by)
        return TrafficAnswer(
            records[:limit],
            len(records[limit:]),
            self._records.unrecorded(ports, kinds, now - max_age),
            int(min(KEPT_FOR, now - max(began, self._records.known_since))),
        )


def _ports_of(host: Host, question: TrafficQuestion) -> tuple[set[str], bool]:
    """Returns the ports that the question is about, and whether its group is in audit mode."""
    sources = map(source_of_port, host.ports.with_group(question.group_id))
    ports = {it.port_id for it in sources if question.project_id in ("", it.project_id)}
    rank = host.groups.ranks.get(question.group_id)
    return ports, bool(rank and not rank.enforces)
