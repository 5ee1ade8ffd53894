"""The real ``openstack`` client, with our plugin."""

import json
import os
import subprocess
import sys
from concurrent import futures
from pathlib import Path

from openstack import connection

from networking_fastsg.client import api
from networking_fastsg.sandbox import wait_until


def openstack(caller, words):
    command = [Path(sys.executable).with_name("openstack"), *words.split()]
    # The client runs the code under test, even if another checkout is installed.
    environment = caller.client_environment() | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)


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
        "Action": "allow",
        "Priority": None,
        "Mode": "enforce",
    }
    words = "security group provider list --provider-scope cloud -f json"
    assert succeed(admin, words) == [listed | {"Exempt Projects": ["a", "b"]}]
    assert succeed(project.api, words) == [listed | {"Exempt Projects": None}]

    refused = openstack(admin, f"{change} --provider-class tenant")
    assert refused.returncode == 1
    assert "cannot be made a tenant group" in refused.stderr
    succeed(admin, f"{change} --no-provider-exempt-project")
    assert exempt() == []


def test_priorities_are_set_and_listed_in_order(admin, project, scoped):
    port = project.port()
    late = scoped("project", project_id=project.id, provider_priority=9)
    first = succeed(
        admin,
        "security group create first -f json --provider-class provider --provider-action deny "
        f"--provider-priority 0 --provider-scope ports --provider-port {port['id']}",
    )
    listed = succeed(admin, f"security group provider order list --port {port['id']} -f json")
    assert [(it["ID"], it["Action"]) for it in listed] == [
        (first["id"], "deny"),
        (late["id"], "allow"),
    ]
    rule = admin.create_rule(first, "tcp", 25)
    for whose in (first["id"], "--protocol tcp"):
        rows = succeed(admin, f"security group rule list {whose} -f json")
        assert {it["ID"]: it["Action"] for it in rows}[rule["id"]] == "deny"
    succeed(
        admin,
        f"security group set {first['id']} --no-provider-priority --provider-action allow "
        f"--provider-mode audit --remove-provider-port {port['id']}",
    )
    shown = admin.show("security_group", first["id"])
    assert [shown[f"provider_{it}"] for it in ("priority", "mode", "ports")] == [None, "audit", []]


def test_a_quarantine_holds_once_the_command_has_waited(cloud, admin, project, scoped):
    home, away = cloud.computes
    project.api.create_rule(project.group)
    one, other, peer = (host.plug(project.port()) for host in (home, home, away))
    paths = {vm: [vm.to(peer, "udp", 80), peer.to(vm, "udp", 80)] for vm in (one, other)}
    assert all(path.passes(60) for its in paths.values() for path in its)
    with futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda vm: succeed(admin, f"port quarantine {vm.id} --wait"), paths))
    assert not any(path.passes(0.5) for its in paths.values() for path in its)

    assert "Only an admin" in openstack(project.api, f"port release {one.id}").stderr
    with home.agent.paused():
        unconfirmed = openstack(admin, f"port release {one.id} --timeout 1")
    assert unconfirmed.returncode == 1
    assert f"{home.host} is pending" in unconfirmed.stderr
    assert all(path.passes(60) for path in paths[one])
    assert not any(path.passes(0.5) for path in paths[other])


def test_port_show_prints_the_provider_groups_in_order(admin, project, scoped):
    own = {"project_id": project.id}
    plain = scoped("project", **own)
    ranked = [scoped("project", provider_priority=it, **own)["id"] for it in range(4)]
    port = project.port()
    shown = succeed(project.api, f"port show {port['id']} -f json")
    assert shown["mac_address"] == port["mac_address"]
    assert shown["provider_security_groups"] == [plain["id"]]
    assert shown["provider_priority_groups"] == ranked
    table = openstack(project.api, f"port show {port['id']} -c provider_priority_groups").stdout
    assert ", ".join(ranked) in table


def test_explain_judges_the_port_at_an_address_or_says_that_it_did_not(
    cloud, admin, project, scoped, applied
):
    project.api.create_rule(project.group)
    client, server = (host.plug(project.port()) for host in cloud.computes)
    words = f"security group explain --from {client.id} --protocol tcp --dst-port 80 --to"
    path = client.to(server, "tcp", 80)
    assert path.passes(60)
    deny = {"provider_action": "deny", "provider_priority": 1, "provider_ports": [server.id]}
    group = scoped("ports", name="block\x1b[2J", **deny)
    admin.create_rule(group, "tcp", 80, description="ticket 7\nALLOWED\x9b")
    applied(group)
    assert not path.passes(0.5)

    done = openstack(project.api, f"{words} {server.address()}")
    assert done.returncode == 1
    assert f"Dropped at the ingress of {server.id}" in done.stderr
    assert r'"ticket 7\nALLOWED\x9b" of ranked provider group "block\x1b[2J"' in done.stdout
    assert done.stdout.replace("\n", "").isprintable()
    assert r"| block\x1b[2J " in openstack(project.api, f"port effective-rules {server.id}").stdout

    # The network's owner sees another project's port, and may not ask about it.
    foreign = admin.create_port(project.network, [])["fixed_ips"][0]["ip_address"]
    done = openstack(project.api, f"{words} {foreign} --json")
    assert (done.returncode, len(json.loads(done.stdout))) == (0, 1)
    assert "NOT CHECKED" in done.stderr

    words = f"security group explain --from 192.0.2.7 --to {client.id} --protocol icmp"
    printed = openstack(project.api, f"{words} --icmp-type 0").stdout
    assert "NOT KNOWN: this ICMP type opens no connection" in printed
    assert "NOT CHECKED" in printed
    assert "ALLOWED" not in printed


def test_listing_follows_pages(admin):
    made = {admin.create_provider_group()["id"] for _ in range(3)}
    auth = {"endpoint": admin.url, "token": admin.token}
    network = connection.Connection(auth_type="admin_token", auth=auth).network
    pages = api.groups(network, provider_class="provider", project_id=admin.project, limit=2)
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
    modules = ", ".join(
        f"networking_fastsg.cli.{name}" for name in ("hooks", "policy", "quarantine", "sync")
    )
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    packages = {name.partition(".")[0] for name in loaded}
    assert "osc_lib" in packages
    assert packages.isdisjoint({"neutron", "neutron_lib", "oslo_db", "sqlalchemy", "os_ken"})
