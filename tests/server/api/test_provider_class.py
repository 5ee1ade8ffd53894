"""The ``provider_class`` attribute."""

from tests.fixtures.rest import refusal

GROUP = "security_group"
RULE = "security_group_rule"


def classes(group):
    return {group["provider_class"], *(r["provider_class"] for r in group["security_group_rules"])}


def ids(items):
    return {item["id"] for item in items}


def test_extension_is_listed(tenant):
    aliases = [extension["alias"] for extension in tenant.find("extension")]
    assert "security-group-provider-class" in aliases


def test_groups_are_tenant_groups_by_default(tenant):
    group = tenant.create_group()
    assert group["security_group_rules"]
    assert classes(group) == {"tenant"}
    assert classes(tenant.create_group(provider_class="tenant")) == {"tenant"}
    assert [classes(listed) for listed in tenant.find(GROUP)] == [{"tenant"}] * 3


def test_provider_group_starts_empty_and_its_rules_show_the_class(admin):
    group = admin.create_provider_group()
    assert (group["provider_class"], group["security_group_rules"]) == ("provider", [])
    assert admin.show(GROUP, group["id"]) == group

    rule = admin.create_rule(group, "tcp", 53)
    assert rule["provider_class"] == admin.show(RULE, rule["id"])["provider_class"] == "provider"
    assert classes(admin.show(GROUP, group["id"])) == {"provider"}
    assert admin.find(RULE, security_group_id=group["id"], fields="provider_class") == [
        {"provider_class": "provider"}
    ]


def test_default_group_created_on_the_way_stays_a_tenant_group(admin, tenant):
    admin.create_provider_group(project_id=tenant.project)
    (default,) = tenant.find(GROUP, name="default")
    assert default["security_group_rules"]
    assert classes(default) == {"tenant"}


def test_a_provider_group_needs_no_rule_quota(admin, tenant):
    def set_quota(rules):
        admin.request("PUT", f"quotas/{tenant.project}", {"quota": {RULE: rules, "force": True}})

    own = {"project_id": tenant.project}
    set_quota(0)
    # Neutron first gives a new project its default group, which does get rules.
    with refusal(409, "Quota exceeded"):
        admin.create_provider_group(**own)
    set_quota(-1)
    tenant.create_group()
    set_quota(0)

    group = admin.create_provider_group(**own)
    assert len(admin.create_many(GROUP, [own | {"provider_class": "provider"}] * 2)) == 2
    with refusal(409, "Quota exceeded"):
        admin.create_many(GROUP, [own | {"provider_class": it} for it in ("provider", "tenant")])
    with refusal(409, "Quota exceeded"):
        admin.create_rule(group, **own)


def test_bulk_create_keeps_each_class(admin):
    wanted = ["provider", "tenant", "provider"]
    created = admin.create_many(GROUP, [{"provider_class": name} for name in wanted])
    for groups in (created, [admin.show(GROUP, group["id"]) for group in created]):
        assert [group["provider_class"] for group in groups] == wanted
        assert [bool(group["security_group_rules"]) for group in groups] == [False, True, False]


def test_update_changes_the_class_and_keeps_the_rules(admin):
    group = admin.create_group()
    rules = ids(group["security_group_rules"])
    for name in ("provider", "tenant", "provider"):
        revision = group["revision_number"]
        group = admin.update(GROUP, group["id"], provider_class=name)
        stored = admin.show(GROUP, group["id"])
        assert classes(group) == classes(stored) == {name}
        assert ids(stored["security_group_rules"]) == rules
        assert stored["revision_number"] == group["revision_number"] > revision
    assert classes(admin.update(GROUP, group["id"], name="renamed")) == {"provider"}


def test_filters(admin, tenant):
    provider = admin.create_provider_group(project_id=tenant.project)
    rule = admin.create_rule(provider, "tcp", 53, project_id=tenant.project)
    demoted = admin.create_provider_group(project_id=tenant.project)
    admin.update(GROUP, demoted["id"], provider_class="tenant")
    admin.create_provider_group()  # Not the tenant's to see.
    everything = ids(tenant.find(GROUP))

    assert ids(tenant.find(GROUP, provider_class="provider")) == {provider["id"]}
    assert ids(tenant.find(GROUP, provider_class="tenant")) == everything - {provider["id"]}
    assert ids(tenant.find(GROUP, provider_class=["tenant", "provider"])) == everything
    assert ids(tenant.find(RULE, provider_class="provider")) == {rule["id"]}
    assert ids(tenant.find(RULE, provider_class="tenant")) == ids(tenant.find(RULE)) - {rule["id"]}
    with refusal(400, "'tenant' or 'provider', not 'both'"):
        tenant.find(GROUP, provider_class="both")


def test_only_an_admin_sets_the_class(tenant):
    group = tenant.create_group()
    with refusal(403):
        tenant.create_provider_group()
    with refusal(403):
        tenant.create_many(GROUP, [{"name": "plain"}, {"provider_class": "provider"}])
    with refusal(403):
        tenant.update(GROUP, group["id"], provider_class="provider")
    assert [classes(listed) for listed in tenant.find(GROUP)] == [{"tenant"}] * 2


def test_other_values_are_refused_with_the_allowed_ones(admin):
    group = admin.create_group()
    for value in ("Provider", "", None, 1, ["provider"]):
        with refusal(400, "'tenant' or 'provider'"):
            admin.create_group(provider_class=value)
        with refusal(400, "'tenant' or 'provider'"):
            admin.update(GROUP, group["id"], provider_class=value)


def test_class_of_a_rule_is_read_only(admin):
    with refusal(400, "provider_class"):
        admin.create_rule(admin.create_provider_group(), provider_class="provider")


def test_default_group_cannot_be_a_provider_group(admin, tenant):
    (default,) = tenant.find(GROUP, name="default")
    with refusal(400, "400 Security group .* default group and cannot be a provider group"):
        admin.update(GROUP, default["id"], provider_class="provider", description="changed")
    assert tenant.show(GROUP, default["id"])["description"] == default["description"]
    assert classes(tenant.show(GROUP, default["id"])) == {"tenant"}
