"""Finds the control socket of ovs-vswitchd."""

import errno
import os
import socket
from pathlib import Path

_RUN_DIR = "/var/run/openvswitch"


def appctl_command(control: Path | None, *arguments: str) -> list[str]:
    # Without a target, ovs-appctl looks in the folder that it was built for.
    target = [f"--target={control}"] if control else []
    return ["ovs-appctl", *target, "--", *arguments]


def control_socket() -> Path | None:
    """ovs-appctl takes the pidfile of a switch in another PID namespace for a stale one."""
    folder = Path(os.environ.get("OVS_RUNDIR") or _RUN_DIR).absolute()
    sockets = sorted(folder.glob("ovs-vswitchd.*.ctl"))
    return next((path for path in sockets if not _is_stale(path)), None)


def _is_stale(path: Path) -> bool:
    """A switch that was killed leaves its socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) in (errno.ECONNREFUSED, errno.ENOENT)
