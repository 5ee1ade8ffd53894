"""Takes each flow set through its stages: admitted by the budget, loaded, on, and taken out."""

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from networking_fastsg.model.calls import Outline
from networking_fastsg.model.rules import Direction, traits
from networking_fastsg.model.sets import id_of
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.inherited import InheritedFlows
from networking_fastsg.pipeline.groups.budget import Budget
from networking_fastsg.pipeline.groups.flow_set import FlowSet, FlowSetKey, Stage
from networking_fastsg.pipeline.groups.scheduler import Scheduler
from networking_fastsg.pipeline.ordering.holds import Reach
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.sync.client import Want
from networking_fastsg.pipeline.sync.replica import Replica

# The flow set with this key holds the inherited flows that nothing needs, until they are taken out.
_LEFTOVERS = FlowSetKey("")
# A set keeps this many entries past the budget, to fill a little room without being read again.
_SPARE_ENTRIES = 1_000


class Need(NamedTuple):
    projects: frozenset[str]
    provider: bool
    reach: Reach
    # True if the flows of an earlier run look the flow set up.
    was_on: bool = False


class SetLoader:
    def __init__(
        self,
        replica: Replica,
        outline: Callable[[str], Outline | None],
        desired: DesiredFlows,
        inherited_flows: InheritedFlows,
        problems: Problems,
        budget: int,
    ) -> None:
        self.replica = replica
        self.outline = outline
        self._desired = desired
        self._inherited_flows = inherited_flows
        self._problems = problems
        self.flow_sets: dict[FlowSetKey, FlowSet] = {}
        self.budget = Budget(budget)
        self.scheduler = Scheduler(self.budget)
        # These flow sets may have work to do.
        self._busy: set[FlowSet] = set()
        self._touched: set[FlowSetKey] = set()
        # For each flow set that is past the budget, this is the room that it had at its last try.
        self._tried_with: dict[FlowSetKey, float] = {}

    @property
    def busy(self) -> set[FlowSet]:
        self._busy = {flow_set for flow_set in self._busy if flow_set.is_busy}
        return self._busy

    def flow_sets_of(self, name: str) -> list[FlowSet]:
        keys = (FlowSetKey(name, direction) for direction in (None, *Direction))
        return [self.flow_sets[key] for key in keys if key in self.flow_sets]

    def changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        for flow_set in self.flow_sets_of(name):
            if flow_set.has_set:
                flow_set.changed(added, removed)
                self._busy.add(flow_set)

    def lacks_room_for_any(self, names: Collection[str]) -> bool:
        return any(key.name in names for key in self._tried_with)

    def worked(self, flow_sets: Collection[FlowSet]) -> bool:
        """Notes work on these flow sets. Returns True if groups or ports have to be looked at."""
        self._touched.update(
            flow_set.key for flow_set in flow_sets if flow_set.key.direction is None
        )
        return bool(flow_sets and self._tried_with) or any(
            flow_set.stage is not Stage.ON
            or flow_set.key.direction is None
            or flow_set.over_budget
            or flow_set.is_partial
            or flow_set.reach.blocks
            for flow_set in flow_sets
        )

    def take_touched(self) -> set[FlowSetKey]:
        """Returns the flow sets of rules that have been worked on since the last call."""
        touched, self._touched = self._touched, set()
        return touched

    def settle(self, needs: Mapping[FlowSetKey, Need], may_let_go: bool) -> None:
        for key, need in needs.items():
            flow_set = self.flow_sets.get(key) or self._new_flow_set(key)
            flow_set.projects, flow_set.provider, flow_set.was_on = (
                need.projects,
                need.provider,
                need.was_on,
            )
            flow_set.set_reach(need.reach)
            if flow_set.stage is Stage.LEAVING:
                flow_set.stage = Stage.NEW
        for key in self.flow_sets.keys() - needs.keys() if may_let_go else ():
            self._let_go(self.flow_sets[key])
        self.budget.recount(self.flow_sets.values())
        self._admit([flow_set for flow_set in self.flow_sets.values() if flow_set.is_undecided])
        for flow_set in self.flow_sets.values():
            self._advance(flow_set)
        for name in {key.name for key in self._tried_with}:
            self._omit_unused(name)

    def take_out_leftovers(self) -> None:
        if flows := self._inherited_flows.take_grants():
            flow_set = self.flow_sets.setdefault(
                _LEFTOVERS, FlowSet(_LEFTOVERS, self._desired, self._problems)
            )
            flow_set.inherited |= flows
            self._let_go(flow_set)

    def wants(self) -> dict[str, Want]:
        """Returns the sets to fetch, or to learn the size of."""
        wants: dict[str, Want] = {}
        for (name, _), flow_set in self.flow_sets.items():
            if name in self.replica.sets or flow_set.stage is Stage.LEAVING:
                continue
            if flow_set.stage is Stage.REFUSED:
                wants.setdefault(name, Want(flow_set.project, fits=False))
            elif flow_set.stage is Stage.LOADING or self.outline(name) is None:
                wants[name] = Want(flow_set.project, flow_set.provider)
        return wants

    def _new_flow_set(self, key: FlowSetKey) -> FlowSet:
        flow_set = self.flow_sets[key] = FlowSet(key, self._desired, self._problems)
        flow_set.inherited = self._inherited_flows.take_grants(key.owners)
        if leftovers := self.flow_sets.get(_LEFTOVERS):
            # Left-over flows of this owner would match again as soon as the flow set is on.
            owners = tuple(key.owners)
            for flow_key in [it for it in leftovers.inherited if it.startswith(owners)]:
                flow_set.inherited[flow_key] = leftovers.inherited.pop(flow_key)
        return flow_set

    def _let_go(self, flow_set: FlowSet) -> None:
        if flow_set.stage is not Stage.LEAVING:
            flow_set.leave()
            self._tried_with.pop(flow_set.key, None)
        if flow_set.removals:
            self._busy.add(flow_set)
        else:
            del self.flow_sets[flow_set.key]

    def _omit_unused(self, name: str) -> None:
        """Drops from memory most of the entries that no flow set of this set has room for."""
        held, flow_sets = self.replica.sets.get(name), self.flow_sets_of(name)
        if held is None or any(it.stage is Stage.NEW or it.provider for it in flow_sets):
            return
        following = [it for it in flow_sets if it.has_set]
        unused = [it.over_budget for it in following] or [held.entries]
        if min(map(len, unused)) <= 2 * _SPARE_ENTRIES:
            return
        common = set.intersection(*unused).difference(traits(id_of(name)))
        omitted = set(itertools.islice(common, _SPARE_ENTRIES, None))
        self.replica.omit(name, omitted)
        for flow_set in following:
            flow_set.over_budget = flow_set.over_budget - omitted
            flow_set.is_partial = bool(held.omitted)

    def _size(self, flow_set: FlowSet) -> int | None:
        if held := self.replica.sets.get(flow_set.key.name):
            return held.size
        outline = self.outline(flow_set.key.name)
        return outline and outline.size

    def _admit(self, undecided: list[FlowSet]) -> None:
        """Admits each flow set to the budget whole or not at all, and the smallest first."""
        sized = [
            (size, flow_set) for flow_set in undecided if (size := self._size(flow_set)) is not None
        ]
        leaving = (
            flow_set for flow_set in self.flow_sets.values() if flow_set.stage is Stage.LEAVING
        )
        making_room = {project for flow_set in leaving for project in flow_set.projects}
        for size, flow_set in sorted(sized, key=lambda pair: (pair[0], pair[1].key.name)):
            if size <= self.budget.most_for(flow_set) or flow_set.inherited:
                cost = self.budget.cost(flow_set)
                flow_set.stage, flow_set.reserved = Stage.LOADING, 0 if flow_set.inherited else size
                self.budget.charge(flow_set, self.budget.cost(flow_set) - cost)
                self._tried_with.pop(flow_set.key, None)
            elif making_room.isdisjoint(flow_set.projects):
                flow_set.stage = Stage.REFUSED
                self._tried_with[flow_set.key] = 0

    def _advance(self, flow_set: FlowSet) -> None:
        held = self.replica.sets.get(flow_set.key.name)
        if held and not flow_set.has_set and flow_set.stage in (Stage.LOADING, Stage.ON):
            flow_set.follow(held.entries)
            self._busy.add(flow_set)
        flow_set.is_partial = bool(held and held.omitted and flow_set.has_set)
        if flow_set.is_partial and not (flow_set.over_budget or flow_set.to_add):
            self.replica.complete(flow_set.key.name)
        is_loaded = flow_set.is_current or (flow_set.was_on and flow_set.is_known)
        if flow_set.stage is Stage.LOADING and is_loaded:
            flow_set.stage, flow_set.reserved = Stage.ON, 0
        if flow_set.over_budget:
            room = self.budget.most_for(flow_set) - flow_set.flows
            if room and room != self._tried_with.get(flow_set.key):
                flow_set.try_again(room)
                self._busy.add(flow_set)
            self._tried_with[flow_set.key] = room
        elif flow_set.stage is Stage.ON:
            self._tried_with.pop(flow_set.key, None)
