"""A stock cloud with ports is taken to fastsg and back, under traffic. Its API runs under uWSGI."""

import contextlib
import json
import time
import types

import pytest

from networking_fastsg.pipeline.flows import group_lookup, recording, tables
from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec, Driver, wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures.controls import change_driver
from tests.fixtures.upgrade_check import upgrade_check
from tests.system.end_to_end.observing import PATIENCE, wait_shut
from tools.soak.scene import pin_neighbours, watching

ALLOWED, FORBIDDEN = 7000, 7001
OURS = f"cookie={group_lookup.COOKIE:#x}/-1"
DRIVERS = (Driver.OPENVSWITCH, Driver.IPTABLES_HYBRID, Driver.FASTSG)


@pytest.fixture(scope="module")
def cloud():
    spec = CloudSpec([ComputeSpec(driver) for driver in DRIVERS], fastsg=False, uwsgi=True)
    with Cloud(spec) as running:
        yield running


@contextlib.contextmanager
def guarded(client, server):
    """No forbidden packet passes during the block, and allowed ones do at its end."""
    pin_neighbours(client, server)
    allowed, forbidden = (client.to(server, "udp", port) for port in (ALLOWED, FORBIDDEN))
    assert allowed.passes(PATIENCE)
    with watching(allowed, forbidden) as watch:
        yield watch
        for traffic in (watch.established, watch.new):
            traffic.first_passed(after=time.monotonic())
    assert watch.forbidden.probes
    assert watch.leaked == 0


@pytest.fixture(scope="module")
def site(cloud):
    """One VM on each compute, and what was seen before and while the server was enabled."""
    api, (native, hybrid, early) = cloud.api, cloud.computes
    site = types.SimpleNamespace(network=api.create_network("10.0.0.0/24"))
    site.group = api.create_group()
    api.create_rule(site.group, "udp", ALLOWED, remote_group_id=site.group["id"])
    # All at first: stock's sweep takes the flows of a member that joined since its start.
    ports = [api.create_port(site.network, [site.group]) for _ in range(3)]
    site.early = early.plug(ports[0], wait=False)
    site.native, site.hybrid = native.plug(ports[1]), hybrid.plug(ports[2])
    early.agent.wait_logged("stay down")
    early.agent.wait_logged("Is fastsg in the server's service_plugins")
    site.early_status = api.show("port", site.early.id)["status"]
    site.early_passed = [
        one.to(other, "udp", ALLOWED).passes()
        for one, other in ((site.native, site.early), (site.early, site.native))
    ]
    site.half_checked = upgrade_check(
        cloud, DEFAULT={"service_plugins": "fastsg"}, agent={"extensions": "fastsg"}
    )

    native.wait_quiet()
    with guarded(site.hybrid, site.native) as site.enabling, native.switch.flow_mods() as mods:
        cloud.database.manage("upgrade", "heads")
        cloud.server.kill()
        cloud.server.fastsg = True
        cloud.server.start()
        early.wait_active([site.early])
    site.stock_mods = list(mods)
    return site


def test_an_agent_whose_server_lacks_the_plugin_says_so_and_opens_nothing(site):
    assert site.early_status == "DOWN"
    assert site.early_passed == [False, False]
    assert site.native.to(site.early, "udp", ALLOWED).passes(PATIENCE)


def test_stock_agents_carry_on_while_the_server_is_enabled(site):
    assert site.enabling.sent
    assert site.enabling.lost == 0, site.enabling.describe_loss()
    assert site.stock_mods == []


def test_all_drivers_follow_each_others_members(cloud, site):
    api, vms = cloud.api, [site.native, site.hybrid, site.early]
    outside = api.create_group()
    for mover in (site.native, site.early):
        paths = [mover.to(vm, "udp", ALLOWED) for vm in vms if vm is not mover]
        api.set_groups(mover.port, [outside])
        for path in paths:
            wait_shut(path)
        api.set_groups(mover.port, [site.group])
        assert all(path.passes(PATIENCE) for path in paths)


def stock_rule_flows(compute):
    """All but the flows that drop the rest."""
    flows = [f for table in (72, 82) for f in compute.switch.flows(f"table={table}")]
    return [flow for flow in flows if "priority=0 " not in flow]


def a_rule_opens_and_shuts(cloud, site, client, server):
    path = client.to(server, "udp", 7002)
    rule = cloud.api.create_rule(site.group, "udp", 7002)
    assert path.passes(PATIENCE)
    cloud.api.delete("security_group_rule", rule["id"])
    wait_shut(path)


def hears_broadcasts(client, server):
    """Each has to find the other's MAC by ARP again."""
    for one, other in ((client, server), (server, client)):
        for vm, peer in ((one, other), (other, one)):
            vm.namespace.ip(f"neighbour flush to {peer.address()} dev eth0 nud all")
        assert one.to(other, "udp", ALLOWED).passes(PATIENCE)


