"""Implements ``openstack port quarantine`` and ``openstack port release``."""

import argparse
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli import options, status
from networking_fastsg.client import api, quarantines
from networking_fastsg.model.limits import MAX_PORTS_PER_SCOPE


class _Command(command.Command):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("ports", metavar="<port>", nargs="*", help="Ports (name or ID)")
        parser.add_argument(
            "--server",
            metavar="<server-id>",
            action="append",
            default=[],
            type=_server_id,
            help="A server, with the ports that it has or gets (repeat for several)",
        )
        status.add_wait_options(parser, "Wait until the ports' hosts have confirmed it")
        return parser

    def _look_up(self, parsed_args: argparse.Namespace) -> tuple[Any, quarantines.Targets]:
        if not (parsed_args.ports or parsed_args.server):
            raise api.Error("Name a port, or a server with --server.")
        if max(len(parsed_args.ports), len(parsed_args.server)) > MAX_PORTS_PER_SCOPE:
            raise api.Error(f"Name at most {MAX_PORTS_PER_SCOPE} at a time.")
        network = api.connect(self.app, api.QUARANTINE_EXTENSION)
        ports = {network.find_port(it, ignore_missing=False).id for it in parsed_args.ports}
        return network, quarantines.Targets.of(network, ports, parsed_args.server)


class Quarantine(_Command):
    """Cut ports or servers off: deny all their traffic, whatever their groups allow"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--allow-from",
            metavar="<cidr>",
            action="append",
            default=[],
            type=options.cidr,
            help="Keep a way in from these addresses (needs --protocol; repeat for several)",
        )
        parser.add_argument(
            "--protocol", choices=("tcp", "udp", "icmp"), type=str.lower, help="Of that way in"
        )
        parser.add_argument(
            "--dst-port",
            metavar="<port-range>",
            type=_port_range,
            help="Of that way in, like 22 or 5900:5910 (needed for tcp and udp)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        rules = _ways_in(parsed_args)
        network, targets = self._look_up(parsed_args)
        quarantines.impose(network, targets, rules, status.timeout_of(parsed_args))


class Release(_Command):
    """End the quarantine of ports or servers, and remove its exceptions"""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        quarantines.release(*self._look_up(parsed_args), status.timeout_of(parsed_args))


def _server_id(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("a server's ID cannot be empty")
    return text.lower()


def _port_range(text: str) -> tuple[int, int]:
    ends = [int(it) if it.isdecimal() else 0 for it in text.split(":")]
    if len(ends) > 2 or not 1 <= ends[0] <= ends[-1] <= 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535, or a range")
    return ends[0], ends[-1]


def _ways_in(parsed_args: argparse.Namespace) -> list[dict[str, Any]]:
    protocol, ports = parsed_args.protocol, parsed_args.dst_port
    if bool(parsed_args.allow_from) != bool(protocol):
        raise api.Error("--allow-from and --protocol need each other.")
    if bool(ports) != (protocol in ("tcp", "udp")):
        raise api.Error("--dst-port and --protocol tcp or udp need each other.")
    # The range is given as Neutron stores it, so that the same exception is recognised later.
    low, high = (None, None) if ports in (None, (1, 65535)) else ports
    return [
        {
            "direction": "ingress",
            "ethertype": f"IPv{cidr.version}",
            "protocol": "ipv6-icmp" if (protocol, cidr.version) == ("icmp", 6) else protocol,
            "port_range_min": low,
            "port_range_max": high,
            "remote_ip_prefix": str(cidr),
        }
        for cidr in dict.fromkeys(parsed_args.allow_from)
    ]
