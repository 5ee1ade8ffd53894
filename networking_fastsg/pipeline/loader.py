"""Decides which parts are worked on next, and for how many flows.

Small changes all go in one step, so that an update lands in one bundle. Large ones go in slices,
with projects taking turns.
"""

from collections.abc import Collection

from networking_fastsg.pipeline.budget import Budget
from networking_fastsg.pipeline.parts import Part, Stage
from networking_fastsg.pipeline.turns import Turns

# Flows in one step.
SLICE = 1_000
# Entries.
_SMALL_CHANGE = 100


class Loader:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._turns = Turns()

    def small_changes(self, parts: Collection[Part], most: int, widen: bool) -> dict[Part, int]:
        """Returns the parts that it worked on, and for how many flows."""
        done = {}
        for part in sorted(parts, key=self._urgency):
            flows = 0
            narrowing, widening = _narrowing_and_widening(part)
            if narrowing <= _SMALL_CHANGE:
                flows = self._work(part, most, widen and widening <= _SMALL_CHANGE)
            if flows:
                done[part] = flows
                most -= flows
        return done

    def one_slice(self, parts: Collection[Part], widen: bool) -> dict[Part, int]:
        self._turns.keep({part.project for part in parts})
        for part in sorted(parts, key=self._turn):
            if flows := self._work(part, SLICE, widen):
                return {part: flows}
        return {}

    def _urgency(self, part: Part) -> tuple[object, ...]:
        return (not _revokes(part), *self._turn(part))

    def _turn(self, part: Part) -> tuple[object, ...]:
        """Within a project, what it lets go of makes room for what it loads."""
        return (
            not part.provider,
            self._turns.last(part.project),
            not _revokes(part),
            part.stage is not Stage.LEAVING,
            len(part.to_add) + part.removals,
            part.key.name,
        )

    def _work(self, part: Part, most: int, widen: bool) -> int:
        cost, allowed = self._budget.cost(part), self._budget.most_for(part)
        if part.blocks:
            # What leaves a block list may be covered by an entry that has yet to go in.
            done = part.add_some(most, lambda flows: True)
            done += part.remove_some(most - done) if widen and not part.to_add else 0
        else:
            done = part.remove_some(most)
            if widen:
                done += part.add_some(most - done, lambda flows: flows <= allowed)
                done += part.remove_some(most - done)
        if done:
            self._turns.take(part.project)
            self._budget.charge(part, self._budget.cost(part) - cost)
        return done


def _narrowing_and_widening(part: Part) -> tuple[int, int]:
    """How many of its waiting entries take access away, and how many give it."""
    additions = len(part.to_add)
    return (additions, part.removals) if part.blocks else (part.removals, additions)


def _revokes(part: Part) -> bool:
    return part.stage is not Stage.LEAVING and _narrowing_and_widening(part)[0] > 0
