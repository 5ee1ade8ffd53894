"""Implements ``openstack security group host list``."""

import argparse
from typing import Any

from osc_lib.cli import format_columns
from osc_lib.command import command

from networking_fastsg.client import api

_COLUMNS = {
    "host": "Host",
    "alive": "Alive",
    "driver": "Driver",
    "version": "Version",
    "last_check_age": "Last Check",
    "lag": "Lag",
    "flows": "Flows",
    "largest_project_flows": "Largest Project",
    "flow_budget": "Budget",
    "pending_ports": "Pending Ports",
    "problem_count": "Problems",
}
_PAGE = 500


class ListHosts(command.Lister):
    """List the hosts with their firewall driver, lag, flows and problems"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--host",
            metavar="<host>",
            action="append",
            help="List only this host (may be repeated)",
        )
        parser.add_argument(
            "--long", action="store_true", help="Also give each host's first problems in words"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.DIAGNOSIS_EXTENSION)
        hosts = list(
            api.listing(network, "security_group_hosts", host=parsed_args.host, limit=_PAGE)
        )
        names, rows = list(_COLUMNS.values()), [[host[key] for key in _COLUMNS] for host in hosts]
        if parsed_args.long:
            names.append("First Problems")
            for row, host in zip(rows, hosts, strict=True):
                row.append(format_columns.ListColumn(host["problems"] or []))
        return names, rows
