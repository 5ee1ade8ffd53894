"""Takes each part through its stages: admitted by the budget, loaded, on, and taken out again."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from networking_fastsg.model.calls import Outline
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.flow_state.adopted import Inheritance
from networking_fastsg.pipeline.flow_state.desired import Ledger
from networking_fastsg.pipeline.groups.budget import Budget
from networking_fastsg.pipeline.groups.scheduler import Loader
from networking_fastsg.pipeline.groups.set_flows import Part, PartKey, Stage
from networking_fastsg.pipeline.ordering.holds import Reach
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.sync.client import Want
from networking_fastsg.pipeline.sync.replica import Replica

# Holds inherited flows that nothing needs, until they are taken out.
_LEFTOVERS = PartKey("")


class Need(NamedTuple):
    projects: frozenset[str]
    provider: bool
    reach: Reach
    # The flows of an earlier run look the part up.
    was_on: bool = False


class Workshop:
    def __init__(
        self,
        replica: Replica,
        outline: Callable[[str], Outline | None],
        ledger: Ledger,
        inheritance: Inheritance,
        problems: Problems,
        budget: int,
    ) -> None:
        self.replica = replica
        self.outline = outline
        self._ledger = ledger
        self._inheritance = inheritance
        self._problems = problems
        self.parts: dict[PartKey, Part] = {}
        self.budget = Budget(budget)
        self.loader = Loader(self.budget)
        # The parts that may have work to do.
        self._busy: set[Part] = set()
        self._touched: set[PartKey] = set()
        # For each part that is past the budget, the room that it last had for another try.
        self._tried_with: dict[PartKey, float] = {}

    @property
    def busy(self) -> set[Part]:
        self._busy = {part for part in self._busy if part.is_busy}
        return self._busy

    def parts_of(self, name: str) -> list[Part]:
        keys = (PartKey(name, direction) for direction in (None, *Direction))
        return [self.parts[key] for key in keys if key in self.parts]

    def changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        for part in self.parts_of(name):
            if part.has_set:
                part.changed(added, removed)
                self._busy.add(part)

    def worked(self, parts: Collection[Part]) -> bool:
        """True if groups or ports have to be looked at."""
        self._touched.update(part.key for part in parts if part.key.direction is None)
        return bool(parts and self._tried_with) or any(
            part.stage is not Stage.ON
            or part.key.direction is None
            or part.over_budget
            or part.reach.blocks
            for part in parts
        )

    def take_touched(self) -> set[PartKey]:
        """The parts of rules that have been worked on since the last call."""
        touched, self._touched = self._touched, set()
        return touched

    def settle(self, needs: Mapping[PartKey, Need], may_let_go: bool) -> None:
        for key, need in needs.items():
            part = self.parts.get(key) or self._new_part(key)
            part.projects, part.provider, part.was_on = need.projects, need.provider, need.was_on
            part.set_reach(need.reach)
            if part.stage is Stage.LEAVING:
                part.stage = Stage.NEW
        for key in self.parts.keys() - needs.keys() if may_let_go else ():
            self._let_go(self.parts[key])
        self.budget.recount(self.parts.values())
        self._admit([part for part in self.parts.values() if part.is_undecided])
        for part in self.parts.values():
            self._advance(part)

    def take_out_leftovers(self) -> None:
        if flows := self._inheritance.hand_over():
            part = self.parts.setdefault(_LEFTOVERS, Part(_LEFTOVERS, self._ledger, self._problems))
            part.inherited |= flows
            self._let_go(part)

    def wants(self) -> dict[str, Want]:
        """The sets to fetch, or to learn the size of."""
        wants: dict[str, Want] = {}
        for (name, _), part in self.parts.items():
            if name in self.replica.sets or part.stage is Stage.LEAVING:
                continue
            if part.stage is Stage.REFUSED:
                wants.setdefault(name, Want(part.project, fits=False))
            elif part.stage is Stage.LOADING or self.outline(name) is None:
                wants[name] = Want(part.project, part.provider)
        return wants

    def _new_part(self, key: PartKey) -> Part:
        part = self.parts[key] = Part(key, self._ledger, self._problems)
        part.inherited = self._inheritance.hand_over(key.owners)
        if leftovers := self.parts.get(_LEFTOVERS):
            # They would come to life with the part.
            owners = tuple(key.owners)
            for flow_key in [it for it in leftovers.inherited if it.startswith(owners)]:
                part.inherited[flow_key] = leftovers.inherited.pop(flow_key)
        return part

    def _let_go(self, part: Part) -> None:
        if part.stage is not Stage.LEAVING:
            part.leave()
            self._tried_with.pop(part.key, None)
        if part.removals:
            self._busy.add(part)
        else:
            del self.parts[part.key]

    def _size(self, part: Part) -> int | None:
        if held := self.replica.sets.get(part.key.name):
            return len(held.entries)
        outline = self.outline(part.key.name)
        return outline and outline.size

    def _admit(self, undecided: list[Part]) -> None:
        """Whole or not at all, and the smallest first."""
        sized = [(size, part) for part in undecided if (size := self._size(part)) is not None]
        leaving = (part for part in self.parts.values() if part.stage is Stage.LEAVING)
        making_room = {project for part in leaving for project in part.projects}
        for size, part in sorted(sized, key=lambda pair: (pair[0], pair[1].key.name)):
            if size <= self.budget.most_for(part) or part.inherited:
                cost = self.budget.cost(part)
                part.stage, part.reserved = Stage.LOADING, 0 if part.inherited else size
                self.budget.charge(part, self.budget.cost(part) - cost)
                self._tried_with.pop(part.key, None)
            elif making_room.isdisjoint(part.projects):
                part.stage = Stage.REFUSED
                self._tried_with[part.key] = 0

    def _advance(self, part: Part) -> None:
        held = self.replica.sets.get(part.key.name)
        if held and not part.has_set and part.stage in (Stage.LOADING, Stage.ON):
            part.follow(held.entries)
            self._busy.add(part)
        is_loaded = part.is_current or (part.was_on and part.is_known)
        if part.stage is Stage.LOADING and is_loaded:
            part.stage, part.reserved = Stage.ON, 0
        if part.over_budget:
            room = self.budget.most_for(part) - part.flows
            if room and room != self._tried_with.get(part.key):
                part.try_again(room)
                self._busy.add(part)
            self._tried_with[part.key] = room
        elif part.stage is Stage.ON:
            self._tried_with.pop(part.key, None)
