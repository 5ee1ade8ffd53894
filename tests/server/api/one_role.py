"""What the shipped policy file promises. A module that imports these supplies `one_role`."""

from pathlib import Path

import pytest

from tests.fixtures.rest import new_project, refusal, rule_body, scopes_removed, with_sorted_rules

POLICY = Path(__file__).parents[3] / "etc/provider-admin-policy.yaml"
GROUP = "security_group"
RULE = "security_group_rule"


@pytest.fixture
def keeper(admin, one_role):
    return admin.as_project(admin.project, [*admin.roles, "provider_admin"])


def provider_groups(owner):
    groups = owner.find(GROUP, provider_class="provider", project_id=owner.project)
    return {group["id"]: with_sorted_rules(group) for group in groups}


@pytest.mark.parametrize("project", ["same", "other"])
def test_an_admin_without_the_role_cannot_alter_a_provider_group(admin, keeper, project):
    other = admin if project == "same" else admin.as_project(new_project(), admin.roles)
    group, empty = keeper.create_provider_group(), keeper.create_provider_group()
    remote = other.create_group()
    addresses = other.create("address_group", addresses=["192.0.2.1/32"])
    rule = keeper.create_rule(group, remote_group_id=remote["id"])
    keeper.create_rule(group, remote_address_group_id=addresses["id"])
    sharing = keeper.share(GROUP, group, new_project())
    member = other.create_member(remote)
    everyone = [{"ip_address": "0.0.0.0/0"}]
    before = provider_groups(keeper)

    for attempt in (
        lambda: other.create_provider_group(),
        lambda: other.create_provider_group(project_id=keeper.project, provider_scope="project"),
        lambda: other.create_many(GROUP, [{}, {"provider_class": "provider"}]),
        lambda: other.update(GROUP, remote["id"], provider_class="provider"),
        lambda: other.update(GROUP, group["id"], provider_class="tenant"),
        lambda: other.update(GROUP, group["id"], provider_scope="project"),
        lambda: other.update(GROUP, group["id"], provider_exempt_projects=[other.project]),
        lambda: other.update(GROUP, group["id"], provider_priority=0),
        lambda: other.update(GROUP, group["id"], provider_mode="audit"),
        lambda: other.update(GROUP, group["id"], provider_ports_add=[member["id"]]),
        lambda: other.update(GROUP, group["id"], name="mine"),
        lambda: other.update(GROUP, group["id"], description="mine"),
        lambda: other.update(GROUP, group["id"], stateful=False),
        lambda: other.delete(GROUP, group["id"]),
        lambda: other.delete(GROUP, empty["id"]),
        lambda: other.create_rule(group, "tcp", 22),
        lambda: other.create_rule(group, "tcp", 22, project_id=keeper.project),
        lambda: other.create_many(RULE, [rule_body(group, 22), rule_body(group, 23)]),
        lambda: other.delete(RULE, rule["id"]),
        lambda: other.share(GROUP, group, new_project()),
        lambda: other.update("rbac_policy", sharing["id"], target_tenant=new_project()),
        lambda: other.delete("rbac_policy", sharing["id"]),
        lambda: other.change_addresses("add", addresses, "0.0.0.0/0"),
        lambda: other.change_addresses("remove", addresses, "192.0.2.1/32"),
        lambda: other.update("port", member["id"], allowed_address_pairs=everyone),
        lambda: other.create_member(remote, allowed_address_pairs=everyone),
    ):
        with refusal(403):
            attempt()
    other.delete("port", member["id"])
    with refusal(403):
        other.delete(GROUP, remote["id"])
    with refusal(409, "is in use"):
        other.delete("address_group", addresses["id"])
    assert provider_groups(keeper) == before
    assert keeper.show("address_group", addresses["id"])["addresses"] == ["192.0.2.1/32"]


def test_an_admin_without_the_role_cannot_withdraw_a_scope(admin, keeper):
    with scopes_removed(keeper) as scoped:
        group = scoped("project", project_id=new_project(), provider_exempt_projects=["exempt"])
        for change in ({"provider_scope": "none"}, {"provider_exempt_projects": []}):
            with refusal(403):
                admin.update(GROUP, group["id"], **change)
        assert admin.show(GROUP, group["id"]) == group


def test_the_role_manages_provider_groups_but_only_for_an_admin(keeper, tenant):
    group = keeper.update(GROUP, tenant.create_group()["id"], provider_class="provider")
    with refusal(403):
        tenant.as_project(tenant.project, ["member", "reader", "provider_admin"]).create_rule(group)
    keeper.delete(RULE, keeper.create_rule(group, "tcp", 22)["id"])
    keeper.delete("rbac_policy", keeper.share(GROUP, group, new_project())["id"])
    assert keeper.update(GROUP, group["id"], name="base")["name"] == "base"
    keeper.delete(GROUP, group["id"])
    assert tenant.find(GROUP, provider_class="provider") == []


def test_what_an_admin_without_the_role_can_still_do(admin, keeper):
    group = keeper.create_provider_group()
    admin.request("PUT", f"/security-groups/{group['id']}/tags", {"tags": ["mine"]})
    assert admin.show(GROUP, group["id"])["tags"] == ["mine"]
    port = admin.create_member(group)
    assert admin.set_groups(port, [])["security_groups"] == []
    admin.delete("port", port["id"])
    plain = admin.create_group(project_id=new_project())
    assert admin.create_rule(plain, "tcp", 22)["provider_class"] == "tenant"
    admin.delete(GROUP, plain["id"])
