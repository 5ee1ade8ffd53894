"""Other Neutron features that share br-int, or a port's life, with the firewall.

The second compute has explicitly_egress_direct, so every test between the two covers that too.
"""

import contextlib
import re
import select
import socket

import pytest

from networking_fastsg.pipeline.flows import tables
from networking_fastsg.sandbox import ApiError, Cloud, CloudSpec, ComputeSpec, wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures import logs
from tests.fixtures.l3_agent import L3Agent
from tests.fixtures.quarantines import exception, quarantine
from tests.fixtures.rest import refusal
from tests.fixtures.upgrade_check import upgrade_check
from tests.system.behaviour.conftest import lab  # noqa: F401
from tests.system.behaviour.harness import extensions
from tests.system.behaviour.harness.gate import hold_gate
from tests.system.end_to_end.observing import PATIENCE, wait_shut

# ruff: noqa: F811
SERVER = {
    "DEFAULT": {"service_plugins": "fastsg,log,qos,router,trunk"},
    "ml2": {"extension_drivers": "port_security,qos"},
}
MEMBERS, ANYONE, NOBODY = 7000, 7001, 7002


def agent(direct):
    own = {"extensions": "fastsg,qos,log", "enable_distributed_routing": True}
    return ComputeSpec(settings={"agent": own | {"explicitly_egress_direct": direct}})


def knows_other_dvr_macs(cloud, compute):
    query = "SELECT mac_address FROM dvr_host_macs WHERE host != %s"
    macs = [it["mac_address"].replace("-", ":") for it in cloud.database.sql(query, compute.host)]
    return all(compute.switch.flows(f"table=0,dl_src={mac}") for mac in macs)


@pytest.fixture(scope="module")
def cloud():
    with Cloud(CloudSpec([agent(direct=False), agent(direct=True)], settings=SERVER)) as running:
        # Of two agents that start together, Neutron may never tell the first the other's DVR MAC.
        for compute in running.computes:
            if not knows_other_dvr_macs(running, compute):
                compute.agent.kill()
                compute.agent.start()
                assert knows_other_dvr_macs(running, compute)
        yield running
        for compute in running.computes:
            assert fastsg_ctl(compute, "verify").returncode == 0
            assert not logs.lines_with(compute.agent.log(), "Repairing")


@pytest.fixture(scope="module")
def group(cloud):
    made = cloud.api.create_group()
    cloud.api.create_rule(made, "udp", MEMBERS, remote_group_id=made["id"])
    cloud.api.create_rule(made, "udp", ANYONE)
    return made


@pytest.fixture(scope="module")
def network(cloud):
    return cloud.api.create_network("10.0.0.0/24")


@pytest.fixture(scope="module")
def pair(cloud, network, group):
    return [compute.plug(cloud.api.create_port(network, [group])) for compute in cloud.computes]


def assert_filtered(one, other):
    for client, server in ((one, other), (other, one)):
        assert client.to(server, "udp", MEMBERS).passes(PATIENCE)
        assert not client.to(server, "udp", NOBODY).passes(0.5)


@contextlib.contextmanager
def denying(api, scope, port, direction="ingress", **settings):
    settings |= {"provider_action": "deny", "provider_priority": 1, "provider_scope": scope}
    group = api.create_group(provider_class="provider", **settings)
    api.create_rule(group, "udp", port, direction=direction)
    try:
        yield
    finally:
        api.update("security_group", group["id"], provider_scope="none")


def test_l2population_and_direct_egress(cloud, network, group, pair):
    (flooding, direct), local = cloud.computes, pair[1]
    assert_filtered(*pair)
    assert flooding.switch.flows(f"table=20,dl_dst={local.mac}", bridge="br-tun")
    assert direct.switch.flows(f"table={tables.UNICAST},dl_src={local.mac}")
    assert not flooding.switch.flows(f"table={tables.UNICAST},dl_src={pair[0].mac}")

    neighbour = direct.plug(cloud.api.create_port(network, [group]))
    assert_filtered(local, neighbour)
    direct.unplug(neighbour)
    wait_until(
        lambda: not [flow for flow in direct.switch.flows() if neighbour.mac in flow],
        "the port's flows to go",
    )


