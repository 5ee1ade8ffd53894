"""The API's limits at their real sizes."""

import ipaddress
import itertools
import uuid

import pytest

from networking_fastsg.model import limits
from tests.fixtures.rest import refusal, rule_body, scopes_removed

RULE = "security_group_rule"


def addresses(count):
    hosts = itertools.islice(ipaddress.ip_network("10.0.0.0/8").hosts(), count)
    return [f"{host}/32" for host in hosts]


def load_groups(cloud, tenant, count):
    """Empty groups, in SQL: the API would take a minute."""
    groups = [{"id": str(uuid.uuid4()), "project_id": tenant.project} for _ in range(count)]
    with cloud.database.transaction() as cursor:
        for group in groups:
            cursor.execute(
                "INSERT INTO standardattributes (resource_type) VALUES ('securitygroups')"
            )
            cursor.execute(
                "INSERT INTO securitygroups (id, project_id, name, standard_attr_id)"
                " VALUES (%(id)s, %(project_id)s, '', LAST_INSERT_ID())",
                group,
            )
    return groups


def load_addresses(cloud, group, addresses):
    with cloud.database.transaction() as cursor:
        cursor.executemany(
            "INSERT INTO address_associations (address_group_id, address) VALUES (%s, %s)",
            [(group["id"], address) for address in addresses],
        )


@pytest.mark.long
def test_rules_of_a_group(api_cloud, admin):
    """As an admin: to check a tenant's policy Neutron loads every rule, for many seconds."""
    group = admin.create_provider_group()
    fitting = [rule_body(group, port) for port in range(1, limits.MAX_RULES_PER_GROUP)]
    api_cloud.bulk.rules(group, fitting)
    # Counted one by one, it would be refused at 10001.
    with refusal(409, "10002 rules; the limit is 10000"):
        admin.create_many(RULE, [rule_body(group, port) for port in (20001, 20002, 20003)])

    admin.create_rule(group, "udp", 53)
    with refusal(409, f"{group['id']} would have 10001 rules; the limit is 10000"):
        admin.create_rule(group, "udp", 54)


def test_remote_sets_of_a_group(api_cloud, tenant):
    group = tenant.create_group()
    *remotes, last, extra = load_groups(api_cloud, tenant, limits.MAX_REMOTE_SETS_PER_GROUP + 1)
    api_cloud.bulk.rules(group, [{"remote_group_id": remote["id"]} for remote in remotes])
    too_many = "251 distinct remote groups and address groups; the limit is 250"
    with refusal(409, too_many):
        tenant.create_many(
            RULE, [rule_body(group, 1, remote_group_id=g["id"]) for g in (last, extra)]
        )

    tenant.create_rule(group, remote_group_id=last["id"])
    tenant.create_rule(group, "tcp", 22, direction="egress", remote_group_id=last["id"])
    with refusal(409, too_many):
        tenant.create_rule(group, direction="egress", remote_group_id=extra["id"])
    with refusal(409, too_many):
        tenant.create_rule(group, remote_address_group_id=tenant.create("address_group")["id"])


def test_groups_of_a_port(api_cloud, tenant):
    groups = load_groups(api_cloud, tenant, limits.MAX_GROUPS_PER_PORT + 1)
    with refusal(409, "251 security groups; the limit is 250"):
        tenant.create_member(*groups)
    port = tenant.create_member(*groups[1:])
    with refusal(409, "251 security groups; the limit is 250"):
        tenant.set_groups(port, groups)


def test_lookups_of_a_port(api_cloud, tenant):
    *remotes, empty = load_groups(api_cloud, tenant, 250)
    groups = load_groups(api_cloud, tenant, 4)
    assert 4 * limits.group_lookups(len(remotes)) == limits.MAX_LOOKUPS_PER_PORT
    for group in groups:
        api_cloud.bulk.rules(group, [{"remote_group_id": remote["id"]} for remote in remotes])
    # Directions are counted apart.
    api_cloud.bulk.rules(groups[0], [{"remote_group_id": empty["id"], "direction": "egress"}])

    port = tenant.create_member(*groups)
    with refusal(409, "2002 ingress lookups.*the limit is 2000"):
        tenant.set_groups(port, [*groups, empty])
    with refusal(409, "2002 ingress lookups.*the limit is 2000"):
        tenant.create_member(*groups, empty)


@pytest.fixture
def scoped(admin):
    with scopes_removed(admin) as make:
        yield make


