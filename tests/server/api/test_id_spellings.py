"""An id means the same to us as to the database, however a request spells it.

Of an object's id Neutron stores only another case. A project's or a host's can differ in any way.
"""

from urllib.parse import quote

import pytest

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from tests.fixtures.rest import new_project, refusal, rule_body, scopes_removed

GROUP = "security_group"
RULE = "security_group_rule"
SPELLINGS = pytest.mark.parametrize(
    "spell",
    [str.upper, lambda text: f"{text} ", lambda text: text.replace("e", "é", 1)],
    ids=["case", "blank", "accent"],
)


def upper(item):
    return item | {"id": item["id"].upper()}


def protected():
    return refusal(403, "Not allowed to")


@pytest.fixture
def scoped(admin):
    with scopes_removed(admin) as make:
        yield make


@pytest.fixture
def tenant(admin):
    """With a letter for every spelling to change."""
    return admin.as_project(f"e{new_project()[1:]}")


def test_folding_agrees_with_the_database(api_cloud):
    names = ["node-1", "NODE-1", "node-1  ", "nödé-1", "NÖDE-1 ", " node-1", "node_1", "node-1\t"]
    query = "SELECT CONVERT(%s USING utf8mb3) = CONVERT(%s USING utf8mb3) AS same"
    for name in names:
        [row] = api_cloud.database.sql(query, name, names[0])
        assert (folded(name) == folded(names[0])) == row["same"], name


def test_a_provider_group_is_guarded(admin, tenant):
    group = tenant.create_group()
    admin.update(GROUP, upper(group)["id"], provider_class="provider")
    rule = admin.create_rule(upper(group), "tcp", 53, project_id=tenant.project)
    assert rule["provider_class"] == "provider"
    assert rule in admin.find(RULE, security_group_id=group["id"], provider_class="provider")
    before = admin.show(GROUP, group["id"])
    with protected():
        tenant.create_rule(upper(group), "tcp", 22)
    with protected():
        tenant.create_many(RULE, [rule_body(upper(group), port) for port in (22, 23)])
    with protected():
        tenant.share(GROUP, upper(group), new_project())
    for spell in (str.upper, lambda text: quote(f"{text} ")):
        with protected():
            tenant.delete(RULE, spell(rule["id"]))
        with protected():
            tenant.update(GROUP, spell(group["id"]), description="mine")
        with protected():
            tenant.delete(GROUP, spell(group["id"]))
    assert admin.show(GROUP, group["id"]) == before


@pytest.mark.parametrize(("in_rule", "in_request"), [(upper, dict), (dict, upper)])
def test_what_a_provider_rule_names_is_guarded(admin, tenant, in_rule, in_request):
    remote, addresses = tenant.create_group(), tenant.create("address_group", addresses=["::/1"])
    provider = in_rule(admin.create_provider_group())
    admin.create_rule(provider, remote_group_id=in_rule(remote)["id"])
    admin.create_rule(provider, remote_address_group_id=in_rule(addresses)["id"])
    member = tenant.create_member(remote)
    with protected():
        tenant.change_addresses("add", in_request(addresses), "0.0.0.0/0")
    with protected():
        tenant.change_addresses("remove", in_request(addresses), "::/1")
    with protected():
        tenant.share(GROUP, in_request(remote), new_project())
    with protected():
        pairs = [{"ip_address": "0.0.0.0/0"}]
        tenant.update("port", in_request(member)["id"], allowed_address_pairs=pairs)
    tenant.set_groups(member, [])
    with protected():
        tenant.delete(GROUP, in_request(remote)["id"])


def test_a_ports_rows_hold_ids_as_their_owners_spell_them(api_cloud, tenant):
    """Neutron sees to this, and our guards and limits on ports rely on it."""
    group = tenant.create_group()
    port = tenant.create_port(tenant.create_network("192.0.2.0/24"), [])
    with refusal(404):
        tenant.set_groups(port, [upper(group)])
    with refusal(404):
        tenant.create_member(upper(group))
    tenant.update(
        "port",
        upper(port)["id"],
        security_groups=[group["id"]],
        fixed_ips=[{"ip_address": "192.0.2.200"}],
        allowed_address_pairs=[{"ip_address": "192.0.2.201"}],
    )
    for table in ("securitygroupportbindings", "ipallocations", "allowedaddresspairs"):
        query = f"SELECT port_id FROM {table} WHERE port_id = %s"
        assert api_cloud.database.sql(query, port["id"]) == [{"port_id": port["id"]}]


