"""Decides which flow sets are worked on next, and for how many flows.

Small changes all go in one step, so that an update lands in one bundle. Large ones go in slices,
with projects taking turns.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from networking_fastsg.model.effects import Effect
from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.groups.budget import Budget
from networking_fastsg.pipeline.groups.flow_set import FlowSet, Stage, Work
from networking_fastsg.pipeline.sync.round_robin import RoundRobin

# A change of up to this many entries is small.
_SMALL_CHANGE = 100


class Task(NamedTuple):
    flow_set: FlowSet
    work: Work
    size: int
    effect: Effect


def tasks_of(flow_sets: Iterable[FlowSet]) -> list[Task]:
    return [Task(flow_set, *due) for flow_set in flow_sets for due in flow_set.backlog()]


class Scheduler:
    """Each method returns the flow sets that it worked on, and for how many flows."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._turns = RoundRobin()

    def small_changes(self, tasks: Collection[Task], most: int) -> dict[FlowSet, int]:
        small = [task for task in tasks if task.size <= _SMALL_CHANGE]
        small.sort(key=lambda task: (task.effect is not Effect.NARROWS, *self._turn(task)))
        return self._run_all(small, most)

    def all_at_once(self, tasks: Collection[Task]) -> dict[FlowSet, int]:
        return self._run_all(tasks, math.inf)

    def one_slice(self, tasks: Collection[Task]) -> dict[FlowSet, int]:
        self._turns.keep({task.flow_set.project for task in tasks})
        return self._run_all([min(tasks, key=self._turn)] if tasks else [], SLICE)

    def _turn(self, task: Task) -> tuple[object, ...]:
        """Returns a sort key.

        Within a project, removals go first and make room for what it loads.
        """
        flow_set = task.flow_set
        return (
            not flow_set.provider,
            self._turns.last(flow_set.project),
            task.effect is not Effect.NARROWS,
            flow_set.stage is not Stage.LEAVING,
            task.work,
            task.size,
            flow_set.key.name,
        )

    def _run_all(self, tasks: Iterable[Task], most: float) -> dict[FlowSet, int]:
        done: dict[FlowSet, int] = {}
        for task in tasks:
            if flows := self._run(task, most):
                done[task.flow_set] = done.get(task.flow_set, 0) + flows
                most -= flows
        return done

    def _run(self, task: Task, most: float) -> int:
        flow_set = task.flow_set
        cost, allowed = self._budget.cost(flow_set), self._budget.most_for(flow_set)
        if task.work is Work.ADD:
            done = flow_set.add_some(most, lambda flows: flows <= allowed)
        else:
            done = (flow_set.adopt_some if task.work is Work.ADOPT else flow_set.remove_some)(most)
        if done:
            self._turns.take(flow_set.project)
            self._budget.charge(flow_set, self._budget.cost(flow_set) - cost)
        return done
