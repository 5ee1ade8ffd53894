"""A quarantine passes nothing between its port and other VMs, but for its exceptions."""

import itertools
import json

import netaddr
import pytest

from networking_fastsg.pipeline.flows import tables
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures import dhcp
from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import ARP, BROADCAST, ICMPV6, IGMP, RARP, TCP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.end_to_end.observing import PATIENCE

EVERYTHING = (*any_traffic(), *any_traffic(egress=True))
NOBODYS_MAC = "02:00:00:00:00:99"
SOLICIT, ADVERTISE = frames.NEIGHBOUR_SOLICITATION, frames.NEIGHBOUR_ADVERTISEMENT
TO_ALL = {"destination": "255.255.255.255", "destination_mac": BROADCAST}
TO_DHCP_SERVERS = {"destination": "ff02::1:2", "destination_mac": "33:33:00:01:00:02"}


def quarantine(lab, *ports):
    return lab.rank(lab.group(*EVERYTHING), "deny", 0, only=ports, provider_quarantine=True)


def exception(lab, rules, *ports):
    return lab.rank(lab.group(*rules), "allow", 0, only=ports, provider_quarantine=True)


def link_local(station):
    return str(netaddr.EUI(station.port["mac_address"]).ipv6_link_local())


def without_a_rule(sender, receiver):
    """Frames of every kind that needs none, to the receiver's MAC, to all, and to nobody's."""
    local = {"source": link_local(sender)}
    probes = [
        *(sender.to(receiver, it) for it in (ARP, RARP, frames.NOT_IP, frames.OTHER_ETHERTYPE)),
        sender.to(receiver, ARP, frames.ARP_REPLY),
        sender.to(receiver, ARP, destination="10.7.0.1"),
        sender.to(receiver, UDP, 67, source_port=68, destination="255.255.255.255"),
        sender.to(receiver, UDP, 68, source_port=67, destination="255.255.255.255"),
        sender.to(receiver, UDP, 547, source_port=546, destination="ff02::1:2", **local),
        sender.to(receiver, UDP, 546, source_port=547, destination="ff02::1", **local),
        sender.to(receiver, IGMP, frames.IGMP_QUERY, destination="224.0.0.1"),
        *(sender.to(receiver, ICMPV6, it, 6) for it in (SOLICIT, ADVERTISE)),
        *(
            sender.to(receiver, ICMPV6, it, destination="ff02::1", **local)
            for it in (*range(frames.ROUTER_SOLICITATION, 137), frames.MLD_QUERY, frames.MLD_REPORT)
        ),
    ]
    others = itertools.product(probes, (BROADCAST, NOBODYS_MAC))
    return probes + [probe.but(destination_mac=mac) for probe, mac in others]


def crossing(lab, probes, fences, sealed, server=None, forget=True):
    """The copies that leave a sealed port for another, or reach it from another."""
    return {
        (probe, station)
        for probe, station in lab.wire.copies(probes, fences, forget)
        if station not in (probe.sender, server) and {probe.sender, station} & set(sealed)
    }


def has_taken_over(compute):
    if "rpc_loop - iteration:1 " not in compute.agent.log():
        return False
    status = json.loads(fastsg_ctl(compute, "status", "--json").stdout)
    return status["ports"] and status["switch_confirmed"] and not status["pending_ports"]


