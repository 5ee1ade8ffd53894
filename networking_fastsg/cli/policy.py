"""Implements ``openstack security group provider export``, ``diff`` and ``apply``."""

import argparse
import contextlib
import dataclasses
import functools
import logging
import sys
from collections.abc import Iterator
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli import files, projects, status
from networking_fastsg.cli.text import printable
from networking_fastsg.client import api, statuses
from networking_fastsg.client.policy import (
    applying,
    differences,
    matching,
    planning,
    reading,
    stored,
    writing,
)
from networking_fastsg.client.policy.model import FileError, Policy

LOG = logging.getLogger(__name__)

# This is longer than Neutron takes to count a silent agent as dead.
_DEFAULT_TIMEOUT = 120


class Export(command.Command):
    """Print the provider groups, their rules and their address groups as a policy file"""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        network = _connect(self.app)
        policy = stored.read(network)
        for ref, it in policy.lists.items():
            if not it.is_feed:
                policy.lists[ref] = dataclasses.replace(
                    it, addresses=stored.addresses(network, ref)
                )
        names = projects.names_of(self.app, writing.project_ids(policy))
        # The file is in UTF-8, whatever the locale.
        sys.stdout.buffer.write(writing.Writer(policy, names).export().encode())


class _WithFile(command.Command):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("file", metavar="<file>", help="Policy file, or - for standard input")
        parser.add_argument(
            "--prune", action="store_true", help="Provider groups that the file does not name go"
        )
        return parser

    @contextlib.contextmanager
    def _request(self, parsed_args: argparse.Namespace) -> Iterator[tuple[Any, matching.Request]]:
        try:
            file, network = reading.parse(files.read(parsed_args.file)), _connect(self.app)
            project_id = functools.cache(functools.partial(projects.id_of, self.app))
            yield (
                network,
                matching.Request(file, parsed_args.prune, projects.own(self.app), project_id),
            )
        except FileError as error:
            ending = "" if str(error).endswith("?") else "."
            raise api.Error(
                printable(f"{files.name_of(parsed_args.file)}:{error}{ending}")
            ) from None

    def _print(self, old: Policy, new: Policy) -> bool:
        """True if the two differ."""
        names = projects.names_of(self.app, writing.project_ids(old) | writing.project_ids(new))
        lines = list(differences.lines(old, new, names))
        print(*map(printable, lines or ["No changes."]), sep="\n", file=self.app.stdout, flush=True)
        if unnamed := sorted(
            printable(it.name or it.ref) for it in new.groups.values() if not it.line
        ):
            LOG.warning("Not in the file, and left alone without --prune: %s", ", ".join(unnamed))
        return bool(lines)


class Diff(_WithFile):
    """Show what applying a policy file would change; exit with 1 for changes, 2 for an error"""

    # The client would exit with 1 if it could not log in, which here means that there are changes.
    auth_required = False

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        try:
            self.auth_required = True
            self.app.prepare_to_run_command(self)
            with self._request(parsed_args) as (network, request):
                old, new = matching.old_and_new(network, request)
                differs = self._print(old, new)
                planning.plan(old, new)
        except Exception as error:
            LOG.error("%s", error, exc_info=self.app.options.debug)
            return 2
        return int(differs)


class Apply(_WithFile):
    """Make the provider groups equal to a policy file, in an order that opens and loses nothing"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--wait", action="store_true", help="Fail unless every host has applied every group"
        )
        parser.add_argument(
            "--timeout",
            metavar="<seconds>",
            type=status.seconds_of,
            default=_DEFAULT_TIMEOUT,
            help=f"Wait no longer than this for hosts at each step (default: {_DEFAULT_TIMEOUT})",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        with self._request(parsed_args) as (network, request):
            group_ids = applying.apply(network, request, parsed_args.timeout, self._print)
        if parsed_args.wait:
            statuses.require_applied(network, group_ids, parsed_args.timeout)


def _connect(app: Any) -> Any:
    """A tenant would see a part of the policy, and take it for the whole."""
    network = api.connect(app, api.QUARANTINE_EXTENSION)
    if not api.is_admin(network):
        raise api.Error("Only an admin can read or change the provider's policy.")
    return network