@pytest.fixture
def costing(api_cloud, tenant):
    """Gives a group the rules that make it cost so many ingress lookups."""
    remotes = load_groups(api_cloud, tenant, limits.MAX_REMOTE_SETS_PER_GROUP - 1)

    def fill(group, lookups):
        named = remotes[: lookups // 2 - 1]
        assert limits.group_lookups(len(named)) == lookups
        api_cloud.bulk.rules(group, [{"remote_group_id": remote["id"]} for remote in named])
        return group

    return fill


TOO_DEAR = "would have 2002 ingress lookups.*the limit is 2000"


def test_scoped_groups_count_for_a_ports_lookups(api_cloud, admin, tenant, scoped, costing):
    baseline = costing(scoped(), 500)
    *groups, empty = load_groups(api_cloud, tenant, 4)
    port = tenant.create_member(*(costing(group, 500) for group in groups))
    with refusal(409, TOO_DEAR):
        tenant.set_groups(port, [*groups, empty])
    with refusal(409, TOO_DEAR):
        tenant.create_member(*groups, empty)

    admin.update("security_group", baseline["id"], provider_exempt_projects=[tenant.project])
    tenant.set_groups(port, [*groups, empty])


def test_a_rule_cannot_take_a_port_past_its_lookups(api_cloud, admin, tenant, scoped, costing):
    *full, group, first, second = load_groups(api_cloud, tenant, 6)
    baseline = scoped("project", project_id=tenant.project)
    costing(group, 496)
    port = tenant.create_member(*(costing(it, 500) for it in full), group)
    with refusal(409, TOO_DEAR):
        tenant.create_many(
            RULE, [rule_body(group, 1, remote_group_id=it["id"]) for it in (first, second)]
        )
    tenant.create_rule(group, remote_group_id=first["id"])
    with refusal(409, f"A port of security group {group['id']} {TOO_DEAR}"):
        tenant.create_rule(group, remote_group_id=second["id"])
    # These cost no more ingress lookups.
    tenant.create_rule(group, "tcp", 22, remote_group_id=first["id"].upper())
    tenant.create_rule(group, direction="egress", remote_group_id=second["id"])

    # A tenant's port stands in the way of no provider group, and of no other project's group.
    admin.create_rule(baseline, remote_group_id=first["id"])
    admin.update("security_group", baseline["id"], provider_scope="none")
    shared = admin.create_group()
    admin.share("security_group", shared, tenant.project)
    tenant.set_groups(port, [*full, group, shared])
    admin.create_rule(shared, remote_group_id=shared["id"])


def test_scoped_groups_alone_cannot_pass_a_ports_lookups(admin, tenant, scoped, costing):
    own = costing(scoped("project", project_id=tenant.project), 500)
    everywhere = [costing(scoped(), 500) for _ in range(3)]
    for group in (own, everywhere[0]):
        with refusal(409, f"A port in the scope {TOO_DEAR}"):
            admin.create_rule(group, remote_group_id=group["id"])
    with refusal(409, TOO_DEAR):
        scoped()
    with refusal(409, TOO_DEAR):
        scoped("project", project_id=tenant.project)

    exempting, unscoped = scoped(provider_exempt_projects=[tenant.project]), scoped("none")
    with refusal(409, TOO_DEAR):
        admin.update("security_group", exempting["id"], provider_exempt_projects=[])
    with refusal(409, TOO_DEAR):
        admin.update("security_group", unscoped["id"], provider_scope="cloud")
    admin.update("security_group", unscoped["id"], provider_scope="project")


def test_members_of_a_group(api_cloud, tenant):
    group = tenant.create_group()
    api_cloud.bulk.ports(tenant.create_network(), [group], limits.MAX_MEMBERS - 1)
    network = tenant.create_network()
    too_many = "50001 member ports; the limit is 50000"
    with refusal(409, too_many):
        body = {"network_id": network["id"], "security_groups": [group["id"]]}
        tenant.create_many("port", [body, body])

    last = tenant.create_port(network, [group])
    with refusal(409, too_many):
        tenant.create_port(network, [group])
    with refusal(409, too_many):
        tenant.set_groups(tenant.create_port(network, []), [group])
    assert len(tenant.set_groups(last, [group, tenant.create_group()])["security_groups"]) == 2


@pytest.mark.long
def test_addresses_of_an_address_group(api_cloud, tenant):
    *fitting, last, extra = addresses(limits.MAX_MEMBERS + 1)
    too_many = "50001 addresses; the limit is 50000"
    with refusal(409, too_many):
        tenant.create("address_group", addresses=[*fitting, last, extra])
    assert tenant.find("address_group") == []

    group = tenant.create("address_group")
    load_addresses(api_cloud, group, fitting)
    with refusal(409, too_many):
        tenant.change_addresses("add", group, last, extra)
    # This insert would fail if the refused request had left its first address behind.
    load_addresses(api_cloud, group, [last])
    with refusal(409, too_many):
        tenant.change_addresses("add", group, extra)
