"""Implements ``openstack security group explain``."""

import argparse
import json
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli.text import printable
from networking_fastsg.client import api, verdicts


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
        question = verdicts.Question(
            *(getattr(parsed_args, it) for it in verdicts.Question._fields)
        )
        answers, unchecked = verdicts.ask(network, question)
        if parsed_args.json:
            print(json.dumps(answers, indent=2), file=self.app.stdout)
        else:
            for answer in verdicts.in_order(answers):
                print("\n".join(map(printable, verdicts.describe(answer))), file=self.app.stdout)
        if unchecked:
            print(unchecked, file=self.app.stderr if parsed_args.json else self.app.stdout)
        if obstacle := verdicts.obstacle(answers):
            raise api.Error(obstacle)
