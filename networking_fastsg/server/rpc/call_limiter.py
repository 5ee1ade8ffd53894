"""Bounds how many calls of one kind a server process works on, and how many may wait."""

import contextlib
import threading
from collections.abc import Iterator

# A call waits at most this many seconds for its turn.
_LONGEST_WAIT = 4


class TryLater(Exception):
    """The host backs off and asks again."""


class CallLimiter:
    """A waiting call holds one of the RPC server's 64 threads, which all kinds of call share."""

    def __init__(self, working: int, waiting: int) -> None:
        self._inside = threading.BoundedSemaphore(working + waiting)
        self._working = threading.BoundedSemaphore(working)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with _holding(self._inside, 0), _holding(self._working, _LONGEST_WAIT):
            yield


@contextlib.contextmanager
def _holding(semaphore: threading.BoundedSemaphore, timeout: float) -> Iterator[None]:
    if not semaphore.acquire(timeout=timeout):
        raise TryLater("too many hosts are syncing")
    try:
        yield
    finally:
        semaphore.release()


# This counts the periodic checks that are in a batch or wait for the next. With batches of 0.2 s it
# is enough for 1,000 hosts, and it leaves threads for the calls that fetch a change.
CHECKS = CallLimiter(working=48, waiting=0)
# More calls at once would only wait for the database's pool, and a backlog feeds itself.
SINGLE_CHECKS = CallLimiter(working=2, waiting=12)
REPAIRS = CallLimiter(working=2, waiting=8)
WATCHES = CallLimiter(working=2, waiting=12)
USES = CallLimiter(working=1, waiting=2)
FETCHES = CallLimiter(working=3, waiting=16)
BULK_LOADS = CallLimiter(working=1, waiting=4)
