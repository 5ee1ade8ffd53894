"""Implements ``openstack address group sync``."""

import argparse
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli import files, options, projects, status
from networking_fastsg.client import api, block_lists, statuses


class SyncAddresses(command.Command):
    """Make an address group equal to a list of addresses, such as a published block list"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("group", metavar="<group>", help="Address group (name or ID)")
        parser.add_argument("file", metavar="<file>", help="The list, or - for standard input")
        parser.add_argument(
            "--never",
            metavar="<cidr>",
            action="append",
            default=[],
            type=options.cidr,
            help="Cut this range out of the list (repeat for several)",
        )
        parser.add_argument(
            "--force",
            action="store_true",
            help="Take a list that is empty, has shrunk by more than half, or has a /0",
        )
        parser.add_argument("--dry-run", action="store_true", help="Only print the counts")
        status.add_wait_options(parser, "Wait until every host has applied the list")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        name, force = files.name_of(parsed_args.file), parsed_args.force
        listed = block_lists.parse(files.read(parsed_args.file), name, force)
        wanted = block_lists.simplified(listed, parsed_args.never)
        network = api.connect(self.app, api.STATUS_EXTENSION)
        group = self._find(network, parsed_args.group)
        size = len(group["addresses"])
        if 2 * len(wanted) < size and not force:
            raise api.Error(
                f"The group would shrink from {size} entries to {len(wanted)}, as if {name} were "
                "cut short. To take it, use --force."
            )
        added, removed = block_lists.difference(group["addresses"], wanted)
        edits = list(block_lists.edits(size, added, removed))
        if not parsed_args.dry_run:
            self._send(network, group, edits)
        counts = f"{len(added)} added, {len(removed)} removed, {size - len(removed)} unchanged"
        print(f"Dry run: {counts}." if parsed_args.dry_run else f"{counts}.", file=self.app.stdout)
        timeout = status.timeout_of(parsed_args)
        if timeout is not None and not parsed_args.dry_run:
            statuses.require_applied(network, api.groups_naming(network, group["id"]), timeout)

    def _find(self, network: Any, name_or_id: str) -> dict[str, Any]:
        """By name it is the caller's own, or a tenant could stop a feed by taking the name."""
        own = projects.own(self.app)
        if found := api.find_one(
            network, "address_groups", name_or_id, ("name", "id"), project_id=own
        ):
            return found
        raise api.Error(
            f"No address group has the ID {name_or_id!r}, or that name in your project."
        )

    def _send(self, network: Any, group: dict[str, Any], edits: list[block_lists.Edit]) -> None:
        description = group["description"] or ""
        if (marked := block_lists.marked_as_feed(description)) != description:
            api.describe_addresses(network, group["id"], marked)
        done, total = 0, sum(len(it.addresses) for it in edits)
        for how, addresses in edits:
            api.edit_addresses(network, group["id"], how, addresses)
            done += len(addresses)
            if self.app.stderr.isatty():
                end = "\n" if done == total else ""
                print(
                    f"\r{done} of {total} changes sent", end=end, file=self.app.stderr, flush=True
                )
