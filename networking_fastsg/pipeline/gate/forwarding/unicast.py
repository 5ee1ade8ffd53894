"""Finds the ports that a frame is for, once its sender's verdict has let it pass.

ACCEPT_OR_INGRESS   a MAC of a port that has a verdict leads to that port, and to no other
FORWARD             multicast goes to the uplink and to every port of the network
UNICAST             any other MAC goes where it was learned, or else to the uplink and to the
                    unfiltered ports, since only they may use a MAC that Neutron does not know
TO_UPLINK           one flow for each sending port. No frame goes from an uplink to an uplink.
"""

from collections.abc import Iterator

from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup, tables
from networking_fastsg.pipeline.flows.registers import (
    ALL_BUT_ENTERED,
    ALSO_HERE,
    ENTERED,
    NETWORK_REG,
    PORT_REG,
    SPARE_REG,
)
from networking_fastsg.pipeline.gate.forwarding import flooding, shared_macs
from networking_fastsg.pipeline.gate.forwarding.flooding import Receivers
from networking_fastsg.pipeline.gate.placement import BridgeSettings, Placement
from networking_fastsg.pipeline.openflow import Bits, Flow

# A learned MAC lasts this many seconds, as in the switch's own MAC table.
_MAC_AGEING = 300
# This number stands for the uplink in the table of learned MACs. No port has it.
_AT_UPLINK = 0x10000
# No bridge forwards spanning tree, LACP, LLDP and the like (IEEE 802.1D).
_LINK_PROTOCOLS = of.ETH_DST.masked(0x0180_C200_0000, 0xFFFF_FFFF_FFF0)
_TO_UPLINK = of.resubmit(tables.TO_UPLINK)

# What the sender's lookups have left in the registers says nothing of a receiver.
FORWARD = of.on_a_copy(
    ALL_BUT_ENTERED.load(0), Bits.all_of(of.METADATA).load(0), of.resubmit(tables.FORWARD)
)


def static_flows() -> Iterator[Flow]:
    go_on = of.resubmit(tables.ACCEPTED_NORMAL)
    yield of.acting(tables.ACCEPT_OR_INGRESS, 91, [ENTERED.equals(1)], go_on)
    yield of.acting(tables.ACCEPTED_EGRESS, 1, [], go_on)
    yield of.acting(tables.FORWARD, 30, [_LINK_PROTOCOLS])
    yield of.acting(tables.FORWARD, 20, [of.IS_MULTICAST], _TO_UPLINK, flooding.to(Receivers.ALL))
    look_up = of.load(SPARE_REG, 0) + of.resubmit(tables.LEARNED_MACS)
    yield of.acting(tables.FORWARD, 10, [], look_up, of.resubmit(tables.UNICAST))
    yield of.acting(tables.UNICAST, 30, [SPARE_REG.equals(_AT_UPLINK)], _TO_UPLINK)
    yield of.acting(tables.UNICAST, 10, [], _TO_UPLINK, flooding.to(Receivers.UNFILTERED))


def mac_flow(place: Placement, mac: bytes, may_be_shared: bool = False) -> Flow:
    """Returns the flow that leads a MAC to its port, for a port that has a verdict."""
    fields = [NETWORK_REG.equals(place.vlan), of.ETH_DST.equals(mac)]
    choose = of.load(PORT_REG, place.ofport)
    choose += shared_macs.CHOOSE_LAST_SENDER if may_be_shared else b""
    return of.acting(tables.ACCEPT_OR_INGRESS, 100, fields, choose, of.resubmit(tables.INGRESS))


def unfiltered_flows(place: Placement, mac: bytes) -> Iterator[Flow]:
    yield learned_port_flow(place)
    # The standby of an HA router has the MAC of the active one, which is on another host.
    fields = [NETWORK_REG.equals(place.vlan), of.ETH_DST.equals(mac)]
    yield of.acting(tables.UNICAST, 40, fields, ALSO_HERE.load(1), _TO_UPLINK, _to_port(place))


def learned_port_flow(place: Placement) -> Flow:
    """What the switch has learned counts only while that port is unfiltered."""
    fields = [SPARE_REG.equals(place.ofport), NETWORK_REG.equals(place.vlan)]
    return of.acting(tables.UNICAST, 50, fields, _to_port(place))


def sender_flows(
    place: Placement, mac: bytes, settings: BridgeSettings, learn: bytes = b""
) -> Iterator[Flow]:
    port = PORT_REG.equals(place.ofport)
    send = b""
    if place.uplink:
        tag = of.PUSH_VLAN + of.set_field(of.VLAN_VID, of.VLAN_PRESENT | place.vlan)
        send = of.on_a_copy(tag, of.output(place.uplink))
    yield of.acting(tables.TO_UPLINK, 10, [port], learn, send)
    # Neutron's option leaves flat networks out.
    if settings.explicitly_egress_direct and place.uplink and place.physical_vlan != 0:
        yield of.acting(tables.UNICAST, 20, [port, of.ETH_SRC.equals(mac)], _TO_UPLINK)


def without_flooding(place: Placement) -> Iterator[Flow]:
    """Keeps a port's unicast from the unfiltered ports that it is not for."""
    port = PORT_REG.equals(place.ofport)
    yield of.acting(tables.UNICAST, 25, [port, of.IN_PORT.equals(place.ofport)], _TO_UPLINK)
    # Other hosts would flood it, unless the MAC is in use there.
    here = 1 << ALSO_HERE.offset
    yield of.acting(tables.TO_UPLINK, 20, [port, SPARE_REG.masked(here, here | _AT_UPLINK)])


def learn_at_port(place: Placement) -> bytes:
    return _learn(place.vlan, place.ofport)


def learn_at_uplink(place: Placement) -> bytes:
    return _learn(place.vlan, _AT_UPLINK)


def _learn(vlan: int, where: int) -> bytes:
    return of.learn(
        tables.LEARNED_MACS,
        group_lookup.learning_cookie(vlan, where),
        {NETWORK_REG: vlan.to_bytes(4), of.NX_ETH_DST: of.NX_ETH_SRC},
        {SPARE_REG: where.to_bytes(4)},
        _MAC_AGEING,
    )


def _to_port(place: Placement) -> bytes:
    return of.load(PORT_REG, place.ofport) + of.resubmit(tables.INGRESS)