def test_from_openvswitch_and_back(cloud, site):
    home, client, server = cloud.computes[0], site.early, site.native
    with guarded(client, server) as restart:
        change_driver(home, Driver.OPENVSWITCH)
        home.wait_quiet()
    assert stock_rule_flows(home)

    with guarded(client, server) as rolling_out:
        change_driver(home, Driver.FASTSG)
        wait_until(lambda: not stock_rule_flows(home), "stock's flows to go", 120, interval=0.5)
        a_rule_opens_and_shuts(cloud, site, client, server)
    assert rolling_out.lost == 0, rolling_out.describe_loss()
    assert home.switch.flows(f"table={tables.ACCEPTED_NORMAL},{OURS},reg0=0x80000000/0x80000000")
    hears_broadcasts(client, server)
    assert fastsg_ctl(home, "verify").returncode == 0
    assert "the agent runs fastsg" in fastsg_ctl(home, "cleanup").stderr

    with guarded(client, server) as rolling_back:
        home.agent.kill()
        assert f"1 port(s), such as {server.interface}" in fastsg_ctl(home, "cleanup").stderr
        change_driver(home, Driver.OPENVSWITCH)
        home.wait_quiet()
    assert rolling_back.lost <= restart.lost, rolling_back.describe_loss()
    hears_broadcasts(client, server)

    ours, others = set(home.switch.flows(OURS)), set(home.switch.flows())
    learned = set(home.switch.flows(f"cookie={recording.USES_COOKIE:#x}/-1"))
    longest_waits = "--bare", "--columns=max_backoff", "list", "Controller"
    assert set(home.switch.vsctl(*longest_waits).split()) == {"1000"}
    with guarded(client, server) as cleaning:
        done = fastsg_ctl(home, "cleanup", "--json")
    assert json.loads(done.stdout) == {"removed_flows": len(ours), "opened_ports": []}
    assert ours
    assert home.switch.vsctl("get", "Bridge", "br-int", "flow_tables") == "{}"
    assert not home.switch.vsctl(*longest_waits).split()
    assert set(home.switch.flows()) == others - ours - learned
    assert cleaning.lost == 0, cleaning.describe_loss()
    hears_broadcasts(client, server)
    a_rule_opens_and_shuts(cloud, site, client, server)


def test_from_iptables_hybrid_with_its_ports_in_place(cloud, site):
    home, client, server = cloud.computes[1], site.early, site.hybrid

    def has_iptables_rules():
        return server.id[:10] in home.namespace.run("iptables-save")

    assert has_iptables_rules()
    with guarded(client, server):
        change_driver(home, Driver.FASTSG)
        wait_until(lambda: not has_iptables_rules(), "the port's chains to go", interval=0.5)
    with guarded(client, server) as watch:
        a_rule_opens_and_shuts(cloud, site, client, server)
    assert watch.lost == 0, watch.describe_loss()

    direct = home.plug(cloud.api.create_port(site.network, [site.group]))
    assert direct.port["binding:vif_details"]["ovs_hybrid_plug"] is False
    assert direct.to(server, "udp", ALLOWED).passes(PATIENCE)
    assert not server.to(direct, "udp", FORBIDDEN).passes()


def test_the_upgrade_check_names_what_is_half_enabled(site):
    failure, text = site.half_checked["server configuration"]
    assert failure == 2
    assert "add fastsg to [ml2] mechanism_drivers" in text
    assert "neutron-db-manage upgrade heads" in text
    assert site.half_checked["agent configuration"] == (
        1,
        "set [securitygroup] firewall_driver = fastsg",
    )
    assert site.half_checked["agents on a stock driver"] == (1, "compute1; compute2")
    assert site.half_checked["rules that cannot be enforced"] == (0, None)
    assert site.half_checked["limits"] == site.half_checked["flow budget"] == (0, None)


def test_the_upgrade_check_names_what_would_not_be_enforced(cloud, site):
    bulk, groups = cloud.bulk, cloud.bulk.groups("big", 251)
    dccp = {"protocol": "dccp", "port_range_min": 80, "port_range_max": 80}
    [rule] = bulk.rules(groups[0], [dccp])
    for group in groups[1:5]:
        bulk.rules(group, [{"remote_group_id": remote["id"]} for remote in groups[:250]])
    [many] = bulk.ports(site.network, groups, 1)
    [dear], [fitting] = (bulk.ports(site.network, groups[1:last], 1) for last in (5, 4))

    found = upgrade_check(cloud)
    assert found["server configuration"] == found["agent configuration"] == (0, None)
    assert found["rules that cannot be enforced"] == (
        1,
        f"rule {rule['id']} of group {groups[0]['id']} allows nothing: "
        "Open vSwitch cannot match ports of IP protocol 33",
    )
    warning, text = found["limits"]
    assert warning == 1
    assert f"port {many['id']} has 251 groups (limit 250)" in text
    assert f"port {dear['id']} needs 2008 ingress lookups (limit 2000)" in text
    assert fitting["id"] not in text
