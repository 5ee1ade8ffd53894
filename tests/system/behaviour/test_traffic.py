"""The records of dropped and audited packets, held against the packets that were sent."""

import json

import pytest

from networking_fastsg.pipeline.flows.tables import RECORD
from networking_fastsg.sandbox import wait_until
from tests.fixtures.quarantines import quarantine
from tests.fixtures.rest import new_project, refusal
from tests.system.behaviour.harness.frames import ICMP, TCP, UDP
from tests.system.behaviour.harness.lab import UNFILTERED, Lab, any_traffic, rule
from tests.system.behaviour.test_connections import datagram
from tests.system.behaviour.test_priorities import EVERYTHING
from tests.system.end_to_end.observing import PATIENCE
from tools.bench import hosts

_WORDS = "verdict", "reason", "direction", "peer", "protocol", "port"


def answered(api, **query):
    """Asks until every host has answered, since a busy one need not."""

    def whole():
        found = api.traffic(**query)
        return not found["silent_hosts"] and found

    return wait_until(whole, f"all hosts to answer {query}", PATIENCE, interval=0.3)


def summary(found):
    """Leaves out what the guests' own kernels send."""
    return {
        tuple(it[key] for key in (*_WORDS, "security_group_id", "rule_id")): it["packets"]
        for it in found["records"]
        if not (it["peer"] or "").startswith(("ff02:", "fe80:"))
    }


def expect(api, wanted, **query):
    seen = []

    def is_as_wanted():
        seen[:] = [answered(api, **query)]
        return summary(seen[0]).items() >= wanted.items()

    try:
        wait_until(is_as_wanted, "the records", PATIENCE, interval=0.3)
    finally:
        assert summary(seen[0]) == wanted
    return seen[0]


def wait_recording(*stations):
    """The flows that record a port come a moment after those that filter it."""
    for station in stations:
        match = f"table={RECORD},reg5={station.compute.ofport(station.vm)}"
        wait_until(lambda it=station, m=match: it.compute.switch.flows(m), "the flows that record")


def scene(lab, *rules):
    network, own = lab.network(), lab.group(*rules)
    subject, peer = lab.plug(
        lab.port(network, lab.home, own), lab.port(network, lab.away, **UNFILTERED)
    )
    lab.wait_applied(own)
    wait_recording(subject)
    return subject, peer


def ranked(lab, action, priority, only, *rules, **settings):
    group = lab.group()
    made = lab.add_rules(group, *rules)
    lab.rank(group, action, priority, only, **settings)
    lab.wait_applied(group)
    return group["id"], *(it["id"] for it in made)


def test_each_drop_is_recorded_with_its_reason_its_group_and_its_rule(lab):
    subject, peer = scene(lab, rule("tcp", 80), rule("tcp", 25), *any_traffic(egress=True))
    there, there6 = peer.addresses()[0], peer.addresses(6)[0]
    listed = lab.address_group(f"{there6}/128", "192.0.2.0/24")
    deny, mail, by_list, _ = ranked(
        lab,
        *("deny", 5, [subject]),
        rule("tcp", 25),
        rule("udp", version=6, egress=True, remote=listed),
        rule("udp", egress=True, remote=listed),
    )
    allowed = [peer.to(subject), subject.to(peer, UDP, 53)]
    dropped = [peer.to(subject, TCP, 25), peer.to(subject, UDP, 7), peer.to(subject, ICMP, 8)]
    dropped += [subject.to(peer, UDP, 53, 6), subject.to(peer, TCP, 443, source="10.9.9.9")]
    for _ in range(3):
        assert lab.wire.passing(allowed + dropped) == set(allowed)

    denied = {
        ("dropped", "deny", "ingress", there, "tcp", 25, deny, mail): 3,
        ("dropped", "deny", "egress", there6, "udp", 53, deny, by_list): 3,
    }
    others = {
        ("dropped", "no-rule", "ingress", there, "udp", 7, None, None): 3,
        ("dropped", "no-rule", "ingress", there, "icmp", 8, None, None): 3,
        ("dropped", "anti-spoofing", "egress", there, "tcp", 443, None, None): 3,
    }
    found = expect(lab.api, denied | others, port_id=subject.id)
    assert (found["unrecorded"], found["omitted"]) == (0, 0)
    assert {(it["port_id"], it["project_id"]) for it in found["records"]} == {
        (subject.id, lab.api.project)
    }
    assert all(found["since"] <= it["first_seen"] <= it["last_seen"] for it in found["records"])
    expect(lab.api, denied, security_group_id=deny)

    limited = answered(lab.api, security_group_id=deny, limit=1)
    assert (len(limited["records"]), limited["omitted"]) == (1, 1)
    [whole] = answered(lab.api, security_group_id=deny, by="project")["records"]
    assert (whole["packets"], whole["project_id"], whole["peer"]) == (6, lab.api.project, None)
    wait_until(
        lambda: not answered(lab.api, security_group_id=deny, since="1s")["records"],
        "the records to be older than a second",
    )