@pytest.mark.parametrize(("network_type", "home"), [("vlan", 1), ("flat", 0), ("vxlan", 1)])
def test_the_gate_holds_on_each_type_of_network(cloud, lab, network_type, home):
    hosts = cloud.computes[home], cloud.computes[1 - home]
    hold_gate(lab, network_type, *hosts, seed=len(network_type), count=500)


def test_qos_marks_and_limits_a_filtered_port(cloud, pair):
    api, (sender, receiver) = cloud.api, pair
    policy = api.create("policy", name="gold")
    for kind, rule in (("dscp_marking", {"dscp_mark": 26}), ("bandwidth_limit", {"max_kbps": 900})):
        api.request("POST", f"qos/policies/{policy['id']}/{kind}_rules", {f"{kind}_rule": rule})
    api.update("port", sender.id, qos_policy_id=policy["id"])

    path = sender.to(receiver, "udp", MEMBERS)
    with receiver.namespace.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as tap:
        tap.settimeout(PATIENCE)
        wait_until(lambda: path.passes() and tap.recv(1500)[1] >> 2 == 26, "a marked packet")
    rate = ("get", "Interface", sender.interface, "ingress_policing_rate")
    wait_until(lambda: cloud.computes[0].switch.vsctl(*rate) == "900", "the limit")
    assert_filtered(sender, receiver)
    api.update("port", sender.id, qos_policy_id=None)


def test_a_trunks_parent_and_subport_each_have_their_own_groups(cloud, network, group, pair):
    api, (home, away) = cloud.api, cloud.computes
    tagged, own = api.create_network("10.1.0.0/24"), api.create_group()
    api.create_rule(own, "udp", NOBODY)
    parent_port = api.create_port(network, [group])
    sub_port = api.create_port(tagged, [own], device_owner="")
    subport = {"port_id": sub_port["id"], "segmentation_type": "vlan", "segmentation_id": 5}
    trunk = api.create("trunk", port_id=parent_port["id"], sub_ports=[subport])
    peer = away.plug(api.create_port(tagged, [group]))

    # What os-vif does.
    bridge = f"tbr-{trunk['id'][:10]}"
    datapath = f"datapath_type={home.switch.datapath_type}"
    home.switch.vsctl("add-br", bridge, "--", "set", "Bridge", bridge, datapath)
    parent = home.plug(parent_port, bridge=bridge)
    # An access port stands for the guest's VLAN device, which not every kernel can make.
    child = home.plug(sub_port, bind=False, bridge=bridge)
    home.switch.vsctl("set", "Port", child.interface, "tag=5")
    home.switch.vsctl("clear", "Interface", child.interface, "external_ids")

    assert_filtered(parent, pair[1])
    assert peer.to(child, "udp", NOBODY).passes(PATIENCE)
    assert not peer.to(child, "udp", ANYONE).passes()
    joining = child.to(peer, "udp", MEMBERS)
    assert not joining.passes()
    api.set_groups(sub_port, [group])
    assert joining.passes(PATIENCE)
    wait_shut(peer.to(child, "udp", NOBODY))

    with denying(api, "ports", None, direction="egress", provider_ports=[parent.id]):
        wait_shut(joining)
    assert joining.passes(PATIENCE)

    api.update("port", parent.id, device_id="trunked")
    quarantine = {"provider_quarantine": True, "provider_servers": ["trunked"]}
    with denying(api, "ports", None, direction="egress", **quarantine):
        wait_shut(joining)
    assert joining.passes(PATIENCE)


