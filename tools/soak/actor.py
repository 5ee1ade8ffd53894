"""Something that changes the cloud at random while a round lasts."""

import collections
import contextlib
import http.client
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from networking_fastsg.sandbox.errors import SandboxError


class Actor:
    """A change starts from what Neutron has, since a fault may have cut the last one short."""

    def __init__(
        self, rng: random.Random, pause: float, weights: dict[Callable[[], None], int]
    ) -> None:
        self.changes: collections.Counter[str] = collections.Counter()
        self.failures = 0
        self._rng = rng
        self._pause = pause
        self._weights = weights
        self._stopping = threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._stopping.clear()
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self._run)
            try:
                yield
            finally:
                self.stop()
            done.result()

    def stop(self) -> None:
        """It begins no other change. The end of `running` waits for the one under way."""
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.wait(self._rng.uniform(0, 2 * self._pause)):
            [change] = self._rng.choices(list(self._weights), list(self._weights.values()))
            self._attempt(change)

    def _attempt(self, change: Callable[[], None]) -> bool:
        import pymysql  # Late, so that a missing extra is named by the requirements check.

        try:
            change()  # Besides the API and the database, a starved switch may not answer in time.
        except (SandboxError, OSError, http.client.HTTPException, pymysql.OperationalError):
            self.failures += 1
            return False
        self.changes[change.__name__] += 1
        return True
