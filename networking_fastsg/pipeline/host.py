"""The one entrance of the core. It takes messages and port events, and gives flows and requests.

Events only update the replica and the ports, which is quick. `work` and `load` then turn the sets
into flows, a bounded step at a time.
"""

import math
import random
from collections.abc import Collection, Generator, Iterable, Mapping

from networking_fastsg.model.calls import (
    CheckReply,
    CheckRequest,
    ReadReply,
    ReadRequest,
    WatchReply,
    WatchRequest,
)
from networking_fastsg.model.messages import Update
from networking_fastsg.model.scope_views import CLOUD_VIEW, view_of_host
from networking_fastsg.model.scopes import Target
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline import recompute
from networking_fastsg.pipeline.flow_state.catch_up import CatchUp
from networking_fastsg.pipeline.flow_state.confirmed import ConfirmedFlows
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.inherited import InheritedFlows
from networking_fastsg.pipeline.gate import entry
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.groups.activation import Groups
from networking_fastsg.pipeline.groups.flow_set import Stage
from networking_fastsg.pipeline.groups.loader import SetLoader
from networking_fastsg.pipeline.planner import Expected, Limits, Outstanding, Planner, PlannerInputs
from networking_fastsg.pipeline.ports.port import Port
from networking_fastsg.pipeline.ports.registry import Ports
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.sync.backoff import Backoff
from networking_fastsg.pipeline.sync.client import CallKind, SyncClient, Want
from networking_fastsg.pipeline.sync.replica import Arrival, Replica

# The groups of a port that is bound here are kept ready for its VM for this many seconds.
PREFETCH_LIFETIME = 300.0
# All flows are compared with a fresh computation this often, in seconds.
RECOMPUTE_INTERVAL = 600.0


