"""A port's rules in the order of evaluation, with how far its host is."""

import pytest

from networking_fastsg.server import waiting
from networking_fastsg.server.publishing import publisher
from networking_fastsg.server.rpc import host_reads
from networking_fastsg.server.rpc.batching import Batcher
from tests.fixtures.rest import new_project, refusal
from tests.server.in_process.base import statements
from tests.server.in_process.publishing.test_status_confirmation import Host


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch, sent):
    monkeypatch.setattr(waiting, "LONGEST", 0)
    monkeypatch.setattr(host_reads, "_BATCHES", Batcher(host_reads.read_all, spacing=0))


def groups_of(caller, port, *keys):
    reply = caller.request("GET", f"security-group-effective-rules?port_id={port['id']}")
    groups = reply["security_group_effective_rules"]["security_groups"]
    return [tuple(group[key] for key in keys) for group in groups]


def test_an_admin_sees_audits_in_their_place_and_a_project_does_not(admin, tenant):
    deny = {"provider_scope": "cloud", "provider_action": "deny"}
    admin.create_provider_group(name="late", provider_priority=9, **deny)
    audit = admin.create_provider_group(
        name="audit", provider_priority=1, provider_mode="audit", **deny
    )
    rule = admin.create_rule(audit, "tcp", 25)
    port = tenant.create_member(tenant.create_group("own"))
    keys = "name", "provider_mode", "applies_by", "on_host"
    enforced = [
        ("late", "enforce", "scope", "unbound"),
        ("own", "enforce", "attachment", "unbound"),
    ]
    assert groups_of(tenant, port, *keys) == enforced
    assert groups_of(admin, port, *keys) == [("audit", "audit", "scope", "unbound"), *enforced]
    assert groups_of(admin, port, "security_group_rules")[0][0][0]["id"] == rule["id"]
    with refusal(404):
        groups_of(admin.as_project(new_project()), port)


def test_each_group_has_its_own_state_and_more_groups_cost_no_more_queries(admin, tenant, database):
    network, costs = tenant.create_network(), set()
    for count in (2, 6):
        changing, *others = groups = [tenant.create_group(str(n)) for n in range(count)]
        host = Host(admin, f"host{count}", *groups)
        port = host.plug(network, *groups)
        host.catch_up()
        host.report()
        with statements(database) as seen:
            assert set(groups_of(tenant, port, "on_host")) == {("applied",)}
        costs.add(len(seen))

    tenant.create_rule(changing, "tcp", 22)
    applied = {(it["id"], "applied") for it in others}
    for step in (publisher.publish, lambda: host.fetch(f"rules:{changing['id']}"), host.report):
        assert set(groups_of(tenant, port, "id", "on_host")) == {
            (changing["id"], "pending"),
            *applied,
        }
        step()
    assert set(groups_of(tenant, port, "on_host")) == {("applied",)}
    host.report(failing=True)
    assert set(groups_of(tenant, port, "on_host")) == {("failed",)}
    assert len(costs) == 1


def test_an_admin_gets_many_statuses_in_one_request(admin, tenant):
    busy, idle = tenant.create_group(), tenant.create_group()
    host = Host(admin, "host", busy)
    host.plug(tenant.create_network(), busy)
    path = "security-group-statuses?" + "&".join(
        f"security_group_id={it['id']}" for it in (busy, idle)
    )
    for step in (host.catch_up, host.report, lambda: tenant.create_rule(busy, "tcp", 22)):
        step()
        many = admin.request("GET", f"{path}&security_group_id=absent")["security_group_statuses"]
        one_by_one = [tenant.status(it) for it in sorted((busy, idle), key=lambda it: it["id"])]
        assert many == one_by_one
    assert {it["status"] for it in many} == {"applied", "pending"}
    with refusal(403):
        tenant.request("GET", path)
    for query, cause in {
        "": "1 to 50 times",
        "&".join(f"security_group_id={it}" for it in range(51)): "1 to 50 times",
        "id=1": "no such parameter",
        "security_group_id=%FF": "not UTF-8",
        "security_group_id=%F0%9F%98%80": "odd character",
    }.items():
        with refusal(400, cause):
            admin.request("GET", f"security-group-statuses?{query}")
