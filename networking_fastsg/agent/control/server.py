"""Serves the control socket. A connection carries one line of JSON each way."""

import contextlib
import errno
import json
import os
import pathlib
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from typing import Any

from oslo_log import log as logging

LOG = logging.getLogger(__name__)

_MAX_REQUEST = 4096
_CLIENT_TIMEOUT = 10

Command = Callable[[Mapping[str, str]], dict[str, Any]]


class CommandError(Exception):
    """The text of this error is the one line that the operator sees."""


def serve(path: str, commands: Mapping[str, Command]) -> socketserver.BaseServer:
    class Handler(socketserver.StreamRequestHandler):
        timeout = _CLIENT_TIMEOUT

        def handle(self) -> None:
            # The client may have given up.
            with contextlib.suppress(OSError):
                reply = _answer(self.rfile.readline(_MAX_REQUEST), commands)
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    # The agent itself keeps nothing in `state_path`, so a container may lack it.
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    _remove_stale(pathlib.Path(path))
    server = _PrivateServer(path, Handler)
    # Without a poll interval, the thread sleeps until someone connects.
    threading.Thread(
        target=server.serve_forever, args=(None,), name="fastsg-control", daemon=True
    ).start()
    return server


class _PrivateServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def server_bind(self) -> None:
        # Linux gives the file this mode as it makes it, so it is never open to others.
        os.fchmod(self.socket.fileno(), 0o600)
        super().server_bind()


def _remove_stale(path: pathlib.Path) -> None:
    """Removes the file only if it is a socket on which nobody listens."""
    if not path.is_socket():
        return
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()


def _answer(line: bytes, commands: Mapping[str, Command]) -> dict[str, Any]:
    try:
        request = _parse(line)
        name = request.pop("command", "")
        if name not in commands:
            raise CommandError(f"the agent has no command {name!r}")
        return {"result": commands[name](request)}
    except CommandError as error:
        return {"error": str(error)}
    except Exception as error:
        LOG.exception("A request of fastsg-ctl failed")
        return {"error": f"the agent failed with {error!r}: see its log"}


def _parse(line: bytes) -> dict[str, str]:
    with contextlib.suppress(ValueError, RecursionError):
        request = json.loads(line)
        if isinstance(request, dict) and all(isinstance(v, str) for v in request.values()):
            return request
    raise CommandError(f"a request is a JSON object of strings, in at most {_MAX_REQUEST} bytes")
