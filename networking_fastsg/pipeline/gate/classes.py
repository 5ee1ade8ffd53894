"""Sorts a frame by whether it needs a rule. Ordinary IP traffic has no class."""

import enum
from collections.abc import Iterator

from networking_fastsg.model.packet import (
    DHCP_OF,
    DHCP_REPLY,
    DISCOVERY,
    DISCOVERY_HOP_LIMIT,
    IGMP,
    MLD,
    MULTICAST,
    ROUTER_ADVERTISEMENT,
)
from networking_fastsg.model.rules import ICMPV6, UDP, Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.registers import SPARE_REG
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.openflow import Flow

_RARP = 0x8035
_VLAN_TAGS = (0x8100, 0x88A8)
_NEVER_PERMITTED = {*of.ETH_TYPES.values(), of.ARP, _RARP, *_VLAN_TAGS}


class Class(enum.IntFlag):
    IP = 0
    ARP = enum.auto()
    RARP = enum.auto()
    DHCP = enum.auto()
    DISCOVERY = enum.auto()
    # This class has IGMP and MLD.
    MEMBERSHIP = enum.auto()
    # This class has DHCP replies and router advertisements, which no filtered port may send.
    SERVER_ONLY = enum.auto()
    PERMITTED_ETHERTYPE = enum.auto()
    OTHER_ETHERTYPE = enum.auto()
    # The switch reads one VLAN tag. A router may take off more, and forward what it finds.
    STACKED_TAGS = enum.auto()


def is_class(kind: Class) -> bytes:
    return SPARE_REG.equals(kind)


def is_any_of(kinds: Class) -> bytes:
    """Matches a frame of any of these classes, and ordinary IP traffic too."""
    return SPARE_REG.masked(0, int(~kinds))


def classify(direction: Direction) -> bytes:
    return of.resubmit(tables.CLASSIFY[direction])


def icmpv6(icmp_type: int) -> list[bytes]:
    return [of.IS_IP[6], of.IP_PROTO.equals(ICMPV6), of.ICMP_TYPE[6].equals(icmp_type)]


def udp(version: int, source: int, destination: int) -> list[bytes]:
    ports = [of.PORT_SRC[UDP].equals(source), of.PORT_DST[UDP].equals(destination)]
    return [of.IS_IP[version], of.IP_PROTO.equals(UDP), *ports]


def mld(icmp_type: int) -> list[bytes]:
    return [*icmpv6(icmp_type), *_to_group_on_link(6)]


def static_flows(settings: BridgeSettings) -> Iterator[Flow]:
    for direction in Direction:
        yield from _main_flows(direction, settings)
        yield from _control_flows(direction)


def _main_flows(direction: Direction, settings: BridgeSettings) -> Iterator[Flow]:
    table = tables.CLASSIFY[direction]
    for version, ip in of.IS_IP.items():
        yield _sort(table, 10, [ip], Class.IP)
        yield _sort(table, 20, udp(version, *DHCP_OF[direction][version]), Class.DHCP)
        if direction is Direction.EGRESS:
            yield _sort(table, 20, udp(version, *DHCP_REPLY[version]), Class.SERVER_ONLY)
    # A match on the hop limit in this table would make the datapath cache a flow for each value.
    look_closer = of.load(SPARE_REG, Class.IP) + of.resubmit(tables.CLASSIFY_CONTROL[direction])
    for version, protocol in ((4, IGMP), (6, ICMPV6)):
        yield of.acting(table, 20, [of.IS_IP[version], of.IP_PROTO.equals(protocol)], look_closer)
    permitted = set(settings.permitted_ethertypes) - _NEVER_PERMITTED
    ethertypes = dict.fromkeys(permitted, Class.PERMITTED_ETHERTYPE)
    ethertypes |= dict.fromkeys(_VLAN_TAGS, Class.STACKED_TAGS)
    for ethertype, kind in (ethertypes | {of.ARP: Class.ARP, _RARP: Class.RARP}).items():
        yield _sort(table, 10, [of.ETH_TYPE.equals(ethertype)], kind)
    yield _sort(table, 0, [], Class.OTHER_ETHERTYPE)


def _control_flows(direction: Direction) -> Iterator[Flow]:
    """The hop limits show that a message has crossed no router, or that it cannot."""
    table = tables.CLASSIFY_CONTROL[direction]
    well_formed = [of.ICMP_CODE[6].equals(0), of.IP_TTL.equals(DISCOVERY_HOP_LIMIT)]
    for icmp_type in DISCOVERY[direction]:
        yield _sort(table, 10, [*icmpv6(icmp_type), *well_formed], Class.DISCOVERY)
    for icmp_type in MLD:
        yield _sort(table, 10, mld(icmp_type), Class.MEMBERSHIP)
    if direction is Direction.EGRESS:
        yield _sort(table, 10, icmpv6(ROUTER_ADVERTISEMENT), Class.SERVER_ONLY)
    else:
        # The switch cannot match IGMP's type, so a report passes as a query does.
        igmp = [of.IS_IP[4], of.IP_PROTO.equals(IGMP), *_to_group_on_link(4)]
        yield _sort(table, 10, [*igmp, of.IP_FRAG.equals(0)], Class.MEMBERSHIP)


def _to_group_on_link(version: int) -> list[bytes]:
    group = MULTICAST[version]
    return [of.IP_DST[version].masked(group.packed, group.mask), of.IP_TTL.equals(1)]


def _sort(table: int, priority: int, fields: list[bytes], kind: Class) -> Flow:
    return of.acting(table, priority, fields, of.load(SPARE_REG, kind))
