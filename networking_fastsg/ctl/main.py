"""The ``fastsg-ctl`` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

from networking_fastsg.ctl import text
from networking_fastsg.ctl.cleanup import clean_up
from networking_fastsg.ctl.client import CtlError, Result, ask
from networking_fastsg.ctl.trace import trace

_DEFAULT_SOCKET = "/var/lib/neutron/fastsg.sock"
_DIFFERENT, _FAILED, _INTERRUPTED = 1, 2, 130
_MAX_SECONDS = 86_400
# A change may land between the agent's answer and the trace.
_EXPLAIN_TRIES = 3
_PACKET_OPTIONS = {
    "port": "the destination port",
    "source_port": "default: an ephemeral one, or DHCP's",
    "icmp_type": "default: echo request",
    "icmp_code": "default: 0",
    "address": "the IP address on the port's side (default: its first)",
    "mac": "the MAC on the port's side (default: the one that goes with the address)",
    "peer_mac": "only matters if the peer is a member through a /0 address pair",
}

# This is a command's result, and whether all is as it should be.
Outcome = tuple[Result, bool]


def _status(options: argparse.Namespace) -> Outcome:
    return ask(options.socket, {"command": "status"}, options.timeout), True


def _explain(options: argparse.Namespace) -> Outcome:
    names = ("command", "port_id", "direction", "peer", "protocol", *_PACKET_OPTIONS)
    request = {name: value for name in names if (value := getattr(options, name)) is not None}
    for _ in range(_EXPLAIN_TRIES):
        result = ask(options.socket, request, options.timeout)
        result["trace"] = trace(result.pop("bridge"), result.pop("flow"), options.timeout)
        # A trace makes no entry, so it can confirm only that the rules allow the packet.
        by_rules = result["reason"] == text.CONNECTION_LIMIT or result["allowed"]
        verdicts = {by_rules, result["trace"]["allowed"]}
        result["confirmed"] = None if None in verdicts else len(verdicts) == 1
        if result["confirmed"] is not False:
            return result, True
    return result, False


def _verify(options: argparse.Namespace) -> Outcome:
    result = ask(options.socket, {"command": "verify"}, options.timeout)
    return result, not result["differences"]


def _resync(options: argparse.Namespace) -> Outcome:
    request = {"command": "resync", "wait": str(options.wait)}
    result = ask(options.socket, request, options.timeout + options.wait)
    return result, result["synced"]


def _cleanup(options: argparse.Namespace) -> Outcome:
    return clean_up(options.bridge, options.socket, options.force, options.timeout), True


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CtlError(message)


def _seconds(value: str) -> float:
    if not value.replace(".", "", 1).isdecimal() or not 0 < float(value) <= _MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{value!r} is not a time of up to {_MAX_SECONDS} seconds")
    return float(value)


def _parser() -> argparse.ArgumentParser:
    # These options have no defaults, so that they work both before and after the command.
    common = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--json", action="store_true", help="print the result as JSON")
    common.add_argument("--socket", help=f"the agent's control_socket (default: {_DEFAULT_SOCKET})")
    common.add_argument("--timeout", type=_seconds, help="seconds to wait for the agent (60)")
    parser = _Parser(
        prog="fastsg-ctl", description="Look into this host's fastsg agent.", parents=[common]
    )
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    parsers = {}
    for name, run, show, purpose in (
        ("status", _status, text.status, "show what the host holds, awaits and cannot enforce"),
        ("explain", _explain, text.explain, "say why a port allows or drops a new connection"),
        ("verify", _verify, text.verify, "compare the switch with the desired flows"),
        ("resync", _resync, text.resync, "repair the switch, and compare all with the server"),
        (
            "cleanup",
            _cleanup,
            text.cleanup,
            "remove fastsg's flows and limits after a change of driver",
        ),
    ):
        parsers[name] = commands.add_parser(
            name, help=purpose, description=purpose, parents=[common]
        )
        parsers[name].set_defaults(run=run, show=show)

    explain = parsers["explain"]
    explain.add_argument("port_id", metavar="PORT", help="a port's id, or the start of it")
    explain.add_argument("--direction", choices=["ingress", "egress"], help="default: ingress")
    explain.add_argument("--peer", required=True, help="the IP address of the other side")
    explain.add_argument("--protocol", required=True, help="tcp, udp, sctp, icmp or a number")
    for name, purpose in _PACKET_OPTIONS.items():
        explain.add_argument(f"--{name.replace('_', '-')}", help=purpose)
    parsers["resync"].add_argument(
        "--wait", type=_seconds, default=15, help="seconds to wait for the server (15)"
    )
    parsers["cleanup"].add_argument("--bridge", default="br-int", help="default: br-int")
    parsers["cleanup"].add_argument(
        "--force", action="store_true", help="even if that leaves ports unfiltered"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    defaults = argparse.Namespace(json=False, socket=_DEFAULT_SOCKET, timeout=60)
    try:
        options = _parser().parse_args(argv, defaults)
        result, is_well = options.run(options)
    except CtlError as error:
        print(f"fastsg-ctl: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    print(json.dumps(result, indent=2) if options.json else "\n".join(options.show(result)))
    return 0 if is_well else _DIFFERENT
