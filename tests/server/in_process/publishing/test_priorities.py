"""What hosts are told of ranked groups, and which hosts stand in the way of one."""

import pytest
import sqlalchemy as sa
from neutron.objects.network import NetworkDhcpAgentBinding
from neutron_lib.constants import AGENT_TYPE_DHCP
from neutron_lib.context import get_admin_context
from neutron_lib.plugins import directory

from networking_fastsg.model import scopes
from networking_fastsg.model.addresses import link_local_entry, parse_mac, server_entry
from networking_fastsg.model.previous_release import RANKS, SCOPES
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.compat.rest import dhcp_device_id
from networking_fastsg.server.entries import sources
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.publishing import failed_sources, periodic_jobs, publisher
from networking_fastsg.server.upgrade_checks import priorities
from tests.fixtures.rest import refusal
from tests.server.in_process.api.test_stock_agents import report
from tests.server.in_process.publishing.driver import Follower, sets_of

GROUP = "security_group"
DENY = {"provider_action": "deny", "provider_priority": 5}


def published(host, sent, name):
    publisher.publish()
    host.take(sent)
    sent.clear()
    assert periodic_jobs.audit() == 0
    return host.sets[name]


def bind(database, port, host):
    with database.begin() as connection:
        connection.execute(
            sa.update(models.PortBinding).filter_by(port_id=port["id"]).values(host=host)
        )


def test_a_group_moves_between_the_two_sets_of_scopes(admin, sent):
    host, port = Follower("host", SCOPES, RANKS), admin.create_member()
    group = admin.create_provider_group(provider_scope="cloud")
    everywhere = scopes.cloud_entry(group["id"])
    rank = scopes.rank_entry(group["id"], Rank(Action.DENY, 5))
    listed = scopes.port_entry(group["id"], port["id"])
    for change, plain, ranked in (
        ({"name": "plain"}, {everywhere}, set()),
        (DENY, set(), {everywhere, rank}),
        ({"provider_scope": "ports", "provider_ports": [port["id"]]}, set(), {listed, rank}),
        ({"provider_scope": "none"}, set(), {rank}),
        ({"provider_scope": "ports"}, set(), {listed, rank}),
    ):
        admin.update(GROUP, group["id"], **change)
        assert (published(host, sent, SCOPES), host.sets[RANKS]) == (plain, ranked)
    admin.delete("port", port["id"])
    assert published(host, sent, RANKS) == {rank}


def test_only_a_provider_groups_members_have_their_link_local_addresses(admin, sent):
    group, network = admin.create_group(), admin.create_network("10.0.0.0/24")
    pair = {"ip_address": "10.9.0.1", "mac_address": "02:00:00:00:00:01"}
    port = admin.create_port(network, [group], device_owner="", allowed_address_pairs=[pair])
    name = SetKind.MEMBERS.of(group["id"])
    host = Follower("host", name)
    as_tenant = set(published(host, sent, name))
    assert len(as_tenant) == 2

    def with_macs(*macs):
        return as_tenant | {link_local_entry(port["id"], parse_mac(it)) for it in macs}

    admin.update(GROUP, group["id"], provider_class="provider")
    assert published(host, sent, name) == with_macs(port["mac_address"], pair["mac_address"])
    admin.update("port", port["id"], mac_address="02:00:00:00:00:02")
    assert published(host, sent, name) == with_macs("02:00:00:00:00:02", pair["mac_address"])
    admin.update(GROUP, group["id"], provider_class="tenant")
    assert published(host, sent, name) == as_tenant


def dhcp_agent(host):
    report(host, [], AGENT_TYPE_DHCP)
    [agent] = directory.get_plugin().get_agents(get_admin_context(), {"host": [host]})
    return agent["id"]


def dhcp_port(api, network, host, **fields):
    real = {"device_owner": "network:dhcp", "device_id": dhcp_device_id(network["id"], host)}
    return api.create_port(network, [], **real | {"binding:host_id": host} | fields)


def as_entry(port):
    return server_entry(port["id"], port["fixed_ips"][0]["ip_address"], port["mac_address"])


def test_a_networks_members_are_the_ports_of_its_dhcp_agents(admin, sent):
    plugin, network = directory.get_plugin(), admin.create_network("10.0.0.0/24")
    agent = dhcp_agent("node")
    dhcp_agent("idle")
    plugin.add_network_to_dhcp_agent(get_admin_context(), agent, network["id"])
    server = dhcp_port(admin, network, "node")
    for fields in ({"device_owner": "NETWORK:DHCP"}, {"device_id": "vm"}, {"binding:host_id": ""}):
        dhcp_port(admin, network, "node", **fields)
    dhcp_port(admin, network, "idle")
    name = SetKind.MEMBERS.of(network["id"])
    host = Follower("host", name)
    assert host.sets[name] == {as_entry(server)}

    for field, value in (("device_owner", ""), ("device_id", "vm"), ("binding:host_id", "idle")):
        admin.update("port", server["id"], **{field: value})
        assert published(host, sent, name) == set()
        admin.update("port", server["id"], **{field: server[field]})
        assert published(host, sent, name) == {as_entry(server)}

    NetworkDhcpAgentBinding.delete_objects(get_admin_context(), dhcp_agent_id=agent)
    assert published(host, sent, name) == set()
    plugin.add_network_to_dhcp_agent(get_admin_context(), agent, network["id"])
    assert published(host, sent, name) == {as_entry(server)}
    plugin.delete_agent(get_admin_context(), agent)
    assert published(host, sent, name) == set()


