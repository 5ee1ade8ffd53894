"""A provider group's action, priority, mode and ports, and what keeps a tenant under them."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from networking_fastsg.model import limits
from tests.fixtures.rest import new_project, refusal, scopes_removed

GROUP = "security_group"
DEFAULTS = {
    "provider_action": "allow",
    "provider_priority": None,
    "provider_mode": "enforce",
    "provider_ports": [],
}
DENY = {"provider_action": "deny", "provider_priority": 5}


@pytest.fixture
def scoped(admin):
    with scopes_removed(admin) as make:
        yield make


def test_attributes_have_defaults_and_change_in_place(admin, scoped):
    assert admin.create_group().items() >= DEFAULTS.items()
    group, port = scoped("none"), admin.create_member()
    assert group.items() >= DEFAULTS.items()
    for change in (
        DENY | {"provider_scope": "cloud"},
        {"provider_action": "pass", "provider_priority": 0},
        {"provider_mode": "audit", "provider_priority": 1000},
        {"provider_scope": "ports", "provider_ports": [port["id"]]},
        {"provider_scope": "none"},
        DEFAULTS | {"provider_scope": "project"},
    ):
        revision = group["revision_number"]
        wanted = {key: group[key] for key in (*DEFAULTS, "provider_scope")} | change
        group = admin.update(GROUP, group["id"], **change)
        assert group.items() >= wanted.items()
        assert group == admin.show(GROUP, group["id"])
        assert group["revision_number"] > revision
        filters = {
            key: wanted[key] for key in ("provider_action", "provider_mode", "provider_scope")
        }
        assert admin.find(GROUP, id=group["id"], **filters) == [group]
    assert admin.find(GROUP, id=group["id"], provider_action="deny") == []


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"provider_action": "drop"}, 400, "'deny' or 'pass' or 'allow'"),
        ({"provider_action": "deny"}, 400, "needs a provider_priority"),
        ({"provider_action": ["deny"]}, 400, "provider_action"),
        ({"provider_mode": None}, 400, "provider_mode"),
        *(({"provider_priority": it}, 400, "0 to 1000") for it in (-1, 1001, 1.5, True, "x", {})),
        ({"provider_ports": "all"}, 400, "a list"),
        ({"provider_ports": [7]}, 400, "a port's id"),
        ({"provider_ports": [str(uuid.uuid4())]}, 404, "could not be found"),
        ({"provider_ports": ["x"] * 1001}, 400, "at most 1000"),
        (DENY | {"provider_class": "tenant"}, 400, "Only a provider group"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(admin, change, status, message):
    group = admin.create_provider_group()
    with refusal(status, message):
        admin.update(GROUP, group["id"], **change)
    with refusal(status, message):
        admin.create_group(**{"provider_class": "provider"} | change)
    assert admin.find(GROUP, provider_class="provider", project_id=admin.project) == [group]


def test_only_an_admin_sets_them_or_reads_the_ports(admin, tenant, scoped):
    port = tenant.create_member()
    group = scoped("ports", project_id=tenant.project, provider_ports=[port["id"]], **DENY)
    changes = [*DEFAULTS.items(), *((f"provider_ports_{it}", []) for it in ("add", "remove"))]
    for name, value in changes:
        with refusal(403):
            tenant.update(GROUP, group["id"], **{name: value})
    for name, value in (("provider_priority", 0), ("provider_mode", "audit")):
        with refusal(403):
            tenant.create_group(**{name: value})
    shown = tenant.show(GROUP, group["id"])
    assert (shown["provider_action"], "provider_ports" in shown) == ("deny", False)


def test_ports_that_are_added_at_once_all_hold_and_a_deleted_one_leaves(admin, scoped):
    group, network = scoped("ports", **DENY), admin.create_network()
    ids = sorted(admin.create_port(network, [])["id"] for _ in range(6))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda it: admin.update(GROUP, group["id"], provider_ports_add=[it]), ids))
    assert admin.show(GROUP, group["id"])["provider_ports"] == ids
    admin.update(GROUP, group["id"], provider_ports_remove=[ids[0].upper(), str(uuid.uuid4())])
    admin.delete("port", ids[1])
    assert admin.show(GROUP, group["id"])["provider_ports"] == ids[2:]


def test_a_port_shows_the_enforcing_ones_in_order_and_its_owner_reads_those(admin, tenant, scoped):
    port, bare = tenant.create_member(), tenant.create_member(port_security_enabled=False)
    late = scoped(provider_priority=9)
    early = scoped("project", project_id=tenant.project, **DENY)
    listed = {"provider_ports": [port["id"]], "provider_exempt_projects": [tenant.project]}
    first, plain = scoped("ports", provider_priority=0, **listed), scoped("ports", **listed)
    audit = scoped(provider_mode="audit", **DENY)
    scoped(provider_exempt_projects=[tenant.project], **DENY)

    def groups(it):
        shown = tenant.show("port", it["id"])
        return shown["provider_priority_groups"], shown["provider_security_groups"]

    assert groups(port) == ([first["id"], early["id"], late["id"]], [plain["id"]])
    assert groups(bare) == ([early["id"], late["id"]], [])
    assert tenant.show(GROUP, first["id"])["provider_priority"] == 0
    with refusal(404):
        tenant.show(GROUP, audit["id"])


@pytest.mark.parametrize("rank", [DENY, {"provider_mode": "audit"}, {"provider_priority": 0}])
def test_a_ranked_group_is_never_attached(admin, rank):
    ranked, attached = admin.create_provider_group(**rank), admin.create_provider_group()
    port = admin.create_member(attached)
    with refusal(409, "cannot be attached"):
        admin.create_member(ranked)
    with refusal(409, "cannot be attached"):
        admin.set_groups(port, [attached, ranked])
    with refusal(409, "detach it first"):
        admin.update(GROUP, attached["id"], **rank)


def test_a_scope_of_any_kind_keeps_a_group_from_being_deleted_or_demoted(admin, scoped):
    group = scoped("project", **DENY)
    with refusal(409, "cannot be deleted"):
        admin.delete(GROUP, group["id"])
    with refusal(409, "made a tenant group"):
        admin.update(GROUP, group["id"], provider_class="tenant")
    demoted = admin.update(GROUP, group["id"], provider_class="tenant", provider_scope="none")
    assert demoted.items() >= DEFAULTS.items()


def test_a_rule_names_only_provider_groups_whose_ports_only_an_admin_then_changes(admin, tenant):
    theirs, network = tenant.create_group(), tenant.create_network("10.0.0.0/24")
    group, plain = admin.create_provider_group(**DENY), admin.create_provider_group()
    with refusal(409, "only a provider group"):
        admin.create_rule(group, remote_group_id=theirs["id"])
    admin.create_rule(plain, remote_group_id=theirs["id"])
    with refusal(409, "only a provider group"):
        admin.update(GROUP, plain["id"], provider_priority=1)

    admin.update(GROUP, theirs["id"], provider_class="provider")
    member = tenant.create_port(network, [theirs], device_owner="")
    outsider = tenant.create_port(network, [], device_owner="")
    rule = admin.create_rule(group, remote_group_id=theirs["id"].upper())
    for attempt in (
        lambda: tenant.create_port(network, [theirs]),
        lambda: tenant.set_groups(outsider, [theirs]),
        lambda: tenant.set_groups(member, []),
        lambda: tenant.update("port", member["id"], fixed_ips=[{"ip_address": "10.0.0.222"}]),
        lambda: tenant.update("port", member["id"], allowed_address_pairs=[{"ip_address": "::1"}]),
    ):
        with refusal(403, "with a priority"):
            attempt()
    with refusal(409, rule["id"]):
        admin.update(GROUP, theirs["id"], provider_class="tenant")
    tenant.set_groups(member, [theirs, tenant.create_group()])
    tenant.update("port", member["id"], name="renamed")
    admin.set_groups(outsider, [theirs])
    tenant.delete("port", member["id"])


def test_a_member_cannot_give_a_covered_port_a_network_owner(admin, tenant, scoped):
    network, owner = tenant.create_network(), {"device_owner": "network:router_interface"}
    port, spare = (tenant.create_port(network, [], device_owner="") for _ in range(2))
    group = scoped("project", project_id=tenant.project, **DENY)
    for attempt in (
        lambda: tenant.create_port(network, [], **owner),
        lambda: tenant.create_many("port", [{"network_id": network["id"], **owner}]),
        lambda: tenant.update("port", port["id"], **owner),
    ):
        with refusal(403, "device owner"):
            attempt()
    admin.create_port(network, [], project_id=tenant.project, **owner)
    admin.update(GROUP, group["id"], provider_scope="ports", provider_ports=[port["id"]])
    with refusal(403, "device owner"):
        tenant.update("port", port["id"], **owner)
    tenant.update("port", spare["id"], **owner)


def test_a_deny_of_an_ipv6_extension_header_is_refused(admin, api_cloud):
    group = admin.create_provider_group(**DENY)
    for name in ("ah", "AH", "51", "ipv6-route", "ipv6-opts", "60", "ipv6-frag", "hopopt", "ip", 0):
        with refusal(400, "extension header"):
            admin.create_rule(group, name, ethertype="IPv6")
    admin.create_rule(group, "ah")
    admin.create_rule(group, "esp", ethertype="IPv6")
    assert admin.status(group)["status"] == "applied"

    # Version 0.2 stored it. No host has the group, so only the server can say that it fails.
    api_cloud.bulk.rules(group, [{"protocol": "ah", "ethertype": "IPv6"}])
    [stored] = admin.find(
        "security_group_rule", security_group_id=group["id"], protocol="ah", ethertype="IPv6"
    )
    status = admin.status(group)
    assert status["status"] == "failed"
    assert f"{stored['id']} of group {group['id']} matches nothing" in status["causes"][0]
    admin.update(GROUP, group["id"], provider_mode="audit")
    with refusal(400, f"delete rule {stored['id']}"):
        admin.update(GROUP, group["id"], provider_mode="enforce")
    admin.delete("security_group_rule", stored["id"])
    assert admin.status(group)["status"] == "applied"


def test_a_deny_that_could_not_be_enforced_is_refused(admin, api_cloud, scoped):
    group = scoped("project", project_id=new_project(), **DENY)
    with refusal(400, "cannot match ports"):
        admin.create_rule(group, "dccp", 80)
    allowing = admin.create_provider_group()
    admin.create_rule(allowing, "dccp", 80)
    with refusal(400, "cannot match ports"):
        admin.update(GROUP, allowing["id"], **DENY)

    lists = api_cloud.bulk.address_groups(admin.project, [[]] * limits.MAX_REMOTE_SETS_PER_GROUP)
    rules = [{"remote_address_group_id": it["id"]} for it in lists]
    api_cloud.bulk.rules(group, rules)
    second = admin.create_provider_group(project_id=group["project_id"], **DENY)
    room = limits.MAX_LOOKUPS_PER_PORT - limits.ranked_lookups(len(rules))
    most = max(n for n in range(len(rules)) if limits.ranked_lookups(n) <= room)
    api_cloud.bulk.rules(second, rules[:most])
    admin.update(GROUP, second["id"], provider_scope="project")
    with refusal(409, "ingress lookups"):
        admin.create_rule(second, **rules[most])
    with refusal(409, "ingress lookups"):
        scoped("cloud", **DENY)
