"""Policy files and block lists, with the real client, Keystone's names, and packets."""

import contextlib
import dataclasses
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from networking_fastsg.sandbox import wait_until
from tests.cli.test_client import openstack
from tests.manual import pages
from tests.system.end_to_end.observing import PATIENCE, wait_shut
from tools.soak.scene import pin_neighbours

PROVIDER = "security group provider"
EXAMPLE = pages.DOC.parent / "etc" / "policy.yaml"
# Both policies let 1 and 2 pass and forbid 3 and 4, each in another way. Only 5 changes.
OLD = """
address_groups:
  peers: {addresses: [10.0.0.0/25, 10.0.0.128/25]}
groups:
  - name: a
    priority: 1
    scope: cloud
    rules: [{direction: ingress, protocol: udp, port: 1, address_group: peers}]
  - name: b
    priority: 2
    action: deny
    scope: cloud
    rules:
      - {direction: ingress, protocol: udp, port: 1}
      - {direction: ingress, protocol: udp, port: 3-5, address_group: peers}
  - name: gone
    scope: cloud
    rules: [{direction: ingress, protocol: udp, port: 2-5}]
"""
NEW = """
address_groups:
  peers: {addresses: [10.0.0.0/24]}
groups:
  - name: first
    priority: 0
    action: deny
    scope: cloud
    rules: [{direction: ingress, protocol: udp, port: 3}]
  - name: a
    priority: 3
    scope: cloud
    rules:
      - {direction: ingress, protocol: udp, port: 1, address_group: peers}
      - {direction: ingress, protocol: udp, port: 2-3}
      - {direction: ingress, protocol: udp, port: 5}
  - name: b
    priority: 4
    action: deny
    scope: cloud
    rules: [{direction: ingress, protocol: udp, port: 1}]
"""


def run(admin, words, status=0):
    done = openstack(admin, words)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextlib.contextmanager
def started(admin, words):
    command = [Path(sys.executable).with_name("openstack"), *words.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=admin.client_environment(), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def provider_groups(admin):
    return {it["name"]: it for it in admin.find("security_group", provider_class="provider")}


@pytest.fixture
def files(tmp_path):
    for name, text in (("old", OLD), ("new", NEW)):
        (tmp_path / name).write_text(text)
    return tmp_path / "old", tmp_path / "new"


def test_an_apply_opens_and_loses_nothing_though_it_is_killed(cloud, admin, files):
    network, own = admin.create_network("10.0.0.0/24", type="vlan"), admin.create_group()
    client, server = (host.plug(admin.create_port(network, [own])) for host in cloud.computes)
    pin_neighbours(client, server)
    (old, new), paths = files, {port: client.to(server, "udp", port) for port in range(1, 6)}
    run(admin, f"{PROVIDER} apply {old} --wait")
    before = provider_groups(admin)
    assert all(paths[port].passes(PATIENCE) for port in (1, 2))

    def is_half_way():
        copy = provider_groups(admin).get("fastsg apply: new a")
        return copy and copy["provider_scope"] == "cloud"

    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(paths[n].traffic(0.02, patience=20)) for n in (1, 2)]
        streams += [stack.enter_context(paths[n].traffic(0.02)) for n in (3, 4)]
        with started(admin, f"{PROVIDER} apply {new} --prune"):
            wait_until(is_half_way, "the apply to be half way", 3 * PATIENCE)
        assert "An apply is under way, or was cut short" in run(admin, f"{PROVIDER} export", 1)
        run(admin, f"{PROVIDER} apply {new} --prune --wait")
    assert [len(it.lost) for it in streams[:2]] == [0, 0]
    assert [len(it.passed) for it in streams[2:]] == [0, 0]
    assert all(len(it.probes) > 50 for it in streams)
    assert paths[5].passes(PATIENCE)

    after = provider_groups(admin)
    assert set(after) == {"first", "a", "b"}
    assert [it["name"] for it in admin.find("address_group")] == ["peers"]
    for name in "ab":
        had, has = (
            {rule["id"] for rule in it[name]["security_group_rules"] if rule["port_range_max"] == 1}
            for it in (before, after)
        )
        assert (after[name]["id"], has) == (before[name]["id"], had)
    for host, vm in zip(cloud.computes, (client, server), strict=True):
        host.unplug(vm)


def test_attachments_and_lists_of_ports_outlast_an_apply(admin, tmp_path):
    def text(priority, address, port):
        rule = f"{{direction: egress, protocol: tcp, port: {port}, address_group: peers}}"
        return (
            f"address_groups: {{peers: {{addresses: [{address}]}}}}\ngroups:\n"
            f"- {{name: listed, priority: {priority}, scope: ports, rules: [{rule}]}}\n"
            f"- {{name: attached, scope: none, rules: [{rule}]}}\n"
        )

    (file := tmp_path / "policy.yaml").write_text(text(1, "192.0.2.1", 1))
    run(admin, f"{PROVIDER} apply {file}")
    before = provider_groups(admin)
    port = admin.create_member(before["attached"])
    admin.update("security_group", before["listed"]["id"], provider_ports=[port["id"]])
    file.write_text(text(2, "192.0.2.2", 2))
    run(admin, f"{PROVIDER} apply {file}")
    shown = admin.show("port", port["id"])
    assert shown["security_groups"] == [before["attached"]["id"]]
    assert shown["provider_priority_groups"] == [before["listed"]["id"]]
    assert [it["addresses"] for it in admin.find("address_group")] == [["192.0.2.2/32"]]

    file.write_text("groups: []\n")
    assert "ports are attached to it" in run(admin, f"{PROVIDER} apply {file} --prune", 1)
    assert set(provider_groups(admin)) == set(before)
    admin.delete("port", port["id"])


