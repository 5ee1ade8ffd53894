"""The flows by which the switch tells of dropped and audited packets, and of the rules in use.

    RECORD   a few flows for each port: each sends the agent a copy, through a meter of its project
    USED     the switch learns a flow for the tag of each rule that matches, and counts on it

Neither has a say in what becomes of a packet. The agent's recorder writes the flows of RECORD,
since those need their meters to be there first.
"""

import enum
from collections.abc import Iterator

from networking_fastsg.model.rules import Direction
from networking_fastsg.model.traffic import rule_tag
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.registers import (
    ALLOWED,
    AUDIT_IS_INGRESS,
    DENIED,
    LOG_TAG_REG,
    NETWORK_REG,
    PORT_REG,
    RECORD_CAUSE,
    RECORD_IS_DENIED,
    RECORD_IS_INGRESS,
    SPARE_REG,
)
from networking_fastsg.pipeline.openflow import Flow

USES_COOKIE = 0xFA57_5600_0000_0100
# Neutron's QoS takes its ids from the datapath's number of meters, far below these.
METER_IDS = range(0xFA00_0000, 0xFB00_0000)
# This is enough for the headers of a packet.
_BYTES_SENT = 128


class Cause(enum.IntEnum):
    RULES = 0
    SPOOFING = 1
    SEALING = 2
    AUDIT = 3


class Kind(enum.IntEnum):
    """Each kind of record has its own meter, so that much of one hides nothing of another."""

    DROPPED = 0
    MULTICAST = 1
    DENIED = 2
    AUDITED = 3
    # These are the packets of an audited connection that is open already.
    AUDITED_LATER = 4


DROP_KINDS = Kind.DROPPED, Kind.MULTICAST, Kind.DENIED
AUDIT_KINDS = Kind.AUDITED, Kind.AUDITED_LATER

_IS_AUDIT = RECORD_CAUSE.equals(Cause.AUDIT)
# A later kind has a higher priority.
_MATCHES = {
    Kind.DROPPED: [],
    Kind.MULTICAST: [of.IS_MULTICAST],
    Kind.DENIED: [RECORD_IS_DENIED.equals(1)],
    Kind.AUDITED: [_IS_AUDIT],
    Kind.AUDITED_LATER: [_IS_AUDIT, of.ct_state("+trk+est")],
}

NOTE_USE = of.resubmit(tables.USED)


def _record(cause: Cause, *flags: bytes) -> bytes:
    start = of.load(LOG_TAG_REG, cause << RECORD_CAUSE.offset)
    return of.on_a_copy(start, *flags, of.resubmit(tables.RECORD))


AUDIT = _record(Cause.AUDIT, AUDIT_IS_INGRESS.copy_to(RECORD_IS_INGRESS))


def drop(direction: Direction, cause: Cause = Cause.RULES) -> bytes:
    """Returns the actions that end a packet's way. Neutron's logging sees it after them."""
    is_denied = RECORD_IS_DENIED.load(cause is Cause.SEALING)
    if cause is Cause.RULES:
        is_denied = DENIED.copy_to(RECORD_IS_DENIED)
    way = RECORD_IS_INGRESS.load(direction is Direction.INGRESS)
    return _record(cause, way, is_denied) + of.resubmit(tables.DROPPED)


def name_rule(rule_id: str) -> bytes:
    return of.load(SPARE_REG, int(rule_tag(rule_id), 16))


NAME_NO_RULE = of.load(SPARE_REG, 0)


def static_flows() -> Iterator[Flow]:
    yield of.acting(tables.USED, 2, [ALLOWED.equals(0)])
    learn = of.learn(tables.USED, USES_COOKIE, {SPARE_REG: SPARE_REG}, {})
    yield of.acting(tables.USED, 0, [], learn)


def used_tag(key: bytes) -> str | None:
    """Returns the rule's tag for a flow that the switch has learned in USED."""
    value = of.exact_values(key).get(SPARE_REG.header)
    return value.hex() if value and any(value) else None


def port_flow(ofport: int, kind: Kind, owner: int, meter: int) -> Flow:
    """A copy carries `owner`, since the ofport may be another port's by the time it is read."""
    send = of.load(NETWORK_REG, owner << 3 | kind) + of.to_controller(_BYTES_SENT, meter)
    return of.acting(tables.RECORD, 10 + kind, [PORT_REG.equals(ofport), *_MATCHES[kind]], send)


def owner_and_kind(network_register: int) -> tuple[int, Kind]:
    return network_register >> 3, Kind(network_register & 7)
