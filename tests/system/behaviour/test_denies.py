"""Packets that a deny could miss: behind extension headers, related, and link-local."""

import itertools
import json
from urllib.parse import urlencode

import netaddr

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.system.behaviour.harness import frames, nested_frames
from tests.system.behaviour.harness.frame_sender import Probe
from tests.system.behaviour.harness.frames import ICMPV6, TCP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.behaviour.harness.nested_frames import TOO_BIG, UNREACHABLE, behind, error
from tests.system.behaviour.test_connections import LARGE, converse, datagram, replies
from tests.system.behaviour.test_priorities import EVERYTHING, FOREIGN_MAC

EXTENSIONS = {
    "hopopt": nested_frames.HOP_BY_HOP,
    "ipv6-route": nested_frames.ROUTING,
    "ipv6-frag": nested_frames.FRAGMENT,
    "ah": nested_frames.AH,
    "60": nested_frames.OPTIONS,
}
BLOCKED, ROUTER = {4: "192.0.2.66", 6: "2001:db8::66"}, {4: "192.0.2.1", 6: "2001:db8::1"}


def verdict(lab, station, direction, peer, protocol, **more):
    asked = {"port_id": station.id, "direction": direction, "peer": peer, "protocol": protocol}
    path = f"security-group-verdict?{urlencode(asked | more)}"
    return lab.api.request("GET", path)["security_group_verdict"]


def counts(compute):
    status = json.loads(fastsg_ctl(compute, "status", "--json").stdout)
    return {it["group"]: it["packets"] for it in status["ranked_groups"]}


def link_local(mac):
    return str(netaddr.EUI(mac).ipv6_link_local())


def test_a_stored_rule_for_an_extension_header_fails_and_changes_no_verdict(lab):
    for_headers = [rule(name, version=6) for name in EXTENSIONS]
    network, own = lab.network(), lab.group(rule("udp", 25, 26, version=6), *for_headers)
    subject, peer = lab.plug(
        lab.port(network, lab.home, own), lab.port(network, lab.away, **UNFILTERED)
    )
    # Version 0.2 accepted these rules in a deny.
    blocking = lab.rank(lab.group(rule("udp", 25, version=6)), "deny", 1, provider_scope="none")
    lab.cloud.bulk.rules(blocking, for_headers)
    lab.api.update("security_group", blocking["id"], provider_scope="project")

    def probes(port):
        plain = peer.to(subject, UDP, port, 6)
        return [plain, *(behind(it, plain) for it in EXTENSIONS.values())]

    lab.expect(probes(26), probes(25) + probes(27))
    for group in (own, blocking):
        causes = lab.api.status(group)["causes"]
        assert len(causes) == len(EXTENSIONS)
        assert all("matches nothing: " in it and "extension header" in it for it in causes)
        wait_until(lambda it=group: lab.api.status(it)["counts"]["failed"], "the host to say so")
    assert "drops all" not in lab.log(lab.home)
    for number in EXTENSIONS.values():
        said = verdict(lab, subject, "ingress", peer.addresses(6)[0], number)
        assert (said["verdict"], said["reason"]) == ("undecided", "extension-header")
    assert [lab.is_said_to_pass(probes(port)[0]) for port in (25, 26)] == [False, True]


class Errors:
    """About connections that each subject has opened and accepted, with peers on both hosts."""

    def __init__(self, lab):
        network, everything = lab.network(), lab.group(*EVERYTHING)
        *self.subjects, near, far = lab.plug(
            lab.port(network, lab.home, everything),
            lab.port(network, lab.home, **UNFILTERED),
            lab.port(network, lab.home, everything, allowed_address_pairs=self._pairs()),
            lab.port(network, lab.away, **UNFILTERED),
        )
        ends = list(itertools.product(self.subjects, (near, far), (4, 6)))
        self.opened = [datagram(subject, peer, 80, v) for subject, peer, v in ends]
        self.accepted = [datagram(peer, subject, 81, v) for subject, peer, v in ends]

    def _pairs(self):
        return [{"ip_address": it} for it in (*BLOCKED.values(), *ROUTER.values())]

    def coming(self, kind, source, about=None, **fields):
        sent = about or self.opened + replies(self.accepted)
        return [error(kind, it, source=source[it.packet.version], **fields) for it in sent]

    def leaving(self, kind):
        return [error(kind, it) for it in self.accepted + replies(self.opened)]


