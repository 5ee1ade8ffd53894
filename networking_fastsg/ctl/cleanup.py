"""Removes what fastsg left in the switch, once another driver has taken over."""

import contextlib
import os
import re
import socket
import stat
import subprocess

from networking_fastsg.ctl.appctl import appctl_command, control_socket
from networking_fastsg.ctl.client import CtlError, Result
from networking_fastsg.pipeline.connection_limits import parse_zones
from networking_fastsg.pipeline.flows import group_lookup, tables
from networking_fastsg.pipeline.flows.recording import METER_IDS
from networking_fastsg.pipeline.openflow import MAX_BACKOFF_MS

_OURS = f"cookie={group_lookup.COOKIE:#x}/-1"
# This matches the flow that takes a port's packets into the firewall.
_ENTRY = re.compile(rf"table={tables.TRANSIENT},.*\bpriority=100,in_port=(\d+)")


def clean_up(bridge: str, socket_path: str, force: bool, timeout: float) -> Result:
    def run(program: str, *arguments: str) -> str:
        try:
            done = subprocess.run(
                [program, *arguments], capture_output=True, text=True, timeout=timeout
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CtlError(f"cannot run {program}: {error}") from None
        if done.returncode:
            raise CtlError(" ".join(done.stderr.split()))
        return done.stdout

    def ofctl(command: str, *arguments: str) -> str:
        return run("ovs-ofctl", "-O", "OpenFlow13", "--no-names", command, "--", bridge, *arguments)

    def dpctl(command: str, *arguments: str) -> str:
        kind = run("ovs-vsctl", "--", "get", "Bridge", bridge, "datapath_type").strip('"\n')
        datapath = "{0}@ovs-{0}".format(kind or "system")
        return run(*appctl_command(control_socket(), f"dpctl/{command}", datapath, *arguments))

    if _is_listening(socket_path):
        raise CtlError("the agent runs fastsg: restart it with another firewall driver first")
    flows = ofctl("dump-flows", _OURS)
    plugged = dict(re.findall(r"^ (\d+)\((.+)\): addr:", ofctl("dump-ports-desc"), re.MULTILINE))
    relying = sorted({plugged[ofport] for ofport in _ENTRY.findall(flows) if ofport in plugged})
    if relying and not force:
        raise CtlError(
            f"fastsg's flows still filter {len(relying)} port(s), such as {relying[0]}: wait until "
            "another driver has taken them over, or open them with --force"
        )
    ofctl("del-flows", _OURS)
    for meter in re.findall(r"\bmeter=(\d+)", ofctl("dump-meters")):
        if int(meter) in METER_IDS:
            ofctl("del-meters", f"meter={meter}")
    run(
        "ovs-vsctl", "--", "remove", "Bridge", bridge, "flow_tables", *map(str, tables.SIZE_LIMITED)
    )
    # While this is set, a later change from iptables_hybrid would leave its rules in place.
    run("ovs-vsctl", "--", "remove", "Bridge", bridge, "other_config", "iptables_cleaned")
    # The agent sets this on all its bridges, whose controllers have the same target.
    for target in run("ovs-vsctl", "--", "get-controller", bridge).split():
        conditions = f'target="{target}"', f"max_backoff={MAX_BACKOFF_MS}"
        found = run("ovs-vsctl", "--bare", "--columns=_uuid", "find", "Controller", *conditions)
        for row in found.split():
            run("ovs-vsctl", "clear", "Controller", row, "max_backoff")
    with contextlib.suppress(OSError):
        if stat.S_ISSOCK(os.lstat(socket_path).st_mode):
            os.unlink(socket_path)
    # The stock driver uses the same zones, and nothing would raise their limits any more.
    if zones := parse_zones(dpctl("ct-get-limits")):
        dpctl("ct-del-limits", f"zone={','.join(map(str, zones))}")
    return {"removed_flows": flows.count("actions="), "opened_ports": relying}


def _is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except OSError as error:
            raise CtlError(f"cannot tell whether an agent listens on {path}: {error}") from None
    return True
