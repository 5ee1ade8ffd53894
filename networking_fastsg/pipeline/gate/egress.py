"""Decides what becomes of a frame that a port sends, up to conntrack.

SOURCE         the source MAC and address are the port's
EGRESS         by the frame's class: conntrack, a drop, or on without a rule
LINK_ADDRESS   the MAC that ARP or neighbour discovery announces is the port's
TARGET         the address that a neighbour advertisement announces is the port's
REACH          no router would forward the neighbour discovery
"""

from collections.abc import Iterator

from networking_fastsg.model.addresses import Prefix
from networking_fastsg.model.packet import (
    DHCP_REPLY,
    DHCP_REQUEST,
    MLD_REPORTS,
    NEIGHBOUR_ADVERTISEMENT,
    NEIGHBOUR_SOLICITATION,
    ROUTER_ADVERTISEMENT,
    ROUTER_SOLICITATION,
    PortAddresses,
)
from networking_fastsg.model.rules import UDP, Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import megaflow_bits, recording, tables
from networking_fastsg.pipeline.flows.registers import (
    NETWORK_REG,
    PORT_REG,
    UNFILTERED,
    WAS_FRAGMENT,
)
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.pipeline.gate import classes, dhcp_nd
from networking_fastsg.pipeline.gate.classes import Class, icmpv6, is_class
from networking_fastsg.pipeline.gate.forwarding import shared_macs
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.openflow import Flow

_WAY = Direction.EGRESS
_ACCEPT = of.resubmit(tables.ACCEPT_OR_INGRESS)
_DROP = recording.drop(_WAY, recording.Cause.SPOOFING)
_REFUSE = megaflow_bits.SPOOFED + _DROP
_BY_CLASS = classes.classify(_WAY) + of.resubmit(tables.EGRESS)
_SOLICITS, _ADVERTISES = icmpv6(NEIGHBOUR_SOLICITATION), icmpv6(NEIGHBOUR_ADVERTISEMENT)


def static_flows() -> Iterator[Flow]:
    yield from _source_flows()
    yield from _class_flows()
    yield from _discovery_flows()
    yield from _reassembled_flows()


def filtered_flows(place: Placement, addresses: PortAddresses) -> Iterator[Flow]:
    port = PORT_REG.equals(place.ofport)

    def honest(priority: int, mac: bytes, *fields: bytes) -> Flow:
        note = shared_macs.note_sender(place, mac) if mac != addresses.mac else b""
        match = [port, of.ETH_SRC.equals(mac), *fields]
        return of.acting(tables.SOURCE, priority, match, note, megaflow_bits.HONEST, _BY_CLASS)

    for mac, prefix in addresses.pairs:
        version = prefix.version
        yield honest(100, mac, of.IS_IP[version], _within(of.IP_SRC[version], prefix))
        if version == 4:
            yield honest(100, mac, of.IS_ARP, _within(of.ARP_SPA, prefix))
        else:
            target = [port, *_ADVERTISES, _within(of.ND_TARGET, prefix)]
            yield of.acting(tables.TARGET, 10, target, of.resubmit(tables.REACH))
    # A guest sends these before it has an address.
    yield honest(100, addresses.mac, *classes.udp(4, *DHCP_REQUEST[4]), of.IP_SRC[4].equals(0))
    for icmp_type in MLD_REPORTS:
        yield honest(100, addresses.mac, *classes.mld(icmp_type), of.IP_SRC[6].equals(0))
    for mac in addresses.macs:
        yield honest(50, mac)
        yield of.acting(tables.LINK_ADDRESS, 10, [port, of.IS_ARP, of.ARP_SHA.equals(mac)], _ACCEPT)
        yield from _link_address_flows([port], mac)
    for link in addresses.ipv6_links:
        to_link = [port, of.IS_IP[6], _within(of.IP_DST[6], link)]
        yield of.acting(tables.REACH, 20, to_link, dhcp_nd.discovery())


def unfiltered_flow(place: Placement, is_ranked: bool, learn: bytes) -> Flow:
    """`learn` notes the source MAC. It is left for later if a ranked group may drop the frame."""
    actions = (
        UNFILTERED.load(1) + megaflow_bits.HONEST + _BY_CLASS if is_ranked else learn + _ACCEPT
    )
    return of.acting(tables.SOURCE, 100, [PORT_REG.equals(place.ofport)], actions)


