"""No tenant action changes what a provider group allows."""

import pytest

from networking_fastsg.sandbox import ApiError
from tests.fixtures.rest import new_project, refusal, rule_body

GROUP = "security_group"
RULE = "security_group_rule"
RANGE = [{"ip_address": "0.0.0.0/0"}]


def protected():
    return refusal(403, "Not allowed to")


def refused():
    """By us or, depending on its policy defaults, already by Neutron."""
    return pytest.raises(ApiError, check=lambda error: error.status in (403, 404))


@pytest.fixture
def own(admin, tenant):
    """A group that the tenant made, with the tenant's rules, and that then became a provider's."""
    return admin.update(GROUP, tenant.create_group()["id"], provider_class="provider")


def test_rules_of_a_group_in_the_tenants_project(admin, tenant, own):
    before = admin.show(GROUP, own["id"])
    with protected():
        tenant.create_rule(own, "tcp", 22)
    with protected():
        tenant.create_many(RULE, [rule_body(own, port=22), rule_body(own, port=23)])
    with protected():
        tenant.delete(RULE, own["security_group_rules"][0]["id"])
    assert admin.show(GROUP, own["id"]) == before


def test_group_in_the_tenants_project(admin, tenant, own):
    before = admin.show(GROUP, own["id"])
    for change in ({"name": "mine"}, {"description": "mine"}, {"stateful": False}):
        with protected():
            tenant.update(GROUP, own["id"], **change)
    with refused():
        tenant.update(GROUP, own["id"], provider_class="tenant")
    with protected():
        tenant.delete(GROUP, own["id"])
    assert admin.show(GROUP, own["id"]) == before


def test_empty_group_cannot_be_deleted(admin, tenant):
    with protected():
        tenant.delete(GROUP, admin.create_provider_group(project_id=tenant.project)["id"])


def test_shared_group(admin, tenant):
    group = admin.create_provider_group()
    rule = admin.create_rule(group, "tcp", 53, project_id=admin.project)
    admin.share(GROUP, group, tenant.project)
    before = admin.show(GROUP, group["id"])
    with refused():
        tenant.create_rule(group, "tcp", 22)
    with refused():
        tenant.delete(RULE, rule["id"])
    with refused():
        tenant.update(GROUP, group["id"], name="mine")
    with refused():
        tenant.delete(GROUP, group["id"])
    assert admin.show(GROUP, group["id"]) == before


def test_tenant_attaches_tags_and_refers_to_a_provider_group(tenant, own):
    port = tenant.create_member(own)
    assert port["security_groups"] == [own["id"]]
    assert tenant.update("port", port["id"], security_groups=[])["security_groups"] == []
    tenant.request("PUT", f"/security-groups/{own['id']}/tags", {"tags": ["mine"]})
    assert tenant.show(GROUP, own["id"])["tags"] == ["mine"]
    plain = tenant.create_group()
    assert tenant.create_rule(plain, remote_group_id=own["id"])["provider_class"] == "tenant"
    tenant.delete(GROUP, plain["id"])


def test_admin_is_not_hindered(admin, tenant, own):
    addresses = tenant.create("address_group", addresses=["192.0.2.1/32"])
    rule = admin.create_rule(
        own, remote_address_group_id=addresses["id"], project_id=tenant.project
    )
    assert len(admin.change_addresses("add", addresses, "192.0.2.2/32")["addresses"]) == 2
    assert admin.update(GROUP, own["id"], name="base", description="d")["name"] == "base"
    admin.delete("rbac_policy", admin.share(GROUP, own, new_project())["id"])
    admin.delete(RULE, rule["id"])
    admin.delete(GROUP, own["id"])
    assert tenant.find(GROUP, provider_class="provider") == []


def test_demoted_group_is_the_tenants_again(admin, tenant, own):
    admin.update(GROUP, own["id"], provider_class="tenant")
    assert tenant.create_rule(own, "tcp", 22)["provider_class"] == "tenant"
    tenant.delete(GROUP, own["id"])


