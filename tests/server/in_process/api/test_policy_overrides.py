"""Operators can hand provider groups to another role."""

import pytest
from neutron import policy
from oslo_policy import policy as oslo_policy

from tests.fixtures.rest import new_project, refusal
from tests.server.api.one_role import *  # noqa: F403
from tests.server.api.one_role import POLICY


@pytest.fixture
def one_role(server):
    policy.set_rules(oslo_policy.Rules.load(POLICY.read_text()), overwrite=False)


def override(*names, check):
    policy.set_rules(oslo_policy.Rules.from_dict(dict.fromkeys(names, check)), overwrite=False)


def test_another_role_manages_the_provider_groups_of_its_project(admin, tenant):
    override(
        "create_security_group:provider_class",
        "update_security_group:provider_class",
        "manage_provider_security_group",
        check="rule:admin_only or (role:netops and project_id:%(project_id)s)",
    )
    netops = tenant.as_project(tenant.project, [*tenant.roles, "netops"])
    group = netops.create_provider_group()
    assert netops.create_rule(group, "udp", 53)["provider_class"] == "provider"
    with refusal(403):
        tenant.create_rule(group, "tcp", 22)

    remote = netops.create_group()
    foreign = admin.create_provider_group(project_id=new_project())
    admin.create_rule(foreign, remote_group_id=remote["id"])
    with refusal(403, "a rule of a provider group refers to"):
        netops.delete("security_group", remote["id"])


def test_creating_does_not_need_the_right_to_manage(tenant):
    override("create_security_group:provider_class", check="role:member")
    group = tenant.create_provider_group()
    assert group["security_group_rules"] == []
    with refusal(403):
        tenant.create_rule(group, "tcp", 22)


@pytest.mark.parametrize("new_policy_defaults", [False])
def test_under_the_old_defaults_no_policy_binds_an_admin(admin, one_role):
    assert admin.create_provider_group()["provider_class"] == "provider"
