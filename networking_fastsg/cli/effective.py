"""Implements ``openstack port effective-rules``."""

import argparse
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli import api
from networking_fastsg.cli.text import TextColumn

_COLUMNS = [
    *("Priority", "Action", "Group", "Group Name", "Applies By", "On Host"),
    *("ID", "Direction", "Ethertype", "Protocol", "Ports", "Peer"),
]


class ListEffectiveRules(command.Lister):
    """List the rules that apply to a port in the order of evaluation, and if its host has them"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("port", metavar="<port>", help="Port (name or ID)")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.DIAGNOSIS_EXTENSION)
        port_id = network.find_port(parsed_args.port, ignore_missing=False).id
        port = api.get(network, f"/ports/{port_id}")["port"]
        is_trusted = port["device_owner"].startswith("network:")
        attached = (
            [] if is_trusted else sorted(it.lower().rstrip() for it in port["security_groups"])
        )
        applying = dict.fromkeys(port["provider_priority_groups"], "scope")
        applying |= dict.fromkeys(port["provider_security_groups"], "scope")
        applying |= dict.fromkeys(attached, "attachment")
        groups = {it["id"]: it for it in api.with_ids(network, "security_groups", list(applying))}
        rows = []
        for group_id, how in applying.items():
            if (group := groups.get(group_id)) is None:
                name = TextColumn("(not readable)")
                start, rules = [None, "allow", group_id, name, how, None], []
            else:
                status = api.get(network, f"/security-groups/{group_id}/status", port_id=port_id)
                start = [group["provider_priority"], group["provider_action"], group_id]
                start += [
                    TextColumn(group["name"]),
                    how,
                    status["security_group_status"]["port_host"],
                ]
                rules = sorted(map(_rule, group["security_group_rules"]), key=_place)
            rows += [start + rule for rule in rules or [[None] * (len(_COLUMNS) - len(start))]]
        return _COLUMNS, rows


def _rule(rule: dict[str, Any]) -> list[Any]:
    ends = (rule["port_range_min"], rule["port_range_max"])
    ports = ":".join(str(end) for end in ends if end is not None) or "any"
    peer = rule["remote_ip_prefix"] or "any"
    for kind in ("group", "address_group"):
        if remote := rule.get(f"remote_{kind}_id"):
            peer = f"{kind.replace('_', ' ')} {remote}"
    return [
        rule["id"],
        rule["direction"],
        rule["ethertype"],
        rule["protocol"] or "any",
        ports,
        peer,
    ]


def _place(rule: list[Any]) -> list[Any]:
    """Within a group the order does not matter."""
    return rule[1:]