@pytest.mark.parametrize("role", ["provider", "remote"])
def test_sharing(admin, tenant, role):
    group = tenant.create_group()
    entry = tenant.share(GROUP, group, new_project())
    if role == "provider":
        admin.update(GROUP, group["id"], provider_class="provider")
    else:
        admin.create_rule(admin.create_provider_group(), remote_group_id=group["id"])
    with protected():
        tenant.share(GROUP, group, new_project())
    with protected():
        tenant.update("rbac_policy", entry["id"], target_tenant=new_project())
    with protected():
        tenant.delete("rbac_policy", entry["id"])
    assert tenant.find("rbac_policy", object_id=group["id"]) == [entry]


def test_address_group_is_protected_while_a_provider_rule_uses_it(admin, tenant):
    addresses = tenant.create("address_group", addresses=["192.0.2.1/32"])
    group = tenant.create_group()
    rule = tenant.create_rule(group, remote_address_group_id=addresses["id"])
    tenant.change_addresses("add", addresses, "192.0.2.2/32")

    admin.update(GROUP, group["id"], provider_class="provider")
    with protected():
        tenant.change_addresses("add", addresses, "0.0.0.0/0")
    with protected():
        tenant.change_addresses("remove", addresses, "192.0.2.1/32")
    with refusal(409, "is in use"):
        tenant.delete("address_group", addresses["id"])
    renamed = tenant.update("address_group", addresses["id"], name="harmless")
    assert sorted(renamed["addresses"]) == ["192.0.2.1/32", "192.0.2.2/32"]

    admin.delete(RULE, rule["id"])
    assert tenant.change_addresses("remove", addresses, "192.0.2.1/32")["addresses"] == [
        "192.0.2.2/32"
    ]


def test_shared_address_group(admin, tenant):
    addresses = admin.create("address_group", addresses=["192.0.2.1/32"])
    admin.share("address_group", addresses, tenant.project)
    admin.create_rule(admin.create_provider_group(), remote_address_group_id=addresses["id"])
    with refused():
        tenant.change_addresses("add", addresses, "0.0.0.0/0")
    with refused():
        tenant.change_addresses("remove", addresses, "192.0.2.1/32")
    assert admin.show("address_group", addresses["id"])["addresses"] == ["192.0.2.1/32"]


def test_remote_group_cannot_be_deleted_but_stays_the_tenants(admin, tenant):
    remote = tenant.create_group()
    provider = admin.create_provider_group()
    rule = admin.create_rule(provider, remote_group_id=remote["id"])
    with protected() as raised:
        tenant.delete(GROUP, remote["id"])
    assert provider["id"] not in str(raised.value)
    assert admin.show(RULE, rule["id"]) == rule

    tenant.delete(RULE, tenant.create_rule(remote, "tcp", 22)["id"])
    tenant.update(GROUP, remote["id"], name="mine")
    tenant.set_groups(tenant.create_member(remote), [])
    admin.delete(RULE, rule["id"])
    tenant.delete(GROUP, remote["id"])


def test_member_of_a_remote_group_cannot_bring_a_range(admin, tenant):
    remote, plain = tenant.create_group(), tenant.create_group()
    admin.create_rule(admin.create_provider_group(), remote_group_id=remote["id"])
    member = tenant.create_member(remote, allowed_address_pairs=[{"ip_address": "192.0.2.9"}])
    router = tenant.create_member(plain, allowed_address_pairs=RANGE)
    with protected():
        tenant.create_member(remote, allowed_address_pairs=RANGE)
    with protected():
        body = {"security_groups": [remote["id"]], "allowed_address_pairs": RANGE}
        tenant.create_many("port", [{"network_id": member["network_id"], **body}])
    with protected():
        tenant.update("port", member["id"], allowed_address_pairs=RANGE)
    with protected():
        tenant.update("port", router["id"], security_groups=[remote["id"]])
    assert tenant.show("port", router["id"])["security_groups"] == [plain["id"]]

    admin.update("port", member["id"], allowed_address_pairs=RANGE)
    assert tenant.update("port", member["id"], name="still mine")["name"] == "still mine"


def test_range_cannot_come_in_by_way_of_the_default_group(admin, tenant):
    (default,) = tenant.find(GROUP, name="default")
    admin.create_rule(admin.create_provider_group(), remote_group_id=default["id"])
    with protected():
        tenant.create(
            "port", network_id=tenant.create("network")["id"], allowed_address_pairs=RANGE
        )
