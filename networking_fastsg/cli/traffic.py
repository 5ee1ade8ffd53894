"""Implements ``openstack security group traffic list`` and ``security group usage show``."""

import argparse
import datetime
import logging
from collections.abc import Iterator
from typing import Any

from osc_lib.command import command

from networking_fastsg.cli import projects
from networking_fastsg.cli.effective import RULE_COLUMNS, rule_row
from networking_fastsg.cli.text import TextColumn
from networking_fastsg.client import api
from networking_fastsg.model.traffic import By, seconds_in

LOG = logging.getLogger(__name__)

_COLUMNS = {
    "packets": "Packets",
    "verdict": "Verdict",
    "project_id": "Project",
    "port_id": "Port",
    "direction": "Direction",
    "peer": "Peer",
    "protocol": "Protocol",
    "port": "Dst Port",
    "reason": "Reason",
    "security_group_id": "Group",
    "rule_id": "Rule",
    "last_seen": "Last Seen",
}
_KEPT_BY = {By.PORT: ["project_id", "port_id"], By.PEER: ["peer"], By.PROJECT: ["project_id"]}


class _Name(TextColumn):
    """Shows a name in a table, where there is one, and the id in JSON and YAML."""

    def __init__(self, object_id: str, name: str | None) -> None:
        super().__init__(name or object_id)
        self._id = object_id

    def machine_readable(self) -> str:
        return self._id


class ListTraffic(command.Lister):
    """List what a port dropped, or what a deny or an audit matched, the largest first"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        about = parser.add_mutually_exclusive_group(required=True)
        about.add_argument("--port", metavar="<port>", help="Port (name or ID)")
        about.add_argument(
            "--group", metavar="<group>", help="A group that denies or audits (name or ID)"
        )
        parser.add_argument(
            "--since", metavar="<when>", help="Such as 15m, 1h or a time (default: 24h)"
        )
        parser.add_argument("--by", choices=[*map(str, By)], help="Add up the packets of each")
        parser.add_argument("--limit", metavar="<count>", help="At most 1000, the default")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.TRAFFIC_EXTENSION)
        query = {it: getattr(parsed_args, it) for it in ("since", "by", "limit")}
        if parsed_args.port is not None:
            query["port_id"] = network.find_port(parsed_args.port, ignore_missing=False).id
        else:
            query["security_group_id"] = api.find_group(network, parsed_args.group)["id"]
        found = api.traffic(network, **query)
        for gap in _gaps(found):
            LOG.warning("%s", gap)
        keys = list(_COLUMNS)
        if parsed_args.by:
            keys = ["packets", "verdict", *_KEPT_BY[parsed_args.by], "last_seen"]
        names = self._names(network, found["records"])
        rows = [
            [_Name(it[key], names[it[key]]) if it[key] in names else it[key] for key in keys]
            for it in found["records"]
        ]
        return [_COLUMNS[key] for key in keys], rows

    def _names(self, network: Any, records: list[dict[str, Any]]) -> dict[str, str]:
        def ids(key: str) -> list[str]:
            return sorted({it[key] for it in records} - {None})

        names = projects.names_of(self.app, ids("project_id"))
        for collection, key, label in (
            ("ports", "port_id", "name"),
            ("security_groups", "security_group_id", "name"),
            ("security_group_rules", "rule_id", "description"),
        ):
            found = api.with_ids(network, collection, ids(key), fields=["id", label])
            names |= {it["id"]: it[label] for it in found}
        return names


def _gaps(found: dict[str, Any]) -> Iterator[str]:
    if found["since"]:
        yield f"These records start at {found['since']}."
    if found["unrecorded"]:
        yield f"NOT COMPLETE: {found['unrecorded']} more packets were over the rate or the room."
    if found["omitted"]:
        yield f"NOT COMPLETE: {found['omitted']} smaller records are left out. Try --by or --since."
    if found["silent_hosts"]:
        causes = ". ".join(found["causes"])
        yield f"NOT COMPLETE: {found['silent_hosts']} host(s) gave no answer. {causes}."


def _duration(text: str) -> datetime.timedelta:
    try:
        return datetime.timedelta(seconds=seconds_in(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class ShowUsage(command.Lister):
    """List a security group's rules with when each last matched a packet"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("group", metavar="<group>", help="Security group (name or ID)")
        parser.add_argument(
            "--unused-for",
            metavar="<duration>",
            type=_duration,
            help="List only the rules that are sure to have matched nothing for so long, like 30d",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[list[str], list[list[Any]]]:
        network = api.connect(self.app, api.TRAFFIC_EXTENSION)
        group = api.find_group(network, parsed_args.group)
        usage = api.usage(network, group["id"])
        used = usage["rules"]
        if parsed_args.unused_for is not None:
            used = unused(usage, datetime.datetime.now(datetime.UTC) - parsed_args.unused_for)
        LOG.warning("Matches are known since %s.", usage["since"])
        if usage["unsure"]:
            LOG.warning("NOT SURE: there may have been more. %s.", ". ".join(usage["causes"]))
        rules = {it["id"]: it for it in group["security_group_rules"]}
        rows = [
            [*rule_row(rule), TextColumn(rule["description"] or ""), it["last_matched_at"]]
            for it in sorted(used, key=lambda it: it["last_matched_at"] or "")
            if (rule := rules.get(it["id"]))
        ]
        return [*RULE_COLUMNS, "Description", "Last Matched"], rows


def unused(usage: dict[str, Any], since: datetime.datetime) -> list[dict[str, Any]]:
    """A script may delete these, so it gives none unless it is sure."""
    moment = datetime.datetime.fromisoformat
    if usage["unsure"]:
        raise api.Error(f"No rule is sure to be unused. {'. '.join(usage['causes'])}.")
    if moment(usage["since"]) > since:
        raise api.Error(
            f"No rule is sure to be unused for so long: matches are known since {usage['since']}."
        )
    latest = since - datetime.timedelta(seconds=usage["may_lag"])
    return [
        it
        for it in usage["rules"]
        if moment(it["created_at"] or usage["since"]) <= since
        and (it["last_matched_at"] is None or moment(it["last_matched_at"]) < latest)
    ]
