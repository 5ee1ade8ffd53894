"""``openstack security group provider list``."""

import argparse
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, urlsplit

from osc_lib.cli import format_columns
from osc_lib.command import command

from networking_fastsg.cli import api

_COLUMNS = {
    "id": "ID",
    "name": "Name",
    "project_id": "Project",
    "provider_class": "Provider Class",
    "provider_scope": "Provider Scope",
}
_EXEMPT = "provider_exempt_projects"


class ListGroups(command.Lister):
    """List security groups with their provider class and scope"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--provider-class",
            choices=api.CLASSES,
            action="append",
            help="List only groups of this class (default: provider; repeat for both)",
        )
        parser.add_argument(
            "--provider-scope",
            choices=api.SCOPES,
            action="append",
            help="List only groups with this scope (repeat for several)",
        )
        parser.add_argument(
            "--project", metavar="<project-id>", help="List only this project's groups"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.SCOPE_EXTENSION)
        groups = _all_pages(
            network,
            fields=[*_COLUMNS, _EXEMPT],
            provider_class=parsed_args.provider_class or "provider",
            provider_scope=parsed_args.provider_scope,
            project_id=parsed_args.project,
        )
        rows = [[*(group[key] for key in _COLUMNS), _exempt_projects(group)] for group in groups]
        return [*_COLUMNS.values(), "Exempt Projects"], rows


def _exempt_projects(group: dict[str, Any]) -> format_columns.ListColumn | None:
    """Only admins are told."""
    return format_columns.ListColumn(group[_EXEMPT]) if _EXEMPT in group else None


def _all_pages(network: Any, **query: object) -> Iterator[dict[str, Any]]:
    while True:
        page = api.get(network, "/security-groups", **query)
        yield from page["security_groups"]
        links = {link["rel"]: link["href"] for link in page.get("security_groups_links", ())}
        if "next" not in links:
            return
        # Only the query: behind a proxy, the link may name a host that we cannot reach.
        query = dict(parse_qs(urlsplit(links["next"]).query))
