"""Anti-spoofing, DHCP and neighbour discovery, on each type of network."""

import netaddr
import pytest

from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import ARP, ICMPV6, TCP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule

FOREIGN_MAC, PAIR_MAC = "02:00:00:00:00:66", "02:00:00:00:00:77"
SOLICIT, ADVERTISE = frames.NEIGHBOUR_SOLICITATION, frames.NEIGHBOUR_ADVERTISEMENT


@pytest.fixture(params=["vxlan", "vlan", "flat"])
def network(request, lab):
    network = lab.network(type=request.param)
    yield network
    if request.param == "flat":
        lab.remove_network(network)


def _without_any_rule(closed, peer):
    link_local = str(netaddr.EUI(closed.port["mac_address"]).ipv6_link_local())
    passing = [
        closed.to(peer, ARP),
        peer.to(closed, ARP),
        closed.to(peer, UDP, 67, source_port=68),
        closed.to(peer, UDP, 67, source_port=68, source="0.0.0.0"),
        closed.to(peer, UDP, 547, source_port=546, source=link_local),
        peer.to(closed, UDP, 68, source_port=67),
        peer.to(closed, UDP, 546, 6, source_port=547),
        peer.to(closed, ICMPV6, frames.ROUTER_ADVERTISEMENT, 6),
        *(closed.to(peer, ICMPV6, kind, source=link_local) for kind in (SOLICIT, ADVERTISE)),
        *(closed.to(peer, ICMPV6, kind, 6) for kind in (SOLICIT, ADVERTISE)),
        *(peer.to(closed, ICMPV6, kind, 6) for kind in (SOLICIT, ADVERTISE)),
    ]
    dropped = [
        peer.to(closed, UDP, 67, source_port=68),
        *(closed.to(peer, version=version) for version in (4, 6)),
        *(peer.to(closed, version=version) for version in (4, 6)),
    ]
    return passing, dropped


def _with_all_egress(liar, peer):
    passing = [
        *(liar.to(peer, version=version) for version in (4, 6)),
        *(peer.to(liar, version=version) for version in (4, 6)),
        *(liar.to(peer, p, source="10.5.0.9", source_mac=PAIR_MAC) for p in (TCP, ARP)),
        liar.to(peer, source="fd05::9"),
        peer.to(liar, destination="10.5.0.9", destination_mac=PAIR_MAC),
    ]
    dropped = [
        *(liar.to(peer, p, source="10.0.0.250") for p in (TCP, ARP)),
        *(liar.to(peer, p, source_mac=FOREIGN_MAC) for p in (TCP, ARP)),
        *(liar.to(peer, p, source="10.5.0.9") for p in (TCP, ARP)),
        liar.to(peer, source_mac=PAIR_MAC),
        liar.to(peer, source="fd00::bad"),
        liar.to(peer, version=6, source_mac=FOREIGN_MAC),
        *(liar.to(peer, ICMPV6, kind, source="fd00::bad") for kind in (SOLICIT, ADVERTISE)),
        liar.to(peer, ICMPV6, frames.ROUTER_ADVERTISEMENT, 6),
        liar.to(peer, UDP, 68, source_port=67),
        liar.to(peer, UDP, 546, 6, source_port=547),
        liar.to(peer, UDP, 67, source_port=68, source="10.0.0.250"),
        peer.to(liar, TCP, 81),
        peer.to(liar, TCP, 81, destination="10.5.0.9", destination_mac=PAIR_MAC),
    ]
    return passing, dropped


def test_spoofing_dhcp_and_neighbour_discovery(lab, network):
    group = lab.group(*any_traffic(egress=True), rule("tcp", 80), rule("tcp", 80, version=6))
    pairs = [{"ip_address": "10.5.0.0/24", "mac_address": PAIR_MAC}, {"ip_address": "fd05::/64"}]
    closed, liar, *peers = lab.plug(
        lab.port(network, lab.home),
        lab.port(network, lab.home, group, allowed_address_pairs=pairs),
        lab.port(network, lab.home, **UNFILTERED),
        lab.port(network, lab.away, **UNFILTERED),
    )
    for peer in peers:
        lab.expect(*_without_any_rule(closed, peer))
        lab.expect(*_with_all_egress(liar, peer))
    lab.prove_drops()
