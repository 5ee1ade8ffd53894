"""Reads the datapath's connection table, and writes the limits of its zones."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from networking_fastsg.agent.compat import privileged
from networking_fastsg.agent.compat.privileged import ProgramError
from networking_fastsg.pipeline.connection_limits import Table, Zone, parse_zones

_RUN_DIR = "/var/run/openvswitch"
_KERNEL = "system"
_SYSCTLS = ("net.netfilter.nf_conntrack_max", "net.netfilter.nf_conntrack_count")
_TIMEOUT = 10
_NOT_LISTENING = "cannot connect to"


class ConnectionTable:
    """Every method that asks the switch raises `ProgramError` if it cannot."""

    def __init__(self, datapath_type: str) -> None:
        self._is_kernel = datapath_type == _KERNEL
        self._datapath = f"{datapath_type}@ovs-{datapath_type}"
        self._answering: Path | None = None

    def read(self) -> Table:
        # The total is read last, so entries that are made meanwhile leave less room and not more.
        zones = self.zones()
        if self._is_kernel:
            answer = privileged.run("sysctl", "-n", *_SYSCTLS)
        else:
            answer = f"{self._dpctl('ct-get-maxconns')} {self._dpctl('ct-get-nconns')}"
        if not (numbers := re.fullmatch(r"(\d+)\s+(\d+)\s*", answer)):
            raise ProgramError(f"{answer!r} is not the table's size and count")
        return Table(int(numbers[1]), int(numbers[2]), zones)

    def zones(self) -> dict[int, Zone]:
        return parse_zones(self._dpctl("ct-get-limits"))

    def set_limits(self, limits: Mapping[int, int]) -> None:
        if limits:
            self._dpctl("ct-set-limits", *(f"zone={z},limit={n}" for z, n in limits.items()))

    def remove_limits(self, zones: Collection[int]) -> None:
        if zones:
            self._dpctl("ct-del-limits", f"zone={','.join(map(str, zones))}")

    def _dpctl(self, command: str, *arguments: str) -> str:
        # The tool's log lines have a time in them, which would make each failure a new problem.
        options = ["-vconsole:off", f"--timeout={_TIMEOUT}"]
        request = ["--", f"dpctl/{command}", self._datapath, *arguments]
        # A switch that was killed leaves its socket behind, and only root may try which answers.
        for path in sorted(control_sockets(), key=lambda it: it != self._answering):
            try:
                answer = privileged.run("ovs-appctl", f"--target={path}", *options, *request)
            except ProgramError as error:
                if _NOT_LISTENING not in str(error):
                    raise
            else:
                self._answering = path
                return answer
        return privileged.run("ovs-appctl", *options, *request)


def control_sockets() -> dict[Path, int]:
    """Returns the control sockets of ovs-vswitchd, each with the time at which it was made.

    ovs-appctl takes the pidfile of a switch in another PID namespace for a stale one.
    """
    folder = Path(os.environ.get("OVS_RUNDIR") or _RUN_DIR).absolute()
    try:
        return {it: it.stat().st_mtime_ns for it in sorted(folder.glob("ovs-vswitchd.*.ctl"))}
    except OSError:
        return {}
