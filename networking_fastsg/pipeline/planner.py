"""Turns a replica and ports into the flows that the switch should hold, in a safe order.

Each step leaves the desired flows in a state that lets through only what it did before, or what the
replica allows. For that, changes go in three classes (`model/effects.py`):

1. What narrows goes at once, in slices if it is large.
2. What both narrows and widens, such as an entry of a set that a deny and an allow both name,
   waits for class 1. It then goes in one step, whatever its size, with the ports' new order.
3. What widens waits for both.

A change waits only for those that concern the same ports (`ordering/holds.py`).
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from networking_fastsg.model.calls import Outline
from networking_fastsg.model.effects import Effect, Role
from networking_fastsg.model.scope_views import Scopes, group_label, labels_of
from networking_fastsg.model.scopes import Target
from networking_fastsg.pipeline.flow_state import read_back
from networking_fastsg.pipeline.flow_state.desired import SLICE, DesiredFlows
from networking_fastsg.pipeline.flow_state.flood_lists import FloodLists
from networking_fastsg.pipeline.flow_state.inherited import InheritedFlows
from networking_fastsg.pipeline.flows import connections
from networking_fastsg.pipeline.gate import base_flows, entry
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.groups import scheduler
from networking_fastsg.pipeline.groups.activation import Groups
from networking_fastsg.pipeline.groups.flow_set import FlowSet, Stage, Work
from networking_fastsg.pipeline.groups.loader import SetLoader
from networking_fastsg.pipeline.groups.scheduler import Task
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ordering.holds import Holds, Reach
from networking_fastsg.pipeline.ports import states
from networking_fastsg.pipeline.ports.registry import Ports
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.sync.replica import Replica

# Each further round follows from a port or a group that has changed in the one before.
_MOST_ROUNDS = 20


class Limits(NamedTuple):
    tenant_wait: float
    budget: int


class Expected(NamedTuple):
    """A port that is bound here, and whose groups are kept ready for its VM."""

    target: Target
    groups: frozenset[str]
    until: float


class Outstanding(NamedTuple):
    """Names the narrowings that lost updates or the switch hide from the desired flows."""

    everything: bool = False
    sets: Collection[str] = ()
    groups: Collection[str] = ()
    # Ports look these groups up in the switch, though their desired flows have changed.
    of_ports: Collection[Reach] = ()


class PlannerInputs(NamedTuple):
    replica: Replica
    # These are the names of the two sets that have this host's scopes.
    views: tuple[str, str]
    outline: Callable[[str], Outline | None]
    unavailable: Collection[str]
    keep_only: Callable[[Collection[str]], None] = lambda names: None
    missed_updates: Callable[[], Outstanding] = Outstanding
    unconfirmed_writes: Callable[[], Outstanding] = Outstanding


class Planner:
    def __init__(
        self, inputs: PlannerInputs, limits: Limits, desired: DesiredFlows, problems: Problems
    ):
        self._inputs = inputs
        self._desired = desired
        flood_lists = FloodLists(desired)
        self.inherited_flows = inherited_flows = InheritedFlows(desired, flood_lists)
        self.set_loader = SetLoader(
            inputs.replica, inputs.outline, desired, inherited_flows, problems, limits.budget
        )
        self.groups = Groups(
            self.set_loader, desired, inherited_flows, problems, inputs.unavailable
        )
        self.ports = Ports(
            desired, self.groups, inherited_flows, flood_lists, problems, limits.tenant_wait
        )
        self.expected: dict[str, Expected] = {}
        self.settings = BridgeSettings()
        self.shared_flows: tuple[Flow, ...] = ()
        # This is False while ports may still rely on the flows of another driver or an earlier
        # release.
        self.is_gate_closed = True
        self.has_seen_all_ports = False
        self.scopes_changed = True
        # These flow sets are needed and are not on yet.
        self._unfinished: list[FlowSet] = []
        self._holds_at_settle = Holds()

    def take_over(
        self, found: Mapping[bytes, bytes], settings: BridgeSettings, is_forwarding: bool
    ) -> None:
        """Adopts our flows in the switch. `is_forwarding` says that Neutron's are there too."""
        was_closed = entry.GATE_FLOW.key in found or entry.HOLD_FLOW.key in found
        self.settings = settings
        self.set_gate(is_closed=was_closed or not is_forwarding)
        self.inherited_flows.take(found)

    def set_gate(self, is_closed: bool) -> None:
        flows = (*connections.static_flows(), *base_flows.flows(self.settings, is_closed))
        self._desired.replace(self.shared_flows, flows)
        self.shared_flows, self.is_gate_closed = flows, is_closed

    def set_changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        self.scopes_changed |= name in self._inputs.views
        self.set_loader.changed(name, added, removed)

    def needed_labels(self) -> set[str]:
        needed = set(self.ports.labels)
        for it in self.expected.values():
            needed.update(labels_of(it.target), map(group_label, it.groups))
        return needed

    def work(self, now: float) -> bool:
        """Makes small changes, up to a slice of flows. Returns False if there are none."""
        small, done = self.set_loader.scheduler.small_changes, 0
        is_waiting = self.ports.behind or self.ports.waiting or self.groups.held
        if is_waiting and self._all_holds() != self._holds_at_settle:
            self.settle(now)
        # A group's rules may bring its remote sets into the same step.
        while done < SLICE:
            flows = self._note(small(self._free_tasks(), SLICE - done), now)
            flows = flows or self._run_mixed(now)
            flows = flows or self._note(small(self._widenings(now), SLICE - done), now)
            if not flows:
                break
            done += flows
        return bool(done)

    def load(self, now: float) -> bool:
        """Makes one slice of a large change. Returns False if there is none."""
        widenings = self._widenings(now)
        return bool(
            self._note(self.set_loader.scheduler.one_slice(self._free_tasks() + widenings), now)
        )

    def settle(self, now: float) -> None:
        """Switches on the groups that are loaded, and lets go of all that is no longer needed."""
        sets, views = self._inputs.replica.sets, self._inputs.views
        if self.scopes_changed and all(name in sets for name in views):
            self.scopes_changed = False
            held = sorted((sets[name] for name in views), key=lambda it: it.revision)
            self.ports.set_scopes(Scopes(entry for it in held for entry in it.entries))
        self.expected = {port: it for port, it in self.expected.items() if it.until > now}
        for _ in range(_MOST_ROUNDS):
            if not self._settle_once(now):
                break
        self._holds_at_settle = self._all_holds()
        is_taken_over = self.has_seen_all_ports and not self.ports.is_any(*states.UNTOUCHED)
        if is_taken_over and not self.is_gate_closed:
            self.set_gate(is_closed=True)
        ports, groups = self.ports, self.groups
        waiting = ports.waiting, ports.behind, groups.awaits_ranked, groups.with_old_remotes
        if self.is_gate_closed and not (self.inherited_flows.has_ports or any(waiting)):
            self.inherited_flows.release_ports_and_groups()
            self.set_loader.take_out_leftovers()
        flow_sets = self.set_loader.flow_sets.values()
        # Rules that have yet to be read may name sets that are here already.
        if not any(flow_set.to_adopt and flow_set.key.direction is None for flow_set in flow_sets):
            staying = (
                flow_set.key.name for flow_set in flow_sets if flow_set.stage is not Stage.LEAVING
            )
            self._inputs.keep_only({*views, *staying})

    def _settle_once(self, now: float) -> bool:
        """True if another round may get further."""
        users = self.ports.users()
        for target, own, _ in self.expected.values():
            users[self.ports.wanted(target, own)].add(target.project_id)
        self.groups.keep_flow_sets(read_back.reaches_of_groups(users), self.ports.networks())
        flow_sets = self.set_loader.flow_sets.values()
        self._unfinished = [it for it in flow_sets if it.stage not in (Stage.ON, Stage.LEAVING)]
        holds = self._all_holds()
        # A port that waits for a pass to be whole must not hold that pass back.
        self.groups.switch_on(holds, self._set_holds(with_mixed=True).plus(self._stale_lookups()))
        has_narrowed = self.ports.settle(self._set_holds(with_mixed=True), now)
        held = [self.groups.reaches[it] for it in self.groups.held]
        is_freed = held and (self.ports.end_handovers(held, now) or self._all_holds() != holds)
        return has_narrowed or bool(is_freed)

    def _note(self, steps: Mapping[FlowSet, int], now: float) -> int:
        is_waiting = self.ports.behind or self.groups.held
        if self.set_loader.worked(steps) or (
            steps and is_waiting and self._all_holds() != self._holds_at_settle
        ):
            self.settle(now)
        return sum(steps.values())

    def _tasks(self, *effects: Effect) -> list[Task]:
        return [it for it in scheduler.tasks_of(self.set_loader.busy) if it.effect in effects]

    def _free_tasks(self) -> list[Task]:
        return self._tasks(Effect.NARROWS, Effect.NONE)

    def _run_mixed(self, now: float) -> int:
        if not self._tasks(Effect.BOTH):
            return 0
        # New rules may name sets that are not here yet.
        self.settle(now)
        tasks = self._tasks(Effect.BOTH)
        if self.ports.end_handovers([task.flow_set.reach for task in tasks], now, narrows=True):
            self.settle(now)
        holds = self._set_holds(with_mixed=False).plus(self._stale_lookups())
        if any(holds.stops(task.flow_set.reach) for task in tasks):
            return 0
        steps = self.set_loader.scheduler.all_at_once(tasks)
        self.set_loader.worked(steps)
        self.settle(now)
        return sum(steps.values())

    def _widenings(self, now: float) -> list[Task]:
        """Returns the widenings that wait for nothing."""
        tasks = self._tasks(Effect.WIDENS)
        if tasks and self.ports.end_handovers([task.flow_set.reach for task in tasks], now):
            self.settle(now)
            tasks = self._tasks(Effect.WIDENS)
        if not tasks:
            return []
        # A removal may be what makes room for a narrowing that the switch has refused. So it goes
        # into the desired flows, and `catch_up.py` writes it with that narrowing or after it.
        holds = {Work.ADD: self._all_holds(), Work.REMOVE: self._all_holds(with_switch=False)}
        return [task for task in tasks if not holds[task.work].stops(task.flow_set.reach)]

    def _all_holds(self, with_switch: bool = True) -> Holds:
        of_ports = (*self._stale_lookups(with_switch), *self.ports.misordered())
        return self._set_holds(True, with_switch).plus(of_ports)

    def _stale_lookups(self, with_switch: bool = True) -> Iterator[Reach]:
        yield from self.ports.stale_lookups()
        yield from self._inputs.unconfirmed_writes().of_ports if with_switch else ()

    def _set_holds(self, with_mixed: bool, with_switch: bool = True) -> Holds:
        """Returns the narrowings that are due in rules and sets."""
        updates = self._inputs.missed_updates()
        switch = self._inputs.unconfirmed_writes() if with_switch else Outstanding()
        lacks_scopes = self.ports.lacks_scopes or any(
            it in updates.sets for it in self._inputs.views
        )
        holds = Holds(updates.everything or switch.everything or lacks_scopes)
        effects = (Effect.NARROWS, Effect.BOTH) if with_mixed else (Effect.NARROWS,)
        possibly_stale = (
            flow_set for name in updates.sets for flow_set in self.set_loader.flow_sets_of(name)
        )
        flow_sets: Iterable[FlowSet] = (
            *(task.flow_set for task in self._tasks(*effects)),
            *(flow_set for flow_set in possibly_stale if flow_set.is_live),
            *filter(self._is_awaited, self._unfinished),
        )
        reaches = self.groups.reaches
        due = [
            *(it.reach for it in flow_sets),
            *(reaches[it] for it in switch.groups if it in reaches),
        ]
        return holds.plus(reach for reach in due if reach.role)

    def _is_awaited(self, flow_set: FlowSet) -> bool:
        """True for a deny's set that is not in force yet, and for old flows that may be wrong."""
        if flow_set.stage is Stage.ON or self.groups.is_lost(flow_set):
            return False
        return Role.CLOSES in flow_set.reach.role or (flow_set.was_on and bool(flow_set.inherited))
