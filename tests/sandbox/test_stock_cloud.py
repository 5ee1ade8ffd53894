"""The sandbox's instruments, checked against Neutron as it ships."""

import json
import time
from collections.abc import Iterator

import pytest

from networking_fastsg.sandbox import ApiError, Cloud, CloudSpec, ComputeSpec, Driver, wait_until
from tests.fixtures.dhcp import take_lease

pytestmark = pytest.mark.long
# To the broker, for tunnels, and to an emulator.
_PRIVATE = {"198.18.0.0/24", "198.18.1.0/24", "198.18.2.0/30"}


@pytest.fixture(scope="module")
def stock() -> Iterator[Cloud]:
    computes = [ComputeSpec(Driver.OPENVSWITCH), ComputeSpec(Driver.IPTABLES_HYBRID)]
    with Cloud(CloudSpec(computes, fastsg=False, dhcp=True)) as cloud:
        yield cloud


def test_there_is_no_way_out(stock):
    namespaces = [stock.controller, *(compute.namespace for compute in stock.computes)]
    for namespace in namespaces:
        routes = json.loads(namespace.run("ip", "-json", "route"))
        assert {route["dst"] for route in routes} <= _PRIVATE
        peers = {line.split()[-1] for line in namespace.ip("link").splitlines() if "netns" in line}
        assert peers
        assert all(peer.startswith(f"fastsg-{stock.site.name}-") for peer in peers)


def test_policy_and_the_token_are_checked(stock):
    with pytest.raises(ApiError) as refused:
        stock.api.as_project("tenant").create_network(type="vlan")
    assert refused.value.status == 403
    with pytest.raises(ApiError) as refused:
        type(stock.api)(stock.api.port, "wrong").find("network")
    assert refused.value.status == 401


@pytest.mark.parametrize("kind", ["vxlan", "vlan", "flat"])
def test_probes_tell_allowed_from_denied(stock, kind):
    api = stock.api
    network = api.create_network("10.0.0.0/24", "fd00::/64", type=kind)
    group = api.create_group()
    for ethertype in ("IPv4", "IPv6"):
        for protocol, port in [("tcp", 80), ("udp", 80), ("icmp", None)]:
            api.create_rule(group, protocol, port, ethertype=ethertype)
    server, client = (c.plug(api.create_port(network, [group])) for c in stock.computes)
    for version in (4, 6):
        for protocol in ("tcp", "udp", "icmp"):
            assert client.to(server, protocol, 80, version=version).passes(10)
            with server.to(client, protocol, 80, version=version).connect() as held:
                assert held.works()
    assert not client.to(server, "tcp", 81).passes(0.3)
    assert not server.to(client, "udp", 81).passes(0.3)


def test_traffic_times_a_change_to_bulk_loaded_ports(stock):
    api, compute = stock.api, stock.computes[0]
    network, group = api.create_network("10.0.0.0/22"), api.create_group()
    stock.bulk.ports(network, [group], 500)
    stock.bulk.rules(group, [{"protocol": "icmp", "remote_group_id": group["id"]}])
    server, client = compute.plug_many(stock.bulk.ports(network, [group], 2, compute.host))
    assert client.to(server).passes(10)

    with client.to(server).traffic(established=True) as steady:
        with client.to(server, "tcp", 80).traffic(interval=0.002) as traffic:
            added = time.monotonic()
            rule = api.create_rule(group, "tcp", 80)
            assert traffic.first_passed() > added
            removed = time.monotonic()
            api.delete("security_group_rule", rule["id"])
            assert traffic.last_passed() > removed
        assert traffic.lost
    assert steady.passed

    compute.unplug(server, client)
    assert server.interface not in compute.switch.vsctl("list-ports", "br-int")


def test_flow_mods_are_counted_in_bundles_and_when_they_change_nothing(stock):
    compute = stock.computes[0]
    flow = "table=200,priority=1,actions=drop"
    compute.wait_quiet()
    with compute.switch.flow_mods() as mods:
        compute.switch.ofctl("add-flow", "br-int", flow)
        compute.switch.ofctl("--bundle", "add-flows", "br-int", "-", stdin=f"{flow}\n" * 500)
        compute.switch.ofctl("del-flows", "br-int", "table=200")
    assert [(mod.command, mod.table) for mod in mods] == [("ADD", 200)] * 501 + [("DEL", 200)]


def test_a_guest_takes_a_lease(stock):
    if stock.computes[0].switch.emulator:
        pytest.skip("the DHCP agent cannot reach devices that an emulated switch makes")
    network = stock.api.create_network("10.0.0.0/24", dhcp=True)
    vm = stock.computes[0].plug(stock.api.create_port(network, []), addresses=False)
    assert take_lease(vm).address == vm.address()


def test_the_cloud_survives_its_faults(stock):
    api, (home, away) = stock.api, stock.computes
    network, group = api.create_network("10.0.0.0/24"), api.create_group()
    server, client = (c.plug(api.create_port(network, [group])) for c in (home, away))
    with home.partitioned():
        api.create_rule(group, "icmp")
        assert not client.to(server).passes(4)
    assert client.to(server).passes(60)

    home.agent.kill()
    assert home.agent.pids() == []
    flows = home.switch.flows()
    home.switch.vswitchd.restart_keeping_flows()
    assert home.switch.flows() == flows
    assert client.to(server).passes(10)

    stock.database.restart()
    stock.broker.restart()
    wait_until(lambda: stock.broker.consumers("q-plugin"), "the RPC server to reconnect")
    stock.server.api.stop()
    stock.server.settings = {"DEFAULT": {"core_plugin": "nonesuch"}}
    assert "nonesuch" in stock.server.api.start_refused()
    stock.server.settings = {}
    stock.server.api.start()
    home.agent.start()
    assert client.to(home.plug(api.create_port(network, [group]))).passes(30)
