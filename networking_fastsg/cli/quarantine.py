"""``openstack port quarantine`` and ``openstack port release``.

A quarantine is a place on the list of a provider group that denies everything at priority 0.
"""

import argparse
import time
from typing import Any

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions
from osc_lib.command import command

from networking_fastsg.cli import api, status

_NAME = "quarantine"
_SETTINGS = {
    "provider_class": "provider",
    "provider_scope": "ports",
    "provider_action": "deny",
    "provider_priority": 0,
    "provider_mode": "enforce",
}
_EVERYTHING = {(way, ip) for way in ("ingress", "egress") for ip in ("IPv4", "IPv6")}
_NARROWING = ("protocol", "remote_ip_prefix", "remote_group_id", "remote_address_group_id")
_MOST_PORTS = 1_000


class _PortCommand(command.Command):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("port", metavar="<port>", help="Port (name or ID)")
        parser.add_argument(
            "--wait", action="store_true", help="Wait until the port's host has confirmed it"
        )
        parser.add_argument(
            "--timeout",
            metavar="<seconds>",
            type=status.seconds_of,
            help=f"Wait no longer than this (default: {status.DEFAULT_TIMEOUT}; implies --wait)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        network = api.connect(self.app, api.PRIORITY_EXTENSION)
        port = network.find_port(parsed_args.port, ignore_missing=False)
        # Two first quarantines at once make two groups, and both hold.
        named = api.groups(network, name=_NAME, provider_scope="ports")
        groups = [group for group in named if group.items() >= _SETTINGS.items()]
        if any("provider_ports" not in group for group in groups):
            raise exceptions.CommandError("Only an admin may quarantine or release a port.")
        changed = self._change(network, port.id, groups)
        if parsed_args.wait or parsed_args.timeout is not None:
            timeout = status.DEFAULT_TIMEOUT if parsed_args.timeout is None else parsed_args.timeout
            deadline = time.monotonic() + timeout
            for group_id in changed:
                _await_hosts(network, group_id, _hosts_of(network, port), deadline)

    def _change(self, network: Any, port_id: str, groups: list[dict[str, Any]]) -> list[str]:
        """Returns the groups concerned."""
        raise NotImplementedError


class Quarantine(_PortCommand):
    """Cut a port off: deny all its traffic in both directions, whatever its groups allow"""

    def _change(self, network: Any, port_id: str, groups: list[dict[str, Any]]) -> list[str]:
        holding = [it for it in groups if port_id in it["provider_ports"]]
        with_room = [it for it in groups if len(it["provider_ports"]) < _MOST_PORTS]
        group = next(iter(holding + with_room), None) or _create_group(network)
        _complete_rules(network, group)
        api.update_group(network, group["id"], provider_ports_add=[port_id])
        return [group["id"]]


class Release(_PortCommand):
    """End a port's quarantine"""

    def _change(self, network: Any, port_id: str, groups: list[dict[str, Any]]) -> list[str]:
        holding = [group["id"] for group in groups if port_id in group["provider_ports"]]
        if not holding:
            raise exceptions.CommandError(
                f"Port {port_id} has no quarantine of its own. A subport has its parent's."
            )
        for group_id in holding:
            api.update_group(network, group_id, provider_ports_remove=[port_id])
        return holding


def _create_group(network: Any) -> dict[str, Any]:
    group = {"name": _NAME, "description": "Kept by `openstack port quarantine`", **_SETTINGS}
    return dict(api.create(network, "/security-groups", security_group=group)["security_group"])


def _complete_rules(network: Any, group: dict[str, Any]) -> None:
    """Also if somebody has deleted one."""
    present = {
        (rule["direction"], rule["ethertype"])
        for rule in group["security_group_rules"]
        if not any(rule[key] for key in _NARROWING)
    }
    for direction, ethertype in sorted(_EVERYTHING - present):
        rule = {"security_group_id": group["id"], "direction": direction, "ethertype": ethertype}
        try:
            api.create(network, "/security-group-rules", security_group_rule=rule)
        except sdk_exceptions.ConflictException as error:
            # Another quarantine has just added it.
            if "already exists" not in str(error):
                raise


def _hosts_of(network: Any, port: Any) -> set[str]:
    """A port that is migrating has two."""
    bindings = api.get(network, f"/ports/{port.id}/bindings")["bindings"]
    return {binding["host"].lower() for binding in bindings if binding["host"]}


def _await_hosts(network: Any, group_id: str, hosts: set[str], deadline: float) -> None:
    def lagging(found: dict[str, Any]) -> list[str]:
        return [
            f"{host} is {state}"
            for state, names in found["hosts"].items()
            for host in names
            if state != "applied" and host.lower() in hosts
        ] + ["the change is not published yet"] * found["unpublished"]

    found = status.poll(network, group_id, deadline - time.monotonic(), lambda it: not lagging(it))
    if reasons := lagging(found):
        causes = "; ".join([*reasons, *found["causes"]])
        raise exceptions.CommandError(f"The change is stored, but not confirmed: {causes}.")
