"""What the verdict and the list of hosts say, to whom, and at what cost."""

import datetime
import ipaddress
import json
import random
import types
import uuid

import pytest
from neutron_lib import constants
from oslo_config import cfg
from oslo_utils import timeutils

from networking_fastsg.model import limits
from networking_fastsg.model.health import Health, HostAnswer
from networking_fastsg.server import waiting
from networking_fastsg.server.compat import models
from networking_fastsg.server.diagnosis import host_queries, reports
from networking_fastsg.server.publishing import notifier, publisher
from networking_fastsg.server.status import applied
from tests.fixtures.rest import new_project, refusal
from tests.server.in_process.compat.test_shortcut_counts import rows_read
from tests.server.in_process.publishing.driver import addresses, load_addresses
from tests.server.in_process.publishing.test_status_confirmation import Host, no_waiting  # noqa: F401

HTTPS = {"direction": "ingress", "peer": "192.0.2.7", "protocol": "tcp", "port": 443}
HEALTH = Health("9.9", False, 70, 50, 100, 0, 0, [])._asdict()


def test_a_tenant_learns_the_verdict_and_only_the_rules_that_it_can_read(admin, tenant):
    own, hidden = tenant.create_group(), admin.create_group()
    secret = admin.create("address_group", addresses=["192.0.2.0/29"])
    port = tenant.create_member(own)
    admin.update("port", port["id"], **{"binding:host_id": "secret-host"})
    admin.set_groups(port, [own, hidden])
    scope = {"provider_scope": "ports", "provider_ports": [port["id"]], "provider_action": "deny"}
    audit, deny = (
        admin.create_provider_group(provider_priority=priority, provider_mode=mode, **scope)
        for priority, mode in ((1, "audit"), (2, "enforce"))
    )
    admin.create_rule(audit)
    denying = admin.create_rule(deny, "tcp", 25, remote_address_group_id=secret["id"])
    unread, _ = (admin.create_rule(hidden, "tcp", number) for number in (443, 445))
    read = tenant.create_rule(own, "tcp", 443)
    secrets = ("secret-host", "192.0.2.0/29", audit["id"], hidden["id"], "member")

    for number, verdict, reason, rules in (
        (443, "allowed", "rule", [read]),
        (445, "allowed", "rule", []),
        (25, "dropped", "deny", [denying]),
        (446, "dropped", "no-rule", []),
    ):
        answer = tenant.verdict(port["id"], **HTTPS | {"port": number})
        assert (answer["verdict"], answer["reason"]) == (verdict, reason)
        found = [(it["id"], it["security_group_id"]) for it in answer["rules"]]
        assert found == [(it["id"], it["security_group_id"]) for it in rules]
        assert [it for it in secrets if it in json.dumps(answer)] == []
    assert [(it["id"], it["differs_in"]) for it in answer["near_misses"]] == [
        (read["id"], ["port"])
    ]

    assert {it["id"] for it in admin.verdict(port["id"], **HTTPS)["rules"]} == {
        read["id"],
        unread["id"],
    }
    whole = admin.verdict(port["id"], **HTTPS | {"port": 25})
    assert (whole["host"]["name"], whole["host"]["answer"]) == ("secret-host", "silent")
    assert whole["rules"][0]["member_address"] == "192.0.2.0/29"
    assert "would be denied by rule" in whole["notes"][0]


@pytest.mark.parametrize("new_policy_defaults", [True, False])
def test_to_anyone_else_the_port_is_not_found_even_on_their_network(admin, tenant):
    owner = tenant.as_project(new_project())
    network, group = owner.create_network(), owner.create_group()
    admin.share("network", network, tenant.project)
    port = tenant.create_port(network, [])
    assert owner.show("port", port["id"])
    assert tenant.as_project(tenant.project, ["reader"]).verdict(port["id"], **HTTPS)
    for caller, port_id in ((owner, port["id"]), (tenant, str(uuid.uuid4()))):
        with refusal(404, f"Port {port_id} could not be found"):
            caller.verdict(port_id, **HTTPS)
    with refusal(404, "Port"):
        owner.request("GET", f"security-groups/{group['id']}/status?port_id={port['id']}")
    with refusal(403):
        tenant.hosts()


