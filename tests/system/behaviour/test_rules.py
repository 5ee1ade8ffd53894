"""Protocols, ports and prefixes, in every spelling that the API accepts."""

import itertools

from tests.system.behaviour.harness.frames import (
    DCCP,
    GRE,
    ICMP,
    ICMPV6,
    SCTP,
    TCP,
    UDP,
    UDPLITE,
    VRRP,
)
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule

PING, TIMESTAMP, PING6 = (ICMP, 8), (ICMP, 13), (ICMPV6, 128)
_PORTS = (1, 79, 80, 81, 1023, 1024, 65535)
_EITHER_VERSION = {
    *itertools.product((TCP, UDP), _PORTS),
    *itertools.product((SCTP,), (80, 81)),
    *((protocol, 80) for protocol in (4, DCCP, GRE, 50, VRRP, UDPLITE, 253)),
}
SERVICES = {4: _EITHER_VERSION | {PING, TIMESTAMP, (0, 80)}, 6: _EITHER_VERSION | {PING6}}


def _all(protocol):
    return {service for service in SERVICES[4] | SERVICES[6] if service[0] == protocol}


# A rule's protocol and range, and what it allows.
_COMMON = [
    ((None,), SERVICES[4] | SERVICES[6]),
    (("any",), SERVICES[4] | SERVICES[6]),
    (("tcp",), _all(TCP)),
    (("TCP", 80), {(TCP, 80)}),
    (("6", 80, 1023), {(TCP, 80), (TCP, 81), (TCP, 1023)}),
    ((6, 1, 65535), _all(TCP)),
    (("udp", 1, 79), {(UDP, 1), (UDP, 79)}),
    (("17", 1024, 65535), {(UDP, 1024), (UDP, 65535)}),
    (("sctp",), _all(SCTP)),
    (("132", 81, 90), {(SCTP, 81)}),
    (("dccp",), _all(DCCP)),
    (("udplite", 1, 65535), _all(UDPLITE)),
    (("gre",), _all(GRE)),
    (("esp",), _all(50)),
    (("vrrp",), _all(VRRP)),
    (("112",), _all(VRRP)),
    (("ipip",), _all(4)),
    (("253",), _all(253)),
]
SPELLINGS = {
    4: [
        *_COMMON,
        (("0",), _all(0)),
        (("ip",), _all(0)),
        (("hopopt",), _all(0)),
        (("icmp",), _all(ICMP)),
        (("1", 8), {PING}),
        (("icmp", 13, 0), {TIMESTAMP}),
        (("icmp", 8, 1), set()),
        (("icmp", 0), set()),
    ],
    6: [
        *_COMMON,
        *(((name,), {PING6}) for name in ("icmp", "icmpv6", "ipv6-icmp", "1", "58")),
        (("icmp", 128, 0), {PING6}),
        (("58", 128, 1), set()),
        (("ipv6-icmp", 129), set()),
    ],
}


def guarded_and_outsider(lab, group):
    network = lab.network()
    return lab.plug(lab.port(network, lab.home, group), lab.port(network, lab.away, **UNFILTERED))


def test_every_spelling_of_a_protocol_in_both_directions(lab):
    group = lab.group()
    guarded, outsider = guarded_and_outsider(lab, group)
    rules, probes, passing = [], [], []
    for egress, version in itertools.product((False, True), (4, 6)):
        for number, (spelling, allowed) in enumerate(SPELLINGS[version]):
            # Each rule has a peer to itself.
            peer = f"10.1.{egress:d}.{number + 1}" if version == 4 else f"fd01:{egress:d}::{number}"
            rules.append(rule(*spelling, egress=egress, version=version, remote=peer))
            for service in SERVICES[version]:
                both = (
                    outsider.to(guarded, *service, source=peer),
                    guarded.to(outsider, *service, destination=peer),
                )
                probes += both
                passing += [both[egress]] if service in allowed else []
    lab.add_rules(group, *rules)
    lab.expect_only(passing, probes)
    lab.prove_drops()


