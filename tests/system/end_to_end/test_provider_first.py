"""When a port becomes ACTIVE, and what passes until all its groups are there."""

import types

import pytest

from networking_fastsg.sandbox import wait_until
from tests.fixtures.dhcp import take_lease
from tests.system.end_to_end.observing import (
    PATIENCE,
    has_group,
    wait_published,
    was_reported_up,
    withheld,
)

DNS, CONFIG, MONITORING, APP = 53, 8775, 9100, 8080


@pytest.fixture
def site(cloud, tenant):
    """Stand-in servers on test addresses, which only a provider group admits."""
    network = tenant.create_network("192.0.2.0/24")
    open_group = tenant.create_group()
    tenant.create_rule(open_group)
    servers = cloud.computes[1].plug(tenant.create_port(network, [open_group]))
    provider = cloud.api.create_group(provider_class="provider", project_id=tenant.project)
    to_servers = {"direction": "egress", "remote_ip_prefix": servers.address()}
    cloud.api.create_rule(provider, "udp", DNS, **to_servers)
    cloud.api.create_rule(provider, "tcp", CONFIG, **to_servers)
    cloud.api.create_rule(provider, "tcp", MONITORING, remote_ip_prefix=servers.address())
    return types.SimpleNamespace(network=network, servers=servers, provider=provider)


def tenant_group(cloud, tenant, size):
    [group] = cloud.bulk.groups(tenant.project, 1)
    ports = [APP, *range(20_000, 20_000 + size - 1)]
    cloud.bulk.rules(
        group, [{"protocol": "tcp", "port_range_min": p, "port_range_max": p} for p in ports]
    )
    return group


def status(cloud, vm):
    return cloud.database.sql("SELECT status FROM ports WHERE id = %s", vm.id)[0]["status"]


def wait_held_back(cloud, compute, vm, group):
    """Until the server has failed to provide the group twice more, well past tenant_wait."""
    compute.agent.wait_logged(f"['{vm.id}'] stay down")
    cloud.server.rpc.wait_logged(
        f"Cannot publish rules:{group['id']}", cloud.server.rpc.log_mark(), times=2
    )


def test_a_guest_boots_before_its_large_tenant_group_is_there(cloud, tenant, site):
    home = cloud.computes[0]
    large = tenant_group(cloud, tenant, 10_000)
    [port] = cloud.bulk.ports(site.network, [site.provider, large], 1, home.host)
    tenant.update("subnet", site.network["subnets"][0], enable_dhcp=True)

    with withheld(cloud, large):
        guest = home.plug(port, addresses=False)
        assert has_group(home, site.provider)
        assert take_lease(guest, PATIENCE).address == guest.address()
        assert guest.to(site.servers, "udp", DNS).passes(PATIENCE)
        assert guest.to(site.servers, "tcp", CONFIG).passes(PATIENCE)
        assert not guest.to(site.servers, "tcp", 22).passes()
        app = site.servers.to(guest, "tcp", APP)
        assert not app.passes()
        assert not has_group(home, large)

    rules = f"table=113,xxreg2=0x{large['id'].replace('-', '')}"
    assert app.passes(PATIENCE)
    assert len(home.switch.flows(rules)) == 10_000
    assert not site.servers.to(guest, "tcp", 22).passes()
    tenant.update("subnet", site.network["subnets"][0], enable_dhcp=False)


def test_nothing_passes_unallowed_from_plug_until_the_groups_land(cloud, tenant, site):
    """Both VMs are on one host, so the only thing between them is the firewall."""
    home = cloud.computes[1]
    awaited = tenant_group(cloud, tenant, 2)
    ports = cloud.bulk.ports(site.network, [site.provider, awaited], 10, home.host)
    with withheld(cloud, awaited), home.agent.paused():
        guest, *_ = home.plug_many(ports, wait=False)
        # Without this, nothing would be sent until ARP passes.
        for vm, peer in ((guest, site.servers), (site.servers, guest)):
            vm.namespace.ip(f"neigh replace {peer.address()} lladdr {peer.mac} dev eth0")
        inward = site.servers.to(guest, "udp", 7).traffic(0.002)
        outward = guest.to(site.servers, "udp", 7).traffic(0.002)
        with inward, outward:
            home.agent.resume()
            assert site.servers.to(guest, "tcp", MONITORING).passes(PATIENCE)
            home.wait_active([guest])
    assert inward.probes
    assert (inward.passed, outward.passed) == ([], [])


def test_a_port_whose_provider_group_cannot_be_had_stays_down_alone(cloud, tenant, site):
    home = cloud.computes[0]
    ordinary = tenant_group(cloud, tenant, 1)
    [stuck_port] = cloud.bulk.ports(site.network, [site.provider, ordinary], 1, home.host)
    [other_port] = cloud.bulk.ports(site.network, [tenant_group(cloud, tenant, 1)], 1, home.host)
    wait_published(cloud)
    with withheld(cloud, site.provider):
        stuck = home.plug(stuck_port, wait=False)
        wait_held_back(cloud, home, stuck, site.provider)
        other = home.plug(other_port)
        assert site.servers.to(other, "tcp", APP).passes(PATIENCE)
        assert status(cloud, stuck) == "DOWN"
        assert not site.servers.to(stuck, "tcp", MONITORING).passes()
        assert not site.servers.to(stuck, "tcp", 22).passes()
    home.wait_active([stuck])
    assert site.servers.to(stuck, "tcp", MONITORING).passes(PATIENCE)


def test_a_port_migrating_in_is_not_let_through_early(cloud, tenant, site):
    target, source = cloud.computes
    awaited = tenant_group(cloud, tenant, 2)
    [port] = cloud.bulk.ports(site.network, [site.provider, awaited], 1, source.host)
    nova = cloud.api.as_project("service", roles=("service", "admin", "member", "reader"))
    with withheld(cloud, awaited):
        nova.request("POST", f"ports/{port['id']}/bindings", {"binding": {"host": target.host}})
        nova.update("port", port["id"], **{"binding:profile": {"migrating_to": target.host}})
        wait_until(lambda: has_group(target, site.provider), "the provider group to be fetched")
        guest = target.plug(port, bind=False, wait=False)
        wait_held_back(cloud, target, guest, awaited)
        assert not was_reported_up(target, guest)
    wait_until(lambda: was_reported_up(target, guest), "the port to be reported")
    assert has_group(target, awaited)


def test_a_change_of_class_loses_nothing_and_counts_at_the_next_boot(cloud, tenant, site):
    home = cloud.computes[0]
    promoted, awaited = tenant_group(cloud, tenant, 1), tenant_group(cloud, tenant, 2)
    tenant.create_rule(promoted, "udp", APP)
    running = home.plug(tenant.create_port(site.network, [promoted]))
    [port] = cloud.bulk.ports(site.network, [promoted, awaited], 1, home.host)
    path = site.servers.to(running, "udp", APP)
    assert path.passes(PATIENCE)

    with withheld(cloud, awaited), path.traffic(established=True, patience=PATIENCE) as traffic:
        booting = home.plug(port, wait=False)
        wait_held_back(cloud, home, booting, awaited)
        assert status(cloud, booting) == "DOWN"
        cloud.api.update("security_group", promoted["id"], provider_class="provider")
        home.wait_active([booting])
        mark = home.agent.log_mark()
        cloud.api.update("security_group", promoted["id"], provider_class="tenant")
        home.agent.wait_logged(f"rules:{promoted['id']} +0 -1", mark)
    assert traffic.passed
    assert traffic.lost == []
