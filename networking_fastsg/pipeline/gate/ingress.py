"""Decides what becomes of a frame that is for one port, up to conntrack.

INGRESS         one flow for each port: the only way to it
INGRESS_CLASS   by the frame's class: conntrack, a drop, or out without a rule
"""

from collections.abc import Iterator

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import connections, tables
from networking_fastsg.pipeline.flows.registers import FROM_HERE, NETWORK_REG, PORT_REG, UNFILTERED
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.pipeline.gate import classes, dhcp_nd
from networking_fastsg.pipeline.gate.classes import Class, is_class
from networking_fastsg.pipeline.gate.forwarding import flooding
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.openflow import Flow

_WAY = Direction.INGRESS


def static_flows() -> Iterator[Flow]:
    table, state, deliver = tables.INGRESS_CLASS, TABLES[_WAY].state, of.output_to(PORT_REG)
    from_elsewhere = connections.SENDER_IS_ELSEWHERE
    for ip in of.IS_IP.values():
        fields = [ip, is_class(Class.IP)]
        # Two ports of one host share one pass through conntrack.
        yield of.acting(table, 30, [*fields, FROM_HERE.equals(1)], of.resubmit(state))
        as_first = flooding.track_as_first_packet(state)
        yield of.acting(table, 20, [*fields, of.IS_MULTICAST], from_elsewhere, as_first)
        yield of.acting(table, 10, fields, from_elsewhere, of.conntrack(NETWORK_REG, table=state))
    for_all = {
        Class.ARP: deliver,
        Class.DISCOVERY: deliver,
        Class.MEMBERSHIP: deliver,
        Class.DHCP: dhcp_nd.dhcp(_WAY),
        Class.PERMITTED_ETHERTYPE: dhcp_nd.not_ip(_WAY),
    }
    for kind, actions in for_all.items():
        yield of.acting(table, 10, [is_class(kind)], actions)
    for_unfiltered = {
        Class.RARP: deliver,
        Class.OTHER_ETHERTYPE: dhcp_nd.not_ip(_WAY),
        Class.STACKED_TAGS: dhcp_nd.not_ip(_WAY, may_hide_ip=True),
    }
    for kind, actions in for_unfiltered.items():
        yield of.acting(table, 10, [is_class(kind), UNFILTERED.equals(1)], actions)


def port_flow(place: Placement, is_filtered: bool, ranked_network: str | None) -> Flow:
    """`ranked_network` is the id of the port's network if it has ranked groups."""
    actions = of.output(place.ofport)
    if is_filtered or ranked_network is not None:
        actions = UNFILTERED.load(not is_filtered) + dhcp_nd.prepare(_WAY, ranked_network)
        actions += classes.classify(_WAY) + of.resubmit(tables.INGRESS_CLASS)
    fields = [PORT_REG.equals(place.ofport), NETWORK_REG.equals(place.vlan)]
    return of.acting(tables.INGRESS, 10, fields, actions)
