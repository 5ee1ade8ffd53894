"""What processes use, as the kernel counts it."""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.machine.fabric import MANAGEMENT
from networking_fastsg.sandbox.machine.netns import Namespace

_CALM_WINDOW = 0.1
_CALM_CORES = 0.25


def cpu_seconds(pids: Iterable[int]) -> float:
    """Returns CPU time to the nanosecond. Only reaped children are counted in ticks of 10 ms."""
    total = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += time.clock_gettime(~pid << 3 | 2)  # As clock_getcpuclockid(3) makes it.
            total += sum(map(int, processes.stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
    return total


def wait_calm(pids: Sequence[int], patience: float = 15) -> None:
    """Returns when these processes are nearly idle, or at last although they are not."""
    deadline = time.monotonic() + patience
    used = cpu_seconds(pids)
    while time.monotonic() < deadline:
        time.sleep(_CALM_WINDOW)
        before, used = used, cpu_seconds(pids)
        if used - before < _CALM_CORES * _CALM_WINDOW:
            return


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def received_bytes(host: Namespace) -> int:
    """Returns the bytes received on the host's link to the broker, with all headers."""
    return int(_device_counters(host)[MANAGEMENT][0])


def exchanged_bytes(host: Namespace) -> int:
    """Returns the bytes that have crossed that link in either direction."""
    counters = _device_counters(host)[MANAGEMENT]
    return int(counters[0]) + int(counters[8])


def received_packets(host: Namespace) -> dict[str, int]:
    """Returns the packets that each device has received."""
    return {name: int(counters[1]) for name, counters in _device_counters(host).items()}


def _device_counters(host: Namespace) -> dict[str, list[str]]:
    with host.entered():
        lines = Path("/proc/thread-self/net/dev").read_text().splitlines()[2:]
    return {name.strip(): rest.split() for name, _, rest in (it.partition(":") for it in lines)}
