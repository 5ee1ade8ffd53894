"""What the commands that start a cloud have in common: options, progress and errors."""

import argparse
import os
import sys
import time
from collections.abc import Sequence

from networking_fastsg.sandbox import stack
from networking_fastsg.sandbox.errors import SandboxError

_STARTED = time.monotonic()


def progress(step: str) -> None:
    print(f"[{time.monotonic() - _STARTED:5.1f} s] {step}", file=sys.stderr, flush=True)


def add_stack_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--profile",
        choices=[profile.value for profile in stack.Profile],
        help="production: Galera, a RabbitMQ cluster, two servers, Keystone, agents without root",
    )
    command.add_argument(
        "--datapath",
        choices=[datapath.value for datapath in stack.Datapath],
        help="kernel: the machine's own module, or else Debian's kernel under QEMU",
    )


def run(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> int:
    """Calls the parsed arguments' `run` with those arguments, and returns the exit status."""
    arguments = parser.parse_args(argv)
    variables = {"profile": stack.PROFILE_VARIABLE, "datapath": stack.DATAPATH_VARIABLE}
    for option, variable in variables.items():
        if value := getattr(arguments, option, None):
            os.environ[variable] = value
    try:
        arguments.run(arguments)
    except SandboxError as error:
        print(
            f"{parser.prog}: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
    return 0