def test_a_dropped_reply_is_recorded_as_its_connection(lab):
    subject, peer = scene(lab, *any_traffic(egress=True))
    opener = datagram(subject, peer, 53)
    lab.expect([opener], forget=False)
    lab.expect([opener.reply()], forget=False)
    deny, its = ranked(lab, "deny", 5, [subject], rule("udp", 53, egress=True))
    assert not lab.wire.passing([opener.reply()], forget=False)
    wanted = {("dropped", "deny", "egress", peer.addresses()[0], "udp", 53, deny, its): 1}
    expect(lab.api, wanted, port_id=subject.id)


def test_a_quarantine_records_what_it_drops(lab):
    network, own = lab.network(), lab.group(*EVERYTHING)
    subject, near, far = lab.plug(
        *(lab.port(network, it, own) for it in (lab.home, lab.home, lab.away))
    )
    held = quarantine(lab.api, subject)
    try:
        lab.wait_applied(held)
        probes = [subject.to(far, TCP, 22), far.to(subject, TCP, 23)]
        assert not lab.wire.copies(probes, [(near, far), (far, near)])

        def ports():
            found = answered(lab.api, security_group_id=held["id"])["records"]
            return {(it["direction"], it["port"], it["reason"]) for it in found if it["port"]}

        wanted = {("egress", 22, "deny"), ("ingress", 23, "deny")}
        wait_until(lambda: ports() >= wanted, "the quarantine's records")
    finally:
        lab.api.update("security_group", held["id"], provider_ports=[])


def test_an_audit_names_whom_it_would_hurt_and_only_to_an_admin(lab):
    subject, peer = scene(lab, rule("tcp", 25), rule("tcp", 80), *any_traffic(egress=True))
    there, audit = peer.addresses()[0], {"provider_mode": "audit"}
    would_deny, inward, outward = ranked(
        lab, "deny", 1, [subject], rule("tcp", 25), rule("udp", 53, egress=True), **audit
    )
    accepted, web = ranked(lab, "allow", 2, [subject], rule("tcp", 80), **audit)
    # This group belongs to the operator, and does not apply to the project as a whole.
    hidden = lab.cloud.api.create_group(
        provider_class="provider",
        provider_action="deny",
        provider_priority=3,
        provider_scope="ports",
        provider_ports=[subject.id],
    )
    try:
        secret = lab.cloud.api.create_rule(hidden, "tcp", 23)
        lab.wait_applied(hidden)
        passing = [peer.to(subject, TCP, 25), peer.to(subject), subject.to(peer, UDP, 53)]
        assert lab.wire.passing([*passing, peer.to(subject, TCP, 23)]) == set(passing)

        hurt = {
            ("audited", "rule", "ingress", there, "tcp", 25, would_deny, inward): 1,
            ("audited", "rule", "egress", there, "udp", 53, would_deny, outward): 1,
        }
        seen = {("audited", "rule", "ingress", there, "tcp", 80, accepted, web): 1}
        drop = "dropped", "deny", "ingress", there, "tcp", 23
        expect(lab.api, hurt, security_group_id=would_deny)
        expect(lab.api, seen, security_group_id=accepted)
        expect(lab.api, hurt | seen | {(*drop, hidden["id"], secret["id"]): 1}, port_id=subject.id)

        tenant = lab.api.as_project(lab.api.project)
        is_readable = bool(tenant.find("security_group", id=hidden["id"]))
        named = (hidden["id"], secret["id"]) if is_readable else (None, None)
        expect(tenant, {(*drop, *named): 1}, port_id=subject.id)
        with refusal(404):
            tenant.traffic(security_group_id=would_deny)
        stranger = lab.api.as_project(new_project())
        for query in ({"port_id": subject.id}, {"security_group_id": hidden["id"]}):
            with refusal(404):
                stranger.traffic(**query)
    finally:
        lab.cloud.api.update("security_group", hidden["id"], provider_scope="none")