def test_prefixes_and_overlapping_ranges_with_different_remotes(lab):
    listed = lab.address_group("10.2.0.0/24")
    group = lab.group()
    guarded, outsider = guarded_and_outsider(lab, group)
    _, overlapping, *_ = lab.add_rules(
        group,
        rule("tcp", 100, 200, remote="10.1.2.3/24"),
        rule("tcp", 150, 300, remote="10.1.0.0/16"),
        rule("tcp", 180, 400, remote=listed),
        rule("tcp", 500, remote="1.2.3.4/0"),
        rule("tcp", 600, remote="10.1.2.3"),
        rule("tcp", 100, 200, version=6, remote="fd01::1:2/112"),
        rule("tcp", 500, version=6, remote="::/0"),
    )
    open_ports = {
        "10.1.2.3": {*range(100, 301), 500, 600},
        "10.1.2.4": {*range(100, 301), 500},
        "10.1.3.0": {*range(150, 301), 500},
        "10.2.0.255": {*range(180, 401), 500},
        "10.3.0.1": {500},
        "fd01::1:ffff": {*range(100, 201), 500},
        "fd01::2:0": {500},
    }

    def check():
        probes = [
            outsider.to(guarded, TCP, port, source=source)
            for source in open_ports
            for port in [*range(98, 403), 500, 600]
        ]
        passing = [p for p in probes if p.packet.port in open_ports[p.packet.source]]
        lab.expect_only(passing, probes)

    check()
    lab.api.delete("security_group_rule", overlapping["id"])
    for source in ("10.1.2.3", "10.1.2.4"):
        open_ports[source] -= set(range(201, 301))
    open_ports["10.1.3.0"] = {500}
    check()
    lab.prove_drops()


def test_icmp_type_and_code_zero_are_not_any(lab):
    """Traced: the userspace conntrack calls most ICMP types invalid as a first packet."""
    ranges = [(0, None), (3, 0), (3, 4), (11, None), (255, 255)]
    rules = [rule("icmp", *pair, version=version) for pair in ranges for version in (4, 6)]
    network = lab.network()
    sender, receiver = lab.plug(
        lab.port(network, lab.home, lab.group(*any_traffic(egress=True))),
        lab.port(network, lab.home, lab.group(*rules)),
    )
    in_port, out_port = lab.home.ofport(sender.vm), lab.home.ofport(receiver.vm)

    def is_delivered(version, kind, code):
        packet = sender.to(receiver, version=version).packet
        protocol, ip, icmp = ("icmp", "nw", "icmp") if version == 4 else ("icmp6", "ipv6", "icmpv6")
        flow = (
            f"in_port={in_port},dl_src={packet.source_mac},dl_dst={packet.destination_mac},"
            f"{protocol},{ip}_src={packet.source},{ip}_dst={packet.destination},"
            f"{icmp}_type={kind},{icmp}_code={code}"
        )
        trace = lab.home.switch.appctl("ofproto/trace", "br-int", flow)
        return f"output port is {out_port}\n" in trace

    tried = list(itertools.product((0, 3, 11, 12, 255), (0, 4, 255)))
    allowed = {(3, 0), (3, 4), (255, 255), *itertools.product((0, 11), (0, 4, 255))}
    for version in (4, 6):
        assert {pair for pair in tried if is_delivered(version, *pair)} == allowed


def test_ports_that_the_switch_cannot_match_allow_nothing_and_are_logged_once(lab):
    group = lab.group()
    inexact = lab.add_rules(group, rule("dccp", 80), rule("udplite", 80, 90))
    guarded, outsider = guarded_and_outsider(lab, group)
    probes = [outsider.to(guarded, p, port) for p in (DCCP, UDPLITE) for port in (80, 91)]
    lab.add_rules(group, rule("tcp", 80))
    lab.plug(lab.port({"id": guarded.port["network_id"]}, lab.home, group))
    lab.expect([outsider.to(guarded)], probes)
    for each in inexact:
        assert lab.log(lab.home).count(f"Rule {each['id']} of group {group['id']} allows no") == 1

    lab.add_rules(group, rule("dccp"), rule("udplite"))
    lab.expect(probes)
