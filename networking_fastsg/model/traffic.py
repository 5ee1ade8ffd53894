"""Defines the records of dropped and audited packets, and the reports of rules that are in use.

Times travel as ages in seconds, so that no host's clock has to agree with the server's.
"""

import datetime
import enum
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from networking_fastsg.model.ids import as_128_bits

KEPT_FOR = 24 * 3600
DROPPED, AUDITED = "dropped", "audited"
NO_PORT = -1
# A host reports a rule that stays in use this often, and the server stores it that often.
REPORT_USE_EVERY, STORE_USE_EVERY = 600, 3600

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class Traffic(NamedTuple):
    """Says what some packets have in common. A field that is unknown or merged is empty."""

    verdict: str
    project_id: str = ""
    port_id: str = ""
    direction: str = ""
    peer: str = ""
    protocol: str = ""
    # This is the destination port of the connection's first packet, or its ICMP type.
    port: int = NO_PORT
    reason: str = ""
    security_group_id: str = ""
    rule_id: str = ""


class Record(NamedTuple):
    traffic: Traffic
    packets: int
    first_age: int
    last_age: int


class By(enum.StrEnum):
    PORT = "port"
    PEER = "peer"
    PROJECT = "project"


class TrafficQuestion(NamedTuple):
    """Asks about a port or a group. With a `project_id`, it asks for that project's drops alone."""

    port_id: str = ""
    group_id: str = ""
    project_id: str = ""
    max_age: int = KEPT_FOR
    limit: int = 1
    by: str = ""


class TrafficAnswer(NamedTuple):
    records: Sequence[Record] = ()
    # This many further records are past the question's limit.
    omitted: int = 0
    unrecorded: int = 0
    # The host has been recording this for so many seconds.
    age: int = 0
    # This says in words why the host gives no answer, if it does not.
    cause: str = ""


class RuleUses(NamedTuple):
    # For the tag of each rule, this is the age of its last match.
    ages: Mapping[str, int]


def rule_tag(rule_id: str) -> str:
    """Returns the 32 bits by which the switch names a rule. They are how its id starts."""
    return as_128_bits(rule_id)[:4].hex()


def largest_first(records: Iterable[Record], by: str = "") -> list[Record]:
    """Merges the records that are alike, or with `by` all of one port, peer or project."""
    merged: dict[Traffic, Record] = {}
    for traffic, packets, first_age, last_age in records:
        key = _only(traffic, By(by)) if by else traffic
        old = merged.get(key, Record(key, 0, first_age, last_age))
        ages = max(old.first_age, first_age), min(old.last_age, last_age)
        merged[key] = Record(key, old.packets + packets, *ages)
    return sorted(merged.values(), key=lambda it: (-it.packets, it.last_age, it.traffic))


def _only(traffic: Traffic, by: By) -> Traffic:
    if by is By.PEER:
        return Traffic(traffic.verdict, peer=traffic.peer)
    return Traffic(traffic.verdict, traffic.project_id, traffic.port_id if by is By.PORT else "")


def as_json(record: Record, now: datetime.datetime) -> dict[str, object]:
    """Returns a record as the API and the log file have it. `now` is in UTC."""
    fields = record.traffic._asdict().items()
    first, last = (now - datetime.timedelta(seconds=age) for age in record[2:])
    seen = {"packets": record.packets, "first_seen": as_text(first), "last_seen": as_text(last)}
    return {name: None if it in ("", NO_PORT) else it for name, it in fields} | seen


def as_text(moment: datetime.datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_in(duration: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhd])", duration)):
        raise ValueError(f"{duration!r} is not a duration such as 90s, 15m, 1h or 30d")
    return int(found[1]) * _UNITS[found[2]]
