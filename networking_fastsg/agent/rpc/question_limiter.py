"""Bounds what the server's questions cost a host.

Any tenant can ask, and the work shares an interpreter with the loop. So the host takes one question
at a time, and pauses after each.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

BUSY = "The host is busy with other questions"
# Over any second or more, questions take at most one part in this many of the time.
_SHARE = 5
_LEEWAY = 1.0
# A question waits this many seconds for the one before it.
_QUEUEING = 0.2


class QuestionLimiter:
    def __init__(self) -> None:
        self._inside = threading.BoundedSemaphore(3)
        self._turn = threading.Lock()
        self._paid_off_at = -math.inf

    def run(self, work_out: Callable[[], _T]) -> _T | None:
        """Returns None if the host is too busy."""
        if not self._inside.acquire(blocking=False):
            return None
        try:
            if not self._turn.acquire(timeout=_QUEUEING):
                return None
            try:
                return self._within_share(work_out)
            finally:
                self._turn.release()
        finally:
            self._inside.release()

    def _within_share(self, work_out: Callable[[], _T]) -> _T | None:
        began = time.monotonic()
        if began + _LEEWAY < self._paid_off_at:
            return None
        try:
            return work_out()
        finally:
            self._paid_off_at = max(self._paid_off_at, began) + _SHARE * (time.monotonic() - began)
