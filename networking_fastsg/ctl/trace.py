"""Asks the switch itself what it does with a packet.

The tool runs the trace because the agent's user usually may not open the switch's control socket.
"""

import os
import re
import shlex
import subprocess

from networking_fastsg.ctl.appctl import appctl_command, control_socket
from networking_fastsg.ctl.client import Result
from networking_fastsg.pipeline.flows import tables

# A packet that a port was allowed to send comes to one of these tables of Neutron's.
_ACCEPTING = tables.ACCEPT_OR_INGRESS, tables.ACCEPTED_EGRESS, tables.ACCEPTED_NORMAL
_ACCEPTED_EGRESS = re.compile(rf"^\s*({'|'.join(map(str, _ACCEPTING))})\. ", re.MULTILINE)
_FORWARDED = re.compile(r"^\s+(NORMAL$|output:)", re.MULTILINE)
_TRACE_FAILED = "Translation failed"


def trace(bridge: str, flow: str, timeout: float) -> Result:
    """`allowed` is None, and `error` says why, if the switch could not be asked."""
    control = control_socket()
    command = appctl_command(control, "ofproto/trace", bridge, flow)
    result = {"command": shlex.join(command), "allowed": None, "error": None, "output": ""}
    if control and not os.access(control, os.W_OK):
        return result | {"error": f"this user may not open {control}: run fastsg-ctl as root"}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        return result | {"error": f"cannot run ovs-appctl: {error}"}
    if done.returncode:
        return result | {"error": " ".join(done.stderr.split())}
    return result | {"allowed": _is_allowed(done.stdout), "output": done.stdout}


def _is_allowed(output: str) -> bool:
    """True if the port's own filter passed the packet, whatever became of it afterwards."""
    passed = _ACCEPTED_EGRESS.search(output) or _FORWARDED.search(output)
    return bool(passed) and _TRACE_FAILED not in output