def test_a_bad_parameter_is_named(tenant):
    port = tenant.create_member()
    for name, change in (
        *((name, {name: ""}) for name in HTTPS),
        *((name, {name: "x"}) for name in (*HTTPS, "address", "mac", "peer_mac", "colour")),
        ("port", {"port": 65536}),
        ("port", {"port": [1, 2]}),
        ("port", {"protocol": "icmp"}),
        ("peer", {"peer": "192.0.2.0/24"}),
        ("icmp_type", {"icmp_type": 8}),
        ("icmp_code", {"protocol": "icmp", "port": "", "icmp_code": 256}),
        ("address", {"address": "::1"}),
    ):
        with refusal(400, f"Invalid value for {name}:"):
            tenant.verdict(port["id"], **HTTPS | change)
    with refusal(400, "port_id: it is required"):
        tenant.verdict("", **HTTPS)


def test_the_nearest_misses_differ_in_one_thing_and_least_in_port(tenant):
    group = tenant.create_group()
    elsewhere = {"remote_ip_prefix": "198.51.100.0/24"}
    peer = tenant.create_rule(group, "tcp", 443, remote_group_id=group["id"])
    near, far = (tenant.create_rule(group, "tcp", number) for number in (444, 80))
    tenant.create_rule(group, "udp", 443)
    tenant.create_rule(group, "tcp", 442, **elsewhere)
    answer = tenant.verdict(tenant.create_member(group)["id"], **HTTPS)
    assert [(it["id"], *it["differs_in"]) for it in answer["near_misses"]] == [
        (peer["id"], "peer"),
        (near["id"], "port"),
        (far["id"], "port"),
    ]
    assert answer["host"] == {"answer": "silent", "cause": "The port is not bound to a host"}


@pytest.mark.parametrize("stateful", [True, False])
def test_the_verdict_says_when_a_reply_needs_its_own_rule(admin, tenant, stateful):
    """Also beside a group that the caller cannot read."""

    def has_note():
        notes = tenant.verdict(port["id"], **HTTPS)["notes"]
        return any("a reply needs its own rule" in it for it in notes)

    group = tenant.create_group(stateful=stateful)
    tenant.create_rule(group, "tcp", 443)
    port = tenant.create_member(group)
    assert has_note() != stateful
    admin.set_groups(port, [group, admin.create_group(stateful=stateful)])
    assert has_note() != stateful
    ranked = admin.create_provider_group(
        provider_scope="cloud", provider_priority=1, stateful=False
    )
    admin.create_rule(ranked, "tcp", 443)
    assert not has_note()


def test_names_and_descriptions_are_given_as_far_as_the_caller_may_read_them(admin, tenant):
    own, friends = tenant.create_group(name="web\x1b[2J"), tenant.create_group(name="friends")
    hidden, remote = (admin.create_group(name=it) for it in ("secret-1", "secret-2"))
    base = admin.create_provider_group(provider_scope="cloud", name="base")
    admin.create_rule(base, "tcp", 444, remote_group_id=remote["id"])
    admin.create_rule(hidden, "tcp", 443, description="secret-3")
    tenant.create_rule(own, "tcp", 443, description="for all")
    tenant.create_rule(own, "tcp", 444, remote_group_id=friends["id"], description="for friends")
    port = tenant.create_member()
    admin.set_groups(port, [own, hidden])

    def labels(rules):
        return {(it["security_group_name"], it["description"]) for it in rules}

    allowed, dropped = (tenant.verdict(port["id"], **HTTPS | {"port": it}) for it in (443, 444))
    assert labels(allowed["rules"]) == {(own["name"], "for all")}
    assert labels(dropped["near_misses"]) > {(own["name"], "for friends"), ("base", "")}
    assert dropped["security_group_names"] == {it["id"]: it["name"] for it in (own, friends, base)}
    assert "secret" not in json.dumps([allowed, dropped])
    assert ("secret-1", "secret-3") in labels(admin.verdict(port["id"], **HTTPS)["rules"])


