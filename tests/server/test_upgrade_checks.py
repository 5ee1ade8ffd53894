"""What ``neutron-status`` counts, on real tables that hold ids as requests spelled them."""

import re
import types

import pytest

from tests.fixtures.rest import new_project, scopes_removed
from tests.fixtures.upgrade_check import upgrade_check


def flows(checked):
    """By project and host."""
    pattern = r"project (\S+) needs (\d+) flows on host (\S+)"
    found = re.findall(pattern, checked["flow budget"][1])
    return {(project, host): int(count) for project, count, host in found}


def ports(protocol, low, high):
    return {"protocol": protocol, "port_range_min": low, "port_range_max": high}


def upper(item):
    return item | {"id": item["id"].upper()}


def add_spender(cloud, admin):
    """A project whose two groups cost 20 rule flows, and name a set of 4 and a set of 100."""
    tenant, bulk = admin.as_project(new_project()), cloud.bulk
    network = tenant.create_network("10.0.0.0/24")
    *groups, remote = bulk.groups(tenant.project, 3)
    bulk.ports(network, [remote], 2)
    tenant.create_port(network, [remote], allowed_address_pairs=[{"ip_address": "10.9.0.1"}])
    [addresses] = bulk.address_groups(tenant.project, [[f"10.1.0.{n}/32" for n in range(100)]])
    bulk.rules(
        groups[0],
        [
            ports("tcp", 1, 7),  # Three masks.
            ports("17", 80, 80),
            ports("icmp", 3, 200),
            ports("dccp", 80, 80),  # No flow.
            {"remote_group_id": remote["id"]},
            {"remote_address_group_id": addresses["id"]},
        ],
    )
    bulk.rules(
        upper(groups[1]),
        [
            {"remote_group_id": upper(remote)["id"]},
            {"remote_group_id": upper(remote)["id"], "direction": "egress"},
            {"remote_address_group_id": upper(addresses)["id"]},
        ],
    )
    return types.SimpleNamespace(
        project=tenant.project, network=network, groups=groups, addresses=addresses
    )


def test_the_flow_budget_before_our_tables_exist(upgrade):
    """Its group has the two default rules, and one that names its one member."""
    assert upgrade.checked_before["flow budget"] == (
        1,
        "project admin needs 7 flows on host compute1 (budget 1)",
    )


def test_shared_addresses_before_our_tables_exist(upgrade):
    first, second = sorted(port["id"] for port in upgrade.sharing)
    assert upgrade.checked_before["shared addresses without VRRP"] == (
        1,
        f"ports that share 10.0.0.200/32 on network {upgrade.sharing[0]['network_id']} "
        f"admit no VRRP: {first}, {second}",
    )


@pytest.fixture
def scoped(admin):
    with scopes_removed(admin) as make:
        yield make


def test_the_flow_budget_and_the_lookups(api_cloud, admin, scoped):
    bulk, spender = api_cloud.bulk, add_spender(api_cloud, admin)
    neighbour = admin.as_project(new_project())
    theirs = neighbour.create_network()
    attached, in_scope = admin.create_provider_group(), scoped("project", project_id="in-scope")
    for provider in (attached, in_scope):
        admin.create_rule(provider, remote_address_group_id=upper(spender.addresses)["id"])
    egress = admin.create_provider_group()
    admin.create_rule(egress, direction="egress", remote_address_group_id=spender.addresses["id"])

    for host in ("alone", "attached", "scoped", "egress"):
        bulk.ports(spender.network, spender.groups, 2, host)
    bulk.ports(theirs, [attached], 1, "ATTACHED")
    bulk.ports(theirs | {"project_id": "IN-SCOPE"}, [], 1, "scoped")
    bulk.ports(spender.network, [egress], 1, "egress")
    bulk.ports(spender.network, spender.groups[:1], 1, "split")
    odd = spender.network | {"project_id": f"{spender.project.upper()} "}
    bulk.ports(odd, spender.groups[1:], 1, "SPLÍT")
    bulk.ports(spender.network, spender.groups[:1], 1, "fitting")
    bulk.ports(theirs, [attached], 1, "fitting")

    remotes = bulk.groups(neighbour.project, 250)
    dear = bulk.groups(neighbour.project, 4)
    for group in dear:
        bulk.rules(upper(group), [{"remote_group_id": remote["id"]} for remote in remotes])
    [port] = bulk.ports(theirs, dear, 1)

    checked = upgrade_check(api_cloud, fastsg={"project_flow_budget": 14 + 4})
    whole = 20 + 2 * 4 + 100
    assert flows(checked) == {
        (spender.project, "alone"): whole,
        (spender.project, "egress"): whole,
        (spender.project, "split"): whole,
        (spender.project, "attached"): whole - 100,
        (spender.project, "scoped"): whole - 100,
    }
    assert f"port {port['id']} needs 2008 ingress lookups" in checked["limits"][1]


def test_denies_that_the_upgrade_changes_are_listed(api_cloud, admin, scoped):
    def denying(*rules):
        deny = {"provider_action": "deny", "provider_priority": 5}
        group = scoped("project", project_id=new_project(), **deny)
        api_cloud.bulk.rules(group, rules)
        return group["id"]

    egress, ipv6 = {"direction": "egress"}, {"ethertype": "IPv6"}
    wide = denying({}, ipv6), denying(egress | ports("icmp", 3, None))
    narrow = denying(
        ports("icmp", 8, None),
        egress | ipv6 | {"remote_ip_prefix": "fd00::/64"},
        egress | ipv6 | {"protocol": "ah"},
    )

    checked = upgrade_check(api_cloud)
    found = re.findall(r"group (\S+) .*? IPv(.)", checked["denies of path MTU discovery"][1])
    assert found == [(it, "4") for it in sorted(wide)]
    code, text = checked["rules that cannot be enforced"]
    assert code == 1
    assert re.search(f"of group {narrow} matches nothing: [^;]* extension header ah", text)


def test_stateless_groups_in_use_and_ports_without_vrrp_are_listed(api_cloud, admin, scoped):
    tenant = admin.as_project(new_project())
    attached, _unused = (tenant.create_group(stateful=False) for _ in range(2))
    network = tenant.create_network()
    port = tenant.create_port(network, [attached])
    tenant.create_port(network, [tenant.create_group()])
    in_scope = scoped("project", project_id=tenant.project, stateful=False)
    listing = scoped(
        "ports", project_id=tenant.project, stateful=False, provider_ports=[port["id"]]
    )

    lan, own = tenant.create_network("10.0.0.0/24", "fd00::/64"), tenant.create_group()
    tenant.create_rule(upper(own), "vrrp", remote_group_id=upper(own)["id"])
    admin.create_rule(scoped("project", project_id=tenant.project), "udp")
    sharing = [
        tenant.create_port(lan, [own], allowed_address_pairs=[{"ip_address": it}])["id"]
        for it in ("fd00::c8", "FD00:0::00C8/128", "10.0.0.200", "10.0.0.200/32")
    ]

    checked = upgrade_check(api_cloud)
    code, text = checked["stateless groups"]
    listed = re.findall(rf"group (\S+) of project {tenant.project}", text)
    assert (code, listed) == (1, sorted([attached["id"], in_scope["id"], listing["id"]]))
    code, text = checked["shared addresses without VRRP"]
    found = re.findall(rf"share (\S+) on network {lan['id']} admit no VRRP: ([^;]+)", text)
    assert (code, found) == (1, [("fd00::c8/128", ", ".join(sorted(sharing[:2])))])
