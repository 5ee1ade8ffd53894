"""Works out the pause before the next try."""

import random


class Backoff:
    """The pause doubles with each failure. Jitter keeps hosts from retrying together."""

    def __init__(self, rng: random.Random, first: float = 0.25, longest: float = 4.0) -> None:
        self._rng = rng
        self._first, self._longest = first, longest
        self._delay = 0.0
        self.until = 0.0

    def failed(self, now: float) -> None:
        self._delay = min(self._longest, 2 * self._delay or self._first)
        self.until = now + self._delay * self._rng.uniform(0.5, 1)

    def succeeded(self) -> None:
        self._delay = self.until = 0.0