def test_an_icmp_error_is_held_against_the_denies_by_its_own_headers(lab):
    errors, listed = Errors(lab), lab.address_group(f"{BLOCKED[4]}/32", f"{BLOCKED[6]}/128")
    coming, leaving = errors.coming, errors.leaving
    mail = [rule("tcp", 25, egress=e, version=v) for e in (False, True) for v in (4, 6)]
    blocking = lab.group(*mail, *any_traffic(remote=listed))
    lab.rank(blocking, "deny", 5, errors.subjects)

    def check(passing, dropped, *groups):
        lab.wait_applied(*groups)
        converse(lab, errors.opened + errors.accepted)
        lab.expect(passing, dropped, forget=False)

    unrelated = coming(TOO_BIG, ROUTER) + leaving(TOO_BIG)
    others = coming(UNREACHABLE, ROUTER) + leaving(UNREACHABLE)
    blocked = coming(UNREACHABLE, BLOCKED)
    check(unrelated + others + coming(TOO_BIG, BLOCKED), blocked, blocking)
    lab.add_rules(blocking, *any_traffic(egress=True, remote=listed))
    blocked += coming(TOO_BIG, BLOCKED) + coming(TOO_BIG, BLOCKED, errors.opened, size=LARGE)
    check(unrelated + others, blocked, blocking)

    # The connections go on under a default deny, by their direction or by an earlier allow.
    services = [rule("udp", 80, 81, egress=e, version=v) for e in (False, True) for v in (4, 6)]
    allowing = lab.rank(lab.group(*services), "allow", 10, errors.subjects)
    default = lab.rank(lab.group(*any_traffic()), "deny", 1000, errors.subjects)
    blocked += coming(UNREACHABLE, ROUTER)
    check(unrelated + leaving(UNREACHABLE), blocked, allowing, default)
    lab.add_rules(default, *any_traffic(egress=True))
    blocked += leaving(UNREACHABLE)
    check([], unrelated + blocked, default)
    lab.add_rules(allowing, *(rule("icmp", *TOO_BIG[v], version=v) for v in (4, 6)))
    check(unrelated, blocked, allowing)


def test_an_audit_counts_each_error_once_that_its_group_would_drop(lab):
    network = lab.network()
    subject, peer = lab.plug(
        lab.port(network, lab.home, lab.group(*EVERYTHING)),
        lab.port(network, lab.away, **UNFILTERED),
    )

    def denying(*rules):
        return lab.rank(lab.group(*rules), "deny", 1, [subject], provider_mode="audit")

    one_way = denying(rule(remote=BLOCKED[4]))
    both_ways = denying(*(rule(egress=e, remote=ROUTER[4]) for e in (False, True)))
    # This one matches the connection too.
    everything = denying(*EVERYTHING)
    groups = one_way, both_ways, everything
    lab.wait_applied(*groups)
    opener = datagram(subject, peer)
    sent = [error(UNREACHABLE, opener, source=BLOCKED[4])]
    sent += [error(kind, opener, source=ROUTER[4]) for kind in (UNREACHABLE, TOO_BIG)]
    for turn in ([opener], sent):
        assert lab.wire.passing(turn, forget=False) == set(turn)
    wanted = {it["id"]: count for it, count in zip(groups, (1, 2, 4), strict=True)}
    wait_until(lambda: counts(lab.home).items() >= wanted.items(), f"the counts {wanted}")

    lab.api.update("security_group", one_way["id"], provider_mode="enforce")
    lab.wait_applied(one_way)
    for (icmp_type, code), passes in ((UNREACHABLE[4], False), (TOO_BIG[4], True)):
        probe = error({4: (icmp_type, code)}, opener, source=BLOCKED[4])
        lab.expect([opener], forget=False)
        assert bool(lab.wire.passing([probe], forget=False)) == passes
        said = verdict(
            lab, subject, "ingress", BLOCKED[4], "icmp", icmp_type=icmp_type, icmp_code=code
        )
        assert said["reason"] == "deny"
        assert bool(said["unknown"]) == passes
        assert any("unless egress denies it too" in it for it in said["notes"]) == passes


