"""A quarantine's mark and lists, and what the owner of a quarantined port can no longer do."""

import types

import pytest
import sqlalchemy as sa
from neutron_lib import context
from neutron_lib.plugins import directory

from networking_fastsg.model import limits
from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.scope_views import Scopes
from networking_fastsg.model.scopes import Target
from networking_fastsg.server.api import errors
from networking_fastsg.server.db.groups import GroupSettings
from tests.fixtures.rest import refusal
from tests.server.in_process.publishing.driver import Follower
from tests.server.in_process.publishing.test_priorities import published

GROUP = "security_group"
SERVER = "3f1c0d52-7b9e-4c55-9a41-6d2f8e0b7a13"
DENY = {"provider_action": "deny", "provider_priority": 0, "provider_scope": "ports"}


@pytest.fixture
def server_settings():
    return {
        "service_plugins": ("fastsg", "revisions", "trunk"),
        "mechanism_drivers": ("openvswitch", "fastsg"),
    }


def quarantine(admin, **settings):
    return admin.create_provider_group(**DENY | {"provider_quarantine": True} | settings)


def enforced(admin, port):
    return admin.show("port", port["id"])["provider_priority_groups"]


def subport(port, tag=5):
    return {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}


@pytest.fixture
def trunked(tenant):
    network = tenant.create_network("10.0.0.0/24")
    parent, child, spare = (tenant.create_port(network, [], device_owner="") for _ in range(3))
    trunk = tenant.create("trunk", port_id=parent["id"], sub_ports=[subport(child)])

    return types.SimpleNamespace(parent=parent, child=child, spare=spare, id=trunk["id"])


def test_the_mark_is_an_admins_and_never_turns_a_deny_into_an_exception(admin, tenant):
    group, other = quarantine(admin), admin.create_provider_group(**DENY)
    for change, is_marked in (
        ({"provider_priority": 1, "name": "other"}, True),
        ({"provider_mode": "audit"}, True),
        ({"provider_action": "allow"}, False),
        ({"provider_quarantine": False}, False),
        ({"provider_action": "deny"}, True),
        ({"provider_scope": "cloud"}, False),
        ({"provider_scope": "none"}, True),
        ({"provider_quarantine": False}, False),
    ):
        assert admin.update(GROUP, group["id"], **change)["provider_quarantine"] == is_marked
        for wanted in (True, False):
            found = admin.find(GROUP, provider_quarantine=wanted)
            assert (group["id"] in {it["id"] for it in found}) == (wanted == is_marked), change

    for settings in ({"provider_action": "pass"}, {"provider_scope": "cloud"}):
        with refusal(400, "provider_quarantine needs"):
            quarantine(admin, **settings)
    with refusal(400, "Only a group with provider_quarantine"):
        admin.update(GROUP, other["id"], provider_servers_add=[SERVER])
    for bad in ("", "a b", 5):
        with refusal(400, "not a server's id"):
            quarantine(admin, provider_servers=[bad])
    with refusal(403):
        tenant.create_group(provider_quarantine=True)


def test_a_group_of_the_released_client_is_marked_until_an_admin_says_no(admin, database):
    group = admin.create_provider_group(name="quarantine", **DENY)
    assert group["provider_quarantine"]
    # As a released server stores it.
    with database.begin() as connection:
        connection.execute(sa.update(GroupSettings).values(quarantine_action=None))
    assert [it["id"] for it in admin.find(GROUP, provider_quarantine=True)] == [group["id"]]
    admin.update(GROUP, group["id"], provider_quarantine=False)
    assert admin.find(GROUP, provider_quarantine=True) == []


def test_the_owner_cannot_shed_it(admin, tenant):
    network = tenant.create_network("10.0.0.0/24")
    port = tenant.create_port(network, [], device_id=SERVER, device_owner="vm")
    # Neutron deletes such a port along with its network, and its address with the subnet.
    lone = tenant.create_network("10.0.1.0/24")
    posing = tenant.create_port(lone, [], device_owner="network:dhcp", device_id="dhcp")
    group = quarantine(admin, provider_ports=[port["id"], posing["id"]])
    changes = [
        {"device_owner": ""},
        {"device_id": ""},
        {"fixed_ips": []},
        {"binding:vnic_type": "direct"},
        {"allowed_address_pairs": [{"ip_address": "10.0.0.99"}]},
    ]
    for change in changes:
        with refusal(403, "it is quarantined"):
            tenant.update("port", port["id"], **change)
    doomed = [("port", port["id"]), ("subnet", lone["subnets"][0]), ("network", lone["id"])]
    for kind, its_id in doomed:
        with refusal(403, f"delete this {kind}: a port is quarantined"):
            tenant.delete(kind, its_id)
    # What the DHCP agent asks for when the tenant turns DHCP off.
    with pytest.raises(errors.ProviderGroupProtected):
        directory.get_plugin().delete_ports_by_device_id(context.get_admin_context(), "dhcp")
    tenant.update("port", port["id"], name="mine", admin_state_up=False, device_id=SERVER)
    assert enforced(admin, port) == enforced(admin, posing) == [group["id"]]

    admin.update(GROUP, group["id"], provider_ports=[])
    for change in changes:
        tenant.update("port", port["id"], **change)
    for kind, its_id in doomed:
        tenant.delete(kind, its_id)


