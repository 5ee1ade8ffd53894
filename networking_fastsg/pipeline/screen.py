"""Keeps the traffic that needs no rule from being a way round a deny.

A port's plumbing passes DHCP, neighbour discovery and permitted ethertypes before any rule. At a
port with ranked groups they come here first. What cannot leave the link, and DHCP with the
network's servers, goes on. The rest goes on unless a ranked group denies it.
"""

import enum
from collections.abc import Iterator, Sequence

from networking_fastsg.model.addresses import Prefix
from networking_fastsg.model.rules import ICMPV6, UDP, Direction
from networking_fastsg.pipeline import layout, outcomes, ranking
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.layout import ALLOWED, FLAGS_REG, PORT_REG, TABLES, By
from networking_fastsg.pipeline.openflow import Bits, Flow
from networking_fastsg.pipeline.packet import (
    BROADCAST,
    DHCP_OF,
    DISCOVERY,
    LINK_LOCAL,
    LINK_MULTICAST,
    NEIGHBOUR_ADVERTISEMENT,
)
from networking_fastsg.pipeline.ranking import DENIED

# Neutron's tables.
PLUMBING = {Direction.EGRESS: 71, Direction.INGRESS: 81}
_ACCEPT_OR_INGRESS, _DROPPED, _NORMAL = 73, 93, 94
_ARP, _RARP = 0x0806, 0x8035
_VLAN_TAGS = (0x8100, 0x88A8)

SCREENED = {Direction.EGRESS: Bits(FLAGS_REG, 27), Direction.INGRESS: Bits(FLAGS_REG, 28)}
_STAGE = Bits(FLAGS_REG, 29, 2)


class _Stage(enum.IntEnum):
    START = 0
    DHCP = 1
    DISCOVERY = 2
    JUDGED = 3


def built_in(direction: Direction) -> Iterator[tuple[bool, list[bytes]]]:
    """The matches for the IP traffic that needs no rule, each with whether it is DHCP."""
    for version, (source, destination) in DHCP_OF[direction].items():
        ports = [of.PORT_SRC[UDP].equals(source), of.PORT_DST[UDP].equals(destination)]
        yield True, [of.IS_IP[version], of.IP_PROTO.equals(UDP), *ports]
    for icmp_type in DISCOVERY[direction]:
        yield False, _icmpv6(icmp_type)


def static_flows() -> Iterator[Flow]:
    for direction in Direction:
        yield from _flows(direction)


def port_flows(ofport: int, network_id: str, plumbing: Sequence[Flow]) -> Iterator[Flow]:
    # The members of a network are its DHCP servers.
    servers = of.set_field(of.XXREG[layout.REMOTE_XXREG], layout.register_value(network_id))
    begin = _STAGE.load(_Stage.START) + ranking.COUNTED.load(0) + servers
    for direction, table in PLUMBING.items():
        fields = [PORT_REG.equals(ofport), SCREENED[direction].equals(0)]
        go_on = SCREENED[direction].load(1) + of.resubmit(TABLES[direction].screen)
        yield of.acting(table, 105, fields, begin, go_on)
    # The plumbing hands these from one local port to another without a look at the receiver.
    to_ingress = of.resubmit(PLUMBING[Direction.INGRESS])
    for ethertype in _permitted_ethertypes(plumbing):
        for key, instructions in plumbing:
            if of.table_of(key) == _ACCEPT_OR_INGRESS and instructions.endswith(to_ingress):
                fields = [*of.split_match(of.match_of(key)), ethertype]
                yield of.flow(_NORMAL, 20, fields, instructions)


def _permitted_ethertypes(plumbing: Sequence[Flow]) -> set[bytes]:
    named = {
        field
        for key, _ in plumbing
        if of.table_of(key) == PLUMBING[Direction.INGRESS]
        for field in of.split_match(of.match_of(key))
        if field.startswith(of.ETH_TYPE.header)
    }
    return named - {*of.IS_IP.values(), of.ETH_TYPE.equals(_ARP)}


def _flows(direction: Direction) -> Iterator[Flow]:
    tables = TABLES[direction]
    table, go_on = tables.screen, of.resubmit(PLUMBING[direction])
    passed = outcomes.SCREENED[direction] + go_on

    def at(stage: _Stage) -> bytes:
        return _STAGE.equals(stage)

    def enter(stage: _Stage) -> bytes:
        return _STAGE.load(stage) + of.resubmit(table)

    hold = ALLOWED.load(0) + DENIED.load(0) + ranking.look_up(direction, By.HEADERS)
    hold += enter(_Stage.JUDGED)
    ask = ALLOWED.load(0) + of.resubmit(tables.member)
    for is_dhcp, fields in built_in(direction):
        sort = ask + enter(_Stage.DHCP) if is_dhcp else enter(_Stage.DISCOVERY)
        yield of.acting(table, 20, [at(_Stage.START), *fields], sort)
    for ethertype in (*of.ETH_TYPES.values(), _ARP, _RARP):
        yield of.acting(table, 10, [at(_Stage.START), of.ETH_TYPE.equals(ethertype)], go_on)
    # The switch reads one tag. A router may take off more, and forward what it finds.
    for tag in _VLAN_TAGS:
        stacked = [at(_Stage.START), of.ETH_TYPE.equals(tag)]
        yield of.acting(table, 10, stacked, ranking.NOT_IP.load(1), ranking.PORTLESS.load(1), hold)
    yield of.acting(table, 5, [at(_Stage.START)], ranking.NOT_IP.load(1), hold)

    yield of.acting(table, 20, [of.bits_equal({_STAGE: _Stage.DHCP, ALLOWED: 1})], passed)
    on_link = [(_Stage.DHCP, _to(BROADCAST)), (_Stage.DHCP, _to(LINK_MULTICAST))]
    on_link += [(_Stage.DISCOVERY, _to(it)) for it in (LINK_MULTICAST, LINK_LOCAL)]
    from_link = of.IP_SRC[6].masked(LINK_LOCAL.packed, LINK_LOCAL.mask)
    on_link.append((_Stage.DISCOVERY, [of.IS_IP[6], from_link]))
    if direction is Direction.INGRESS:
        on_link.append((_Stage.DISCOVERY, [of.IS_IP[6], of.IP_TTL.equals(255)]))
    for stage, fields in on_link:
        yield of.acting(table, 10, [at(stage), *fields], passed)
    for stage in (_Stage.DHCP, _Stage.DISCOVERY):
        yield of.acting(table, 5, [at(stage)], hold)

    denied = of.bits_equal({_STAGE: _Stage.JUDGED, DENIED: 1})
    if direction is Direction.EGRESS:
        # A neighbour that may open connections needs this answer. No router forwards it like this.
        localise = Bits(of.NX_IP_SRC[6], 64, 64).load(int.from_bytes(LINK_LOCAL.packed[:8]))
        answer = [denied, *_icmpv6(NEIGHBOUR_ADVERTISEMENT)]
        yield of.acting(table, 20, answer, localise, go_on)
    yield of.acting(table, 10, [denied], outcomes.SCREENED_OUT[direction], of.resubmit(_DROPPED))
    yield of.acting(table, 5, [at(_Stage.JUDGED)], passed)


def _icmpv6(icmp_type: int) -> list[bytes]:
    return [of.IS_IP[6], of.IP_PROTO.equals(ICMPV6), of.ICMP_TYPE[6].equals(icmp_type)]


def _to(prefix: Prefix) -> list[bytes]:
    return [of.IS_IP[prefix.version], of.IP_DST[prefix.version].masked(prefix.packed, prefix.mask)]
