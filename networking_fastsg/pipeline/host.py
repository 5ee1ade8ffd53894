"""The pure core of the agent: messages and port events in, flow changes and requests out.

Events only update the replica and the ports, which is quick. `work` and `load` then turn
the sets into flows, a bounded step at a time.
"""

import math
import random
from collections.abc import Collection, Generator, Iterable, Mapping

from networking_fastsg.model.calls import CheckReply, CheckRequest, ReadReply, ReadRequest
from networking_fastsg.model.messages import Update
from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.scopes import SCOPE_SETS, Target
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline import recompute
from networking_fastsg.pipeline.flow_state.adopted import Inheritance
from networking_fastsg.pipeline.flow_state.catch_up import CatchUp
from networking_fastsg.pipeline.flow_state.confirmed import Confirmed
from networking_fastsg.pipeline.flow_state.desired import Ledger
from networking_fastsg.pipeline.gate import entry
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.groups.activation import Groups
from networking_fastsg.pipeline.groups.loader import Workshop
from networking_fastsg.pipeline.groups.set_flows import Stage
from networking_fastsg.pipeline.planner import Desired, Doubts, Expected, Limits, Sources
from networking_fastsg.pipeline.ports.port import Port
from networking_fastsg.pipeline.ports.registry import Ports
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.sync.backoff import Backoff
from networking_fastsg.pipeline.sync.client import Lane, Link, Want
from networking_fastsg.pipeline.sync.replica import Arrival, Replica

# Seconds for which the groups of a port that is bound here are kept ready for its VM.
PREFETCH_LIFETIME = 300.0
# Seconds between two comparisons of all flows with a fresh computation.
RECOMPUTE_INTERVAL = 600.0


