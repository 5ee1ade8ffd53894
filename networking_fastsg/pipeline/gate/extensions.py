"""Holds the agent's dns_forwarder and metadata_path extensions to the verdict.

Their flows take a packet before any firewall sees it. Ours stand above those, send the packet
through the port's egress verdict, and hand it back to the extension's table if it is accepted.
"""

from collections.abc import Iterator
from typing import NamedTuple

from networking_fastsg.model.addresses import Prefix
from networking_fastsg.model.rules import UDP
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import connections, tables
from networking_fastsg.pipeline.flows.registers import (
    ENTERED,
    METADATA_FROM_UPLINK,
    NETWORK_REG,
    PORT_REG,
)
from networking_fastsg.pipeline.gate import entry
from networking_fastsg.pipeline.gate.placement import BridgeSettings, Placement
from networking_fastsg.pipeline.openflow import Flow

_TO_METADATA = (of.IS_IP[4], of.IP_DST[4].equals(Prefix.parse("169.254.169.254").packed))
_METADATA_PRIORITY, _DNS_PRIORITY = 200, 102


class _Service(NamedTuple):
    """Says what an extension's flow matches, and where that flow stands."""

    fields: tuple[bytes, ...]
    table: int
    priority: int


def static_flows(settings: BridgeSettings) -> Iterator[Flow]:
    if _services(settings):
        # An accepted packet that the extension has no flow for is forwarded as any other.
        go_on = of.resubmit(tables.ACCEPTED_NORMAL)
        yield of.acting(tables.TRANSIENT, 101, [ENTERED.equals(1)], go_on)


def closed_flows(settings: BridgeSettings) -> Iterator[Flow]:
    """Yields the flows that keep the extensions from ports that are not wired."""
    for fields in _dns_queries(settings):
        unjudged = [*fields, ENTERED.equals(0)]
        yield of.acting(
            tables.TRANSIENT, _DNS_PRIORITY + 1, unjudged, of.resubmit(tables.FROM_UPLINK)
        )
    if settings.metadata_uplink:
        unjudged = [*_TO_METADATA, ENTERED.equals(0), METADATA_FROM_UPLINK.equals(0)]
        for match in (unjudged, [of.IN_PORT.equals(settings.metadata_uplink)]):
            yield of.acting(tables.FIRST, _METADATA_PRIORITY + 1, match)


def port_flows(
    place: Placement, mac: bytes, settings: BridgeSettings, ranked_network: str | None
) -> Iterator[Flow]:
    for fields, table, priority in _services(settings):
        unjudged = [*fields, of.IN_PORT.equals(place.ofport), ENTERED.equals(0)]
        yield of.acting(table, priority + 2, unjudged, entry.from_port(place, ranked_network))
        # Where both extensions take a packet, the earlier table has it, as with any firewall.
        accepted = [*fields, PORT_REG.equals(place.ofport), of.IN_PORT.equals(place.ofport)]
        hand_back = connections.COMMIT_LEAVING + of.resubmit(table)
        yield of.acting(tables.ACCEPT_OR_INGRESS, priority + 2, accepted, hand_back)
    if not settings.metadata_uplink:
        return
    priority, tagged = _METADATA_PRIORITY + 2, of.VLAN_VID.equals(of.VLAN_PRESENT | place.vlan)
    reply = [of.IN_PORT.equals(settings.metadata_uplink), tagged, of.ETH_DST.equals(mac)]
    registers = of.load(PORT_REG, place.ofport) + of.load(NETWORK_REG, place.vlan)
    yield of.acting(
        tables.FIRST, priority, reply, registers, of.POP_VLAN, of.resubmit(tables.INGRESS)
    )
    if place.uplink:
        passing = [*_TO_METADATA, of.IN_PORT.equals(place.uplink), METADATA_FROM_UPLINK.equals(0)]
        yield of.acting(
            tables.FIRST, priority, passing, METADATA_FROM_UPLINK.load(1), of.resubmit(tables.FIRST)
        )


def _services(settings: BridgeSettings) -> list[_Service]:
    services = [_Service(it, tables.TRANSIENT, _DNS_PRIORITY) for it in _dns_queries(settings)]
    if settings.metadata_uplink:
        services.append(_Service(_TO_METADATA, tables.FIRST, _METADATA_PRIORITY))
    return services


def _dns_queries(settings: BridgeSettings) -> Iterator[tuple[bytes, ...]]:
    for address, port in settings.dns_servers:
        to_server = of.IS_IP[address.version], of.IP_DST[address.version].equals(address.packed)
        yield *to_server, of.IP_PROTO.equals(UDP), of.PORT_DST[UDP].equals(port)