def test_a_deny_of_a_group_holds_for_the_link_local_addresses_of_its_members(lab):
    network, everything, named = lab.network(), lab.group(*EVERYTHING), lab.group()
    [ipv4_only] = lab.api.find("subnet", network_id=network["id"], ip_version=4)
    pair = {"ip_address": "10.9.9.9", "mac_address": FOREIGN_MAC}
    admitting = lab.group(rule(version=6, remote=named), rule("udp", 26, version=6))
    filtered, bare, trusting, near, stranger, forger = lab.plug(
        lab.port(network, lab.home, everything),
        lab.port(network, lab.home, **UNFILTERED),
        lab.port(network, lab.home, admitting),
        lab.port(network, lab.home, everything, named, allowed_address_pairs=[pair]),
        lab.port(network, lab.away, everything),
        lab.port(network, lab.away, **UNFILTERED),
    )
    # The group has a member, and a host follows it, before it becomes a provider group.
    lab.api.update("security_group", named["id"], provider_class="provider")
    request = lab.port(network, lab.away, everything, named)
    [far] = lab.plug(request | {"fixed_ips": [{"subnet_id": ipv4_only["id"]}]})

    def on_link(sender, receiver, protocol=UDP, port=80):
        macs = [it.port["mac_address"] for it in (sender, receiver)]
        packet = frames.Packet(protocol, port, *map(link_local, macs), *macs)
        return Probe(sender, receiver, packet)

    def both_ways(peers, *service):
        ends = itertools.product((filtered, bare), peers)
        return [on_link(*way, *service) for pair in ends for way in (pair, pair[::-1])]

    denied = both_ways((near, far)) + both_ways((near, far), TCP)
    denied.append(on_link(forger, filtered).but(source=link_local(FOREIGN_MAC)))
    spared = [*both_ways([stranger]), on_link(near, trusting, UDP, 26)]
    for kind in (frames.NEIGHBOUR_SOLICITATION, frames.NEIGHBOUR_ADVERTISEMENT):
        spared += both_ways((near, far), ICMPV6, kind)
    never_allowed = [on_link(it, trusting) for it in (near, far)]
    lab.expect(denied + spared, never_allowed)

    rules = [rule(version=6, egress=egress, remote=named) for egress in (False, True)]
    blocking = lab.rank(lab.group(*rules), "deny", 5, [filtered, bare])
    # Neither a pass nor an allow admits more than it did, also after a deny has been looked up.
    early = lab.rank(lab.group(*rules), "pass", 1, [filtered, bare])
    late = lab.rank(lab.group(*rules), "allow", 9, [trusting])
    unrelated = lab.rank(lab.group(rule("tcp", 25, version=6)), "deny", 1, [trusting])
    lab.wait_applied(blocking, early, late, unrelated)
    lab.expect(spared, denied + never_allowed)
    for probe in (on_link(far, filtered), denied[-1], never_allowed[0], spared[1]):
        packet = probe.packet
        said = verdict(lab, probe.receiver, "ingress", packet.source, "udp", port=packet.port)
        wanted = "allowed" if probe in spared else "dropped"
        assert (said["verdict"], said["host"].get("verdict", wanted)) == (wanted, wanted), probe

    # A MAC can change only while its port is not bound.
    unbound = lab.api.create_port(network, [named], device_owner="")
    macs = unbound["mac_address"], "02:00:00:00:00:67"
    old, new = (on_link(forger, filtered).but(source=link_local(it)) for it in macs)
    lab.expect([new], [old])
    lab.api.update("port", unbound["id"], mac_address=macs[1])
    lab.expect([old], [new])
