"""Run commands, and find the processes that the sandbox started.

Daemons detach and helpers outlive their parents, so ancestry does not say what is ours.
Every service gets a label in its environment instead, which all its descendants inherit.
"""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.waiting import wait_until

LABEL = "FASTSG_SANDBOX_SERVICE"


def run(
    *command: object,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
) -> str:
    """Return the command's output, or raise with what it said."""
    argv = [str(word) for word in command]
    try:
        done = subprocess.run(
            argv, input=stdin, env=env, timeout=timeout, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{shlex.join(argv)} took over {timeout:g} s") from None
    if done.returncode:
        raise SandboxError(f"{shlex.join(argv)} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def labelled(prefix: str) -> list[int]:
    """Returns the live processes whose label starts with `prefix`."""
    wanted = f"\0{LABEL}={prefix}".encode()
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if wanted in b"\0" + (path / "environ").read_bytes():
                found.append(int(path.name))
    return sorted(found)


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_labelled(prefix: str) -> None:
    killed: set[int] = set()

    def none_left() -> bool:
        pids = labelled(prefix)
        send(pids, signal.SIGKILL)
        killed.update(pids)
        # A dying process loses its label before it closes its sockets and gives up its locks.
        return not pids and all(map(_has_ended, killed))

    wait_until(none_left, f"the processes of {prefix} to die", timeout=60)


def _has_ended(pid: int) -> bool:
    """True if the process is gone, or is a zombie whose other threads are gone."""
    fields = stat(pid)
    return not fields or (fields[0] in "ZX" and int(fields[17]) <= 1)


def stat(pid: int) -> list[str]:
    """Returns the fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def resident_megabytes(pids: Iterable[int]) -> float:
    pages = sum(int(field) for pid in pids for field in stat(pid)[21:22])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(pids: Iterable[int]) -> float:
    """Returns the CPU time of these processes and of the children that they have reaped."""
    ticks = sum(int(field) for pid in pids for field in stat(pid)[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")