def _source_flows() -> Iterator[Flow]:
    # As on any access port, a priority tag is taken off, and a tag that names a VLAN is refused.
    priority_tag = of.VLAN_VID.equals(of.VLAN_PRESENT)
    yield of.acting(tables.SOURCE, 200, [priority_tag], of.POP_VLAN, of.resubmit(tables.SOURCE))
    yield of.acting(tables.SOURCE, 190, [of.IS_TAGGED], _REFUSE)
    for has_source_address in (*of.IS_IP.values(), of.IS_ARP):
        yield of.acting(tables.SOURCE, 60, [has_source_address], _REFUSE)
    yield of.acting(tables.SOURCE, 0, [], _REFUSE)


def _class_flows() -> Iterator[Flow]:
    track = of.conntrack(NETWORK_REG, table=TABLES[_WAY].state)
    filtered, unfiltered = UNFILTERED.equals(0), UNFILTERED.equals(1)
    for ip in of.IS_IP.values():
        yield of.acting(tables.EGRESS, 10, [ip, is_class(Class.IP)], track)
        yield of.acting(tables.EGRESS, 10, [ip, is_class(Class.SERVER_ONLY), unfiltered], track)
        fragment = [ip, is_class(Class.IP), filtered, of.IS_FRAGMENT]
        yield of.acting(tables.EGRESS, 20, fragment, WAS_FRAGMENT.load(1), track)
    for_all = {
        Class.ARP: _ACCEPT,
        Class.RARP: _ACCEPT,
        Class.MEMBERSHIP: _ACCEPT,
        Class.DHCP: dhcp_nd.dhcp(_WAY),
        Class.DISCOVERY: dhcp_nd.discovery(),
        Class.PERMITTED_ETHERTYPE: dhcp_nd.not_ip(_WAY),
    }
    for kind, actions in for_all.items():
        yield of.acting(tables.EGRESS, 10, [is_class(kind)], actions)
    for kind in (Class.ARP, Class.DISCOVERY):
        check = of.resubmit(tables.LINK_ADDRESS)
        yield of.acting(tables.EGRESS, 20, [is_class(kind), filtered], check)
    for kind in (Class.OTHER_ETHERTYPE, Class.STACKED_TAGS):
        hold = dhcp_nd.not_ip(_WAY, may_hide_ip=kind is Class.STACKED_TAGS)
        yield of.acting(tables.EGRESS, 10, [is_class(kind), unfiltered], hold)
    yield of.acting(tables.EGRESS, 0, [], _REFUSE)


def _discovery_flows() -> Iterator[Flow]:
    # The switch shows a message that announces no MAC as announcing zeros.
    yield from _link_address_flows([], bytes(6))
    yield of.acting(tables.LINK_ADDRESS, 10, icmpv6(ROUTER_SOLICITATION), of.resubmit(tables.REACH))
    for fields in dhcp_nd.DISCOVERY_ON_LINK:
        yield of.acting(tables.REACH, 20, fields, dhcp_nd.discovery())
    # The neighbour that asked may be on another subnet of the same link.
    yield of.acting(tables.REACH, 10, _ADVERTISES, dhcp_nd.FROM_LINK_LOCAL, _ACCEPT)
    for table in (tables.LINK_ADDRESS, tables.TARGET, tables.REACH):
        yield of.acting(table, 0, [], _REFUSE)


def _link_address_flows(whose: list[bytes], mac: bytes) -> Iterator[Flow]:
    for fields, next_table in (
        ([*_SOLICITS, of.ND_SLL.equals(mac)], tables.REACH),
        ([*_ADVERTISES, of.ND_TLL.equals(mac)], tables.TARGET),
    ):
        yield of.acting(tables.LINK_ADDRESS, 10, [*whose, *fields], of.resubmit(next_table))


def _reassembled_flows() -> Iterator[Flow]:
    """Fragments hide their ports, so what only a server may send is looked for again."""
    table, was_fragment = TABLES[_WAY].state, WAS_FRAGMENT.equals(1)
    for version, ip in of.IS_IP.items():
        server, client = DHCP_REPLY[version]
        for state, ports in (
            ("+trk-inv-rpl", (server, client)),
            ("+trk-inv+rpl", (client, server)),
        ):
            connection = [of.ct_state(state), of.CT_PROTO.equals(UDP)]
            connection += [of.CT_PORT_SRC.equals(ports[0]), of.CT_PORT_DST.equals(ports[1])]
            yield of.acting(table, 110, [was_fragment, ip, *connection], _DROP)
    yield of.acting(table, 110, [was_fragment, *icmpv6(ROUTER_ADVERTISEMENT)], _DROP)


def _within(field: of.Field, prefix: Prefix) -> bytes:
    return field.masked(prefix.packed, prefix.mask)
