"""Ports that are plugged at once."""

import itertools
import re

from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.tables import OWNER_TABLE
from networking_fastsg.sandbox import wait_until
from tests.fixtures import logs
from tests.system.end_to_end.observing import PATIENCE, was_reported_up

_DEAD_VLAN = 4095


def test_each_network_is_wired_in_one_step_and_a_disabled_port_is_left_out(cloud, tenant):
    home, web = cloud.computes[0], tenant.create_group()
    tenant.create_rule(web, "tcp", 80, remote_group_id=web["id"])
    networks = [tenant.create_network("10.0.0.0/24") for _ in range(2)]
    ports = [p for network in networks for p in cloud.bulk.ports(network, [web], 6, home.host)]
    tenant.update("port", ports[0]["id"], admin_state_up=False)

    mark = home.agent.log_mark()
    with home.switch.flow_mods() as mods:
        with home.agent.paused():
            disabled, *vms = home.plug_many(ports, wait=False)
        home.wait_active(vms)
    # A bundle has the flows of its ports, and none of the agent's own come between them.
    steps = [
        list(run) for _, run in itertools.groupby(mods, lambda m: m.cookie == group_lookup.COOKIE)
    ]
    owners = [sum(mod.table == OWNER_TABLE for mod in step) for step in steps]
    assert sorted(filter(None, owners)) == [5, 6]
    assert not logs.lines_with(home.agent.log(mark), "Cannot wire")

    assert home.vlan_tag(disabled) == _DEAD_VLAN
    assert len({home.vlan_tag(vm) for vm in vms[:5]}) == 1
    assert home.vlan_tag(vms[0]) != home.vlan_tag(vms[-1])
    for client, server in (vms[:2], vms[-2:]):
        assert client.to(server, "tcp", 80).passes(PATIENCE)
        assert not client.to(server, "tcp", 81).passes()


def test_a_port_that_cannot_be_filtered_does_not_hold_up_the_others(cloud, tenant):
    home, web = cloud.computes[0], tenant.create_group()
    tenant.create_rule(web, "tcp", 80)
    ports = cloud.bulk.ports(tenant.create_network("10.0.0.0/24"), [web], 3, home.host)
    with home.agent.paused():
        broken, client, server = home.plug_many(ports, wait=False)
        home.switch.vsctl("set", "Interface", broken.interface, "external_ids:attached-mac=none")
        mark = home.agent.log_mark()
    home.wait_active([client, server])
    wait_until(lambda: "cannot be filtered" in home.agent.log(mark), "the port to be refused")
    assert "Cannot wire 3 ports together" in home.agent.log(mark)
    assert home.vlan_tag(broken) == _DEAD_VLAN
    assert client.to(server, "tcp", 80).passes(PATIENCE)


def test_each_port_is_reported_once(cloud, tenant):
    home, network = cloud.computes[0], tenant.create_network("10.0.0.0/24")
    groups = [tenant.create_group() for _ in range(4)]
    *ports, last = (home.bind(tenant.create_port(network, [group])) for group in groups)
    # News of a binding that came after the plug would rightly lead to another report.
    followed = "SELECT 1 FROM fastsg_followers WHERE set_name IN %s"
    names = [f"rules:{group['id']}" for group in groups]
    wait_until(lambda: len(cloud.database.sql(followed, names)) == 4, "the news", PATIENCE)
    mark = home.agent.log_mark()
    vms = home.plug_many(ports)
    # The agent has heard that they are ACTIVE before it has dealt with a port that comes later.
    later = home.plug(last)
    wait_until(lambda: was_reported_up(home, later, mark), "the last report", PATIENCE)
    reports = " ".join(re.findall(r"devices up \[[^]]*", home.agent.log(mark)))
    assert [reports.count(vm.id) for vm in vms] == [1] * len(vms)
