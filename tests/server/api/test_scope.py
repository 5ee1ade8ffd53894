"""``provider_scope``, its exemptions, and what ports and tenants show of it."""

import uuid

import pytest
import sqlalchemy as sa

from networking_fastsg.model.scopes import Target
from networking_fastsg.server.db import scopes
from tests.fixtures.rest import new_project, refusal, scopes_removed

GROUP = "security_group"
RULE = "security_group_rule"
EXEMPT = "provider_exempt_projects"


@pytest.fixture
def scoped(admin):
    with scopes_removed(admin) as make:
        yield make


def settings(group):
    return group["provider_class"], group["provider_scope"], group[EXEMPT]


def sorted_ids(*items):
    return sorted(item["id"] for item in items)


def applying(caller, port):
    return caller.show("port", port["id"])["provider_security_groups"]


def test_scope_and_status_extensions_are_listed(tenant):
    aliases = {extension["alias"] for extension in tenant.find("extension")}
    assert {"security-group-provider-scope", "security-group-status"} <= aliases


def test_groups_have_no_scope_by_default(admin):
    assert settings(admin.create_group()) == ("tenant", "none", [])
    assert settings(admin.create_provider_group()) == ("provider", "none", [])


def test_scope_and_exemptions_are_stored_and_revise_the_group(admin, scoped):
    group = scoped(provider_exempt_projects=["b", "a", "b"])
    assert settings(group) == ("provider", "cloud", ["a", "b"])
    assert admin.show(GROUP, group["id"]) == group
    for change, expected in (
        ({EXEMPT: ["c", "a"]}, ("provider", "cloud", ["a", "c"])),
        ({EXEMPT: ["A", "c"]}, ("provider", "cloud", ["A", "c"])),
        ({EXEMPT: ["A"]}, ("provider", "cloud", ["A"])),
        ({"provider_scope": "none"}, ("provider", "none", ["A"])),
        ({"provider_scope": "project", EXEMPT: None}, ("provider", "project", [])),
        ({EXEMPT: ["d"]}, ("provider", "project", ["d"])),
        ({"provider_scope": "none", "provider_class": "tenant"}, ("tenant", "none", [])),
        ({"provider_scope": "cloud", "provider_class": "provider"}, ("provider", "cloud", [])),
    ):
        revision = group["revision_number"]
        group = admin.update(GROUP, group["id"], **change)
        stored = admin.show(GROUP, group["id"])
        assert settings(group) == settings(stored) == expected
        assert stored["revision_number"] == group["revision_number"] > revision


def test_filter_by_scope(admin, scoped):
    cloud, project, unscoped, plain = (
        scoped(),
        scoped("project"),
        scoped("none"),
        admin.create_group(),
    )
    among = sorted_ids(cloud, project, unscoped, plain)

    def found(**filters):
        return sorted_ids(*admin.find(GROUP, id=among, **filters))

    assert found(provider_scope="cloud") == sorted_ids(cloud)
    assert found(provider_scope=["cloud", "project"]) == sorted_ids(cloud, project)
    assert found(provider_scope="none") == sorted_ids(unscoped, plain)
    assert found(provider_scope=["none", "cloud"]) == sorted_ids(unscoped, plain, cloud)
    assert found(provider_scope="none", provider_class="provider") == sorted_ids(unscoped)
    with refusal(400, "'none', 'project', 'cloud' or 'ports', not 'all'"):
        found(provider_scope="all")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"provider_scope": "Cloud"}, "'none', 'project', 'cloud' or 'ports'"),
        ({"provider_scope": None}, "'none', 'project', 'cloud' or 'ports'"),
        ({EXEMPT: "abc"}, "must be a list of project ids"),
        ({EXEMPT: [""]}, "is not a project id"),
        ({EXEMPT: [{"id": "a"}]}, "is not a project id"),
        ({EXEMPT: ["a" * 65]}, "is not a project id"),
        ({EXEMPT: ["a", "A"]}, "differ only in case"),
        ({EXEMPT: [str(n) for n in range(1001)]}, "1001 projects; the limit is 1000"),
    ],
)
def test_bad_scopes_and_exemptions_are_refused(admin, fields, message):
    with refusal(400, message):
        admin.create_provider_group(**fields)
    with refusal(400, message):
        admin.update(GROUP, admin.create_provider_group()["id"], **fields)


@pytest.mark.parametrize("fields", [{"provider_scope": "cloud"}, {EXEMPT: ["a"]}])
def test_a_tenant_group_has_no_scope(admin, fields):
    group = admin.create_group()
    for request in (
        lambda: admin.create_group(**fields),
        lambda: admin.create_many(GROUP, [{"name": "first"}, fields]),
        lambda: admin.update(GROUP, group["id"], **fields),
    ):
        with refusal(400, "400 Only a provider group can have"):
            request()
    assert admin.show(GROUP, group["id"]) == group
    assert not admin.find(GROUP, name="first", project_id=admin.project)


