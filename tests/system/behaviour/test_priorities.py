"""Provider groups with a priority: the order of evaluation, connections, and ways round a deny."""

import itertools
import json

import netaddr
import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures import dhcp
from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import ARP, ICMPV6, NOT_IP, SCTP, TCP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.behaviour.test_connections import LARGE, converse, datagram, never_pass, replies

EVERYTHING = (*any_traffic(), *any_traffic(egress=True))
FOREIGN_MAC = "02:00:00:00:00:66"
OWNER = "network:router_interface"

RANKS = {
    "early allow": ("allow", 1),
    "early pass": ("pass", 2),
    "deny": ("deny", 5),
    "tied pass": ("pass", 5),
    "tied allow": ("allow", 5),
    "late deny": ("deny", 9),
}
# Each has a port number of its own: the groups that match it, whether the subject's own group
# allows it, and whether it passes.
ORDERINGS = {
    "a deny beats the tenant": (["deny"], True, False),
    "an allow needs no tenant rule": (["tied allow"], False, True),
    "an earlier allow beats a deny": (["early allow", "deny"], False, True),
    "an earlier deny beats an allow": (["deny", "tied allow"], True, False),
    "a pass skips later denies": (["early pass", "deny", "late deny"], True, True),
    "a pass allows nothing itself": (["early pass"], False, False),
    "a pass skips later allows": (["early pass", "tied allow"], False, False),
    "at one priority a deny beats a pass": (["deny", "tied pass"], True, False),
    "at one priority a pass beats an allow": (["tied pass", "tied allow"], False, False),
    "no match leaves it to the tenant, who allows": ([], True, True),
    "no match leaves it to the tenant, who does not": ([], False, False),
}


def test_the_first_match_decides(lab):
    network, ports = lab.network(), dict(zip(ORDERINGS, itertools.count(1000)))

    def rules(numbers):
        return [
            rule(protocol, number, egress=egress, version=version)
            for number in numbers
            for egress in (False, True)
            for protocol, version in (("tcp", 4), ("udp", 6), ("sctp", 4))
        ]

    own = lab.bulk_group(rules(ports[it] for it, (_, allows, _) in ORDERINGS.items() if allows))
    subject, *peers = lab.plug(
        lab.port(network, lab.home, own),
        *(lab.port(network, host, **UNFILTERED) for host in lab.cloud.computes),
    )
    groups = {}
    for name, (action, priority) in RANKS.items():
        groups[name] = lab.bulk_group(rules(ports[it] for it in ports if name in ORDERINGS[it][0]))
        lab.rank(groups[name], action, priority, only=[subject])

    def probes(name):
        return [
            sender.to(receiver, protocol, ports[name], version)
            for peer in peers
            for sender, receiver in ((subject, peer), (peer, subject))
            for protocol, version in ((TCP, 4), (UDP, 6), (SCTP, 4))
        ]

    every = [probe for name in ORDERINGS for probe in probes(name)]
    passing = {
        probe for name, (*_, passes) in ORDERINGS.items() if passes for probe in probes(name)
    }
    lab.expect_only(passing, every)

    # A priority and an action change in place.
    lab.rank(groups["early allow"], "allow", 6, only=[subject])
    lab.rank(groups["deny"], "pass", 5, only=[subject])
    passing -= {*probes("an earlier allow beats a deny")}
    for name in ("a deny beats the tenant", "an earlier deny beats an allow"):
        passing |= {*probes(name)}
    lab.expect_only({*passing, *probes("at one priority a deny beats a pass")}, every)


def test_a_rule_whose_set_lacks_the_peer_is_no_match_and_a_deny_beats_the_baseline(lab):
    network = lab.network()
    friends = lab.api.create_group(provider_class="provider")
    subject, friend, stranger, named = lab.plug(
        lab.port(network, lab.home),
        lab.port(network, lab.away, friends),
        lab.port(network, lab.away, **UNFILTERED),
        lab.port(network, lab.home, **UNFILTERED),
    )
    address = f"{named.addresses()[0]}/32"
    listed = lab.address_group(address)
    lab.add_rules(friends, rule(egress=True))
    lab.rank(lab.group(rule("tcp", 80, 81)), "allow", None, only=[subject])
    lab.rank(lab.group(rule("tcp", 80, remote=friends), rule(remote=listed)), "pass", 1, [subject])
    lab.rank(lab.group(rule()), "deny", 2, only=[subject])
    probes = [it.to(subject, TCP, p) for it in (friend, stranger, named) for p in (80, 81, 82)]
    lab.expect_only([friend.to(subject), named.to(subject), named.to(subject, TCP, 81)], probes)
    lab.api.change_addresses("remove", listed, address)
    lab.expect_only([friend.to(subject)], probes)