def test_the_owner_cannot_change_a_quarantined_trunk(cloud):
    tenant = cloud.api.as_project("trunking")
    network = tenant.create_network("10.2.0.0/24")
    parent, *others = (tenant.create_port(network, [], device_owner="") for _ in range(3))
    child, spare = (
        {"sub_ports": [{"port_id": it["id"], "segmentation_type": "vlan", "segmentation_id": tag}]}
        for tag, it in enumerate(others, 5)
    )
    trunk = tenant.create("trunk", port_id=parent["id"], **child)
    attempts = (
        lambda: tenant.request("PUT", f"trunks/{trunk['id']}/add_subports", spare),
        lambda: tenant.request("PUT", f"trunks/{trunk['id']}/remove_subports", child),
        lambda: tenant.delete("trunk", trunk["id"]),
    )
    with denying(cloud.api, "ports", None, provider_quarantine=True, provider_ports=[parent["id"]]):
        for attempt in attempts:
            with refusal(403, "a port is quarantined"):
                attempt()
            assert tenant.show("trunk", trunk["id"])["sub_ports"] == child["sub_ports"]
    for attempt in attempts:
        attempt()


def test_logging_reports_plain_and_remote_accepts_and_drops(cloud, group, pair):
    api, agent, (server, client) = cloud.api, cloud.computes[0].agent, pair
    log = api.create(
        "log", resource_type="security_group", resource_id=group["id"], target_id=server.id
    )

    def logged(action, port):
        lines = [line for line in agent.log().splitlines() if f"vm_port={server.id}" in line]
        return any(f"action={action}" in line and f"dst_port={port}" in line for line in lines)

    expected = {MEMBERS: "ACCEPT", ANYONE: "ACCEPT", NOBODY: "DROP"}
    for port, action in expected.items():
        path = client.to(server, "udp", port)
        wait_until(
            lambda: path.passes(0.5) == (action == "ACCEPT") and logged(action, port),  # noqa: B023
            f"{action} of port {port} to be logged",
        )
    assert not logged("ACCEPT", NOBODY)
    assert not logged("DROP", MEMBERS)
    with denying(api, "ports", ANYONE, provider_ports=[server.id]):
        path = client.to(server, "udp", ANYONE)
        wait_until(lambda: not path.passes(0.5) and logged("DROP", ANYONE), "a deny to be logged")
    api.delete("log", log["id"])


def test_a_log_cannot_name_a_group_whose_ports_it_would_miss(cloud, pair):
    api, logging = cloud.api, {"resource_type": "security_group"}
    scoped, plain = (api.create_group(provider_class="provider") for _ in range(2))
    api.update("security_group", scoped["id"], provider_scope="project")
    with refusal(409, "a log finds only the ports"):
        api.create("log", resource_id=scoped["id"], **logging)
    api.update("security_group", scoped["id"], provider_scope="none")
    log = api.create("log", resource_id=plain["id"], **logging)
    for change in ({"provider_scope": "cloud"}, {"provider_priority": 1}):
        with refusal(409, "delete the log first"):
            api.update("security_group", plain["id"], **change)
    api.delete("log", log["id"])


def test_a_stateless_ports_log_gets_no_more_than_the_opening_of_a_connection(cloud, network, pair):
    api, compute, client = cloud.api, cloud.computes[0], pair[1]
    stateless = api.create_group(stateful=False)
    api.create_rule(stateless, "tcp")
    server = compute.plug(api.create_port(network, [stateless]))
    log = api.create("log", resource_type="security_group", target_id=server.id, event="ACCEPT")

    def sent_to_agent():
        flows = compute.switch.flows(f"reg5={compute.ofport(server)}", stats=True)
        ours = re.compile(r"table=9[12],.*n_packets=(\d+).*CONTROLLER")
        return [int(found[1]) for found in map(ours.search, flows) if found]

    wait_until(sent_to_agent, "the log's flows")
    with client.to(server, "tcp", ANYONE).connect(PATIENCE) as connection:
        assert all(connection.works(PATIENCE) for _ in range(50))
    compute.agent.wait_logged(f"vm_port={server.id}")
    compute.switch.appctl("revalidator/purge")
    assert 1 <= sum(sent_to_agent()) < 10
    api.delete("log", log["id"])
    compute.unplug(server)


