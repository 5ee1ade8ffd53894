"""How many rule and member flows each project may have on this host.

A part counts for every project that needs it, and fits if any of them has room, so a project that
is full costs no other project a shared group. The budget only refuses new flows. It never takes
one out of the switch, and so none that an earlier run left there.
"""

import collections
from collections.abc import Iterable

from networking_fastsg.pipeline.groups.set_flows import Part


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used: collections.Counter[str] = collections.Counter()

    def recount(self, parts: Iterable[Part]) -> None:
        self.used.clear()
        for part in parts:
            self.charge(part, self.cost(part))

    @staticmethod
    def cost(part: Part) -> int:
        return 0 if part.provider else max(part.flows, part.reserved)

    def charge(self, part: Part, flows: int) -> None:
        for project in part.projects:
            self.used[project] += flows

    def most_for(self, part: Part) -> float:
        """The flows that a part may have."""
        if part.provider:
            return float("inf")
        room = max((self.limit - self.used[project] for project in part.projects), default=0)
        return self.cost(part) + max(0, room)