class Host:
    def __init__(
        self,
        tenant_wait: float,
        sync_interval: float,
        budget: int,
        rng: random.Random,
        name: str = "",
    ) -> None:
        self._own_view = view_of_host(name)
        self.desired = DesiredFlows()
        self.confirmed = ConfirmedFlows(self.desired)
        self.problems = Problems()
        self.replica = Replica(self._set_changed)
        self.sync_client = sync_client = SyncClient(self.replica, sync_interval, rng)
        self._inputs = PlannerInputs(
            self.replica,
            (CLOUD_VIEW, self._own_view),
            sync_client.outlines.get,
            sync_client.unavailable,
            sync_client.keep_only,
            lambda: Outstanding(sync_client.check_timer.has_gap, sync_client.possibly_stale),
            lambda: self._unconfirmed_writes,
        )
        self._limits = Limits(tenant_wait, budget)
        self._planner = Planner(self._inputs, self._limits, self.desired, self.problems)
        self._unconfirmed_writes = Outstanding()
        self._recomputing: Generator[None, None, set[bytes]] | None = None
        self._next_recompute: float | None = None
        self._rebuilds = Backoff(rng, first=2, longest=RECOMPUTE_INTERVAL)

    @property
    def ports(self) -> Ports:
        return self._planner.ports

    @property
    def groups(self) -> Groups:
        return self._planner.groups

    @property
    def set_loader(self) -> SetLoader:
        return self._planner.set_loader

    @property
    def inherited_flows(self) -> InheritedFlows:
        return self._planner.inherited_flows

    @property
    def is_gate_closed(self) -> bool:
        return self._planner.is_gate_closed

    def take_over(
        self, found: Mapping[bytes, bytes], settings: BridgeSettings, is_forwarding: bool
    ) -> None:
        """Adopts our flows in the switch. `is_forwarding` says that Neutron's are there too."""
        self._planner.take_over(found, settings, is_forwarding)
        self.desired.take_previous()
        self.confirmed.note_found(
            {key: found.get(key) for key in self.desired.flows.keys() | found.keys()}
        )

    def all_ports_seen(self, now: float) -> None:
        """Notes that every port that was plugged at the agent's start is wired or closed."""
        self._planner.has_seen_all_ports = True
        self.settle(now)

    def close_gate(self) -> None:
        self._planner.set_gate(is_closed=True)

    def wire(self, ports: Iterable[Port], now: float) -> None:
        for port in ports:
            self._planner.expected.pop(port.id, None)
            self.ports.wire(port, now)
        self.settle(now)

    def unwire(self, port_id: str, now: float) -> None:
        self._planner.expected.pop(port_id, None)
        self.ports.unwire(port_id)
        self.settle(now)

    def expect(self, target: Target, groups: Iterable[str], now: float) -> None:
        """Fetches the scopes and the groups that a port is about to need."""
        expected = Expected(target, frozenset(groups), now + PREFETCH_LIFETIME)
        self._planner.expected[target.port_id] = expected
        self.settle(now)

    def stop_expecting(self, port_id: str, now: float) -> None:
        if self._planner.expected.pop(port_id, None):
            self.settle(now)

    def keep_inherited_ports(self, port_ids_by_ofport: Mapping[int, str], now: float) -> None:
        self.inherited_flows.keep_ports(port_ids_by_ofport)
        self.settle(now)

    def receive(self, update: Update, now: float) -> None:
        readings = len(self.replica.readings)
        self.sync_client.receive(update, now)
        is_short = self.set_loader.lacks_room_for_any(update.deltas)
        if self._planner.scopes_changed or is_short or readings != len(self.replica.readings):
            self.settle(now)

    def next_check(self, confirmed: bool, failing: bool, now: float) -> CheckRequest | None:
        """Returns the check that is due, if any. `confirmed` and `failing` describe the switch."""
        if not (
            self.sync_client.is_free(CallKind.CHECK, now)
            and self.sync_client.check_timer.reason(now)
        ):
            return None
        pending = {
            flow_set.key.name
            for flow_set in self.set_loader.flow_sets.values()
            if flow_set.is_behind
        }
        pending.update(map(SetKind.RULES.of, self.groups.held))
        for wiring in map(self.ports.wired.__getitem__, self.ports.behind):
            changing = self.ports.current_lookups(wiring).plain ^ wiring.groups
            pending.update(map(SetKind.RULES.of, changing))
        if self.groups.awaits_ranked or self.ports.lags_ranks:
            pending.add(self._own_view)
        # Flows from before a restart may allow anything.
        if not confirmed or self.inherited_flows.has_ports:
            pending = set(self.replica.sets)
        failures = {SetKind.RULES.of(group): cause for group, cause in self.problems.causes.items()}
        return self.sync_client.check(pending, failures, failing, now)

    def next_read(self, call_kind: CallKind, now: float) -> ReadRequest | None:
        if not self.sync_client.is_free(call_kind, now):
            return None
        wants = {} if call_kind is CallKind.REPAIR else self.set_loader.wants()
        for name in sorted(self._inputs.views - self.replica.sets.keys()):
            wants[name] = Want("", provider=True)
        return self.sync_client.read(call_kind, wants, now)

    def next_watch(self, now: float) -> WatchRequest | None:
        """Returns the change that is due in the labels of the host's own view, if any."""
        scopes, is_free = self.ports.scopes, self.sync_client.is_free(CallKind.WATCH, now)
        if scopes is None or not is_free or self._own_view in self.replica.lags:
            return None
        needed = self._planner.needed_labels()
        # A port that has not been wired again may need any label.
        needless = set() if self.inherited_flows.has_ports else scopes.watched - needed
        return self.sync_client.watch(needed - scopes.watched, needless, now)

    def watched(self, request: WatchRequest, reply: WatchReply, now: float) -> None:
        self.sync_client.watched(request, reply, now)
        self.settle(now)

    def checked(self, request: CheckRequest, reply: CheckReply, now: float) -> None:
        self.sync_client.checked(request, reply, now)
        if self._planner.scopes_changed:
            self.settle(now)

    def was_read(
        self, call_kind: CallKind, request: ReadRequest, reply: ReadReply, now: float
    ) -> None:
        self.sync_client.was_read(call_kind, request, reply, now)
        self.settle(now)

    def work(self, now: float) -> bool:
        """Makes small changes, the most urgent first, up to a slice.

        Returns False if there are none.
        """
        return self._planner.work(now)

    def load(self, now: float) -> bool:
        """Makes one slice of a large change. Returns False if there is none."""
        return self._planner.load(now)

    def catch_up(self) -> CatchUp:
        """Returns what the switch lacks.

        The core holds back every widening that this could concern.
        """
        ofports = (*self.ports.ofports, *self.inherited_flows.ofports)
        shared = {key for key, _ in (*self._planner.shared_flows, entry.HOLD_FLOW)}
        return CatchUp(self.confirmed, ofports, shared)

    def note_switch(self) -> bool:
        """Call this after a write.

        It returns True if something that was held back may now go on.
        """
        before, self._unconfirmed_writes = self._unconfirmed_writes, Outstanding()
        if not self.confirmed.is_complete:
            holds, of_ports = self.catch_up().holds()
            self._unconfirmed_writes = Outstanding(holds.everything, (), holds.groups, of_ports)
        return before != self._unconfirmed_writes

    def take_applied(self) -> list[Arrival]:
        """Returns the updates whose flows are all among the desired ones by now."""
        applied = self.replica.applied
        behind = {
            flow_set.key.name for flow_set in self.set_loader.busy if flow_set.stage is Stage.ON
        }
        done = [r for r, it in applied.items() if behind.isdisjoint(it.update.deltas)]
        return [applied.pop(revision) for revision in sorted(done)]

    def next_deadline(self, now: float) -> float:
        """Returns when there may be something to do without a further event. Call `tick` then."""
        deadlines = (
            *self.sync_client.deadlines(),
            *self.ports.deadlines(),
            *(expected.until for expected in self._planner.expected.values()),
            self._next_recompute or math.inf,
            self._rebuilds.until,
        )
        return min((deadline for deadline in deadlines if deadline > now), default=math.inf)

    def tick(self, now: float) -> None:
        if self.problems.needs_rebuild and now >= self._rebuilds.until:
            self._rebuilds.failed(now)
            self.rebuild(now)
        self.settle(now)
        if self._next_recompute is None or now >= self._next_recompute:
            if self._next_recompute is not None:
                self.begin_recomputing(now)
            self._next_recompute = now + RECOMPUTE_INTERVAL

    def begin_recomputing(self, now: float) -> None:
        if recompute.is_possible(self._planner):
            self._recomputing = recompute.differences(
                self._planner, self.desired, self._inputs, now
            )
            next(self._recomputing)

    def recompute_some(self) -> set[bytes] | None:
        """Takes one step. Returns the keys that differ, or None if no comparison is under way."""
        steps, self._recomputing = self._recomputing, None
        if steps is None:
            return None
        try:
            next(steps)
        except StopIteration as end:
            differing: set[bytes] = end.value
            self.problems.needs_rebuild |= bool(differing)
            if not self.problems.needs_rebuild:
                self._rebuilds.succeeded()
            return differing
        self._recomputing = steps
        return set()

    def rebuild(self, now: float) -> None:
        """Replaces a state that has proved faulty. The new one adopts the flows, as at a start."""
        old, flows = self._planner, dict(self.desired.flows)
        self._recomputing = None
        self.desired.release_all()
        self.problems.forget_those_of_core()
        self._planner = new = Planner(self._inputs, self._limits, self.desired, self.problems)
        new.take_over(flows, old.settings, is_forwarding=not old.is_gate_closed)
        new.expected, new.has_seen_all_ports = old.expected, old.has_seen_all_ports
        new.inherited_flows.stock_keys = old.inherited_flows.stock_keys
        ports = [it.unfiltered or it.port for it in old.ports.wired.values()]
        self.wire(ports, now)
        for ofport in new.inherited_flows.ofports - old.inherited_flows.ofports - new.ports.ofports:
            new.inherited_flows.release_port(ofport)

    def settle(self, now: float) -> None:
        self._planner.settle(now)

    def _set_changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        self._planner.set_changed(name, added, removed)