def test_nothing_that_needs_no_rule_crosses_a_quarantine(lab):
    network, group, hosts = lab.network(), lab.group(*EVERYTHING), lab.cloud.computes
    *sealed, near, far, near_filtered, far_filtered, impostor, server = lab.plug(
        lab.port(network, lab.home, group),
        lab.port(network, lab.home, **UNFILTERED),
        *(lab.port(network, host, **UNFILTERED) for host in hosts),
        *(lab.port(network, host, group) for host in hosts),
        lab.port(network, lab.away, device_owner="network:dhcp"),
        lab.port(network, lab.home, **dhcp.as_server(lab.cloud, network, lab.home)),
    )
    peers, fences = (near, far, near_filtered, far_filtered, impostor), [(near, far), (far, near)]
    pairs = [*itertools.product(sealed, peers), tuple(sealed)]
    probes = [
        probe for ends in pairs for way in (ends, ends[::-1]) for probe in without_a_rule(*way)
    ]
    for port in sealed:
        probes += [port.to(impostor, UDP, 67, source_port=68)]
        probes += [impostor.to(port, UDP, 68, source_port=67)]
    before = crossing(lab, probes, fences, sealed, server)
    kinds = {(probe.packet.protocol, probe.packet.port) for probe in probes}
    assert {(probe.packet.protocol, probe.packet.port) for probe, _ in before} == kinds

    held = quarantine(lab, *sealed)
    lab.wait_applied(held)
    wait_until(lambda: not crossing(lab, probes, fences, sealed, server), "silence", PATIENCE)

    # Nobody overhears the lease, though no switch has seen the server's MAC yet.
    requests = [
        probe
        for port in sealed
        for probe in (
            port.to(server, UDP, 67, source_port=68, source="0.0.0.0", **TO_ALL),
            port.to(server, UDP, 67, source_port=68),
            port.to(server, UDP, 547, source_port=546, source=link_local(port), **TO_DHCP_SERVERS),
        )
    ]
    replies = [server.to(it, UDP, 68, source_port=67) for it in sealed]
    replies += [server.to(it, UDP, 546, source_port=547, source="fe80::1") for it in sealed]
    for lease in (requests, replies):
        lab.expect_copies(lease, fences, {(probe, probe.receiver) for probe in lease})

    # Neither of these lapses while the agent restarts.
    few = [it for it in probes if {it.sender, it.receiver} <= {*sealed, near}]

    def holds_until_taken_over():
        is_done = has_taken_over(lab.home)
        assert not crossing(lab, few, fences, sealed, server)
        for lease in (requests, replies):
            assert set(lab.wire.copies(lease, fences)) == {(it, it.receiver) for it in lease}
        return is_done

    lab.home.agent.kill()
    lab.home.agent.launch()
    try:
        wait_until(holds_until_taken_over, "the restart", 3 * PATIENCE, 0.5)
    finally:
        lab.home.agent.wait_ready()

    # The switch answers for the port, but not to an answer of its own: that would never end.
    asking = [it.to(sealed[0], ICMPV6, SOLICIT, 6) for it in (near, far)]
    asking += [near.to(sealed[0], ARP, destination_mac=BROADCAST)]
    one, other = sealed
    forged = asking[0].but(source=other.addresses(6)[0], source_mac=other.vm.mac)
    found = lab.wire.copies([*asking, forged], fences)
    assert all(found[probe, probe.sender] == 1 for probe in asking)
    assert not [probe for probe, station in found if station in sealed or probe == forged]
    assert "over max translation depth" not in lab.home.switch.vswitchd.log()

    def explained(direction, peer, *words):
        asked = "explain", one.id, "--direction", direction, "--peer", peer, *words, "--json"
        answer = json.loads(fastsg_ctl(lab.home, *asked).stdout)
        assert answer["confirmed"], answer
        return answer["allowed"]

    reply = "--protocol", "udp", "--port", "68", "--peer-mac"
    assert explained("egress", "255.255.255.255", "--protocol", "udp", "--port", "67")
    assert explained("ingress", server.addresses()[0], *reply, server.vm.mac)
    assert not explained("ingress", impostor.addresses()[0], *reply, impostor.vm.mac)
    for direction in ("ingress", "egress"):
        solicitation = "--protocol", "icmp", "--icmp-type", str(SOLICIT)
        assert not explained(direction, far.addresses(6)[0], *solicitation)

    lab.api.update("security_group", held["id"], provider_ports=[])
    wait_until(
        lambda: (
            crossing(lab, probes, fences, sealed, server)
            >= {
                (probe, station)
                for probe, station in before
                if station is probe.receiver
                if probe.packet.destination_mac != NOBODYS_MAC
            }
        ),
        "the release",
        PATIENCE,
    )