def test_a_scoped_group_is_neither_deleted_nor_demoted(admin, scoped):
    group = scoped("project", provider_exempt_projects=["a"])
    with refusal(409, "has provider_scope 'project' and cannot be deleted"):
        admin.delete(GROUP, group["id"])
    with refusal(409, "409 Security group .* cannot be made a tenant group"):
        admin.update(GROUP, group["id"], provider_class="tenant")
    assert admin.show(GROUP, group["id"]) == group

    admin.update(GROUP, group["id"], provider_scope="none")
    admin.delete(GROUP, group["id"])
    assert not admin.find(GROUP, id=group["id"])


@pytest.mark.parametrize("own", [True, False])
def test_a_tenant_cannot_change_a_scoped_group(admin, tenant, scoped, own):
    group = scoped(project_id=tenant.project if own else admin.project)
    rule = admin.create_rule(group, "udp", 53, project_id=group["project_id"])
    before = admin.show(GROUP, group["id"])
    for request in (
        lambda: tenant.update(GROUP, group["id"], provider_scope="none"),
        lambda: tenant.update(GROUP, group["id"], provider_exempt_projects=[tenant.project]),
        lambda: tenant.update(GROUP, group["id"], name="mine"),
        lambda: tenant.delete(GROUP, group["id"]),
        lambda: tenant.create_rule(group, "tcp", 22),
        lambda: tenant.delete(RULE, rule["id"]),
        lambda: tenant.share(GROUP, group, tenant.project),
    ):
        with refusal((400, 403, 404)):
            request()
    assert admin.show(GROUP, group["id"]) == before
    assert not admin.find("rbac_policy", object_id=group["id"])


def test_a_tenant_cannot_create_a_scoped_group(tenant):
    for fields in ({"provider_scope": "project"}, {EXEMPT: ["a"]}):
        with refusal(403):
            tenant.create_group(**fields)
    assert tenant.create_group(provider_scope="none")["provider_scope"] == "none"


def test_ports_show_the_groups_that_apply(admin, tenant, scoped):
    exempt = tenant.as_project(new_project())
    own = tenant.create_group()
    old, other = tenant.create_member(own), exempt.create_member()
    assert old["provider_security_groups"] == []

    everywhere = scoped()
    partial = scoped(provider_exempt_projects=[exempt.project, "another"])
    local = scoped("project", project_id=tenant.project)
    scoped("project", project_id=exempt.project, provider_exempt_projects=[exempt.project])
    expected = sorted_ids(everywhere, partial, local)
    network = {"id": old["network_id"]}
    for port in (
        tenant.show("port", old["id"]),
        tenant.update("port", old["id"], name="renamed"),
        tenant.create_port(network, [own]),
        *tenant.create_many(
            "port", [{"network_id": network["id"], "security_groups": [own["id"]]}]
        ),
        *tenant.find("port"),
    ):
        assert port["provider_security_groups"] == expected
        assert port["security_groups"] == [own["id"]]
    listed = admin.find(
        "port", id=sorted_ids(old, other), fields=["id", "provider_security_groups"]
    )
    assert {port.pop("id"): port for port in listed} == {
        old["id"]: {"provider_security_groups": expected},
        other["id"]: {"provider_security_groups": [everywhere["id"]]},
    }


def test_a_tenant_cannot_detach_a_scoped_group(tenant, scoped):
    group = scoped()
    port = tenant.create_member(tenant.create_group())
    assert tenant.set_groups(port, [])["provider_security_groups"] == [group["id"]]
    with refusal(400, "provider_security_groups"):
        tenant.update("port", port["id"], provider_security_groups=[])


def test_no_group_applies_to_a_port_that_is_not_filtered(admin, scoped):
    group = scoped()
    network = admin.create_network()
    assert applying(admin, admin.create_port(network, [])) == [group["id"]]
    assert applying(admin, admin.create_port(network, [], device_owner="network:dhcp")) == []


