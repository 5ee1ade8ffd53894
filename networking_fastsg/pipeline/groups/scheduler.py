"""Decides which parts are worked on next, and for how many flows.

Small changes all go in one step, so that an update lands in one bundle. Large ones go in slices,
with projects taking turns.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from networking_fastsg.model.effects import Effect
from networking_fastsg.pipeline.groups.budget import Budget
from networking_fastsg.pipeline.groups.set_flows import Part, Stage, Work
from networking_fastsg.pipeline.sync.round_robin import Turns

# Flows in one step.
SLICE = 1_000
# Entries.
_SMALL_CHANGE = 100


class Task(NamedTuple):
    part: Part
    work: Work
    size: int
    effect: Effect


def tasks_of(parts: Iterable[Part]) -> list[Task]:
    return [Task(part, *due) for part in parts for due in part.backlog()]


class Loader:
    """Each method returns the parts that it worked on, and for how many flows."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._turns = Turns()

    def small_changes(self, tasks: Collection[Task], most: int) -> dict[Part, int]:
        small = [task for task in tasks if task.size <= _SMALL_CHANGE]
        small.sort(key=lambda task: (task.effect is not Effect.NARROWS, *self._turn(task)))
        return self._run_all(small, most)

    def all_at_once(self, tasks: Collection[Task]) -> dict[Part, int]:
        return self._run_all(tasks, math.inf)

    def one_slice(self, tasks: Collection[Task]) -> dict[Part, int]:
        self._turns.keep({task.part.project for task in tasks})
        return self._run_all([min(tasks, key=self._turn)] if tasks else [], SLICE)

    def _turn(self, task: Task) -> tuple[object, ...]:
        """Within a project, what it lets go of makes room for what it loads."""
        part = task.part
        return (
            not part.provider,
            self._turns.last(part.project),
            task.effect is not Effect.NARROWS,
            part.stage is not Stage.LEAVING,
            task.work,
            task.size,
            part.key.name,
        )

    def _run_all(self, tasks: Iterable[Task], most: float) -> dict[Part, int]:
        done: dict[Part, int] = {}
        for task in tasks:
            if flows := self._run(task, most):
                done[task.part] = done.get(task.part, 0) + flows
                most -= flows
        return done

    def _run(self, task: Task, most: float) -> int:
        part = task.part
        cost, allowed = self._budget.cost(part), self._budget.most_for(part)
        if task.work is Work.ADD:
            done = part.add_some(most, lambda flows: flows <= allowed)
        else:
            done = (part.adopt_some if task.work is Work.ADOPT else part.remove_some)(most)
        if done:
            self._turns.take(part.project)
            self._budget.charge(part, self._budget.cost(part) - cost)
        return done
