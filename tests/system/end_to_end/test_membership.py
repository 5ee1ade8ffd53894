"""From the API to packets on two computes, and what each change costs."""

import concurrent.futures
import itertools
import re

import pytest

from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.tables import TABLES, By
from networking_fastsg.sandbox import wait_until
from tests.system.end_to_end.observing import (
    PATIENCE,
    assert_joins_many_hosts,
    has_group,
    queries_to,
    wait_published,
    wait_shut,
    was_reported_up,
)


def caused(mods, *groups):
    """Not those that let go of the groups of earlier tests, which were fetched ahead."""
    own = {f"{int(group['id'][:8], 16):#x}" for group in groups}

    def is_leftover(mod):
        named = re.search(r"reg(?:8|12)=(\w+)", mod.text)
        return mod.command == "DEL_STRICT" and named and named[1] not in own

    return [mod for mod in mods if not is_leftover(mod)]


def sent_revision(cloud, compute):
    query = "SELECT sent_revision FROM fastsg_hosts WHERE host = %s"
    return cloud.database.sql(query, compute.host)[0]["sent_revision"]


@pytest.mark.parametrize("local_ports", [2, 40])
def test_a_member_is_one_flow_mod(cloud, tenant, local_ports):
    home, away = cloud.computes
    network = tenant.create_network("10.0.0.0/24")
    web, outside = tenant.create_group(), tenant.create_group()
    tenant.create_rule(web, "tcp", 80, remote_group_id=web["id"])
    server, *_ = home.plug_many(cloud.bulk.ports(network, [web], local_ports, home.host))
    member, stranger = (away.plug(tenant.create_port(network, [g])) for g in (web, outside))
    knock = stranger.to(server, "tcp", 80)

    assert member.to(server, "tcp", 80).passes(PATIENCE)
    assert not member.to(server, "tcp", 81).passes()
    assert not knock.passes()

    home.wait_quiet()
    with home.switch.flow_mods() as joining:
        tenant.set_groups(stranger.port, [outside, web])
        assert knock.passes(PATIENCE)
        home.wait_quiet()
    assert [mod.command for mod in caused(joining, web, outside)] == ["ADD"]

    with home.switch.flow_mods() as leaving:
        tenant.set_groups(stranger.port, [outside])
        wait_shut(knock)
        home.wait_quiet()
    assert [mod.command for mod in caused(leaving, web, outside)] == ["DEL_STRICT"]
    assert member.to(server, "tcp", 80).passes(PATIENCE)

    with home.switch.flow_mods() as new_rule:
        tenant.create_rule(web, "tcp", 81)
        assert member.to(server, "tcp", 81).passes(PATIENCE)
        home.wait_quiet()
    assert len(caused(new_rule, web)) == len(By)

    mark = home.agent.log_mark()
    with home.switch.flow_mods() as renaming:
        tenant.update("port", server.id, name="renamed")
        wait_until(lambda: was_reported_up(home, server, mark), "the agent to process the port")
    assert [mod for mod in caused(renaming, web) if mod.cookie == group_lookup.COOKIE] == []


def test_a_host_gets_only_what_it_follows(cloud, tenant):
    home, away = cloud.computes
    network = tenant.create_network("10.0.0.0/24")
    followed, unfollowed = tenant.create_group(), tenant.create_group()
    tenant.create_rule(followed, "tcp", 80, remote_group_id=followed["id"])
    home.plug(tenant.create_port(network, [followed]))
    ports = itertools.count(1)

    def sent():
        wait_published(cloud)
        return [sent_revision(cloud, compute) for compute in (home, away)]

    def sends_nothing():
        """A host may still be letting go of the scopes of earlier tests' ports."""
        before = sent()
        tenant.create_port(network, [unfollowed])
        tenant.create_rule(unfollowed, "tcp", next(ports))
        return sent() == before and before

    before = wait_until(sends_nothing, "a change that sends no host anything", 20, interval=1)
    published = "SELECT 1 FROM fastsg_entries WHERE set_name LIKE %s"
    assert not cloud.database.sql(published, f"%{unfollowed['id']}")

    tenant.create_port(network, [followed])
    wait_published(cloud)
    assert sent_revision(cloud, home) > before[0]
    assert not has_group(away, followed)


def test_an_update_for_many_hosts_reaches_each_once(cloud, tenant):
    home, web = cloud.computes[0], tenant.create_group()
    network = tenant.create_network("10.0.0.0/24")
    tenant.create_rule(web, "tcp", 80, remote_group_id=web["id"])
    home.plug(tenant.create_port(network, [web]))
    assert_joins_many_hosts(cloud, home, web, lambda: tenant.create_port(network, [web]))


def test_no_agent_listens_to_neutrons_own_pushes_of_ports_and_groups(cloud):
    queues = cloud.broker.control("list_queues", "name").split()
    pushed = {name.split("-")[2] for name in queues if name.startswith("neutron-vo-")}
    assert "Network" in pushed
    assert pushed.isdisjoint({"Port", "SecurityGroup", "SecurityGroupRule", "AddressGroup"})


def test_the_agent_pulls_no_member_ports(cloud, tenant):
    home = cloud.computes[0]
    network = tenant.create_network("10.0.0.0/22")
    web = tenant.create_group()
    tenant.create_rule(web, "tcp", 80, remote_group_id=web["id"])
    cloud.bulk.ports(network, [web], 300)
    [port] = cloud.bulk.ports(network, [web], 1, home.host)
    with queries_to(cloud) as queries:
        home.plug(port)
    assert len(home.switch.flows(f"table=114,xxreg3=0x{web['id'].replace('-', '')}")) == 301
    assert any("FROM ports" in query and port["id"] in query for query in queries)
    assert not any("ports.mac_address" in query and web["id"] in query for query in queries)


def test_a_bound_port_has_its_groups_fetched_before_it_is_plugged(cloud, tenant):
    home = cloud.computes[0]
    group = tenant.create_group()
    port = home.bind(tenant.create_port(tenant.create_network("10.0.0.0/24"), [group]))
    wait_until(lambda: has_group(home, group), "the group to be fetched")
    cloud.api.delete("port", port["id"])
    wait_until(lambda: not has_group(home, group), "the group to be let go")


def test_changes_through_several_workers_all_arrive(cloud, tenant):
    home = cloud.computes[0]
    network = tenant.create_network("10.0.0.0/24")
    web, addresses = tenant.create_group(), tenant.create("address_group")
    tenant.create_rule(web, "tcp", 80, remote_group_id=web["id"])
    tenant.create_rule(web, "tcp", 81, remote_address_group_id=addresses["id"])
    home.plug(tenant.create_port(network, [web]))

    def change(number):
        tenant.create_port(network, [web])
        tenant.create_rule(web, "udp", 1000 + number)
        tenant.change_addresses("add", addresses, f"192.0.2.{number}/32")

    def flows(table, register, owner):
        match = f"table={table},{register}=0x{owner['id'].replace('-', '')}"
        return len(home.switch.flows(match))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(change, range(8)))
    tables = TABLES["ingress"]
    counted = [(tables.member, "xxreg3", web), (tables.member, "xxreg3", addresses)]
    counted.append((tables.by_headers.rule, "xxreg2", web))
    wait_until(lambda: [flows(*what) for what in counted] == [9, 8, 10], "every change to arrive")
