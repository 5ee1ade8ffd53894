"""Implements ``openstack security group explain``."""

import argparse
import ipaddress
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions
from osc_lib.command import command

from networking_fastsg.cli import api, far_end
from networking_fastsg.cli.far_end import Address, Resource
from networking_fastsg.cli.text import printable

_EGRESS, _INGRESS = "egress", "ingress"
_WORD = re.compile(r"[\w-]+")


class _End(NamedTuple):
    address: Address
    port: Resource | None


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
        parser.add_argument("--src-port", metavar="<port>", help="It matters only for DHCP")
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
        answers, unchecked = _judge(network, parsed_args, *_ends(network, parsed_args))
        if parsed_args.json:
            print(json.dumps(answers, indent=2), file=self.app.stdout)
        else:
            for answer in sorted(answers, key=lambda it: it["direction"] != _EGRESS):
                print("\n".join(map(printable, _describe(answer))), file=self.app.stdout)
        if unchecked:
            print(unchecked, file=self.app.stderr if parsed_args.json else self.app.stdout)
        for answer in answers:
            if answer["verdict"] == "dropped":
                raise exceptions.CommandError(
                    "Dropped at the {direction} of {port_id}.".format_map(answer)
                )
        for answer in answers:
            if answer["host"].get("verdict") == "dropped":
                raise exceptions.CommandError(
                    "The rules allow it, but the host of {port_id} drops it.".format_map(answer)
                )
        for answer in answers:
            if answer["verdict"] != "allowed":
                raise exceptions.CommandError(
                    "There is no verdict for the {direction} of {port_id}.".format_map(answer)
                )


def _ends(network: Any, options: argparse.Namespace) -> tuple[_End, _End]:
    found = [_addresses_of(network, it) for it in (options.source, options.destination)]
    if not any(port for _, port in found):
        raise exceptions.CommandError("At least one of --from and --to must be a port.")
    for version in [int(options.ethertype[-1])] if options.ethertype else [4, 6]:
        source, destination = (
            next((_End(it, port) for it in addresses if it.version == version), None)
            for addresses, port in found
        )
        if source and destination:
            return source, destination
    wanted = options.ethertype or "the same IP version"
    raise exceptions.CommandError(f"The two ends do not both have an address of {wanted}.")


def _addresses_of(network: Any, text: str) -> tuple[list[Address], Resource | None]:
    try:
        return [ipaddress.ip_address(text)], None
    except ValueError:
        port = network.find_port(text, ignore_missing=False)
    return [ipaddress.ip_address(it["ip_address"]) for it in port["fixed_ips"]], port


def _judge(
    network: Any, options: argparse.Namespace, source: _End, destination: _End
) -> tuple[list[dict[str, Any]], str]:
    """Returns the verdicts, those of the named ports first, and a line on an end with none."""
    way, back, near, far = _EGRESS, _INGRESS, source, destination
    if not source.port:
        way, back, near, far = _INGRESS, _EGRESS, destination, source
    if far.port or not near.port:
        return [_ask(network, options, way, near, far), _ask(network, options, back, far, near)], ""
    why = ""
    try:
        far = far._replace(port=far_end.port_at(network, far.address, near.port, near.address))
    except far_end.NotFoundError as error:
        why = str(error)
    answers = [_ask(network, options, way, near, far)]
    if far.port:
        try:
            answers.append(_ask(network, options, back, far, near))
        except sdk_exceptions.NotFoundException:
            why = "its port is another project's"
    line = f"The far end was NOT CHECKED, and may drop it at its {back}. {far.address}: {why}."
    return answers, why and line


def _ask(
    network: Any, options: argparse.Namespace, direction: str, own: _End, peer: _End
) -> dict[str, Any]:
    # Between two subnets there may be a router, which puts its own MAC on the packet.
    subnets = {it.port and far_end.subnet_of(it.port, it.address) for it in (own, peer)}
    reply = api.get(
        network,
        "/security-group-verdict",
        port_id=own.port and own.port["id"],
        direction=direction,
        address=str(own.address),
        peer=str(peer.address),
        peer_mac=peer.port["mac_address"] if peer.port and len(subnets) == 1 else None,
        protocol=options.protocol,
        port=options.dst_port,
        source_port=options.src_port,
        icmp_type=options.icmp_type,
        icmp_code=options.icmp_code,
    )
    return dict(reply["security_group_verdict"])


def _describe(answer: dict[str, Any]) -> Iterator[str]:
    names = answer.get("security_group_names", {})

    def named(text: str) -> str:
        return _WORD.sub(
            lambda it: f'"{names[it[0]]}" ({it[0]})' if names.get(it[0]) else it[0], text
        )

    def in_words(rule: dict[str, Any]) -> str:
        description = f' "{rule["description"]}"' if rule.get("description") else ""
        rest = named("of {group_kind} group {security_group_id}: {text}".format_map(rule))
        return f"rule {rule['id']}{description} {rest}"

    yield "Port {port_id}, {direction}: {packet}".format_map(answer)
    if answer["verdict"] != "undecided" and (unknown := answer.get("unknown")):
        yield from (f"  NOT KNOWN: {it}" for it in unknown)
        yield f"  Apart from that, {answer['verdict']}: {named(answer['text'])}"
    else:
        yield f"  {answer['verdict'].upper()}: {named(answer['text'])}"
    for rule in answer["rules"]:
        yield f"    {in_words(rule)}"
        if rule.get("member"):
            yield "      through {member} ({member_address})".format_map(rule)
    for rule in answer["near_misses"]:
        yield f"    nearest, with another {' and '.join(rule['differs_in'])}: {in_words(rule)}"
    yield from (f"    {named(note)}" for note in answer["notes"])
    host = answer["host"]
    name = f"Host {host['name']}" if host.get("name") else "Its host"
    if host["answer"] == "silent":
        yield f"  Not confirmed. {host['cause']}."
    elif host["answer"] != "same":
        yield f"  {name} DIFFERS: {host['verdict']} ({host['reason']})."
    elif host["reason"] == answer["reason"]:
        yield f"  {name} gives the same answer."
    else:
        yield f"  {name} gives the same answer, for another reason ({host['reason']})."
