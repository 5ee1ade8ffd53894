"""Busy processes that hold the machine's load average near a given figure."""

import collections
import contextlib
import os
import statistics
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# It also ends when its parent is killed.
_SPIN = ["sh", "-c", "while kill -0 $PPID; do :; done"]
_INTERVAL = 0.5
_LOOKS_AVERAGED = 20


def slowdown(load: int) -> float:
    """How many times longer than on an idle machine a piece of work takes."""
    return max(1, load / len(os.sched_getaffinity(0)))


@contextlib.contextmanager
def held_at(load: int) -> Iterator[list[float]]:
    """Yields a list that fills with the kernel's one-minute load average."""
    measured: list[float] = []
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(_regulate, load, measured, stopping)
        try:
            yield measured
        finally:
            stopping.set()
        done.result()


def _regulate(load: int, measured: list[float], stopping: threading.Event) -> None:
    """Goes by the tasks that can run now, since the average lags by a minute."""
    busy: list[subprocess.Popen[bytes]] = []
    others: collections.deque[int] = collections.deque(maxlen=_LOOKS_AVERAGED)
    try:
        while True:
            measured.append(os.getloadavg()[0])
            # One of them is this thread, which otherwise sleeps.
            others.append(max(0, _runnable() - len(busy) - 1))
            _resize(busy, max(0, round(load - statistics.mean(others))))
            if stopping.wait(_INTERVAL):
                return
    finally:
        _resize(busy, 0)


def _runnable() -> int:
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])


def _resize(busy: list[subprocess.Popen[bytes]], count: int) -> None:
    while len(busy) < count:
        # Each has a session of its own, since the scheduler may give a whole session just one share
        # of the CPU.
        busy.append(subprocess.Popen(_SPIN, stderr=subprocess.DEVNULL, start_new_session=True))
    while len(busy) > count:
        process = busy.pop()
        process.kill()
        process.wait()
