"""Quarantines by the real ``openstack`` client, held against packets."""

import contextlib
import uuid

import pytest

from networking_fastsg.cli.quarantine import Quarantine
from networking_fastsg.client import api
from tests.cli.test_client import openstack, succeed
from tests.fixtures.rest import refusal
from tests.system.end_to_end.observing import PATIENCE, wait_shut

GROUP = "security_group"


def marked(admin, action):
    found = admin.find(GROUP, provider_quarantine=True, provider_action=action)
    return [it for it in found if it["provider_scope"] == "ports"]


def are_shut(*paths):
    return not any(path.passes(0.3) for path in paths)


def test_a_server_is_cut_off_but_for_its_exception(cloud, admin, project, scoped):
    (home, away), tenant, server = cloud.computes, project.api, str(uuid.uuid4())
    tenant.create_rule(project.group)
    own = tenant.create_port(project.network, [project.group], device_id=server)
    first, other, joining = home.plug_many([own, project.port(), project.port()])
    analyst, peer = away.plug_many([project.port(), project.port()])
    way_in = analyst.to(first, "tcp", 22)
    others = [
        peer.to(first, "tcp", 22),
        analyst.to(first, "tcp", 80),
        first.to(analyst, "tcp", 22),
        analyst.to(other, "tcp", 22),
    ]
    assert all(path.passes(PATIENCE) for path in (way_in, *others, joining.to(peer, "udp", 80)))

    succeed(admin, f"port quarantine {other.id}")
    allow = f"--allow-from {analyst.address()} --protocol tcp --dst-port 22"
    succeed(admin, f"port quarantine --server {server} {allow} --wait")
    assert way_in.passes(PATIENCE)
    assert are_shut(*others)
    listed = succeed(admin, f"security group provider order list --port {first.id} -f json")
    assert [it["Action"] for it in listed] == ["allow", "deny"]
    assert [it["ID"] for it in listed] == admin.show("port", first.id)["provider_priority_groups"]
    with refusal(403, "it is quarantined"):
        tenant.update("port", first.id, device_owner="")

    # Nothing is published at first. The new port stays closed, and the other's server is known.
    with contextlib.ExitStack() as stack:
        with cloud.database.transaction() as cursor:
            cursor.execute("SELECT * FROM fastsg_state FOR UPDATE")
            port = tenant.create_port(project.network, [project.group], device_id=server)
            late = home.plug(port, wait=False)
            late_paths = [late.to(peer, "udp", 80), peer.to(late, "udp", 80)]
            outward, inward = (stack.enter_context(it.traffic()) for it in late_paths)
            home.agent.wait_logged(f"['{late.id}'] stay down")
            tenant.update("port", joining.id, device_id=server)
            wait_shut(joining.to(peer, "udp", 80))
            assert admin.status(marked(admin, "deny")[0])["unpublished"]
        home.wait_active([late])
        assert analyst.to(late, "tcp", 22).passes(PATIENCE)
        assert are_shut(*late_paths)
    assert outward.probes
    assert outward.passed + inward.passed == []

    assert f"release the server {server}" in openstack(admin, f"port release {first.id}").stderr
    succeed(admin, f"port release --server {server} --wait")
    assert all(path.passes(PATIENCE) for path in (*others[:3], *late_paths))
    assert are_shut(others[3])
    assert admin.find(GROUP, name="quarantine-exception") == []
    assert marked(admin, "deny")[0]["provider_ports"] == [other.id]


def test_a_group_that_was_changed_is_found_and_still_holds(cloud, admin, project, scoped):
    home = cloud.computes[0]
    project.api.create_rule(project.group)
    one, other, peer = home.plug_many([project.port() for _ in range(3)])
    paths, both = [peer.to(one, "udp", 80), other.to(peer, "udp", 80)], f"{one.id} {other.id}"
    refused = openstack(admin, f"port quarantine {both} --server web")
    assert "No port has the device ID web" in refused.stderr
    assert marked(admin, "deny") == []

    succeed(admin, f"port quarantine {both}")
    [group] = marked(admin, "deny")
    admin.update(GROUP, group["id"], provider_priority=1, name="other", description="")
    succeed(admin, f"port release {both} --wait")
    assert all(path.passes(PATIENCE) for path in paths)

    ahead = scoped("project", project_id=project.id, provider_priority=0)
    admin.create_rule(ahead)
    for rule in group["security_group_rules"]:
        admin.delete("security_group_rule", rule["id"])
    succeed(admin, f"port quarantine {both} --wait")
    assert are_shut(*paths)
    assert [it["id"] for it in marked(admin, "deny")] == [group["id"]]

    for change in ({"provider_mode": "audit"}, {"provider_action": "allow"}):
        [group] = [it for it in marked(admin, "deny") if it["provider_mode"] == "enforce"]
        admin.update(GROUP, group["id"], **change)
        assert paths[0].passes(PATIENCE)
        succeed(admin, f"port quarantine {one.id} --wait")
        assert are_shut(paths[0])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Name a port, or a server"),
        ("--server=", "cannot be empty"),
        ("p --allow-from 10.0.0.1/8 --protocol icmp", "has host bits set"),
        ("p --allow-from 10.0.0.0/8", "--allow-from and --protocol need each other"),
        ("p --protocol icmp", "--allow-from and --protocol need each other"),
        ("p --allow-from ::1 --protocol tcp", "--dst-port and --protocol tcp or udp"),
        ("p --allow-from ::1 --protocol icmp --dst-port 1", "--dst-port and --protocol tcp or udp"),
        ("p --allow-from ::1 --protocol tcp --dst-port 9:8", "is not a port"),
        ("p --allow-from ::1 --protocol tcp --dst-port 65536", "is not a port"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(words, complaint, capsys):
    # Without an application it could not make one.
    command = Quarantine(None, None)
    with pytest.raises((SystemExit, api.Error)) as raised:
        command.take_action(command.get_parser("quarantine").parse_args(words.split()))
    assert complaint in f"{raised.value}{capsys.readouterr().err}"
