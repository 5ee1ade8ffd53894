"""Stands in, on a compute, for a program that runs in its emulator.

Run by its path, it takes the program's command line. It imports nothing of the sandbox, whose
start-up would be paid for each `conntrack` call.
"""

import fcntl
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

OUTSIDE, INSIDE = "198.18.2.1", "198.18.2.2"
SHELL_PORT = 7000
CONTROL_SOCKET = "ovs-vswitchd.ctl"
# Each Unix socket of ovs-vswitchd is reached from outside by this TCP port.
RELAYS = {CONTROL_SOCKET: 7001, "br-int.mgmt": 7002, "br-tun.mgmt": 7003, "br-physnet.mgmt": 7004}


def execute(script: str, timeout: float | None = None) -> tuple[int, str]:
    """Runs a shell script in the emulator, and returns its status and all that it printed."""
    with socket.create_connection((INSIDE, SHELL_PORT), timeout) as sock, sock.makefile() as stream:
        sock.sendall(f"(\n{script}\n) 2>&1; printf '\\n%s' $?; exit\n".encode())
        output, _, status = stream.read().rpartition("\n")
    return int(status), output


def command(*argv: object) -> str:
    """Names the program by its path, since BusyBox's shell would prefer its own `ip`."""
    return "/bin/" + shlex.join(map(str, argv))


def _vswitchd(argv: list[str]) -> int:
    """Shows the tools the pidfile and sockets that they expect. The daemon dies with us."""
    folder = Path(os.environ["OVS_RUNDIR"])
    with (folder / "ovs-vswitchd.pid").open("w") as pidfile:
        fcntl.lockf(pidfile, fcntl.LOCK_EX)
        print(os.getpid(), file=pidfile, flush=True)
        for name, port in RELAYS.items():
            path = folder / name.replace(".ctl", f".{os.getpid()}.ctl")
            listen = f"UNIX-LISTEN:{path},fork,unlink-early,backlog=64"
            subprocess.Popen(["socat", "-lf/dev/null", listen, f"TCP:{INSIDE}:{port},nodelay"])
        daemon = command(*argv, f"--unixctl={folder / CONTROL_SOCKET}")
        return execute(
            f"""
            while pidof ovs-vswitchd; do sleep 0.1; done
            exec 3<&0
            OVS_RUNDIR={folder} {daemon} >/dev/switch-log 2>&1 &
            daemon=$!
            (read -r _ <&3; kill -9 $daemon) &
            wait $daemon; status=$?; kill $!; exit $status
            """
        )[0]


def main(argv: list[str]) -> int:
    if argv[0] == "ovs-vswitchd":
        return _vswitchd(argv)
    status, output = execute(command(*argv))
    sys.stdout.write(output)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