@pytest.mark.parametrize("spell", [str.upper, lambda text: quote(f"{text} ")])
def test_an_added_address_is_shown_and_can_be_removed(tenant, spell):
    group = tenant.create("address_group")
    added = tenant.change_addresses("add", {"id": spell(group["id"])}, "0.0.0.0/0")
    assert added["addresses"] == ["0.0.0.0/0"]
    assert tenant.change_addresses("remove", group, "0.0.0.0/0")["addresses"] == []


def test_another_projects_address_group_stays_unknown(admin, tenant):
    with refusal(404):
        tenant.change_addresses("add", upper(admin.create("address_group")), "0.0.0.0/0")


def test_an_address_that_stock_neutron_hid_is_shown_after_the_upgrade(upgrade, admin):
    group = upgrade.address_group
    assert group["addresses"] == ["192.0.2.1/32"]
    shown = admin.show("address_group", group["id"])
    assert sorted(shown["addresses"]) == ["0.0.0.0/0", "192.0.2.1/32"]


def test_a_remote_counts_once_against_the_limit(api_cloud, tenant):
    group = tenant.create_group()
    *remotes, extra = api_cloud.bulk.groups(tenant.project, limits.MAX_REMOTE_SETS_PER_GROUP + 1)
    api_cloud.bulk.rules(upper(group), [{"remote_group_id": r["id"]} for r in remotes])
    tenant.create_rule(group, "tcp", 22, remote_group_id=upper(remotes[0])["id"])
    with refusal(409, "251 distinct remote groups"):
        tenant.create_rule(upper(group), remote_group_id=upper(extra)["id"])


def test_rules_count_towards_the_lookups_of_a_port(api_cloud, tenant):
    remotes = api_cloud.bulk.groups(tenant.project, limits.MAX_REMOTE_SETS_PER_GROUP)
    groups = api_cloud.bulk.groups(tenant.project, 4)
    for group in groups:
        api_cloud.bulk.rules(upper(group), [{"remote_group_id": r["id"]} for r in remotes])
    with refusal(409, "2008 ingress lookups"):
        tenant.create_member(*groups)


@SPELLINGS
def test_scopes_and_exemptions_follow_the_project(admin, tenant, scoped, spell):
    odd = spell(tenant.project)
    applying = [scoped("project", project_id=project) for project in (tenant.project, odd)]
    scoped(provider_exempt_projects=[tenant.project])
    scoped(provider_exempt_projects=[tenant.project.upper()])
    for project in (tenant.project, odd):
        port = admin.create_member(project_id=project)
        assert port["provider_security_groups"] == sorted(group["id"] for group in applying)


@SPELLINGS
def test_a_tenant_reads_the_group_of_its_project(admin, tenant, scoped, spell):
    group = scoped("project", project_id=spell(tenant.project))
    assert tenant.show(GROUP, group["id"])["id"] == group["id"]
    assert [found["id"] for found in tenant.find(GROUP, provider_scope="project")] == [group["id"]]


def test_a_tenant_reads_a_scoped_group_and_all_its_rules(admin, tenant, scoped):
    group = scoped()
    rules = {admin.create_rule(g, "tcp", n)["id"] for n, g in enumerate((group, upper(group)), 1)}
    for named in (group, upper(group)):
        assert tenant.show(GROUP, named["id"])["id"] == group["id"]
        assert {rule["id"] for rule in tenant.find(RULE, security_group_id=named["id"])} == rules


def test_an_exempt_tenant_reads_nothing(admin, tenant, scoped):
    scoped()
    group = scoped(provider_exempt_projects=[tenant.project.upper()])
    admin.create_rule(upper(group), "tcp", 22)
    for named in (group, upper(group)):
        with refusal(404):
            tenant.show(GROUP, named["id"])
        assert tenant.find(RULE, security_group_id=named["id"]) == []