def test_of_two_applies_at_once_none_claims_a_policy_that_the_cloud_lacks(admin, files):
    old, new = files
    with started(admin, f"{PROVIDER} apply {old} --prune") as first:
        wait_until(lambda: "b" in provider_groups(admin), "the first to begin", 3 * PATIENCE)
        first.send_signal(signal.SIGSTOP)
        run(admin, f"{PROVIDER} apply {new} --prune")
        first.send_signal(signal.SIGCONT)
        printed = first.communicate(timeout=3 * PATIENCE)[0]
    assert first.returncode == 1
    assert "another apply has begun" in printed or "Somebody else has changed" in printed


def test_the_manuals_page(admin, tmp_path):
    printed = run(admin, f"{PROVIDER} diff {EXAMPLE}", 1)
    assert "+ group no-mail\n" in printed
    assert "    + exempt project admin\n" in printed
    assert not provider_groups(admin)
    run(admin, f"{PROVIDER} apply {EXAMPLE}")

    (feed := tmp_path / "feed").write_text("; DROP\n198.51.100.0/24 ; SBL1\n10.0.0.0/7\n")
    environment = admin.client_environment() | {"FEED_URL": feed.as_uri()}
    printed = pages.run("automation", environment, cwd=tmp_path)
    assert printed.count(pages.blocks("automation", "text")[0].strip()) == 2
    assert printed.endswith("No changes.\n2 added, 0 removed, 0 unchanged.\n")
    [listed] = admin.find("address_group", name="block-list")
    assert sorted(listed["addresses"]) == ["11.0.0.0/8", "198.51.100.0/24"]

    stored, exported = provider_groups(admin), tmp_path / "policy.yaml"
    assert run(admin, f"{PROVIDER} export") == exported.read_text()
    assert run(admin, f"{PROVIDER} apply {exported} --prune") == "No changes.\n"
    assert provider_groups(admin) == stored


def test_projects_go_by_name_and_nothing_changes_after_an_error(cloud, admin, tmp_path):
    research = admin.secret.create_project("research")
    tenants = admin.as_project("squatter").create("address_group", name="peers")
    file = tmp_path / "policy.yaml"
    file.write_text(f"{OLD}    exempt_projects: [research, no-such-projekt]\n")
    cause = f"{file}:16: No project has the name or ID 'no-such-projekt'."
    assert cause in run(admin, f"{PROVIDER} apply {file}", 1)
    assert not provider_groups(admin)
    assert "Only an admin" in run(admin.as_project("squatter"), f"{PROVIDER} diff {file}", 2)
    wrong = dataclasses.replace(admin, secret="not Keystone's")
    run(wrong, f"{PROVIDER} diff {file}", 2)

    file.write_text(f"{OLD}    exempt_projects: [research]\n")
    run(admin, f"{PROVIDER} apply {file}")
    groups = provider_groups(admin)
    assert groups["gone"]["provider_exempt_projects"] == [research]
    assert groups["a"]["security_group_rules"][0]["remote_address_group_id"] != tenants["id"]
    assert "      - research\n" in run(admin, f"{PROVIDER} export")
    words = "security group set a --provider-exempt-project"
    assert "No project has the name" in run(admin, f"{words} no-such-projekt", 1)
    run(admin, f"{words} research")
    assert provider_groups(admin)["a"]["provider_exempt_projects"] == [research]


def test_a_sync_lets_nothing_through_and_refuses_a_list_that_has_shrunk(cloud, admin, tmp_path):
    network, own = admin.create_network("10.0.0.0/24"), admin.create_group()
    admin.create_rule(own, "udp")
    client, server = (host.plug(admin.create_port(network, [own])) for host in cloud.computes)
    path, file = client.to(server, "udp", 7), tmp_path / "list"
    assert path.passes(PATIENCE)
    listed = admin.create("address_group", name="bad", addresses=["10.0.0.0/24", "192.0.2.0/24"])
    deny = {"provider_action": "deny", "provider_priority": 1, "provider_scope": "cloud"}
    admin.create_rule(admin.create_provider_group(**deny), remote_address_group_id=listed["id"])
    wait_shut(path)

    file.write_text(
        "".join(f"100.64.{n // 250}.{n % 250}\n" for n in range(6_000)) + client.address()
    )
    with path.traffic() as intruder:
        printed = run(admin, f"address group sync bad {file} --wait")
    assert printed == "6001 added, 2 removed, 0 unchanged.\n"
    assert intruder.probes
    assert not intruder.passed

    file.write_text("192.0.2.1\n")
    assert "shrink from 6001 entries to 1" in run(admin, f"address group sync bad {file}", 1)
    assert "Dry run: 1 added" in run(admin, f"address group sync bad {file} --force --dry-run")
    assert len(admin.show("address_group", listed["id"])["addresses"]) == 6001
    for host, vm in zip(cloud.computes, (client, server), strict=True):
        host.unplug(vm)