def test_the_audit_removes_a_server_that_an_earlier_release_believed(admin, sent, monkeypatch):
    network = admin.create_network("10.0.0.0/24")
    forged = admin.create_port(network, [], device_owner="network:dhcp")
    name = SetKind.MEMBERS.of(network["id"])
    publisher.publish()
    with monkeypatch.context() as earlier:
        earlier.setattr(sources, "_member_rows", lambda _: iter([(name, as_entry(forged))]))
        host = Follower("host", name)
    assert host.sets[name] == {as_entry(forged)}
    assert periodic_jobs.audit() == 1
    assert published(host, sent, name) == set()


def test_a_member_makes_no_dhcp_server_of_a_vms_port(admin):
    member = admin.as_project("tenant")
    network = member.create_network("10.0.0.0/24")
    port, spare = (member.create_port(network, [], device_owner="") for _ in range(2))
    admin.update("port", port["id"], device_owner="compute:nova", **{"binding:host_id": "node"})
    for owner in ("network:dhcp", "network:dhcp "):
        with refusal(403, "DHCP server"):
            member.update("port", port["id"], device_owner=owner)
    admin.update("port", port["id"], device_owner="network:dhcp")
    with refusal(403, "DHCP server"):
        member.update("port", port["id"], device_id=dhcp_device_id(network["id"], "node"))
    member.update("port", port["id"], name="renamed")
    member.update("port", spare["id"], device_owner="network:dhcp")


@pytest.mark.parametrize(("action", "stays"), [("deny", True), ("pass", True), ("allow", False)])
def test_what_a_source_denied_stays_when_it_is_set_aside(admin, sent, action, stays):
    settings = {"provider_action": action, "provider_priority": 1, "provider_scope": "cloud"}
    group = admin.create_provider_group(**settings)
    rule, rules = admin.create_rule(group, "tcp", 25), sets_of(group)[0]
    host = Follower("host", RANKS, rules)
    for source in (Source(SetKind.RULES, rule["id"]), Source(SetKind.SCOPES, group["id"])):
        failed_sources.set_aside(source, RuntimeError())
    host.take(sent)
    assert any(rule["id"] in entry for entry in host.sets[rules]) == stays
    assert bool(host.sets[RANKS]) == stays


def test_enforcement_does_not_start_or_widen_past_an_agent_that_cannot_follow(admin, database):
    for host, extensions in (("other", []), ("stock", []), ("current", ["fastsg"])):
        report(host, extensions)
    Follower("current", SCOPES, RANKS)
    here, there = admin.create_member(), admin.create_member()
    bind(database, here, "current")
    bind(database, there, "other")
    group = admin.create_provider_group(provider_scope="cloud", provider_mode="audit", **DENY)
    addresses = admin.create("address_group")
    admin.create_rule(group, remote_address_group_id=addresses["id"])

    def change(**settings):
        return admin.update(GROUP, group["id"], **settings)

    with refusal(409, "list of ports: other, stock. Give"):
        change(provider_mode="enforce")
    change(provider_mode="enforce", provider_scope="ports", provider_ports=[here["id"]])
    with refusal(409, "list of ports: other. Give"):
        change(provider_ports_add=[there["id"]])

    bind(database, here, "other")
    assert admin.status(group)["hosts"]["unknown"] == ["other"]
    for widen in (
        lambda: change(provider_priority=0),
        lambda: admin.create_rule(group, "tcp", 25),
        lambda: admin.change_addresses("add", addresses, "192.0.2.1/32"),
    ):
        with refusal(409, "other"):
            widen()
    change(provider_scope="none")


def test_the_upgrade_check_names_false_owners_and_what_a_roll_back_would_lose(admin, database):
    report("compute", ["fastsg"])
    claiming = admin.create_member(device_owner="network:router_interface")
    admin.create_member(device_owner="network:unbound")
    bind(database, claiming, "compute")
    admin.create_provider_group(provider_scope="cloud")
    group = admin.create_provider_group(provider_scope="project", provider_mode="audit", **DENY)
    [port], [lost] = priorities.false_owners(), priorities.lost_by_a_roll_back()
    assert claiming["id"] in port
    assert group["id"] in lost
    assert "ignore its scope 'project'" in lost