def test_a_live_migration_never_opens_the_port(cloud, network, group, pair):
    (source, target), client = cloud.computes, pair[0]
    nova = cloud.api.as_project("service", roles=("service", "admin", "member", "reader"))
    leaving = source.plug(cloud.api.create_port(network, [group]))
    port, bindings = leaving.port, f"ports/{leaving.id}/bindings"

    with client.to(leaving, "udp", NOBODY).traffic() as intruder:
        nova.request("POST", bindings, {"binding": {"host": target.host}})
        nova.update("port", port["id"], **{"binding:profile": {"migrating_to": target.host}})
        arriving = target.plug(port, bind=False, wait=False)
        arriving.listen(MEMBERS, NOBODY)
        target.agent.wait_logged(f"devices up ['{port['id']}']")

        # Until it has left, the port follows changes on its old host.
        cloud.api.set_groups(port, [])
        wait_shut(client.to(leaving, "udp", MEMBERS))
        cloud.api.set_groups(port, [group])
        assert client.to(leaving, "udp", MEMBERS).passes(PATIENCE)

        source.unplug(leaving)
        nova.request("PUT", f"{bindings}/{target.host}/activate")
        nova.update("port", port["id"], **{"binding:profile": {}})
        nova.request("DELETE", f"{bindings}/{source.host}")
        target.wait_active([arriving])
        assert_filtered(arriving, client)
    assert intruder.probes
    assert not intruder.passed
    assert not [flow for flow in source.switch.flows() if leaving.mac in flow]


@pytest.fixture(scope="module")
def l3_agents(cloud):
    central, other = cloud.computes
    if central.switch.emulator:
        pytest.skip("the L3 agent cannot reach devices that an emulated switch makes")
    agents = [L3Agent(cloud, central, "dvr_snat"), L3Agent(cloud, other, "dvr")]
    for l3_agent in agents:
        l3_agent.launch()
    for l3_agent in agents:
        l3_agent.wait_ready()


@pytest.fixture(scope="module")
def internet(cloud):
    """The external network's gateway, by which DVR sends all that leaves from a floating IP."""
    outside = cloud.api.create_network("10.98.0.0/24", type="vlan", **{"router:external": True})
    fields = {"port_security_enabled": False, "fixed_ips": [{"ip_address": "10.98.0.1"}]}
    return cloud.computes[0].plug(cloud.api.create_port(outside, [], **fields))


