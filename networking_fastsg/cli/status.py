"""Implements ``openstack security group status show``."""

import argparse
import math
from typing import Any

from osc_lib.cli import format_columns
from osc_lib.command import command

from networking_fastsg.client import api, statuses

_DEFAULT_TIMEOUT = 60


def seconds_of(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


def add_wait_options(parser: Any, purpose: str) -> None:
    parser.add_argument("--wait", action="store_true", help=purpose)
    parser.add_argument(
        "--timeout",
        metavar="<seconds>",
        type=seconds_of,
        help=f"Wait no longer than this (default: {_DEFAULT_TIMEOUT}; implies --wait)",
    )


def timeout_of(parsed_args: argparse.Namespace) -> float | None:
    """Returns None if the command is not to wait."""
    given: float | None = parsed_args.timeout
    return _DEFAULT_TIMEOUT if given is None and parsed_args.wait else given


class ShowStatus(command.ShowOne):
    """Show which hosts have applied a security group; fail unless all have"""

    _status: dict[str, Any]

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("group", metavar="<group>", help="Security group (name or ID)")
        add_wait_options(parser, "Wait until every host has applied the group")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[Any]]:
        network = api.connect(self.app, api.STATUS_EXTENSION)
        group = network.find_security_group(parsed_args.group, ignore_missing=False)
        timeout = timeout_of(parsed_args) or 0
        status = self._status = statuses.poll(network, group.id, timeout, statuses.is_applied)
        shown = {key: status[key] for key in ("security_group_id", "status", "unpublished")}
        for state in statuses.STATES:
            shown[state] = status["counts"][state]
            if "hosts" in status:
                shown[f"{state}_hosts"] = format_columns.ListColumn(status["hosts"][state])
        if status.get("causes"):
            shown["causes"] = "\n".join(status["causes"])
        return list(shown), list(shown.values())

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Fails only once the table has been printed."""
        code: int = super().run(parsed_args)
        if not statuses.is_applied(self._status):
            raise api.Error(f"Not applied on every host: {statuses.shortfall(self._status)}.")
        return code
