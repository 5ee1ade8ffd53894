"""Bounds the time for which tenants' requests keep an API process waiting for hosts.

A process may have one thread, so a limit on waiting threads would bound nothing.
"""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# One request may wait this many seconds.
LONGEST = 1.0
# A wait this short holds a worker no longer than an ordinary request does.
_FREE = 0.1


@dataclasses.dataclass
class _Balance:
    """Holds the seconds that may be spent waiting.

    They grow by `share` each second, up to `most`.
    """

    most: float
    share: float
    _full_at: float = 0.0

    def left(self, now: float) -> float:
        return self.most - max(0.0, self._full_at - now) * self.share

    def spend(self, seconds: float, now: float) -> None:
        self._full_at = max(self._full_at, now) + seconds / self.share


class Allowance:
    """One project gets a twentieth of the time, and all tenants together get a fifth."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._of_all = _Balance(most=5, share=1 / 5)
        self._of_projects: dict[str, _Balance] = {}

    @contextlib.contextmanager
    def wait(self, context: Any) -> Iterator[bool]:
        """Gives whether this caller may wait for up to `LONGEST` within the block."""
        began = self._clock()
        if context.is_admin or not self._reserve(context.project_id, began):
            yield bool(context.is_admin)
            return
        try:
            yield True
        finally:
            now = self._clock()
            spent = now - began if now - began > _FREE else 0.0
            with self._lock:
                for balance in self._balances(context.project_id, now):
                    balance.spend(spent - LONGEST, now)

    def _reserve(self, project_id: str, now: float) -> bool:
        """The longest wait is paid in advance, which also bounds how many wait at once."""
        with self._lock:
            balances = self._balances(project_id, now)
            if any(it.left(now) < LONGEST for it in balances):
                return False
            for balance in balances:
                balance.spend(LONGEST, now)
            return True

    def _balances(self, project_id: str, now: float) -> tuple[_Balance, _Balance]:
        used = {key: it for key, it in self._of_projects.items() if it.left(now) < it.most}
        self._of_projects = used
        return self._of_all, used.setdefault(project_id, _Balance(most=2.5, share=1 / 20))


FOR_HOSTS = Allowance()