class Host:
    def __init__(
        self,
        tenant_wait: float,
        sync_interval: float,
        budget: int,
        rng: random.Random,
    ) -> None:
        self.ledger = Ledger()
        self.confirmed = Confirmed(self.ledger)
        self.problems = Problems()
        self.replica = Replica(self._set_changed)
        self.link = link = Link(self.replica, sync_interval, rng)
        self._sources = Sources(
            self.replica,
            link.outlines.get,
            link.unavailable,
            link.keep_only,
            lambda: Doubts(link.checks.has_gap, link.doubtful),
            lambda: self._switch_doubts,
        )
        self._limits = Limits(tenant_wait, budget)
        self._desired = Desired(self._sources, self._limits, self.ledger, self.problems)
        self._switch_doubts = Doubts()
        self._recomputing: Generator[None, None, set[bytes]] | None = None
        self._next_recompute: float | None = None
        self._rebuilds = Backoff(rng, first=2, longest=RECOMPUTE_INTERVAL)

    @property
    def ports(self) -> Ports:
        return self._desired.ports

    @property
    def groups(self) -> Groups:
        return self._desired.groups

    @property
    def workshop(self) -> Workshop:
        return self._desired.workshop

    @property
    def inheritance(self) -> Inheritance:
        return self._desired.inheritance

    @property
    def is_gate_closed(self) -> bool:
        return self._desired.is_gate_closed

    def take_over(
        self, found: Mapping[bytes, bytes], settings: BridgeSettings, is_forwarding: bool
    ) -> None:
        """Adopts our flows in the switch. `is_forwarding` says that Neutron's are there too."""
        self._desired.take_over(found, settings, is_forwarding)
        self.ledger.take_previous()
        self.confirmed.note_found(
            {key: found.get(key) for key in self.ledger.flows.keys() | found.keys()}
        )

    def all_ports_seen(self, now: float) -> None:
        """Every port that was plugged when the agent started has been wired or closed."""
        self._desired.has_seen_all_ports = True
        self.settle(now)

    def close_gate(self) -> None:
        self._desired.set_gate(is_closed=True)

    def wire(self, ports: Iterable[Port], now: float) -> None:
        for port in ports:
            self._desired.expected.pop(port.id, None)
            self.ports.wire(port, now)
        self.settle(now)

    def unwire(self, port_id: str, now: float) -> None:
        self._desired.expected.pop(port_id, None)
        self.ports.unwire(port_id)
        self.settle(now)

    def expect(self, port_id: str, project_id: str, groups: Iterable[str], now: float) -> None:
        """Fetches the groups that a port is about to need."""
        expected = Expected(Target(project_id), frozenset(groups), now + PREFETCH_LIFETIME)
        self._desired.expected[port_id] = expected
        self.settle(now)

    def stop_expecting(self, port_id: str, now: float) -> None:
        if self._desired.expected.pop(port_id, None):
            self.settle(now)

    def keep_inherited_ports(self, port_ids_by_ofport: Mapping[int, str], now: float) -> None:
        self.inheritance.keep_ports(port_ids_by_ofport)
        self.settle(now)

    def receive(self, update: Update, now: float) -> None:
        readings = len(self.replica.readings)
        self.link.receive(update, now)
        if self._desired.scopes_changed or readings != len(self.replica.readings):
            self.settle(now)

    def next_check(self, confirmed: bool, failing: bool, now: float) -> CheckRequest | None:
        """The check that is due, if any. `confirmed` and `failing` are said of the switch."""
        if not (self.link.is_free(Lane.CHECK, now) and self.link.checks.reason(now)):
            return None
        pending = {part.key.name for part in self.workshop.parts.values() if part.is_behind}
        pending.update(map(SetKind.RULES.of, self.groups.held))
        for wiring in map(self.ports.wired.__getitem__, self.ports.behind):
            changing = self.ports.looking_up(wiring).plain ^ wiring.groups
            pending.update(map(SetKind.RULES.of, changing))
        if self.groups.awaits_ranked or self.ports.lags_ranks:
            pending.add(RANKS)
        # Flows from before a restart may allow anything.
        if not confirmed or self.inheritance.has_ports:
            pending = set(self.replica.sets)
        failures = {SetKind.RULES.of(group): cause for group, cause in self.problems.causes.items()}
        return self.link.check(pending, failures, failing, now)

    def next_read(self, lane: Lane, now: float) -> ReadRequest | None:
        if not self.link.is_free(lane, now):
            return None
        wants = {} if lane is Lane.REPAIR else self.workshop.wants()
        for name in sorted(SCOPE_SETS - self.replica.sets.keys()):
            wants[name] = Want("", provider=True)
        return self.link.read(lane, wants, now)

    def checked(self, request: CheckRequest, reply: CheckReply, now: float) -> None:
        self.link.checked(request, reply, now)
        if self._desired.scopes_changed:
            self.settle(now)

    def was_read(self, lane: Lane, request: ReadRequest, reply: ReadReply, now: float) -> None:
        self.link.was_read(lane, request, reply, now)
        self.settle(now)

    def work(self, now: float) -> bool:
        """Small changes, the most urgent first, up to a slice of flows. False if there are none."""
        return self._desired.work(now)

    def load(self, now: float) -> bool:
        """One slice of a large change. False if there is none."""
        return self._desired.load(now)

    def catch_up(self) -> CatchUp:
        """What the switch lacks. The core holds back every widening that this could concern."""
        ofports = (*self.ports.ofports, *self.inheritance.ofports)
        shared = {key for key, _ in (*self._desired.shared_flows, entry.HOLD_FLOW)}
        return CatchUp(self.confirmed, ofports, shared)

    def note_switch(self) -> bool:
        """Call it after writing. True if that may let something go on that was held back."""
        before, self._switch_doubts = self._switch_doubts, Doubts()
        if not self.confirmed.is_complete:
            holds, of_ports = self.catch_up().holds()
            self._switch_doubts = Doubts(holds.everything, (), holds.groups, of_ports)
        return before != self._switch_doubts

    def take_applied(self) -> list[Arrival]:
        """The updates whose flows are all in the ledger by now."""
        applied = self.replica.applied
        behind = {part.key.name for part in self.workshop.busy if part.stage is Stage.ON}
        done = [r for r, it in applied.items() if behind.isdisjoint(it.update.deltas)]
        return [applied.pop(revision) for revision in sorted(done)]

    def next_deadline(self, now: float) -> float:
        """When there may be something to do without a further event. Call `tick` then."""
        deadlines = (
            *self.link.deadlines(),
            *self.ports.deadlines(),
            *(expected.until for expected in self._desired.expected.values()),
            self._next_recompute or math.inf,
            self._rebuilds.until,
        )
        return min((deadline for deadline in deadlines if deadline > now), default=math.inf)

    def tick(self, now: float) -> None:
        if self.problems.surprised and now >= self._rebuilds.until:
            self._rebuilds.failed(now)
            self.rebuild(now)
        self.settle(now)
        if self._next_recompute is None or now >= self._next_recompute:
            if self._next_recompute is not None:
                self.begin_recomputing(now)
            self._next_recompute = now + RECOMPUTE_INTERVAL

    def begin_recomputing(self, now: float) -> None:
        if recompute.is_possible(self._desired):
            self._recomputing = recompute.differences(
                self._desired, self.ledger, self._sources, now
            )
            next(self._recomputing)

    def recompute_some(self) -> set[bytes] | None:
        """One step. Gives the keys that differ, or None if no comparison is under way."""
        steps, self._recomputing = self._recomputing, None
        if steps is None:
            return None
        try:
            next(steps)
        except StopIteration as end:
            differing: set[bytes] = end.value
            self.problems.surprised |= bool(differing)
            if not self.problems.surprised:
                self._rebuilds.succeeded()
            return differing
        self._recomputing = steps
        return set()

    def rebuild(self, now: float) -> None:
        """Replaces a state that has proved faulty. The new one adopts the flows, as at a start."""
        old, flows = self._desired, dict(self.ledger.flows)
        self._recomputing = None
        self.ledger.release_all()
        self.problems.forget_those_of_core()
        self._desired = new = Desired(self._sources, self._limits, self.ledger, self.problems)
        new.take_over(flows, old.settings, is_forwarding=not old.is_gate_closed)
        new.expected, new.has_seen_all_ports = old.expected, old.has_seen_all_ports
        new.inheritance.stock_keys = old.inheritance.stock_keys
        ports = [it.unfiltered or it.port for it in old.ports.wired.values()]
        self.wire(ports, now)
        for ofport in new.inheritance.ofports - old.inheritance.ofports - new.ports.ofports:
            new.inheritance.release_port(ofport)

    def settle(self, now: float) -> None:
        self._desired.settle(now)

    def _set_changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        self._desired.set_changed(name, added, removed)
