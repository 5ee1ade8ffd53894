"""What our part of the API costs in queries."""

import uuid

import pytest
from neutron_lib.api import attributes
from oslo_config import cfg

from networking_fastsg.model import limits
from networking_fastsg.server.compat.models import PortBinding
from networking_fastsg.server.upgrade_checks import budget
from tests.fixtures.rest import new_project, refusal, rule_body
from tests.server.in_process.base import statements


def test_showing_the_class_costs_no_query_per_rule_or_group(admin, database):
    def add_group(provider_class, rules):
        group = admin.create_group(provider_class=provider_class)
        admin.create_many("security_group_rule", [rule_body(group, n + 1) for n in range(rules)])
        return group

    def queries(group):
        with statements(database) as seen:
            admin.show("security_group", group["id"])
            admin.find("security_group")
            rules = admin.find("security_group_rule")
        assert {rule["provider_class"] for rule in rules} == {"provider", "tenant"}
        assert not [query for query in seen if "FROM fastsg_security_groups" in query]
        # Neutron itself asks for each rule whether its group is a default group.
        return sum("FROM default_security_group" not in query for query in seen)

    few = queries(add_group("provider", rules=1))
    assert few > 0
    assert queries(add_group("tenant", rules=15)) <= few
    assert queries(add_group("provider", rules=15)) == few


def test_an_ordinary_port_costs_one_count_and_one_look_at_the_scopes(tenant, database):
    groups = [tenant.create_group() for _ in range(3)]
    network = tenant.create_network()

    def checks(seen):
        ours = (
            "securitygroupportbindings.security_group_id, count(",
            "coalesce(securitygrouprules.",
        )
        return [query for query in seen if any(part in query for part in ours)] + [
            query for query in seen if query.startswith("SELECT DISTINCT securitygroups.project_id")
        ]

    with statements(database) as seen:
        port = tenant.create_port(network, groups)
    assert len(checks(seen)) == 1
    # One is for the class of its groups, and one for the reply.
    assert sum("FROM fastsg_security_groups" in query for query in seen) == 3
    with statements(database) as seen:
        tenant.update("port", port["id"], name="renamed")
    assert checks(seen) == []


@pytest.fixture
def validated(monkeypatch):
    """The items that Neutron has validated."""
    items, original = [], attributes.AttributeInfo.convert_values

    def convert(self, item, **options):
        items.append(item)
        return original(self, item, **options)

    monkeypatch.setattr(attributes.AttributeInfo, "convert_values", convert)
    return items


def test_a_request_past_a_limit_is_refused_before_any_item_is_validated(
    admin, tenant, database, validated, monkeypatch
):
    group, hidden = tenant.create_group(), admin.create_group()
    tenant.create_member(group)
    member = {"network_id": tenant.create_network()["id"], "security_groups": [group["id"]]}
    ids = [str(uuid.uuid4()) for _ in range(251)]
    rules = [rule_body(group, port) for port in range(1, 10_000)]
    monkeypatch.setattr(limits, "MAX_MEMBERS", 100)
    for kind, items, message in (
        ("security_group_rule", rules, "10001 rules"),
        ("security_group_rule", [{"security_group_rule": it} for it in rules], "10001 rules"),
        (
            "security_group_rule",
            [rule_body(hidden, 1)] * 10_001,
            "A security group would have 10001 rules",
        ),
        (
            "security_group_rule",
            [rule_body(group, 1, remote_group_id=it) for it in ids],
            "251 distinct",
        ),
        ("port", [member] * 100, "101 member ports"),
        ("port", [member, member | {"security_groups": ids}], "251 security groups"),
        (
            "address_group",
            [{}, {"addresses": [f"10.0.0.{n}/32" for n in range(101)]}],
            "101 addresses",
        ),
    ):
        validated.clear()
        with statements(database) as seen, refusal(409, message):
            tenant.create_many(kind, items)
        assert validated == [], message
        assert len([query for query in seen if query.startswith("SELECT")]) <= 3, message


def test_scoped_groups_cost_one_query_for_a_request_about_ports(admin, tenant, database):
    scoped = admin.create_provider_group(provider_scope="cloud", provider_exempt_projects=["x"])
    network = tenant.create_network()
    port = tenant.create_port(network, [])

    def queries(request):
        with statements(database) as seen:
            reply = request()
        for shown in reply if isinstance(reply, list) else [reply]:
            assert shown.get("provider_security_groups", [scoped["id"]]) == [scoped["id"]]
        return sum("FROM fastsg_security_groups" in query for query in seen)

    assert queries(lambda: tenant.create_port(network, [])) == 1
    bulk = [{"network_id": network["id"], "security_groups": []}] * 5
    assert queries(lambda: tenant.create_many("port", bulk)) == 1
    assert queries(lambda: tenant.update("port", port["id"], name="renamed")) == 1
    assert queries(lambda: tenant.show("port", port["id"])) == 1
    assert queries(lambda: tenant.find("port")) == 1
    assert queries(lambda: tenant.find("port", fields="id")) == 0


def test_setting_a_scope_costs_nothing_per_port(admin, tenant, database):
    network = tenant.create_network()

    def cost():
        group = admin.create_provider_group()
        with statements(database) as seen:
            admin.update("security_group", group["id"], provider_scope="cloud")
        assert not [query for query in seen if " ports" in query or "portbindings" in query]
        return len(seen)

    without_ports = cost()
    tenant.create_many("port", [{"network_id": network["id"]}] * 10)
    assert cost() == without_ports > 0


def test_the_flow_budgets_check_costs_the_same_for_any_cloud(admin, database):
    cfg.CONF.set_override("project_flow_budget", 0, group="fastsg")

    def add_project_on_its_own_host():
        tenant = admin.as_project(new_project())
        group = tenant.create_group()
        tenant.create_rule(group, remote_group_id=group["id"])
        binding = PortBinding.__table__.update().filter_by(
            port_id=tenant.create_member(group)["id"]
        )
        with database.begin() as db:
            db.execute(binding.values(host=tenant.project, vif_type="ovs"))

    costs = set()
    for projects in (1, 2, 3):
        add_project_on_its_own_host()
        with statements(database) as seen:
            assert len(list(budget.past_budget())) == projects
        costs.add(len(seen))
    assert len(costs) == 1


def test_a_group_is_counted_again_only_when_it_could_be_full(tenant, database, monkeypatch):
    network = tenant.create_network()

    def counts(joins):
        group = tenant.create_group()
        with statements(database) as seen:
            for _ in range(joins):
                tenant.create_port(network, [group])
        return sum("securitygroupportbindings.security_group_id, count(" in it for it in seen)

    assert counts(4) == 1
    monkeypatch.setattr(limits, "MAX_MEMBERS", 50)
    assert counts(4) == 4
