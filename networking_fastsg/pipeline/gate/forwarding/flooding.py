"""Makes a copy of a frame for each port of its network on this host.

    FLOOD        one flow for a network: FLOOD_STEP for each of its buckets
    FLOOD_STEP   sends an IP packet through conntrack on its way to the bucket
    BUCKET       COPY for each port in the bucket
    COPY         an IP packet gets the port's ingress verdict; another frame goes by one flow

The switch allows a frame 4,096 lookups, and starts counting afresh after conntrack. Frames that are
not IP cannot go through conntrack, so their verdict is worked out beforehand and takes one lookup.
"""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.registers import (
    FLOOD_BUCKET,
    FLOOD_RECEIVERS,
    LOG_TAG_REG,
    NETWORK_REG,
    PORT_REG,
    SPARE_REG,
)
from networking_fastsg.pipeline.gate import classes
from networking_fastsg.pipeline.gate.classes import Class
from networking_fastsg.pipeline.openflow import Bits, Flow

# Ports are spread over this many buckets by their ofport. The kernel takes about 200 in one bucket.
BUCKETS = 16
# With the local VLAN in its low bits, this is a zone in which nothing is ever committed.
_EMPTY_ZONES = 0xF000


class Receivers(enum.IntEnum):
    ALL = 0
    UNFILTERED = 1


class FloodList(NamedTuple):
    vlan: int
    receivers: Receivers


def to(receivers: Receivers) -> bytes:
    choose = of.load(LOG_TAG_REG, receivers)
    return choose + classes.classify(Direction.INGRESS) + of.resubmit(tables.FLOOD)


def track_as_first_packet(table: int) -> bytes:
    """Each network has its own zone for this, so that no two share the reassembly of fragments."""
    vlan = Bits(NETWORK_REG, 0, 12).copy_to(Bits(SPARE_REG, 0, 12))
    return of.load(SPARE_REG, _EMPTY_ZONES) + vlan + of.conntrack(SPARE_REG, table=table)


def static_flows() -> Iterator[Flow]:
    for ip in of.IS_IP.values():
        yield of.acting(tables.FLOOD_STEP, 10, [ip], track_as_first_packet(tables.BUCKET))
        yield of.acting(tables.COPY, 20, [ip], of.resubmit(tables.INGRESS))
    yield of.acting(tables.FLOOD_STEP, 0, [], of.resubmit(tables.BUCKET))


def copy_flows(
    ofport: int, is_filtered: bool, denies_not_ip: bool = False, denies_hidden_ip: bool = False
) -> Iterator[Flow]:
    """The last two arguments say what the port's ranked groups make of frames that are not IP."""
    passing = Class.ARP if is_filtered else Class.ARP | Class.RARP
    if not denies_not_ip:
        passing |= Class.PERMITTED_ETHERTYPE
        passing |= Class.IP if is_filtered else Class.OTHER_ETHERTYPE
    if not (is_filtered or denies_hidden_ip):
        passing |= Class.STACKED_TAGS
    port = PORT_REG.equals(ofport)
    yield of.acting(tables.COPY, 30, [port, of.IN_PORT.equals(ofport)])
    yield of.acting(tables.COPY, 10, [port, classes.is_any_of(passing)], of.output(ofport))


def list_flow(which: FloodList, numbers: set[int]) -> Flow:
    fields = [NETWORK_REG.equals(which.vlan), FLOOD_RECEIVERS.equals(which.receivers)]
    steps = (FLOOD_BUCKET.load(it) + of.resubmit(tables.FLOOD_STEP) for it in sorted(numbers))
    return of.acting(tables.FLOOD, 10, fields, *steps)


def bucket_flow(which: FloodList, number: int, ofports: set[int]) -> Flow:
    fields = [
        NETWORK_REG.equals(which.vlan),
        of.bits_equal({FLOOD_RECEIVERS: which.receivers, FLOOD_BUCKET: number}),
    ]
    copies = (of.load(PORT_REG, it) + of.resubmit(tables.COPY) for it in sorted(ofports))
    return of.acting(tables.BUCKET, 10, fields, of.CT_CLEAR, *copies)
