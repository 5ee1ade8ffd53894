"""Lets projects take turns."""

import itertools
from collections.abc import Collection


class RoundRobin:
    def __init__(self) -> None:
        self._last: dict[str, int] = {}
        self._clock = itertools.count(1)

    def last(self, taker: str) -> int:
        """Returns a number that is lowest for whoever has waited longest."""
        return self._last.get(taker, 0)

    def take(self, taker: str) -> None:
        self._last[taker] = next(self._clock)

    def keep(self, takers: Collection[str]) -> None:
        self._last = {taker: turn for taker, turn in self._last.items() if taker in takers}