@pytest.mark.parametrize(
    ("number", "distributed", "network_type"),
    [(20, False, "vxlan"), (22, True, "vxlan"), (24, True, "vlan")],
    ids=["central", "DVR", "DVR on VLANs"],
)
def test_routed_traffic_gets_the_ports_verdict(
    cloud, group, l3_agents, internet, number, distributed, network_type
):
    api, vms, outside = cloud.api, [], internet.port["network_id"]
    gateway = {"network_id": outside}
    router = api.create("router", distributed=distributed, external_gateway_info=gateway)
    for second, compute in enumerate(cloud.computes, start=number):
        network = api.create_network(f"10.{second}.0.0/24", type=network_type)
        subnet = {"subnet_id": network["subnets"][0]}
        api.request("PUT", f"routers/{router['id']}/add_router_interface", subnet)
        vms.append(compute.plug(api.create_port(network, [group])))
        vms[-1].namespace.ip(f"route replace default via 10.{second}.0.1")
    assert_filtered(*vms)
    client, server = vms

    # DVR's router may redirect the guest to the SNAT port, and it would keep to that afterwards.
    server.namespace.sysctl({f"ipv4/conf/{it}/accept_redirects": 0 for it in ("all", "eth0")})
    by_snat = server.to(internet, "udp", ANYONE)
    assert by_snat.passes(PATIENCE)
    with denying(api, "ports", ANYONE, direction="egress", provider_ports=[server.id]):
        wait_shut(by_snat)

    floating = api.create("floatingip", floating_network_id=outside, port_id=server.id)
    public, private = (
        internet.to(server, "udp", port, address=floating["floating_ip_address"])
        for port in (ANYONE, MEMBERS)
    )
    assert public.passes(PATIENCE)
    assert not private.passes()
    with denying(api, "ports", ANYONE, provider_ports=[server.id]):
        wait_shut(public)
    assert by_snat.passes(PATIENCE)

    inside = client.to(server, "udp", ANYONE)
    udp = {"direction": "ingress", "protocol": "udp"}
    ways_in = [udp | {"remote_ip_prefix": it.address()} for it in (client, internet)]
    held = quarantine(api, server), exception(api, ways_in, server)
    wait_until(lambda: all(api.status(it)["status"] == "applied" for it in held), "a quarantine")
    assert not by_snat.passes()
    for path in (inside, public):
        server.namespace.ip("neighbour flush all")
        assert path.passes(PATIENCE)
    for it in held:
        api.update("security_group", it["id"], provider_ports=[])
    assert by_snat.passes(PATIENCE)

    api.set_groups(client.port, [api.create_group()])
    wait_shut(client.to(server, "udp", MEMBERS))
    routed = client.to(server, "udp", ANYONE)
    assert routed.passes(PATIENCE)

    # DVR keeps its own flow to a port that is disabled.
    assert arrives(routed, server)
    api.update("port", server.id, admin_state_up=False)
    wait_until(lambda: not arrives(routed, server), "the disabled port to be closed", PATIENCE)
    if distributed:
        assert cloud.computes[1].switch.flows(f"table=60,dl_dst={server.mac}")


def arrives(path, vm):
    """Whether the guest gets a datagram, though its answer may be dropped."""
    with vm.namespace.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as tap:
        path.passes()
        return bool(select.select([tap], [], [], 0)[0])


def test_under_a_deny_a_member_still_makes_routers_but_not_of_a_running_port(cloud, l3_agents):
    tenant, vms = cloud.api.as_project("covered"), []
    outside = cloud.api.create_network("10.99.0.0/24", **{"router:external": True})
    with denying(cloud.api, "project", ANYONE, project_id=tenant.project):
        own = tenant.create_group()
        tenant.create_rule(own, "udp")
        router = tenant.create("router", external_gateway_info={"network_id": outside["id"]})
        attach = f"routers/{router['id']}/add_router_interface"
        for number, compute in enumerate(cloud.computes, start=30):
            network = tenant.create_network(f"10.{number}.0.0/24")
            vms.append(compute.plug(tenant.create_port(network, [own], device_owner="")))
            vms[-1].namespace.ip(f"route replace default via 10.{number}.0.1")
            with pytest.raises(ApiError, match="device owner"):
                tenant.request("PUT", attach, {"port_id": vms[-1].id})
            gateway = [{"ip_address": f"10.{number}.0.1"}]
            port = tenant.create_port(network, [], device_owner="", fixed_ips=gateway)
            tenant.request("PUT", attach, {"port_id": port["id"]})
        tenant.create("floatingip", floating_network_id=outside["id"], port_id=vms[0].id)
        assert vms[0].to(vms[1], "udp", MEMBERS).passes(PATIENCE)
        assert not vms[0].to(vms[1], "udp", ANYONE).passes()
        checked = upgrade_check(cloud)["ports that only claim a network: owner"]
        assert checked[0] == 0, checked


def test_the_agents_own_services_come_after_the_verdict(lab):
    """Last, since the agent keeps these extensions."""
    with extensions.running_both(lab.home):
        extensions.hold_dns_forwarder(lab)
        extensions.hold_metadata_path(lab)
