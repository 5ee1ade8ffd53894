"""Whose a connection is and when it ends; fragments and shared MACs."""

import itertools

import pytest

from networking_fastsg.sandbox import WaitTimeout, wait_until
from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import ARP, SCTP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, ids, rule

VIRTUAL_MAC, VIRTUAL_IP = "00:00:5e:00:01:07", "10.0.0.200"
LARGE = 4000
_source_ports = itertools.count(2000)


def datagram(sender, receiver, port=80, version=4, **fields):
    return sender.to(receiver, UDP, port, version, **{"source_port": next(_source_ports)} | fields)


def replies(probes):
    return [probe.reply() for probe in probes]


def converse(lab, openers):
    """Waits until each passes, and then its reply."""

    def works():
        turns = (openers, replies(openers))
        return all(lab.wire.passing(turn, forget=False) == set(turn) for turn in turns)

    try:
        wait_until(works, "the conversations")
    except WaitTimeout:
        # These name the packets at fault.
        lab.expect(openers, forget=False)
        lab.expect(replies(openers), forget=False)
        raise


def never_pass(lab, probes):
    """No wait: the first of each may not pass either."""
    for _ in range(2):
        lab.wire.passing(probes, forget=False)
        assert not lab.wire.glimpsed


def delete(lab, rules):
    for each in rules:
        lab.api.delete("security_group_rule", each["id"])


def test_the_next_holder_of_an_address_inherits_no_connection(lab):
    network, outgoing, open_ = lab.network(), lab.group(*any_traffic(egress=True)), lab.group()
    lab.add_rules(open_, *any_traffic(), *any_traffic(egress=True))
    pair = {"allowed_address_pairs": [{"ip_address": VIRTUAL_IP}]}
    first, second, giver, taker, *peers = lab.plug(
        *(lab.port(network, lab.home, outgoing) for _ in range(2)),
        lab.port(network, lab.home, outgoing, **pair),
        lab.port(network, lab.home, outgoing),
        *(lab.port(network, host, open_) for host in lab.cloud.computes),
    )
    ends = list(itertools.product(peers, (4, 6)))
    held = [datagram(it, peer, 80, version) for it in (first, second) for peer, version in ends]
    held += [datagram(giver, peer, source=VIRTUAL_IP) for peer in peers]
    converse(lab, held)

    for station in (first, second):
        lab.unplug(station)
        lab.api.delete("port", station.id)
    lab.update(giver, allowed_address_pairs=[])
    lab.update(taker, **pair)
    bare, alike = lab.plug(
        lab.port(network, lab.home, fixed_ips=first.port["fixed_ips"]),
        lab.port(network, lab.home, outgoing, fixed_ips=second.port["fixed_ips"]),
    )
    lab.expect([datagram(taker, peers[0], source=VIRTUAL_IP)], forget=False)
    heirs = {first: bare, second: alike, giver: taker}
    inherited = [
        it._replace(sender=heirs[it.sender]).but(source_mac=heirs[it.sender].port["mac_address"])
        for it in held
    ]
    never_pass(lab, replies(inherited))
    # Their own connections work, with the same addresses and ports.
    converse(lab, [probe for probe in inherited if probe.sender is not bare])


@pytest.mark.parametrize("comes_back", [True, False], ids=["rule is back", "rule stays away"])
def test_a_cut_connection_blocks_nothing_that_the_rules_allow(lab, comes_back):
    network, both_ways = lab.network(), (rule("udp", 500), rule("udp", 500, egress=True))
    theirs, own = lab.group(*both_ways), lab.group(both_ways[1])
    admitting = lab.add_rules(own, both_ways[0])
    server, *clients = lab.plug(
        lab.port(network, lab.home, own),
        *(lab.port(network, host, theirs) for host in lab.cloud.computes),
    )
    opened = [datagram(client, server, 500, source_port=500) for client in clients]
    converse(lab, opened)
    delete(lab, admitting)
    lab.expect(dropped=opened, forget=False)
    if comes_back:
        lab.add_rules(own, both_ways[0])
        lab.expect([datagram(clients[0], server, 500)], forget=False)

    for turn in (replies(opened), opened):
        assert lab.wire.passing(turn, forget=False) == set(turn)


def test_a_revocation_stops_a_stream_of_replies(lab):
    network, (servers, clients, members) = lab.network(), lab.groups(3)
    listed = lab.address_group("10.0.0.0/24", "fd00::/64")

    def both(*service, **fields):
        return [rule(*service, version=version, **fields) for version in (4, 6)]

    by_ingress = lab.add_rules(servers, *both("udp", 81), *both("icmp"), rule("sctp", 81))
    by_egress = lab.add_rules(clients, *both("udp", 82, egress=True))
    lab.add_rules(servers, *both("udp", 82), *both("udp", 83, remote=members))
    lab.add_rules(servers, *both("udp", 84, remote=listed), *both("udp", 85, 86))
    replaced = lab.add_rules(servers, *both("udp", 87))
    lab.add_rules(clients, *both("udp", 83, 87, egress=True), *both("udp", 81, egress=True))
    lab.add_rules(clients, *both("icmp", egress=True), rule("sctp", 81, egress=True))
    server, *openers = lab.plug(
        lab.port(network, lab.home, servers),
        *(lab.port(network, host, clients, members) for host in lab.cloud.computes),
    )
    ends = list(itertools.product(openers, (4, 6)))

    def streams(*ports):
        return [datagram(it, server, port, version) for port in ports for it, version in ends]

    pings = [it.to(server, *frames.ECHO[version], version, source_port=7) for it, version in ends]
    sctp = [it.to(server, SCTP, 81, source_port=7) for it in openers]
    doomed, kept = streams(81, 82, 83, 84) + pings, streams(85, 87)
    # The kernel tracks SCTP's handshake, which these frames leave out.
    doomed += sctp if lab.cloud.spec.stack.datapath == "userspace" else []
    converse(lab, doomed + kept)

    lab.add_rules(servers, *both("udp", 87, remote=clients))
    delete(lab, by_ingress + by_egress + replaced)
    lab.api.change_addresses("remove", listed, "10.0.0.0/24", "fd00::/64")
    converse(lab, kept)
    for opener in openers:
        lab.update(opener, security_groups=ids(clients))
    lab.expect(dropped=replies(doomed), forget=False)
    converse(lab, kept)


