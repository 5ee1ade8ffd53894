"""Which ports ``neutron-status`` expects to miss VRRP once multicast is filtered."""

import re

import pytest

from networking_fastsg.server.diagnosis import reports
from networking_fastsg.server.upgrade_checks import contents, flooding
from tests.server.in_process.api.test_diagnosis import HEALTH, add_agents
from tests.server.in_process.base import statements

VRRP = "112"


@pytest.fixture(autouse=True)
def agent(database):
    """It is dead, so it is in no scope's way."""
    add_agents(database, ["compute"], age=3_600)


@pytest.fixture
def network(admin):
    return admin.create_network("10.0.0.0/24", "fd00::/64")


def sharing(admin, network, groups, *addresses):
    return [
        admin.create_port(network, groups, allowed_address_pairs=[{"ip_address": it}])
        for it in addresses
    ]


def named():
    lists = (it.partition("VRRP: ")[2] for it in flooding.ports_without_vrrp())
    return set(re.findall(r"[0-9a-f-]{36}", " ".join(lists)))


def ids(*ports):
    return {port["id"] for port in ports}


def test_only_filtered_ports_of_one_network_share(admin, network):
    pair = sharing(admin, network, [], "10.0.0.200", "10.0.0.200/32")
    pair += sharing(admin, network, [], "fd00::c8", "FD00:0:0::00C8/0128")
    sharing(admin, admin.create_network("10.0.0.0/24"), [], "10.0.0.200")
    twice = [{"ip_address": it} for it in ("10.0.0.201", "10.0.0.201/32")]
    admin.create_port(network, [], allowed_address_pairs=twice)
    admin.create_port(network, [], allowed_address_pairs=twice, device_owner="network:other")
    assert named() == ids(*pair)


def test_a_rule_counts_if_it_admits_vrrp_from_the_others(admin, network):
    group, strangers = admin.create_group(), admin.create_group()
    one, other = sharing(admin, network, [group], *["10.0.0.200"] * 2)
    [address] = (it["ip_address"] for it in one["fixed_ips"] if "." in it["ip_address"])
    near, far = (
        admin.create("address_group", addresses=[it]) for it in ("10.0.0.0/24", "10.1.0.0/24")
    )
    both = ids(one, other)
    for fields, expected in (
        ({}, set()),
        ({"protocol": None}, set()),
        ({"protocol": "vrrp"}, set()),
        ({"protocol": "udp"}, both),
        ({"direction": "egress"}, both),
        ({"ethertype": "IPv6"}, both),
        ({"remote_ip_prefix": "10.0.0.9/24"}, set()),
        ({"remote_ip_prefix": "224.0.0.18"}, both),
        ({"remote_ip_prefix": address}, ids(one)),
        ({"remote_group_id": group["id"]}, set()),
        ({"remote_group_id": strangers["id"]}, both),
        ({"remote_address_group_id": near["id"]}, set()),
        ({"remote_address_group_id": far["id"]}, both),
    ):
        rule = admin.create_rule(group, **{"protocol": VRRP} | fields)
        assert named() == expected, fields
        admin.delete("security_group_rule", rule["id"])


def test_vrrp_for_ipv6_comes_from_an_address_that_is_no_member(admin, network):
    group = admin.create_group()
    pair = sharing(admin, network, [group], *["fd00::c8"] * 2)
    admin.create_rule(group, VRRP, ethertype="IPv6", remote_group_id=group["id"])
    assert named() == ids(*pair)
    admin.create_rule(group, VRRP, ethertype="IPv6", remote_ip_prefix="fe80::/10")
    assert named() == set()


def test_provider_groups_count_in_their_order(admin, network):
    pair = sharing(admin, network, [], *["10.0.0.200"] * 2)
    both, cloud = ids(*pair), {"provider_scope": "cloud"}
    # Each group is added to those before it.
    for fields, expected in (
        ({}, both),
        (cloud | {"provider_exempt_projects": [admin.project]}, both),
        (cloud | {"provider_priority": 9, "provider_mode": "audit"}, both),
        ({"provider_scope": "ports", "provider_ports": [pair[0]["id"]]}, ids(pair[1])),
        ({"provider_scope": "project"}, set()),
        (cloud | {"provider_priority": 8, "provider_action": "deny"}, both),
        (cloud | {"provider_priority": 7, "provider_action": "pass"}, set()),
        (cloud | {"provider_priority": 6, "provider_action": "deny"}, both),
        (cloud | {"provider_priority": 5}, set()),
    ):
        admin.create_rule(admin.create_provider_group(**fields), VRRP)
        assert named() == expected, fields


def test_more_ports_take_no_more_queries(admin, network, database):
    def queries_with(address):
        group = admin.create_group()
        admin.create_rule(group, VRRP, remote_group_id=admin.create_group()["id"])
        pair = sharing(admin, network, [group], address, address)
        with statements(database) as seen:
            assert named() >= ids(*pair)
        return len(seen)

    assert len({queries_with(f"10.0.1.{number}") for number in range(3)}) == 1


@pytest.mark.parametrize("check", [flooding.ports_without_vrrp, contents.stateless_groups])
def test_it_warns_until_every_agent_is_current(admin, network, database, check):
    def warns_at(version):
        reports.note("COMPUTE", HEALTH | {"version": version})
        reports.write()
        return bool(list(check()))

    sharing(admin, network, [admin.create_group(stateful=False)], *["10.0.0.200"] * 2)
    assert list(check())
    assert [warns_at(it) for it in ("0.2.0", "0.3.0.dev1", "0.10.0")] == [True, False, False]
    add_agents(database, ["rolled-back"], extensions=[])
    reports.note("rolled-back", HEALTH)
    assert warns_at("0.3.0")
