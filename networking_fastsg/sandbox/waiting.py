"""Bounded waiting."""

import time
from collections.abc import Callable
from typing import TypeVar

from networking_fastsg.sandbox.errors import WaitTimeout

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.05
) -> T:
    """Return the first true value of `condition`, or raise WaitTimeout naming `what`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise WaitTimeout(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return value