def test_a_port_that_routes_within_its_network_passes_replies(lab):
    network, group = lab.network(), lab.group(rule("udp", 80), rule("udp", 80, egress=True))
    anywhere = [{"ip_address": "10.0.0.0/24"}]
    client, router, server = lab.plug(
        lab.port(network, lab.home, group),
        lab.port(network, lab.home, group, allowed_address_pairs=anywhere),
        lab.port(network, lab.home, group),
    )
    whole = {"source": client.addresses()[0], "destination": server.addresses()[0]}
    hops = [
        datagram(*ends, source_port=7, **whole) for ends in ((client, router), (router, server))
    ]
    for hop in (*hops, *replies(hops[::-1])):
        lab.expect([hop], forget=False)


def test_fragments_pass_where_the_whole_packet_would(lab):
    network, (servers, clients) = lab.network(), lab.groups(2)
    for version, cidr in ((4, "10.0.0.0/24"), (6, "fd00::/64")):
        lab.add_rules(clients, rule("udp", 80, 84, egress=True, version=version))
        lab.add_rules(clients, rule("icmp", egress=True, version=version))
        lab.add_rules(
            servers,
            rule("udp", 80, version=version),
            rule("udp", 81, version=version, remote=clients),
            rule("udp", 82, version=version, remote=cidr),
            rule("udp", 83, version=version, remote=servers),
            rule("udp", 85, version=version),
        )
    # A lookup sees every fragment as being of type 0.
    lab.add_rules(servers, rule("icmp", 0), rule("icmp", 128, version=6))
    server, *senders = lab.plug(
        lab.port(network, lab.home, servers),
        *(lab.port(network, host, clients) for host in lab.cloud.computes),
    )

    def large(*ports):
        ends = itertools.product(senders, (4, 6), ports)
        return [datagram(it, server, port, version, size=LARGE) for it, version, port in ends]

    def pings(version):
        echo = frames.ECHO[version]
        return [it.to(server, *echo, version, source_port=7, size=LARGE) for it in senders]

    opened = large(80, 81, 82) + pings(6)
    lab.expect(opened, large(83, 84, 85) + pings(4), forget=False)
    converse(lab, opened)
    never_pass(lab, replies(large(80)))
    lab.prove_drops()


def test_a_virtual_mac_is_reached_at_the_port_that_uses_it(lab):
    network = lab.network()
    pair = {"allowed_address_pairs": [{"ip_address": VIRTUAL_IP, "mac_address": VIRTUAL_MAC}]}
    first, second, *clients = lab.plug(
        *(lab.port(network, lab.home, lab.group(rule("udp", n)), **pair) for n in (81, 82)),
        *(lab.port(network, host, **UNFILTERED) for host in lab.cloud.computes),
    )
    routers = {first: 81, second: 82}
    virtual = {"destination": VIRTUAL_IP, "destination_mac": VIRTUAL_MAC}

    def knocks(router, *ports):
        return [datagram(it, router, port, **virtual) for it in clients for port in ports]

    for master in (first, second, first):
        announcement = master.to(clients[1], ARP, source=VIRTUAL_IP, source_mac=VIRTUAL_MAC)
        everything = [probe for router in routers for probe in knocks(router, 81, 82)]
        passing = [
            p for p in everything if (p.receiver, p.packet.port) == (master, routers[master])
        ]
        # Repeated, as a master's are: the switch may count its predecessor's last packets later.
        lab.expect_only([announcement, *passing], everything)
        converse(lab, passing)

    lab.update(first, allowed_address_pairs=[])
    lab.expect(knocks(second, 82), knocks(first, 81, 82))


def test_the_switch_caches_no_flow_for_each_client_of_a_public_service(lab):
    """Though the rule for the port's own group, which it looks at first, covers the service too."""
    network, (default, public) = lab.network(), sorted(lab.groups(2), key=lambda it: it["id"])
    lab.add_rules(default, rule(remote=default), rule(egress=True))
    lab.add_rules(public, rule("udp", 443), rule("tcp", 22, remote="192.0.2.1/32"))
    server, internet = lab.plug(
        lab.port(network, lab.home, default, public), lab.port(network, lab.away, **UNFILTERED)
    )
    converse(lab, [datagram(internet, server, 443, source=f"198.51.100.{n}") for n in range(200)])
    cached = lab.home.switch.appctl("dpctl/dump-flows").splitlines()
    print(f"{len(cached)} cached flows")
    assert len([flow for flow in cached if "198.51.100." in flow]) < 10
