"""Implements ``openstack security group provider list`` and ``provider order list``."""

import argparse
from typing import Any

from osc_lib.cli import format_columns
from osc_lib.command import command

from networking_fastsg.cli import projects
from networking_fastsg.client import api

_COLUMNS = {
    "id": "ID",
    "name": "Name",
    "project_id": "Project",
    "provider_class": "Provider Class",
    "provider_scope": "Provider Scope",
}
_ORDER_COLUMNS = {
    "provider_priority": "Priority",
    "provider_action": "Action",
    "provider_mode": "Mode",
    "provider_scope": "Scope",
    "id": "ID",
    "name": "Name",
    "project_id": "Project",
}
_RANK_COLUMNS = {
    "provider_action": "Action",
    "provider_priority": "Priority",
    "provider_mode": "Mode",
}
_EXEMPT = "provider_exempt_projects"
_QUARANTINE = "provider_quarantine"


class ListGroups(command.Lister):
    """List security groups with their provider class, scope, action, priority and mode"""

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
            "--project", metavar="<project>", help="List only this project's groups (name or ID)"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.SCOPE_EXTENSION)
        groups = api.groups(
            network,
            fields=[*_COLUMNS, _EXEMPT, *_RANK_COLUMNS],
            provider_class=parsed_args.provider_class or "provider",
            provider_scope=parsed_args.provider_scope,
            project_id=parsed_args.project and projects.id_of(self.app, parsed_args.project),
        )
        rows = [
            [*map(group.get, _COLUMNS), _exempt_projects(group), *map(group.get, _RANK_COLUMNS)]
            for group in groups
        ]
        return [*_COLUMNS.values(), "Exempt Projects", *_RANK_COLUMNS.values()], rows


class ListOrder(command.Lister):
    """List the provider groups that have a scope, in the order in which they are evaluated"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--port", metavar="<port>", help="List only those enforced on this port (name or ID)"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.PRIORITY_EXTENSION)
        fields = [*_ORDER_COLUMNS, _QUARANTINE]
        groups = list(api.groups(network, fields=fields, provider_scope=api.SCOPES[1:]))
        if parsed_args.port:
            port_id = network.find_port(parsed_args.port, ignore_missing=False).id
            port = api.get(network, f"/ports/{port_id}")["port"]
            applying = {*port["provider_priority_groups"], *port["provider_security_groups"]}
            groups = [group for group in groups if group["id"] in applying]
        rows = [
            [group[key] for key in _ORDER_COLUMNS] for group in sorted(groups, key=api.place_of)
        ]
        return list(_ORDER_COLUMNS.values()), rows


def _exempt_projects(group: dict[str, Any]) -> format_columns.ListColumn | None:
    """Returns None for a caller who is no admin, because the API tells only admins."""
    return format_columns.ListColumn(group[_EXEMPT]) if _EXEMPT in group else None