@pytest.fixture
def host(database, monkeypatch):
    """A live fastsg host that gives `answer`, and notes what it was asked."""
    host = types.SimpleNamespace(name="compute", answer=HostAnswer("allowed", "rule"), asked=[])

    def call(_self, _host, question):
        host.asked.append(question["packet"])
        return host.answer._asdict()

    add_agents(database, [host.name])
    reports.note(host.name, HEALTH)
    reports.write()
    monkeypatch.setattr(host_queries.HostQuerier, "_call", call)
    monkeypatch.setattr(host_queries, "_LONGEST_WAIT", 60)
    return host


def bound(admin, host_name, *groups, **fields):
    return admin.create_port(admin.create_network("10.0.0.0/24"), groups, host_name, **fields)


def test_what_the_question_leaves_open_is_not_known_and_no_host_agrees_with_it(admin, host):
    group, routers = admin.create_group(), admin.create_group()
    anyone = {"ip_address": "0.0.0.0/0", "mac_address": "fa:16:3e:00:00:07"}
    admin.create_member(routers, allowed_address_pairs=[anyone])
    for number in (443, 444):
        admin.create_rule(group, "tcp", number, remote_group_id=routers["id"])
    admin.create_rule(group, "tcp", 444)
    admin.create_rule(group, "icmp")
    port = bound(admin, host.name, group)
    icmp, dhcp = {"protocol": "icmp", "port": ""}, {"protocol": "udp", "port": 68}

    def check(question, unknown):
        host.asked.clear()
        answer = admin.verdict(port["id"], **HTTPS | question)
        assert [unknown in it for it in answer["unknown"]] == [True] * bool(unknown), question
        assert (answer["host"]["answer"] == "silent") == bool(unknown) == (not host.asked)

    for question, unknown in (
        ({}, "peer's MAC"),
        ({"peer_mac": anyone["mac_address"]}, ""),
        ({"port": 444}, ""),
        ({"port": 445}, ""),
        (dhcp, "source port"),
        (dhcp | {"source_port": 67}, ""),
        (icmp, ""),
        (icmp | {"icmp_type": 0}, "opens no connection"),
        (icmp | {"icmp_type": 1, "peer": "fd00::1"}, "opens no connection"),
        ({"protocol": 51, "port": "", "peer": "fd00::1"}, "IPv6 header"),
    ):
        check(question, unknown)
    admin.update("security_group", routers["id"], provider_class="provider")
    deny = {"provider_scope": "cloud", "provider_priority": 1, "provider_action": "deny"}
    cfg.CONF.set_override("allow_scope_with_stock_agents", True, "fastsg")
    admin.create_rule(admin.create_provider_group(**deny), remote_group_id=routers["id"])
    check({"port": 444}, "peer's MAC")


def test_the_host_is_asked_about_the_same_packet_and_its_doubt_is_no_answer(admin, host):
    port = bound(admin, host.name, admin.create_group())
    question = HTTPS | {"direction": "egress"}
    assert admin.verdict(port["id"], **question)["host"]["answer"] == "same"
    own = port["fixed_ips"][0]["ip_address"], port["mac_address"]
    assert [(it["address"], it["mac"]) for it in host.asked] == [own]
    host.answer = HostAnswer("undecided", "inherited")
    said = admin.verdict(port["id"], **question)["host"]
    assert (said["answer"], said["reason"]) == ("silent", "inherited")


def test_a_disabled_port_passes_nothing(admin, host):
    port = bound(admin, host.name, admin.create_group(), admin_state_up=False)
    answer = admin.verdict(port["id"], **HTTPS | {"direction": "egress"})
    assert (answer["verdict"], answer["reason"], answer["rules"]) == ("dropped", "disabled", [])
    assert answer["host"]["answer"] == "different"


def test_a_port_that_fastsg_does_not_filter_has_no_known_verdict(admin, database, host):
    add_agents(database, ["stock"], extensions=[])
    for name, kind in (("stock", "normal"), ("no-agent", "normal"), (host.name, "baremetal")):
        port = bound(admin, name, **{"binding:vnic_type": kind})
        answer = admin.verdict(port["id"], **HTTPS)
        assert "fastsg does not filter this port" in answer["unknown"][0]
        assert answer["host"]["answer"] == "silent"


