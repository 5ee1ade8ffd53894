"""``openstack security group explain``."""

import argparse
import ipaddress
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from osc_lib import exceptions
from osc_lib.command import command

from networking_fastsg.cli import api

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class _End(NamedTuple):
    addresses: list[_Address]
    port: Any = None

    def first(self, version: int) -> _Address | None:
        return next((it for it in self.addresses if it.version == version), None)


class Explain(command.Command):
    """Tell whether a new connection gets from one end to the other, and why; fail for a drop"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        for option, name in (("--from", "source"), ("--to", "destination")):
            parser.add_argument(
                option,
                dest=name,
                metavar="<port-or-address>",
                required=True,
                help=f"The {name}: a port (name or ID), or an IP address",
            )
        parser.add_argument(
            "--protocol",
            metavar="<protocol>",
            required=True,
            help="tcp, udp, sctp, icmp or a number",
        )
        parser.add_argument("--dst-port", metavar="<port>", help="For tcp, udp and sctp")
        parser.add_argument("--icmp-type", metavar="<type>", help="Default: an echo request")
        parser.add_argument("--icmp-code", metavar="<code>", help="Default: 0")
        parser.add_argument(
            "--ethertype",
            choices=("IPv4", "IPv6"),
            help="Which addresses of the ports to use (default: IPv4 if both ends have one)",
        )
        parser.add_argument("--json", action="store_true", help="Print the API's answers")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        network = api.connect(self.app, api.DIAGNOSIS_EXTENSION)
        source, destination = (
            _end(network, it) for it in (parsed_args.source, parsed_args.destination)
        )
        if not (source.port or destination.port):
            raise exceptions.CommandError("At least one of --from and --to must be a port.")
        versions = [int(parsed_args.ethertype[-1])] if parsed_args.ethertype else [4, 6]
        shared = [it for it in versions if source.first(it) and destination.first(it)]
        if not shared:
            wanted = parsed_args.ethertype or "the same IP version"
            raise exceptions.CommandError(f"The two ends do not both have an address of {wanted}.")
        answers = [
            _ask(network, parsed_args, direction, own, peer, shared[0])
            for direction, own, peer in (
                ("egress", source, destination),
                ("ingress", destination, source),
            )
            if own.port
        ]
        lines = (line for answer in answers for line in _describe(answer))
        print(
            json.dumps(answers, indent=2) if parsed_args.json else "\n".join(lines),
            file=self.app.stdout,
        )
        for answer in answers:
            if answer["verdict"] != "allowed":
                raise exceptions.CommandError(
                    "Dropped at the {direction} of {port_id}.".format_map(answer)
                )
        for answer in answers:
            if answer["host"].get("verdict") == "dropped":
                raise exceptions.CommandError(
                    "The rules allow it, but the host of {port_id} drops it.".format_map(answer)
                )


def _end(network: Any, text: str) -> _End:
    try:
        return _End([ipaddress.ip_address(text)])
    except ValueError:
        port = network.find_port(text, ignore_missing=False)
    return _End([ipaddress.ip_address(it["ip_address"]) for it in port.fixed_ips], port)


def _ask(
    network: Any, options: argparse.Namespace, direction: str, own: _End, peer: _End, version: int
) -> dict[str, Any]:
    # A router in between puts its own MAC on the packet.
    is_on_link = peer.port and peer.port.network_id == own.port.network_id
    reply = api.get(
        network,
        "/security-group-verdict",
        port_id=own.port.id,
        direction=direction,
        address=str(own.first(version)),
        peer=str(peer.first(version)),
        peer_mac=peer.port.mac_address if is_on_link else None,
        protocol=options.protocol,
        port=options.dst_port,
        icmp_type=options.icmp_type,
        icmp_code=options.icmp_code,
    )
    return dict(reply["security_group_verdict"])


def _describe(answer: dict[str, Any]) -> Iterator[str]:
    yield "Port {port_id}, {direction}: {packet}".format_map(answer)
    yield f"  {answer['verdict'].upper()}: {answer['text']}"
    for rule in answer["rules"]:
        yield "    rule {id} of {group_kind} group {security_group_id}: {text}".format_map(rule)
        if rule.get("member"):
            yield "      through {member} ({member_address})".format_map(rule)
    for rule in answer["near_misses"]:
        differences = " and ".join(rule["differs_in"])
        yield f"    nearest, with another {differences}: rule {rule['id']}: {rule['text']}"
    yield from (f"    {note}" for note in answer["notes"])
    host = answer["host"]
    name = f"Host {host['name']}" if host.get("name") else "Its host"
    if host["answer"] == "silent":
        yield f"  Not confirmed. {host['cause']}."
    elif host["answer"] == "same":
        yield f"  {name} gives the same answer."
    else:
        yield f"  {name} DIFFERS: {host['verdict']} ({host['reason']})."