def test_a_flood_is_counted_and_hides_nothing_of_another_project(cloud, lab):
    def flows():
        return len(lab.home.switch.appctl("dpctl/dump-flows").splitlines())

    def meters():
        return lab.home.switch.ofctl("dump-meters", "br-int").count("meter=")

    noisy = Lab(cloud)
    try:
        (target, scanner), (subject, peer) = scene(noisy), scene(lab)
        scan, before = [scanner.to(target, TCP, port) for port in range(1, 1501)], flows()
        for number, start in enumerate(range(0, len(scan), 300)):
            assert not noisy.wire.passing(scan[start : start + 300], forget=False)
            assert not lab.wire.passing([peer.to(subject, TCP, 1 + number)], forget=False)
        assert flows() < before + 100

        drop = "dropped", "no-rule", "ingress", peer.addresses()[0], "tcp"
        quiet = expect(
            lab.api, {(*drop, n, None, None): 1 for n in range(1, 6)}, port_id=subject.id
        )
        assert quiet["unrecorded"] == 0

        def accounted():
            found = answered(noisy.api, port_id=target.id, by="peer")
            recorded = sum(summary(found).values())
            return recorded + found["unrecorded"] >= len(scan) and (recorded, found["unrecorded"])

        recorded, unrecorded = wait_until(accounted, "every packet to be counted", PATIENCE)
        assert recorded >= 100
        assert recorded + unrecorded == len(scan)
    finally:
        noisy.close()
    with_lab = meters()
    lab.unplug(subject)
    wait_until(lambda: meters() < with_lab, "the meters of a project without ports to go")


def test_a_question_about_a_group_reaches_more_hosts_than_are_asked_at_once(cloud, lab):
    group = lab.rank(lab.group(rule("tcp", 25)), "deny", 1, provider_mode="audit")
    with hosts.simulated(cloud.broker, 40, group["id"], {}) as fleet:
        wanted = {f"port on {host.name}" for host in fleet.hosts}

        def ports():
            return {
                it["port_id"] for it in lab.api.traffic(security_group_id=group["id"])["records"]
            }

        wait_until(lambda: ports() == wanted, "a record of each host", PATIENCE)
    gone = lab.api.traffic(security_group_id=group["id"])
    assert (gone["records"], gone["silent_hosts"]) == ([], 40)


@pytest.mark.long
def test_records_say_what_a_silent_or_restarted_agent_has_cost(lab, tmp_path):
    subject, peer = scene(lab, rule("tcp", 80))
    agent, log = lab.home.agent, tmp_path / "traffic.jsonl"
    drop = "dropped", "no-rule", "ingress", peer.addresses()[0], "tcp"
    allowed = peer.to(subject)

    def knock(port):
        assert lab.wire.passing([allowed, peer.to(subject, TCP, port)]) == {allowed}

    def recorded(port):
        found = answered(lab.api, port_id=subject.id)
        return (*drop, port, None, None) in summary(found) and found

    knock(1)
    first = expect(lab.api, {(*drop, 1, None, None): 1}, port_id=subject.id)
    with agent.paused():
        knock(2)
        silent = lab.api.traffic(port_id=subject.id)
        assert (silent["records"], silent["silent_hosts"], silent["since"]) == ([], 1, None)
        assert silent["causes"]
    expect(lab.api, {(*drop, n, None, None): 1 for n in (1, 2)}, port_id=subject.id)

    settings = agent.settings
    try:
        agent.kill()
        knock(3)
        log.parent.chmod(0o777)
        agent.settings = {**settings, "fastsg": {"traffic_log": log}}
        agent.start()
        # Until the agent has the port's rules again, a drop's reason is "pending".
        wait_until(lambda: knock(5) or recorded(5), "the agent to name a reason", PATIENCE)
        knock(4)
        again = wait_until(lambda: recorded(4), "the record", PATIENCE, interval=0.3)
        assert {key[5]: packets for key, packets in summary(again).items() if key[5] != 5} == {4: 1}
        assert again["since"] > first["records"][0]["last_seen"]

        def logged():
            lines = map(json.loads, log.read_text().splitlines() if log.exists() else ())
            return [it for it in lines if it["port"] == 4]

        [line] = wait_until(logged, "the record in the file")
        [record] = (it for it in again["records"] if it["port"] == 4)
        times = dict.fromkeys(("first_seen", "last_seen"))
        assert line | times == record | times | {"host": lab.home.host}
    finally:
        agent.settings = settings


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({}, "give either it or security_group_id"),
        ({"port_id": "x", "security_group_id": "y"}, "give either"),
        ({"port_id": "x", "since": "yesterday"}, "not a duration"),
        ({"port_id": "x", "since": "2999-01-01T00:00:00Z"}, "in the future"),
        ({"port_id": "x", "since": "0001-01-01T00:00:00+10:00"}, "since"),
        ({"port_id": "x", "limit": "0"}, "from 1 to 1000"),
        ({"port_id": "x", "limit": "9" * 3000}, "limit"),
        ({"port_id": "x", "by": "colour"}, "one of port, peer, project"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(cloud, query, cause):
    with refusal(400, cause):
        cloud.api.traffic(**query)
