"""Which rules have matched, held against the packets that were sent."""

import ipaddress
import itertools
import random

import pytest

from networking_fastsg.sandbox import wait_until
from tests.fixtures.rest import new_project, refusal
from tests.system.behaviour.harness.frames import TCP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.end_to_end.observing import PATIENCE, queries_to

_MARKER_PORTS = itertools.count(100)


def used(api, *groups):
    rules = (it for group in groups for it in api.usage(group)["rules"])
    return {it["id"] for it in rules if it["last_matched_at"]}


def wait_reported(lab, stations, peer):
    """A host reports in order, so once a last, new rule shows, every earlier match does."""
    port = next(_MARKER_PORTS)
    markers = [lab.rank(lab.group(rule("udp", port)), "allow", 0, [it]) for it in stations]
    lab.wait_applied(*markers)
    lab.expect([peer.to(it, UDP, port) for it in stations])
    wait_until(lambda: all(used(lab.api, it) for it in markers), "the reports", 60, interval=0.5)


def test_a_rule_counts_only_if_it_matched_with_its_peer(cloud, lab):
    network, friends, strangers = lab.network(), lab.group(), lab.group()
    own, outgoing = lab.group(), lab.group(*any_traffic(egress=True))
    web, _, by_friends, _, _ = lab.add_rules(
        own,
        *(rule("tcp", port) for port in (80, 81)),
        rule("tcp", 22, remote=friends),
        rule("tcp", 22, remote=strangers),
        rule("tcp", 23, remote=strangers),
    )
    subject, peer = lab.plug(
        lab.port(network, lab.home, own), lab.port(network, lab.away, friends, outgoing)
    )
    probes = [peer.to(subject, TCP, port) for port in (80, 22, 23)]
    lab.expect(probes[:2], probes[2:])
    wait_reported(lab, [subject], peer)
    assert used(lab.api, own) == {web["id"], by_friends["id"]}
    found = lab.api.as_project(lab.api.project).usage(own)
    assert (len(found["rules"]), found["unsure"]) == (5, False)
    assert all(found["since"] <= (it["last_matched_at"] or "9") for it in found["rules"])
    with refusal(404):
        lab.api.as_project(new_project()).usage(own)

    with queries_to(cloud) as queries:
        lab.expect(probes[:2])
        wait_reported(lab, [subject], peer)
    writes = [it for it in queries if "fastsg_rule_uses" in it and "SELECT" not in it]
    assert writes
    assert not [it for it in writes if web["id"][:8] in it]


@pytest.mark.long
def test_deleting_the_unused_rules_changes_no_verdict(lab):
    chance, network = random.Random(24), lab.network()
    groups = lab.groups(3)
    stations = lab.plug(
        *(
            lab.port(network, host, *chance.sample(groups, 2))
            for host in (lab.home, lab.away, lab.home, lab.away)
        ),
        lab.port(network, lab.away, **UNFILTERED),
    )
    *filtered, outsider = stations
    listed = lab.address_group(
        *(str(ipaddress.ip_network(it.addresses(v)[0])) for it in stations[::2] for v in (4, 6))
    )

    def rules(count, widest, remote_groups=()):
        made = {}
        for _ in range(count):
            version, low = chance.choice((4, 6)), chance.randrange(1, 8)
            peer = chance.choice(stations).addresses(version)[0]
            fields = rule(
                chance.choice(("tcp", "udp")),
                low,
                low + chance.randrange(widest),
                egress=chance.random() < 0.5,
                version=version,
                remote=chance.choice([None, None, peer, listed, *remote_groups]),
            )
            made[str(fields)] = fields
        return made.values()

    for group in groups:
        lab.add_rules(group, *rules(25, 6, groups))
    everything = list(groups)
    for priority, action in enumerate(("pass", "allow", "deny", "allow"), start=1):
        everything.append(lab.group(*rules(8, 2)))
        lab.rank(everything[-1], action, priority)
    lab.wait_applied(*everything)

    probes = {
        one.to(other, chance.choice((TCP, UDP)), chance.randrange(1, 10), chance.choice((4, 6)))
        for one, other in (chance.sample(stations, 2) for _ in range(150))
    }
    passing = lab.expect_reference(probes)
    assert 20 < len(passing) < len(probes) - 20
    wait_reported(lab, filtered[:2], outsider)

    unused = [
        it["id"]
        for group in everything
        for it in lab.api.usage(group)["rules"]
        if not it["last_matched_at"]
    ]
    assert len(unused) > 15
    for rule_id in unused:
        lab.api.delete("security_group_rule", rule_id)
    lab.wait_applied(*everything)
    assert lab.wire.passing(probes) == passing


@pytest.mark.long
def test_a_match_outlasts_the_agent_and_a_silent_host_leaves_it_unsure(cloud, lab):
    network, own = lab.network(), lab.group()
    early, late, _ = lab.add_rules(own, *(rule("tcp", port) for port in (1, 2, 3)))
    subject, peer = lab.plug(
        lab.port(network, lab.home, own), lab.port(network, lab.away, **UNFILTERED)
    )
    lab.expect([peer.to(subject, TCP, 1)])
    lab.home.agent.kill()
    try:
        assert lab.wire.passing([peer.to(subject, TCP, 2)])
        silence = "UPDATE agents SET heartbeat_timestamp = '2020-01-01' WHERE host = %s"
        cloud.database.sql(silence, lab.home.host)
        found = lab.api.usage(own)
        assert (found["unsure"], found["causes"]) == (True, ["A host's agent is down or cut off"])
    finally:
        lab.home.agent.start()
    wait_until(lambda: used(lab.api, own) == {early["id"], late["id"]}, "both matches", PATIENCE)
    wait_until(lambda: not lab.api.usage(own)["unsure"], "the host to be heard", PATIENCE)