def test_a_servers_ports_stay_quarantined_wherever_nova_puts_them(admin, tenant, sent):
    nova, host = admin.as_project("service", ["service"]), Follower("host", RANKS)
    first, attached = tenant.create_member(device_id=SERVER), tenant.create_member()
    group = quarantine(admin, provider_servers=[SERVER.upper()])
    assert (group["provider_ports"], group["provider_servers"]) == ([first["id"]], [SERVER])
    # The host of the server's next port finds the quarantine by the server alone.
    scopes = Scopes.published((RANKS, it) for it in published(host, sent, RANKS))
    assert scopes.ranks[group["id"]].isolates
    assert scopes.ranked_for(Target(tenant.project, "new", True, SERVER.upper())) == (group["id"],)
    assert scopes.ranked_for(Target(tenant.project, "new", False, "another")) == ()

    created = tenant.create_member(device_id=SERVER)
    bulk = tenant.create_many(
        "port", [{"network_id": first["network_id"], "device_id": SERVER}] * 2
    )
    nova.update("port", attached["id"], device_id=SERVER)
    with refusal(409, "release the server"):
        admin.update(GROUP, group["id"], provider_ports_remove=[first["id"]])
    for port in (first, attached, created, *bulk):
        nova.update("port", port["id"], device_id="", device_owner="")
        assert enforced(admin, port) == [group["id"]]
        scopes = Scopes.published((RANKS, it) for it in published(host, sent, RANKS))
        assert scopes.ranked_for(Target(tenant.project, port["id"])) == (group["id"],)
    assert "provider_servers" not in tenant.show(GROUP, group["id"])
    admin.delete("port", first["id"])


def test_no_number_of_ports_stops_a_quarantine_or_its_release(admin, tenant, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PORTS_PER_SCOPE", 1)
    ports = [tenant.create_member(device_id=SERVER) for _ in range(3)]
    group = quarantine(admin, provider_servers=[SERVER])
    assert len(group["provider_ports"]) == 3
    for port in ports:
        lists = {"provider_servers_remove": [SERVER], "provider_ports_remove": [port["id"]]}
        admin.update(GROUP, group["id"], **lists)
        assert enforced(admin, port) == []


def test_a_servers_subports_are_quarantined_and_never_wired_ahead_of_that(admin, tenant, trunked):
    group = quarantine(admin, provider_servers=[SERVER])
    with refusal(409, f"subport {trunked.child['id']}, which is not quarantined"):
        admin.update("port", trunked.parent["id"], device_id=SERVER)
    admin.update(GROUP, group["id"], provider_servers=[])
    admin.update("port", trunked.parent["id"], device_id=SERVER)
    admin.update(GROUP, group["id"], provider_servers=[SERVER])
    assert enforced(admin, trunked.spare) == []
    added = {"sub_ports": [subport(trunked.spare, 6)]}
    admin.request("PUT", f"trunks/{trunked.id}/add_subports", added)
    assert enforced(admin, trunked.child) == enforced(admin, trunked.spare) == [group["id"]]
    with refusal(403, "it is quarantined"):
        tenant.update("port", trunked.child["id"], fixed_ips=[])


def test_an_exception_goes_first_for_its_own_port_and_only_in_a_quarantine(
    admin, tenant, trunked, sent
):
    host, ports = Follower("host", RANKS), [trunked.parent["id"], trunked.spare["id"]]
    deny = quarantine(admin, provider_ports=ports)
    exception = quarantine(
        admin, provider_action="allow", provider_priority=9, provider_ports=ports[:1]
    )

    def order(port):
        on_host = Scopes.published((RANKS, it) for it in published(host, sent, RANKS)).ranked_for(
            Target("", port["id"])
        )
        assert list(on_host) == enforced(admin, port)
        return list(on_host)

    assert order(trunked.parent) == [exception["id"], deny["id"]]
    assert order(trunked.child) == order(trunked.spare) == [deny["id"]]
    admin.update(GROUP, deny["id"], provider_ports=[])
    assert order(trunked.parent) == []


def test_the_owner_can_read_an_exception_for_its_server(admin, tenant):
    port = tenant.create_member(device_id=SERVER)
    quarantine(admin, provider_servers=[SERVER])
    quarantine(admin, provider_action="allow", provider_servers=[SERVER])
    assert {it["id"] for it in tenant.find(GROUP, provider_quarantine=True)} == set(
        enforced(admin, port)
    )
    assert len(enforced(admin, port)) == 2