@pytest.mark.parametrize("fields", [{}, UNFILTERED], ids=["filtered", "unfiltered"])
def test_a_deny_goes_by_who_opened_and_stops_both_ways_at_once(lab, fields):
    network, everything = lab.network(), lab.group(*EVERYTHING)
    subject, *peers = lab.plug(
        lab.port(network, lab.home, everything, **fields),
        *(lab.port(network, host, everything) for host in lab.cloud.computes),
    )
    listed = lab.address_group("10.0.0.0/24", "fd00::/64")
    blocking = lab.group(*(rule("udp", 25, egress=True, version=v, remote=listed) for v in (4, 6)))
    lab.rank(blocking, "deny", 1, only=[subject], provider_mode="audit")
    lab.wait_applied(blocking)
    ends = list(itertools.product(peers, (4, 6), (0, LARGE)))
    mail = [datagram(subject, it, 25, v, size=size) for it, v, size in ends]
    others = [datagram(subject, it, 26, v, size=size) for it, v, size in ends]
    # Their replies go to port 25.
    others += [datagram(it, subject, 80 + n, v, source_port=25, size=n) for it, v, n in ends]
    converse(lab, mail + others)

    lab.api.update("security_group", blocking["id"], provider_mode="enforce")
    lab.wait_applied(blocking)
    lab.expect(dropped=replies(mail), forget=False)
    never_pass(lab, replies(mail))
    never_pass(lab, mail)
    converse(lab, others)
    lab.api.update("security_group", blocking["id"], provider_scope="none")
    converse(lab, mail)


def test_a_tenant_has_no_way_round_a_deny(lab):
    network, everything = lab.network(), lab.group(*EVERYTHING)
    pair = {"allowed_address_pairs": [{"ip_address": "0.0.0.0/0", "mac_address": FOREIGN_MAC}]}
    paired, bare, *peers = lab.plug(
        lab.port(network, lab.home, everything, **pair),
        lab.port(network, lab.home, **UNFILTERED),
        *(lab.port(network, host, **UNFILTERED, device_owner=OWNER) for host in lab.cloud.computes),
    )
    server = lab.plug(lab.port(network, lab.home, **dhcp.as_server(lab.cloud, network, lab.home)))[
        0
    ]
    [impostor] = lab.plug(lab.port(network, lab.away, device_owner="network:dhcp"))
    denied, spared = [], []
    for subject, peer in itertools.product((paired, bare), peers):
        local = str(netaddr.EUI(subject.port["mac_address"]).ipv6_link_local())
        denied += [
            *(subject.to(peer, version=v) for v in (4, 6)),
            *(peer.to(subject, version=v) for v in (4, 6)),
            subject.to(peer, source="10.5.0.1", source_mac=FOREIGN_MAC),
            subject.to(peer, UDP, destination="224.0.0.9", destination_mac="01:00:5e:00:00:09"),
            subject.to(peer, UDP, size=LARGE),
            subject.to(peer, UDP, 67, source_port=68),
            subject.to(peer, UDP, 547, 6, source_port=546),
            peer.to(subject, UDP, 68, source_port=67),
            peer.to(subject, UDP, 68, source_port=67, source=server.addresses()[0]),
            subject.to(impostor, UDP, 67, source_port=68),
            impostor.to(subject, UDP, 68, source_port=67),
            subject.to(peer, NOT_IP),
            peer.to(subject, NOT_IP),
        ]
        everyone = {"destination": "255.255.255.255", "destination_mac": "ff:ff:ff:ff:ff:ff"}
        spared += [
            subject.to(peer, ARP),
            subject.to(peer, UDP, 67, source_port=68, source="0.0.0.0", **everyone),
            subject.to(server, UDP, 67, source_port=68),
            server.to(subject, UDP, 68, source_port=67),
            server.to(subject, UDP, 546, source_port=547, source="fe80::1"),
            subject.to(peer, ICMPV6, frames.NEIGHBOUR_SOLICITATION, source=local),
            subject.to(peer, ICMPV6, frames.NEIGHBOUR_ADVERTISEMENT, 6),
            peer.to(subject, ICMPV6, frames.NEIGHBOUR_SOLICITATION, 6),
        ]
    denied += [paired.to(bare, NOT_IP), bare.to(paired, NOT_IP)]
    lab.expect(denied + spared)
    blocking = lab.rank(lab.group(*EVERYTHING), "deny", 0)
    lab.expect(spared, denied)

    # From a port that it does not reach.
    lab.rank(blocking, "deny", 0, only=[bare])
    lab.expect([paired.to(peers[0], NOT_IP)], [paired.to(bare, NOT_IP)])