@pytest.mark.parametrize("fields", [{}, UNFILTERED], ids=["filtered", "unfiltered"])
def test_an_exception_is_a_way_to_its_peer_and_to_nobody_else(lab, fields):
    network, group = lab.network(), lab.group(*EVERYTHING)
    sealed, gateway, near, far = lab.plug(
        lab.port(network, lab.home, group, **fields),
        lab.port(network, lab.away, **UNFILTERED),
        *(lab.port(network, host, **UNFILTERED) for host in lab.cloud.computes),
    )
    fences = [(near, far), (far, near), (gateway, near)]
    way_in = exception(lab, [rule("udp", 22, remote="192.0.2.0/24")], sealed)
    lab.wait_applied(quarantine(lab, sealed), way_in)
    advertisements = [
        it.to(sealed, ICMPV6, frames.ROUTER_ADVERTISEMENT, source=link_local(it))
        for it in (gateway, near, far)
    ]
    assert not crossing(lab, advertisements, fences, [sealed])

    request = gateway.to(sealed, UDP, 22, source="192.0.2.7", source_port=4000)
    replies = [
        request.reply().but(destination_mac=mac)
        for mac in (gateway.vm.mac, near.vm.mac, far.vm.mac, BROADCAST, NOBODYS_MAC)
    ]
    refused = [request.but(port=23), request.reply().but(port=4001), sealed.to(near, TCP)]
    assert crossing(lab, [request], fences, [sealed]) == {(request, sealed)}
    found = crossing(lab, [*replies, *refused, *advertisements], fences, [sealed], forget=False)
    assert found == {(advertisements[0], sealed), *((it, gateway) for it in replies)}

    lab.api.update("security_group", way_in["id"], provider_ports=[])
    noted = f"table={tables.LEARNED_PEERS},reg5={lab.home.ofport(sealed.vm)}"
    wait_until(lambda: not lab.home.switch.flows(noted), "the notes to go", PATIENCE)
    assert not crossing(lab, [request, *replies, *advertisements], fences, [sealed])


def test_a_guest_with_cold_caches_keeps_its_lease_and_answers_an_exception(lab):
    # Neutron's DHCP agent can miss a subnet that comes while it sets the network up.
    network = lab.api.create_network("10.0.0.0/24", dhcp=True, admin_state_up=False)
    group = lab.group(*EVERYTHING)
    stateful = {"enable_dhcp": True, "ipv6_address_mode": "dhcpv6-stateful"}
    lab.api.create("subnet", network_id=network["id"], cidr="fd00::/64", ip_version=6, **stateful)
    lab.api.update("network", network["id"], admin_state_up=True)
    *guests, neighbour, gateway = lab.boot(
        lab.port(network, lab.home, **UNFILTERED),
        lab.port(network, lab.away, group),
        lab.port(network, lab.home, group),
        lab.port(network, lab.away, **UNFILTERED),
    )
    remote = {4: "192.0.2.7", 6: "2001:db8::7"}
    gateway.namespace.ip(*(f"address add {it} dev lo" for it in remote.values()))
    peers = [*remote.values(), *neighbour.addresses]
    rules = [rule("tcp", 22, version=6 if ":" in it else 4, remote=it) for it in peers]
    lab.wait_applied(quarantine(lab, *guests), exception(lab, rules, *guests))

    for guest in guests:
        guest.namespace.ip(
            *(f"route replace {it} via {gateway.address(v)}" for v, it in remote.items())
        )
        lease = dhcp.take_lease(guest, PATIENCE)
        assert lease.address == guest.address()
        guest.namespace.ip("neighbour flush all")
        dhcp.renew(guest, lease, PATIENCE)
        assert dhcp.offered_ipv6(guest, PATIENCE) == guest.address(6)
        for version, address in remote.items():
            for peer, source in ((gateway, address), (neighbour, "")):
                for vm in (guest, peer):
                    vm.namespace.ip("neighbour flush all")
                assert peer.to(guest, "tcp", 22, version=version, source=source).passes(PATIENCE)
    assert not neighbour.to(guests[0], "tcp", 23).passes()
    assert not guests[1].to(neighbour, "tcp", 22).passes()