def test_a_tenant_that_keeps_asking_is_answered_without_waiting(admin, tenant, host, monkeypatch):
    """Only a sleep, or a question to the host, moves the clock."""
    clock, prompts = types.SimpleNamespace(now=0.0), []

    def sleep(seconds):
        clock.now += seconds

    def slow_answer(*_):
        sleep(0.9)
        return host.answer

    group = tenant.create_group()
    port = Host(admin, host.name, group).plug(tenant.create_network(), group)
    monkeypatch.setattr(applied, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    applied.time.sleep = lambda _: sleep(0.5)
    monkeypatch.setattr(applied, "_LONGEST_WAIT", 1)
    monkeypatch.setattr(applied, "_prompted_at", {})
    monkeypatch.setattr(notifier, "prompt", prompts.extend)
    monkeypatch.setattr(host_queries.HostQuerier, "ask", slow_answer)
    tenant.create_rule(group, "tcp", 443)
    publisher.publish()

    monkeypatch.setattr(waiting, "FOR_HOSTS", waiting.Allowance(lambda: clock.now))
    assert {tenant.status(group)["status"] for _ in range(20)} == {"pending"}
    assert (clock.now, len(prompts)) == (2, 6)
    monkeypatch.setattr(waiting, "FOR_HOSTS", waiting.Allowance(lambda: clock.now))
    answers = [tenant.verdict(port["id"], **HTTPS)["host"]["answer"] for _ in range(10)]
    assert answers == ["same"] * 2 + ["silent"] * 8


def test_a_group_past_the_ports_lookups_allows_nothing(tenant, monkeypatch):
    groups = sorted((tenant.create_group() for _ in range(2)), key=lambda it: it["id"])
    tenant.create_rule(groups[1], "tcp", 443)
    port = tenant.create_member(*groups)
    monkeypatch.setattr(limits, "MAX_LOOKUPS_PER_PORT", limits.group_lookups(0))
    assert tenant.verdict(port["id"], **HTTPS)["reason"] == "lookup-limit"


@pytest.mark.parametrize("start", ["10.0.0.0", "fd00:0:1::", "::ffff:0:0"])
def test_any_pair_or_listed_prefix_that_has_the_peer_is_found(admin, start):
    rng, first = random.Random(start), ipaddress.ip_address(start)
    bits, ethertype = first.max_prefixlen, f"IPv{first.version}"

    def some_address():
        return first + rng.getrandbits(rng.choice([3, 9, 18]))

    group, members = admin.create_group(), admin.create_group()
    listed = admin.create("address_group", addresses=[])
    admin.create_rule(group, "tcp", 1, remote_group_id=members["id"], ethertype=ethertype)
    admin.create_rule(group, "tcp", 2, remote_address_group_id=listed["id"], ethertype=ethertype)
    port, member, outcomes = admin.create_member(group), admin.create_member(members), set()
    for length in (bits, bits - 2, bits - 9, bits - 17, 9):
        cidr = f"{some_address()}/{length}"
        admin.update("port", member["id"], allowed_address_pairs=[{"ip_address": cidr}])
        [stored] = admin.change_addresses("add", listed, cidr)["addresses"]
        for peer in (cidr.partition("/")[0], some_address()):
            inside = ipaddress.ip_address(peer) in ipaddress.ip_network(cidr, strict=False)
            outcomes.add(inside)
            for number in (1, 2):
                answer = admin.verdict(port["id"], **HTTPS | {"peer": peer, "port": number})
                assert (answer["verdict"] == "allowed") == inside, (cidr, peer, number)
        admin.change_addresses("remove", listed, stored)
    assert outcomes == {True, False}


def test_a_verdict_reads_no_more_for_many_members_and_addresses(admin, database):
    def cost():
        with rows_read(database) as counts:
            assert len(admin.verdict(port["id"], **HTTPS)["rules"]) == 2
        return len(counts), sum(counts)

    group, network = admin.create_group(), admin.create_network("192.0.2.0/24")
    listed = admin.create("address_group", addresses=["192.0.2.0/24"])
    admin.create_rule(group, remote_group_id=group["id"])
    admin.create_rule(group, remote_address_group_id=listed["id"])
    port = admin.create_port(network, [group], fixed_ips=[{"ip_address": HTTPS["peer"]}])
    cost()
    few = cost()
    load_addresses(listed, addresses(2_000))
    pairs = [{"ip_address": "198.51.100.0/24"}]
    for _ in range(12):
        admin.create_port(network, [group], allowed_address_pairs=pairs)
    assert cost() == few


def add_agents(database, names, extensions=("fastsg",), age=0):
    now = timeutils.utcnow() - datetime.timedelta(seconds=age)
    common = {
        **dict.fromkeys(("created_at", "started_at", "heartbeat_timestamp"), now),
        **{"agent_type": constants.AGENT_TYPE_OVS, "binary": "agent", "topic": "N/A"},
        "configurations": json.dumps({"extensions": extensions}),
    }
    rows = [common | {"id": str(uuid.uuid4()), "host": name} for name in names]
    with database.begin() as db:
        db.execute(models.Agent.__table__.insert(), rows)


def test_a_thousand_hosts_take_as_many_queries_as_two_and_come_in_pages(admin, database):
    def queries():
        with rows_read(database) as counts:
            admin.hosts()
        return len(counts)

    add_agents(database, ["a-stock"], extensions=[], age=3_600)
    add_agents(database, ["b-unreadable"])
    reports.note("b-unreadable", "no report")
    reports.write()
    few = queries()
    names = [f"host{number:04}" for number in range(1_000)]
    add_agents(database, names)
    for _ in range(2):
        for name in names:
            reports.note(name, HEALTH)
        reports.write()
    assert queries() == few

    hosts = admin.hosts()
    assert list(hosts) == ["a-stock", "b-unreadable", *names]
    shown = [
        [it[key] for key in ("driver", "alive", "version", "flows", "lag")] for it in hosts.values()
    ]
    assert shown[:3] == [
        ["stock", False, None, None, None],
        ["fastsg", True, None, None, 0],
        ["fastsg", True, "9.9", 70, 0],
    ]
    page = admin.request("GET", "security-group-hosts?limit=2&marker=host0001&fields=driver")
    assert page["security_group_hosts"] == [{"driver": "fastsg"}] * 2
    assert "marker=host0003" in page["security_group_hosts_links"][0]["href"]
    assert list(admin.hosts(limit=2, marker=names[1], page_reverse=True)) == [
        "b-unreadable",
        names[0],
    ]
    assert list(admin.hosts(host=[names[5], "nobody"])) == [names[5]]
    with refusal(400, "[Ll]imit"):
        admin.hosts(limit=-1)


def test_a_host_lags_from_its_last_check_in_step_until_it_has_caught_up(admin, tenant, request):
    def after(seconds, **said):
        timeutils.advance_time_seconds(seconds)
        if said:
            reports.note(host.host, HEALTH | said)
            reports.write()
        state = admin.hosts()[host.host]
        return state["last_check_age"], state["lag"]

    def on_its_host():
        path = f"security-groups/{group['id']}/status?port_id={port['id']}"
        return tenant.request("GET", path)["security_group_status"]["port_host"]

    timeutils.set_time_override()
    request.addfinalizer(timeutils.clear_time_override)
    group = tenant.create_group()
    host = Host(admin, "compute", group)
    port = host.plug(tenant.create_network(), group)
    host.catch_up()
    host.report()
    assert (after(0, behind=False), after(5), on_its_host()) == ((0, 0), (5, 0), "applied")
    tenant.create_rule(group, "tcp", 1)
    publisher.publish()
    assert (after(5), on_its_host()) == ((10, 10), "pending")
    assert after(5, behind=True) == (0, 15)
    host.catch_up()
    host.report()
    assert (after(5, behind=False), on_its_host()) == ((0, 0), "applied")
