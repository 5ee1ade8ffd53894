"""Holds the flows that the switch should hold, and what changed since they were last handed out."""

import collections
from collections.abc import Iterable

from networking_fastsg.pipeline.openflow import Flow

# A large change goes into the switch in slices of this many flows.
SLICE = 1_000
# For each flow key, this has the instructions, or None for no flow.
Changes = dict[bytes, bytes | None]


class DesiredFlows:
    """Counts claims: two rules, two members or two ports may ask for one flow.

    If their instructions differ (one MAC on two ports) the least wins, so that the outcome does
    not depend on who came first.
    """

    def __init__(self) -> None:
        self.flows: dict[bytes, bytes] = {}
        # Only keys with several claims are counted here, which keeps the usual flow small.
        self._shared: dict[bytes, collections.Counter[bytes]] = {}
        self._before: Changes = {}

    def claim(self, flows: Iterable[Flow]) -> None:
        for key, instructions in flows:
            current = self.flows.get(key)
            self._before.setdefault(key, current)
            if current is None:
                self.flows[key] = instructions
                continue
            claims = self._shared.setdefault(key, collections.Counter([current]))
            claims[instructions] += 1
            self.flows[key] = min(claims)

    def release(self, flows: Iterable[Flow]) -> None:
        for key, instructions in flows:
            self._before.setdefault(key, self.flows[key])
            claims = self._shared.get(key)
            if claims is None:
                del self.flows[key]
                continue
            claims -= collections.Counter([instructions])
            self.flows[key] = min(claims)
            if claims.total() == 1:
                del self._shared[key]

    def replace(self, old: Iterable[Flow], new: Iterable[Flow]) -> None:
        self.release(old)
        self.claim(new)

    def release_all(self) -> None:
        self._before = self.flows | self._before
        self.flows.clear()
        self._shared.clear()

    def take_previous(self) -> Changes:
        """Returns, for each key that has changed since the last call, what it had then."""
        before, self._before = self._before, {}
        return {key: old for key, old in before.items() if self.flows.get(key) != old}
