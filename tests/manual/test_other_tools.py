"""The pages that need Keystone, Ansible or OpenTofu. doc/contributing.rst says how to run them."""

import os

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec, Stack
from tests.manual import pages

pytestmark = pytest.mark.by_hand


@pytest.fixture(scope="module")
def cloud():
    with Cloud(CloudSpec([ComputeSpec()], stack=Stack(keystone=True))) as running:
        yield running


@pytest.fixture
def environment(cloud, tmp_path):
    passed_on = {name: it for name, it in os.environ.items() if name.startswith("TF_")}
    own = {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8", "OS_PROJECT_ID": cloud.api.project}
    return cloud.api.client_environment() | own | passed_on


def test_ansible_and_terraform(cloud, environment, tmp_path):
    for name, language in (("no-mail.yaml", "yaml"), ("main.tf", "terraform")):
        (tmp_path / name).write_text(pages.blocks("other-tools", language)[0])
    assert "changed=2" in pages.run("other-tools", environment, cwd=tmp_path)
    groups = cloud.api.find("security_group", provider_class="provider")
    assert {
        (it["name"], it["provider_action"], it["provider_scope"], len(it["security_group_rules"]))
        for it in groups
    } == {("no-mail", "deny", "cloud", 1), ("baseline", "allow", "cloud", 1)}

    again = pages.run("other-tools", environment, cwd=tmp_path)
    assert "changed=0" in again
    assert "No changes" in again


def test_a_role_for_provider_groups(environment):
    before = "openstack user create somebody >/dev/null"
    printed = pages.run(
        "roles", environment | {"USER_NAME": "somebody", "PROJECT": "admin"}, before
    )
    assert "provider_admin" in printed