def test_a_tenant_reads_what_applies_to_its_ports(admin, tenant, scoped):
    group = scoped(provider_exempt_projects=["someone"])
    rule = admin.create_rule(group, "udp", 53)
    shown = tenant.show(GROUP, group["id"])
    assert sorted_ids(*shown["security_group_rules"]) == [rule["id"]]
    assert shown["provider_scope"] == "cloud"
    assert EXEMPT not in shown
    for filters in (
        {"id": group["id"]},
        {"provider_scope": "cloud"},
        {"provider_class": "provider"},
    ):
        (listed,) = tenant.find(GROUP, **filters)
        assert listed.keys() == shown.keys()
        assert sorted_ids(*listed["security_group_rules"]) == [rule["id"]]
    (listed,) = tenant.find(GROUP, id=group["id"], fields="provider_scope")
    assert listed["provider_scope"] == "cloud"

    own, foreign = tenant.create_group(), admin.create_group()
    assert tenant.find(RULE, security_group_id=group["id"]) == [admin.show(RULE, rule["id"])]
    listed = tenant.find(RULE, security_group_id=sorted_ids(own, foreign, group))
    assert sorted_ids(*listed) == sorted_ids(rule, *own["security_group_rules"])
    assert {frozenset(item) for item in listed} == {frozenset(admin.show(RULE, rule["id"]))}


def test_a_tenant_cannot_read_what_does_not_apply(admin, tenant, scoped):
    for group in (scoped("none"), scoped("project"), scoped(**{EXEMPT: [tenant.project]})):
        admin.create_rule(group, "udp", 53)
        with refusal(404):
            tenant.show(GROUP, group["id"])
        with refusal(404):
            tenant.status(group)
        assert tenant.find(GROUP, id=group["id"]) == []
        assert tenant.find(RULE, security_group_id=group["id"]) == []


def test_reading_a_group_is_not_sharing_it(tenant, scoped):
    group, own = scoped(name="base"), tenant.create_group()
    assert tenant.show(GROUP, group["id"])["name"] == "base"
    for filters in ({}, {"name": "base"}, {"shared": True}):
        assert group["id"] not in sorted_ids(*tenant.find(GROUP, **filters))
    with refusal(404, group["id"]):
        tenant.create_member(group)
    with refusal(404, group["id"]):
        tenant.set_groups(tenant.create_member(), [group])
    with refusal(404, group["id"]):
        tenant.create_rule(own, remote_group_id=group["id"])


def test_status_names_hosts_to_admins_only(admin, tenant, scoped):
    for group in (tenant.create_group(), scoped()):
        assert tenant.status(group).keys() == {
            "security_group_id",
            "status",
            "unpublished",
            "causes",
            "counts",
        }
        assert admin.status(group)["hosts"].keys() == tenant.status(group)["counts"].keys()
    for group_id in (str(uuid.uuid4()), "nonsense"):
        with refusal(404, f"Security group {group_id} does not exist"):
            admin.status({"id": group_id})


def test_status_is_read_only(admin):
    path = f"security-groups/{admin.create_group()['id']}/status"
    for method, suffix in (
        ("POST", ""),
        ("PUT", ""),
        ("DELETE", ""),
        ("PUT", "/x"),
        ("DELETE", "/x"),
        ("GET", "/x"),
    ):
        with refusal((404, 405)):
            admin.request(method, path + suffix, {} if method in ("POST", "PUT") else None)


def test_only_an_admin_sees_the_publishers_lag(admin, tenant):
    reply = admin.request("GET", "security-group-publisher")["security_group_publisher"]
    assert reply.keys() == {"oldest_marker_age", "failed_sources"}
    with refusal(403):
        tenant.request("GET", "security-group-publisher")


def test_a_ports_scopes_are_found_without_reading_other_projects(api_cloud, admin):
    def rows_read():
        with engine.connect() as db:
            db.exec_driver_sql("FLUSH STATUS")
            scopes.for_ports(db, [Target(admin.project, str(uuid.uuid4()))])
            counters = db.exec_driver_sql("SHOW SESSION STATUS LIKE 'Handler_read%%'")
            return sum(int(value) for _, value in counters)

    engine = sa.create_engine(api_cloud.database.url, poolclass=sa.NullPool)
    before, marked = rows_read(), "SELECT id FROM standardattributes WHERE description = 'many'"
    with api_cloud.database.transaction() as cursor:
        for statement in (
            "standardattributes (resource_type, description) SELECT '', 'many' FROM seq_1_to_2000",
            "securitygroups (id, project_id, standard_attr_id) "
            f"SELECT UUID(), CONCAT('many', id), id FROM ({marked}) AS marked",
            "fastsg_security_groups (security_group_id, provider_class, provider_scope) "
            "SELECT id, 'provider', 'project' FROM securitygroups WHERE project_id LIKE 'many%'",
        ):
            cursor.execute(f"INSERT INTO {statement}")
    try:
        assert rows_read() < before + 50
    finally:
        api_cloud.database.sql("DELETE FROM securitygroups WHERE project_id LIKE %s", "many%")
