"""The commands of the task pages, as a reader would paste them."""

import re

import pytest

from networking_fastsg.sandbox import example as examples
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import socket_of
from tests.cli.conftest import admin, scoped  # noqa: F401
from tests.cli.test_client import openstack, succeed
from tests.fixtures.rest import new_project
from tests.manual import pages
from tests.system.end_to_end.observing import PATIENCE, wait_shut

# ruff: noqa: F811


@pytest.fixture
def example(cloud, admin, scoped):
    """The VMs of `up --example`, whose names are free again afterwards."""
    client, server = examples.boot(cloud, cloud.api)
    yield client, server
    for compute, vm in zip(cloud.computes, (client, server), strict=True):
        compute.unplug(vm)
        admin.delete("port", vm.id)
    for group in admin.find("security_group", name=["web", "clients"], project_id="admin"):
        admin.delete("security_group", group["id"])


@pytest.fixture
def run(cloud, admin):
    """As on a controller that is also the last compute, with Neutron's files in /etc/neutron."""
    compute, config = cloud.computes[-1], cloud.server.write_config("manual")
    before = f"""
        sudo() {{ "$@"; }}
        fastsg-ctl() {{ command fastsg-ctl --socket {socket_of(compute)} "$@"; }}
        own() {{
            local words=("${{@:2}}")
            command "$1" "${{words[@]/#\\/etc\\/neutron\\/*/{config}}}"
        }}
        neutron-db-manage() {{ own neutron-db-manage "$@"; }}
        neutron-status() {{ own neutron-status "$@" || test $? = 1; }}
    """
    environment = cloud.api.client_environment() | {"OVS_RUNDIR": str(compute.switch.folder)}
    return lambda page, **variables: pages.run(page, environment | variables, before)


def test_try_it(run, example):
    client, server = example
    printed = run("try", CLIENT_NETNS=client.namespace.name, SERVER_IP=server.address())
    assert re.findall(r"\d received", printed) == ["0 received", "1 received", "0 received"]
    assert "nearest, with another port: rule" in printed
    assert re.search(r"\| compute2 +\| True +\| fastsg", printed)
    assert client.to(server, "tcp", 80).passes(PATIENCE)


def test_install_roll_out_upgrade_and_roll_back(admin, run, scoped):
    assert "fastsg: server configuration" in run("install")
    port = admin.create_port(admin.create_network("10.0.0.0/24", "fd00::/64"), [])
    questions = [
        {"direction": "ingress", "peer": peer, **service}
        for peer in ("10.0.0.77", "fe80::77")
        for service in ({"protocol": 112}, {"protocol": "udp", "port": 5353})
    ]

    def verdicts():
        return {admin.verdict(port["id"], **it)["verdict"] for it in questions}

    for page, printed in (
        ("roll-out", "The switch holds the desired flows"),
        ("upgrade", "fastsg: flow budget"),
    ):
        assert verdicts() == {"dropped"}
        assert printed in run(page)
        assert verdicts() == {"allowed"}
        [multicast] = admin.find("security_group", name="multicast")
        admin.update("security_group", multicast["id"], provider_scope="none")
        admin.delete("security_group", multicast["id"])
    group = scoped("cloud", name=new_project(), provider_action="deny", provider_priority=7)
    assert group["id"] in run("roll-back", GROUP=group["id"])


def test_baseline_and_blocking(admin, run, example):
    client, server = example
    run("baseline", ISOLATED_PROJECT=new_project())
    run("blocking", MAIL_PROJECT=new_project(), PORT=server.id)
    for direction, peer, number, reason in (
        ("ingress", "192.0.2.17", 9100, "rule"),
        ("ingress", "192.0.2.99", 9100, "deny"),
        ("egress", "198.51.100.1", 25, "deny"),
    ):
        question = {"direction": direction, "peer": peer, "protocol": "tcp", "port": number}
        assert admin.verdict(server.id, **question)["reason"] == reason

    rows = succeed(admin, f"port effective-rules {server.id} -f json")
    groups = dict.fromkeys((it["Group Name"], it["Action"], it["Applies By"]) for it in rows)
    assert list(groups) == [
        ("monitoring-may", "pass", "scope"),
        ("no-management", "deny", "scope"),
        ("no-mail", "deny", "scope"),
        ("baseline", "allow", "scope"),
        ("web", "allow", "attachment"),
    ]
    [web] = admin.find("security_group", name="web", project_id="admin")
    admin.create_rule(web, "tcp", 25, project_id="admin")
    wait_shut(client.to(server, "tcp", 25))


def test_diagnose(cloud, admin, run, example):
    client, server = example
    wait_until(lambda: client.to(server, "tcp", 80).passes(), "the example to work", PATIENCE)

    def is_recorded():
        return any(it["port"] == 443 for it in admin.traffic(port_id=server.id)["records"])

    knock = client.to(server, "tcp", 443)
    wait_until(lambda: not knock.passes(0.3) and is_recorded(), "a record")
    printed = run("diagnose", PORT=server.id, PEER_IP=client.address())
    assert re.search(rf"\| server +\| ingress +\| {client.address()} +\| tcp +\| +443 ", printed)
    assert "DROPPED: no rule allows it" in printed
    assert re.search(r"\| web +\| attachment +\| (applied|pending)", printed)
    assert "Confirmed by the switch's trace." in printed

    words = f"security group explain --from {client.id} --to {server.id} --protocol tcp --json"
    answers = succeed(admin, f"{words} --dst-port 80")
    assert [(it["direction"], it["verdict"]) for it in answers] == [
        ("egress", "allowed"),
        ("ingress", "allowed"),
    ]
    refused = openstack(admin, words)
    assert refused.returncode == 1
    assert "tcp needs a destination port" in refused.stderr