def test_vlan_tags_hide_nothing_from_a_deny(lab):
    network = lab.network()
    subject, peer = lab.plug(*(lab.port(network, lab.home, **UNFILTERED) for _ in range(2)))
    mail = [subject.to(peer, TCP, 25, tags=count) for count in range(4)]
    lab.expect(mail)
    lab.rank(lab.group(rule("tcp", 25, egress=True)), "deny", 1, only=[subject])
    lab.expect([subject.to(peer, TCP, 26, tags=count) for count in (0, 1)], mail)


def test_a_forged_first_packet_opens_no_tcp_connection(lab):
    network = lab.network()
    subject, forger = lab.plug(
        lab.port(network, lab.home, lab.group(*EVERYTHING)),
        lab.port(network, lab.away, **UNFILTERED),
    )
    forged = [forger.to(subject, TCP, 4000, source_port=port) for port in (25, 26)]
    lab.wait_applied(lab.rank(lab.group(rule("tcp", 25, egress=True)), "deny", 1, only=[subject]))
    lab.expect(forged, forget=False)
    mail, other = replies(forged)
    never_pass(lab, [mail])
    lab.expect([other], forget=False)


def test_audit_mode_changes_no_verdict_and_counts(lab):
    network = lab.network()
    subject, peer = lab.plug(
        lab.port(network, lab.home, lab.group(rule("udp", 25, 26))),
        lab.port(network, lab.away, **UNFILTERED),
    )
    audit = {"only": [subject], "provider_mode": "audit"}
    denying = lab.rank(lab.group(rule("udp", 25)), "deny", 1, **audit)
    allowing = lab.rank(lab.group(rule("udp", 27)), "allow", None, **audit)
    lab.wait_applied(denying, allowing)
    probes = [datagram(peer, subject, port) for port in (25, 25, 25, 26, 27)]
    assert lab.wire.passing(probes) == set(probes[:4])

    def ctl(*words):
        return json.loads(fastsg_ctl(lab.home, *words, "--json").stdout)

    def counts():
        return {it["group"]: it["packets"] for it in ctl("status")["ranked_groups"]}

    wait_until(lambda: counts().items() >= {denying["id"]: 3, allowing["id"]: 1}.items(), "counts")
    question = "explain", subject.id, "--peer", peer.addresses()[0], "--protocol", "udp"
    answer = ctl(*question, "--port", "25")
    [rule_id] = (
        it["id"] for it in lab.api.find("security_group_rule", security_group_id=denying["id"])
    )
    by = f"denied by rule {rule_id} of group {denying['id']} at priority 1"
    assert (answer["allowed"], answer["confirmed"]) == (True, True)
    assert answer["notes"] == [f"would be {by}, which is in audit mode"]

    lab.api.update("security_group", denying["id"], provider_mode="enforce")
    lab.wait_applied(denying)
    answer = ctl(*question, "--port", "25")
    assert (answer["reason"], answer["text"], answer["confirmed"]) == ("deny", by, True)


def test_a_deny_with_ports_that_the_switch_cannot_match_drops_the_whole_protocol(lab):
    network, blocking = lab.network(), lab.group()
    subject, peer = lab.plug(
        lab.port(network, lab.home, lab.group(rule())), lab.port(network, lab.away, **UNFILTERED)
    )
    # The API would refuse the rule, but not a server from before priorities.
    lab.rank(blocking, "pass", 1, provider_scope="none")
    lab.cloud.bulk.rules(blocking, [rule("dccp", 80)])
    probes = [peer.to(subject, frames.DCCP, 81), peer.to(subject, TCP)]
    lab.expect(probes)
    lab.api.update("security_group", blocking["id"], provider_scope="project")
    lab.expect(probes[1:], probes[:1])
    status = wait_until(lambda: lab.status(blocking, "failed"), "the group to fail")
    assert "drops all that it could match" in status["causes"][0]
