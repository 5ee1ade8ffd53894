"""Asks the agent over its control socket."""

import json
import socket
from collections.abc import Mapping
from typing import Any

Result = dict[str, Any]


class CtlError(Exception):
    """The text of this error is the one line that the operator sees."""


def ask(path: str, request: Mapping[str, str], timeout: float) -> Result:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(path)
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as stream:
                reply = json.loads(stream.readline())
    except PermissionError:
        raise CtlError(f"only root and the agent's user may open {path}") from None
    except (FileNotFoundError, ConnectionRefusedError):
        raise CtlError(f"no agent listens on {path}: start it, or give --socket") from None
    except TimeoutError:
        raise CtlError(f"the agent has not answered within {timeout:g} s") from None
    except OSError as error:
        raise CtlError(f"cannot talk to the agent on {path}: {error}") from None
    except ValueError:
        raise CtlError(f"the agent on {path} gave no whole answer") from None
    if "error" in reply:
        raise CtlError(reply["error"])
    return dict(reply["result"])
