"""Who may change a provider group, with Keystone's own project-scoped tokens."""

import json
import urllib.error
import urllib.request

import pytest

from networking_fastsg.sandbox import Api
from tests.fixtures.rest import Caller, new_project, refusal, with_sorted_rules
from tests.server.api.one_role import *  # noqa: F403
from tests.server.api.one_role import GROUP, POLICY, RULE
from tests.server.api.test_guards import *  # noqa: F403


class SortingCaller(Caller):
    """Two requests may go to database nodes that order rows differently."""

    def show(self, kind, id):
        shown = super().show(kind, id)
        return with_sorted_rules(shown) if kind == GROUP else shown


@pytest.fixture(scope="module")
def admin(cloud):
    return SortingCaller(cloud.api.port, cloud.api.secret, new_project())


@pytest.fixture
def tenant(admin):
    return admin.as_project(new_project())


@pytest.fixture
def one_role(cloud):
    """Each API server reads the policy file beside its configuration whenever it has changed."""

    def install(text):
        for config in cloud.site.folder.glob("controller*/api*.conf"):
            (scratch := config.with_name("policy.new")).write_text(text)
            scratch.rename(config.with_name("policy.yaml"))

    install(POLICY.read_text())
    yield
    install("{}")


def ask_keystone(caller, method, path):
    headers = {"X-Auth-Token": caller.token, "X-Subject-Token": caller.token}
    request = urllib.request.Request(f"{caller.secret.url}/{path}", None, headers, method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=300) as response:
        return json.loads(response.read() or "null")


def test_a_token_is_keystones_and_has_one_project(cloud, tenant):
    token = ask_keystone(tenant, "GET", "auth/tokens")["token"]
    assert token["project"]["id"] == tenant.project
    assert {role["name"] for role in token["roles"]} == {"member", "reader"}
    assert tenant.create_group()["project_id"] == tenant.project
    with refusal(401):
        Api(cloud.api.port, "not-keystones").find(GROUP)


def test_by_default_the_admin_of_any_project_is_an_admin_of_the_cloud(admin):
    group = admin.create_provider_group()
    stranger = admin.as_project(new_project(), ["admin"])
    rule = stranger.create_rule(group, "tcp", 22)
    assert admin.show(RULE, rule["id"])["security_group_id"] == group["id"]
    stranger.delete(GROUP, group["id"])
    assert admin.find(GROUP, id=group["id"]) == []


def test_keystones_default_policy_lets_any_admin_grant_the_role(admin, keeper, tenant):
    roles = ask_keystone(keeper, "GET", "auth/tokens")["token"]["roles"]
    [role] = (role["id"] for role in roles if role["name"] == "provider_admin")

    def take_role(caller):
        user = ask_keystone(caller, "GET", "auth/tokens")["token"]["user"]["id"]
        ask_keystone(caller, "PUT", f"projects/{caller.project}/users/{user}/roles/{role}")

    with pytest.raises(urllib.error.HTTPError, match="403"):
        take_role(tenant)
    stranger = admin.as_project(new_project(), ["admin"])
    take_role(stranger)
    assert stranger.create_provider_group()["provider_class"] == "provider"
