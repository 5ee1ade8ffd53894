"""Implements ``openstack security group status show``."""

import argparse
import math
import time
from collections.abc import Callable
from typing import Any

from osc_lib import exceptions
from osc_lib.cli import format_columns
from osc_lib.command import command

from networking_fastsg.cli import api

_STATES = ("applied", "pending", "failed", "unknown")
DEFAULT_TIMEOUT = 60
_POLL_INTERVAL = 0.5


def seconds_of(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


class ShowStatus(command.ShowOne):
    """Show which hosts have applied a security group; fail unless all have"""

    _status: dict[str, Any]

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("group", metavar="<group>", help="Security group (name or ID)")
        parser.add_argument(
            "--wait", action="store_true", help="Wait until every host has applied the group"
        )
        parser.add_argument(
            "--timeout",
            metavar="<seconds>",
            type=seconds_of,
            help=f"Wait no longer than this (default: {DEFAULT_TIMEOUT}; implies --wait)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[Any]]:
        network = api.connect(self.app, api.STATUS_EXTENSION)
        group = network.find_security_group(parsed_args.group, ignore_missing=False)
        timeout = parsed_args.timeout
        if timeout is None:
            timeout = DEFAULT_TIMEOUT if parsed_args.wait else 0
        status = self._status = poll(
            network, group.id, timeout, lambda it: it["status"] == "applied"
        )
        shown = {key: status[key] for key in ("security_group_id", "status", "unpublished")}
        for state in _STATES:
            shown[state] = status["counts"][state]
            if "hosts" in status:
                shown[f"{state}_hosts"] = format_columns.ListColumn(status["hosts"][state])
        if status.get("causes"):
            shown["causes"] = "\n".join(status["causes"])
        return list(shown), list(shown.values())

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Fails only once the table has been printed."""
        code: int = super().run(parsed_args)
        if self._status["status"] != "applied":
            counts = self._status["counts"]
            causes = [f"{counts[state]} {state}" for state in _STATES[1:] if counts[state]]
            if self._status["unpublished"]:
                causes.append("a change is not published yet")
            raise exceptions.CommandError(f"Not applied on every host: {', '.join(causes)}.")
        return code


def poll(
    network: Any, group_id: str, timeout: float, is_done: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """Even a failed or unknown host may recover, so only success ends the wait early."""
    deadline = time.monotonic() + timeout
    while True:
        reply = api.get(network, f"/security-groups/{group_id}/status")
        status = dict(reply["security_group_status"])
        left = deadline - time.monotonic()
        if is_done(status) or left <= 0:
            return status
        time.sleep(min(left, _POLL_INTERVAL))
