"""What the verdict and the list of hosts say, to whom, and at what cost."""

import datetime
import ipaddress
import json
import random
import uuid

import pytest
from neutron_lib import constants
from oslo_utils import timeutils

from networking_fastsg.model import limits
from networking_fastsg.model.health import Health
from networking_fastsg.server.compat import models
from networking_fastsg.server.diagnosis import reports
from networking_fastsg.server.publishing import publisher
from tests.neutron_suites.publishing import addresses, load_addresses
from tests.neutron_suites.test_shortcut_counts import rows_read
from tests.neutron_suites.test_status_confirmation import Host, no_waiting  # noqa: F401
from tests.server.rest import new_project, refusal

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
def test_the_verdict_says_when_a_reply_needs_its_own_rule(admin, stateful):
    def has_note():
        notes = admin.verdict(port["id"], **HTTPS)["notes"]
        return any("a reply needs its own rule" in it for it in notes)

    group = admin.create_group(stateful=stateful)
    admin.create_rule(group, "tcp", 443)
    port = admin.create_member(group)
    assert has_note() != stateful
    ranked = admin.create_provider_group(
        provider_scope="cloud", provider_priority=1, stateful=False
    )
    admin.create_rule(ranked, "tcp", 443)
    assert not has_note()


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
    add_agents(database, ["b-released"])
    reports.note("b-released")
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
    assert list(hosts) == ["a-stock", "b-released", *names]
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
        "b-released",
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
