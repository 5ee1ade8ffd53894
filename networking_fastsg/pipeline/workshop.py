"""Takes each part through its stages: admitted by the budget, loaded, on, and taken out again."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Mapping

from networking_fastsg.model.calls import Outline
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.budget import Budget
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.link import Want
from networking_fastsg.pipeline.loader import SLICE, Loader
from networking_fastsg.pipeline.parts import Part, PartKey, Stage
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.replica import Replica

# Holds inherited flows that nothing needs, until they are taken out.
_LEFTOVERS = PartKey("")
# Flows of one project. Each is replaced by another in the step that ends the handover.
MOST_WITHHELD = SLICE // 2


@dataclasses.dataclass
class Need:
    projects: set[str] = dataclasses.field(default_factory=set)
    provider: bool = False
    blocks: bool = False
    outgoing: bool = False

    def add(self, projects: Collection[str], provider: bool = False, blocks: bool = False) -> None:
        self.projects.update(projects)
        self.provider |= provider
        self.blocks |= blocks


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
        self._grown: set[PartKey] = set()
        # For each part that is past the budget, the room that it last had for another try.
        self._tried_with: dict[PartKey, float] = {}

    @property
    def busy(self) -> set[Part]:
        self._busy = {part for part in self._busy if part.to_add or part.removals}
        return self._busy

    def parts_of(self, name: str) -> list[Part]:
        keys = (PartKey(name, direction) for direction in (None, *Direction))
        return [self.parts[key] for key in keys if key in self.parts]

    def changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        for part in self.parts_of(name):
            if part.has_set:
                part.changed(added, removed)
                self._busy.add(part)

    def worked(self, steps: Mapping[Part, int]) -> bool:
        """True if groups or ports have to be looked at. Members concern only a deny."""
        self._touched = {part.key for part in steps}
        self._grown = {part.key for part in steps if part.has_grown}
        for part in steps:
            part.has_grown = False
        return bool(steps and self._tried_with) or any(
            part.stage is not Stage.ON
            or part.key.direction is None
            or part.over_budget
            or part.blocks
            for part in steps
        )

    def take_touched(self) -> tuple[set[PartKey], set[PartKey]]:
        """The parts of the last step, and those that have gained flows for every port."""
        taken = self._touched, self._grown
        self._touched, self._grown = set(), set()
        return taken

    def settle(self, needs: Mapping[PartKey, Need], may_let_go: bool) -> None:
        for key, need in needs.items():
            part = self.parts.get(key) or self._new_part(key)
            part.projects, part.provider = frozenset(need.projects), need.provider
            part.set_blocks(need.blocks)
            if part.stage is Stage.LEAVING:
                part.stage = Stage.NEW
        for key in self.parts.keys() - needs.keys() if may_let_go else ():
            self._let_go(self.parts[key])
        self._review_withholding(needs)
        self.budget.recount(self.parts.values())
        self._admit([part for part in self.parts.values() if part.is_undecided])
        for part in self.parts.values():
            self._advance(part)

    def take_out_leftovers(self) -> None:
        if flows := self._inheritance.hand_over():
            part = self.parts.setdefault(_LEFTOVERS, Part(_LEFTOVERS, self._ledger, self._problems))
            part.inherited |= flows
            self._let_go(part)

    def start_over(self) -> None:
        """After `Inheritance.take_ledger`."""
        self.parts.pop(_LEFTOVERS, None)
        self._busy = set(self.parts.values())
        for key, part in self.parts.items():
            part.start_over(self._inheritance.hand_over(key.owners))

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
            part.set_blocks(False)
            self._tried_with.pop(part.key, None)
        if part.removals:
            self._busy.add(part)
        else:
            del self.parts[part.key]

    def _review_withholding(self, needs: Mapping[PartKey, Need]) -> None:
        flows: collections.Counter[str] = collections.Counter()
        for key, part in self.parts.items():
            part.outgoing = key in needs and needs[key].outgoing
            if not part.withheld:
                continue
            total = flows[part.project] + sum(map(len, part.withheld.values()))
            if part.withholds and total <= MOST_WITHHELD:
                flows[part.project] = total
            else:
                part.stop_withholding()
                self._grown.add(key)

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
        if part.stage is Stage.LOADING and part.is_current:
            part.stage, part.reserved = Stage.ON, 0
        if part.over_budget:
            room = self.budget.most_for(part) - part.flows
            if room and room != self._tried_with.get(part.key):
                part.try_again(room)
                self._busy.add(part)
            self._tried_with[part.key] = room
        elif part.stage is Stage.ON:
            self._tried_with.pop(part.key, None)
