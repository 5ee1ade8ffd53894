"""Limits how many rule and member flows each project may have on this host.

A flow set counts for every project that needs it, and fits if any of them has room, so a project
that is full costs no other project a shared group. The budget only refuses new flows. It never
takes one out of the switch, and so none that an earlier run left there.
"""

import collections
from collections.abc import Iterable

from networking_fastsg.pipeline.groups.flow_set import FlowSet


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used: collections.Counter[str] = collections.Counter()

    def recount(self, flow_sets: Iterable[FlowSet]) -> None:
        self.used.clear()
        for flow_set in flow_sets:
            self.charge(flow_set, self.cost(flow_set))

    @staticmethod
    def cost(flow_set: FlowSet) -> int:
        return 0 if flow_set.provider else max(flow_set.flows, flow_set.reserved)

    def charge(self, flow_set: FlowSet, flows: int) -> None:
        for project in flow_set.projects:
            self.used[project] += flows

    def most_for(self, flow_set: FlowSet) -> float:
        """Returns how many flows a flow set may have."""
        if flow_set.provider:
            return float("inf")
        room = max((self.limit - self.used[project] for project in flow_set.projects), default=0)
        return self.cost(flow_set) + max(0, room)
