"""Implements ``openstack port effective-rules``."""

import argparse
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli.text import TextColumn
from networking_fastsg.client import api, rules

RULE_COLUMNS = ("ID", "Direction", "Ethertype", "Protocol", "Ports", "Peer")
_COLUMNS = ["Priority", "Action", "Mode", "Group", "Group Name", "Applies By", "On Host"]
_COLUMNS += RULE_COLUMNS


class ListEffectiveRules(command.Lister):
    """List the rules that apply to a port in the order of evaluation, and if its host has them"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("port", metavar="<port>", help="Port (name or ID)")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.EFFECTIVE_EXTENSION)
        port_id = network.find_port(parsed_args.port, ignore_missing=False).id
        rows = []
        for group in api.effective_rules(network, port_id)["security_groups"]:
            start = [group[f"provider_{it}"] for it in ("priority", "action", "mode")]
            name = TextColumn(group["name"] if group["readable"] else "(not readable)")
            start += [group["id"], name, group["applies_by"], group["on_host"]]
            its = sorted(map(rule_row, group["security_group_rules"]), key=_place)
            rows += [start + rule for rule in its or [[None] * (len(_COLUMNS) - len(start))]]
        return _COLUMNS, rows


def rule_row(rule: dict[str, Any]) -> list[Any]:
    peer = rule["remote_ip_prefix"] or "any"
    if remote := rules.remote(rule):
        peer = " ".join(remote).replace("_", " ")
    ends = (rule["port_range_min"], rule["port_range_max"])
    service = rule["protocol"] or "any", ":".join(str(it) for it in ends if it is not None) or "any"
    return [rule["id"], rule["direction"], rule["ethertype"], *service, peer]


def _place(rule: list[Any]) -> list[Any]:
    """Within a group the order does not matter."""
    return rule[1:]
