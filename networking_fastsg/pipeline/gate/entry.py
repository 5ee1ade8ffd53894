"""Takes each frame from Neutron's tables into ours, or drops it.

While another driver, or an earlier release, still has ports on the host, they need the switch's
own forwarding. The gate *closes* when the last of them has been taken over, and stays closed.
"""

from collections.abc import Iterator

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.registers import (
    ENTERED,
    NETWORK_REG,
    PORT_REG,
    ROUTED,
    ROUTED_PHYSICAL,
)
from networking_fastsg.pipeline.gate import dhcp_nd
from networking_fastsg.pipeline.gate.forwarding import unicast
from networking_fastsg.pipeline.gate.placement import BridgeSettings, Placement
from networking_fastsg.pipeline.openflow import Flow

_FIND_RECEIVER = ENTERED.load(1) + of.resubmit(tables.ACCEPT_OR_INGRESS)

# This flow stands above DVR's and Neutron's NORMAL, and below those for what wired ports send.
GATE_FLOW = of.acting(tables.TRANSIENT, 95, [], of.resubmit(tables.FROM_UPLINK))
# This flow keeps an empty switch closed from before Neutron's first flow until ours are in.
HOLD_FLOW = of.acting(tables.TRANSIENT, 0xFFFF, [])


def static_flows(settings: BridgeSettings) -> Iterator[Flow]:
    if settings.has_dvr:
        for table, is_physical in ((tables.DVR_TUNNELLED, False), (tables.DVR_PHYSICAL, True)):
            mark = ROUTED.load(1) + ROUTED_PHYSICAL.load(is_physical)
            yield of.acting(table, 100, [ROUTED.equals(0)], mark, of.resubmit(table))
    # This flow is for traces, which name the receiving port in the registers.
    from_tool = of.IN_PORT.equals(of.CONTROLLER_PORT)
    yield of.acting(tables.TRANSIENT, 300, [from_tool], of.resubmit(tables.INGRESS))


def closed_flows() -> Iterator[Flow]:
    yield GATE_FLOW
    yield of.acting(tables.ACCEPTED_NORMAL, 50, [ENTERED.equals(1)], unicast.FORWARD)


def takeover_flows() -> Iterator[Flow]:
    """Yields the flows that stand in for `closed_flows` until the gate closes."""
    yield of.acting(tables.ACCEPTED_NORMAL, 1, [], of.output(of.NORMAL_PORT))


def from_port(place: Placement, ranked_network: str | None) -> bytes:
    """`ranked_network` is the id of the port's network if it has ranked groups."""
    registers = of.load(PORT_REG, place.ofport) + of.load(NETWORK_REG, place.vlan) + ENTERED.load(1)
    return (
        registers + dhcp_nd.prepare(Direction.EGRESS, ranked_network) + of.resubmit(tables.SOURCE)
    )


def port_flow(place: Placement, ranked_network: str | None) -> Flow:
    fields = [of.IN_PORT.equals(place.ofport)]
    return of.acting(tables.TRANSIENT, 100, fields, from_port(place, ranked_network))


def uplink_flows(place: Placement, settings: BridgeSettings, learns: bool) -> Iterator[Flow]:
    """The ports of a network share these flows.

    `learns` is for a port that may get unknown unicast.
    """
    if not place.uplink:
        return
    table, uplink = tables.FROM_UPLINK, of.IN_PORT.equals(place.uplink)
    local = [uplink, _tagged(place.vlan)]
    go_on = of.load(NETWORK_REG, place.vlan) + of.POP_VLAN + _FIND_RECEIVER
    yield of.acting(table, 10, [*local, ROUTED_PHYSICAL.equals(0)], go_on)
    if learns:
        yield of.acting(
            table, 20, [*local, ROUTED.equals(0)], unicast.learn_at_uplink(place), go_on
        )
    if routed := _routed_physical(place, settings):
        yield of.acting(table, 10, [uplink, *routed[0]], routed[1])


def takeover_mac_flows(place: Placement, mac: bytes, settings: BridgeSettings) -> Iterator[Flow]:
    """Until the gate closes, these take a frame from an uplink to the port's verdict."""
    whose, to_mac = of.load(PORT_REG, place.ofport), of.ETH_DST.equals(mac)
    go_on = of.load(NETWORK_REG, place.vlan) + of.POP_VLAN + _FIND_RECEIVER
    yield of.acting(tables.TRANSIENT, 90, [to_mac, _tagged(place.vlan)], whose, go_on)
    if routed := _routed_physical(place, settings):
        yield of.acting(tables.TRANSIENT, 91, [to_mac, *routed[0]], whose, routed[1])


def _routed_physical(
    place: Placement, settings: BridgeSettings
) -> tuple[list[bytes], bytes] | None:
    """Returns the match and the actions for what DVR has routed to the port's physical network."""
    if not settings.has_dvr or place.physical_vlan is None:
        return None
    tag = _tagged(place.physical_vlan) if place.physical_vlan else of.VLAN_VID.equals(0)
    untag = of.POP_VLAN if place.physical_vlan else b""
    actions = of.load(NETWORK_REG, place.vlan) + untag + _FIND_RECEIVER
    return [ROUTED_PHYSICAL.equals(1), tag], actions


def _tagged(vlan: int) -> bytes:
    return of.VLAN_VID.equals(of.VLAN_PRESENT | vlan)
