"""The real ``openstack`` client, with our plugin."""

import json
import subprocess
import sys
from concurrent import futures
from pathlib import Path

from openstack import connection

from networking_fastsg.cli import listing
from networking_fastsg.sandbox import wait_until


def openstack(caller, words):
    command = [Path(sys.executable).with_name("openstack"), *words.split()]
    return subprocess.run(
        command, env=caller.client_environment(), capture_output=True, text=True, timeout=180
    )


def succeed(caller, words):
    done = openstack(caller, words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if done.stdout else None


def test_create_set_and_list(admin, project, scoped):
    created = succeed(
        admin,
        f"security group create {admin.project} -f json --provider-class provider "
        "--provider-scope project --provider-exempt-project a",
    )
    assert (created["provider_class"], created["provider_scope"]) == ("provider", "project")

    def exempt():
        return admin.show("security_group", created["id"])["provider_exempt_projects"]

    change = f"security group set {admin.project}"
    succeed(admin, f"{change} --provider-scope cloud --provider-exempt-project b")
    assert exempt() == ["a", "b"]
    scoped("project")
    listed = {
        "ID": created["id"],
        "Name": admin.project,
        "Project": admin.project,
        "Provider Class": "provider",
        "Provider Scope": "cloud",
    }
    words = "security group provider list --provider-scope cloud -f json"
    assert succeed(admin, words) == [listed | {"Exempt Projects": ["a", "b"]}]
    assert succeed(project.api, words) == [listed | {"Exempt Projects": None}]

    refused = openstack(admin, f"{change} --provider-class tenant")
    assert refused.returncode == 1
    assert "cannot be made a tenant group" in refused.stderr
    succeed(admin, f"{change} --no-provider-exempt-project")
    assert exempt() == []


def test_listing_follows_pages(admin):
    made = {admin.create_provider_group()["id"] for _ in range(3)}
    auth = {"endpoint": admin.url, "token": admin.token}
    network = connection.Connection(auth_type="admin_token", auth=auth).network
    pages = listing._all_pages(
        network, provider_class="provider", project_id=admin.project, limit=2
    )
    assert sorted(group["id"] for group in pages) == sorted(made)


def test_status_fails_until_every_host_has_applied(cloud, admin, project):
    home = cloud.computes[0]
    home.plug(project.port())
    rule = project.api.create_rule(project.group, "dccp", 80)
    wait_until(lambda: admin.status(project.group)["status"] == "failed", "the rule to fail")
    words = f"security group status show {project.group['id']} -f json"

    with futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(succeed, admin, f"{words} --wait")
        try:
            timed_out = openstack(project.api, f"{words} --wait --timeout 1")
            assert not waiting.done()
        finally:
            project.api.delete("security_group_rule", rule["id"])
        shown = waiting.result()
    assert (shown["status"], shown["applied_hosts"]) == ("applied", [home.host])
    assert timed_out.returncode == 1
    assert "Not applied on every host: 1 failed." in timed_out.stderr
    shown = json.loads(timed_out.stdout)
    assert (shown["status"], shown["failed"]) == ("failed", 1)
    assert "failed_hosts" not in shown


def test_a_bad_timeout_is_refused(admin):
    refused = openstack(admin, "security group status show any --timeout nan")
    assert refused.returncode == 2
    assert "'nan' is not a number of seconds" in refused.stderr


def test_the_plugin_loads_nothing_of_the_server():
    modules = ", ".join(f"networking_fastsg.cli.{name}" for name in ("hooks", "listing", "status"))
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    packages = {name.partition(".")[0] for name in loaded}
    assert "osc_lib" in packages
    assert packages.isdisjoint({"neutron", "neutron_lib", "oslo_db", "sqlalchemy", "os_ken"})
