"""The real server's API tests again, under the policy defaults that many clouds still run."""

import pytest

from tests.fixtures.rest import refusal
from tests.server.api.test_guards import *  # noqa: F403
from tests.server.api.test_provider_class import *  # noqa: F403
from tests.server.api.test_scope import *  # noqa: F403

pytestmark = pytest.mark.long


@pytest.fixture
def new_policy_defaults():
    return False


def test_the_old_defaults_are_in_force(admin, tenant):
    """Only they let a tenant add a rule to a group that is merely shared with it."""
    group = admin.create_group()
    admin.share("security_group", group, tenant.project)
    assert tenant.create_rule(group, "tcp", 22)["project_id"] == tenant.project


@pytest.mark.parametrize("new_policy_defaults", [True])
def test_they_do_not_outlast_their_server(admin, tenant):
    group = admin.create_group()
    admin.share("security_group", group, tenant.project)
    with refusal(403):
        tenant.create_rule(group, "tcp", 22)
