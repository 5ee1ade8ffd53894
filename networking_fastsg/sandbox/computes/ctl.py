"""Runs the real ``fastsg-ctl`` against one compute's agent and switch."""

import subprocess
import sys
from pathlib import Path

from networking_fastsg.sandbox.computes.compute import Compute


def socket_of(compute: Compute) -> Path:
    """Returns the default path of the control socket, in the agent's own `state_path`."""
    return compute.switch.folder / "fastsg.sock"


def fastsg_ctl(compute: Compute, *arguments: object) -> subprocess.CompletedProcess[str]:
    words = ["--socket", socket_of(compute), *arguments]
    return subprocess.run(
        [sys.executable, "-m", "networking_fastsg.ctl", *map(str, words)],
        env=compute.agent.site.environment(f"{compute.host}-tools") | compute.switch.env,
        capture_output=True,
        text=True,
        timeout=180,
    )
