"""An agent that is not root, as deployment tools run it."""

import json
import os
import pwd
import re
import sys
from pathlib import Path

import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl, socket_of
from tests.fixtures.connection_table import PATIENCE, zones

NOBODY = pwd.getpwnam("nobody")


def status(pid, field):
    return re.search(rf"^{field}:(.*)", Path(f"/proc/{pid}/status").read_text(), re.M)[1].split()


def test_the_agent_has_no_privilege_of_its_own(cloud):
    for compute in cloud.computes:
        pid = compute.agent.pid
        assert b"neutron-openvswitch-agent" in Path(f"/proc/{pid}/cmdline").read_bytes()
        assert status(pid, "Uid") == [str(NOBODY.pw_uid)] * 4
        assert "0" not in status(pid, "Gid") + status(pid, "Groups")
        assert int(status(pid, "CapPrm")[0], 16) == 0
        assert "['sudo', '--non-interactive', 'privsep-helper'" in compute.agent.log()


def test_the_agent_sees_only_its_own_hosts_files(cloud):
    home = cloud.computes[0]
    assert os.listdir(f"/proc/{home.agent.pid}/root{cloud.site.folder}") == [home.host]
    assert cloud.site.folder.stat().st_mode & 0o777 == 0o700


@pytest.fixture(scope="module")
def question(cloud):
    api, home = cloud.api, cloud.computes[0]
    group = api.create_group()
    api.create_rule(group, "tcp", 22)
    vm = home.plug(api.create_port(api.create_network("10.0.0.0/24"), [group]))
    yield ["explain", vm.id, "--peer=192.0.2.1", "--protocol=tcp", "--port=22"]
    home.unplug(vm)


def as_the_agents_user(compute, *arguments):
    """As `docker exec` does by default: the agent's user and mounts, and PIDs of its own."""
    container = [
        "unshare",
        "--pid",
        "--fork",
        "nsenter",
        "--mount",
        f"--target={compute.agent.pid}",
    ]
    user = [f"--setuid={NOBODY.pw_uid}", f"--setgid={NOBODY.pw_gid}"]
    ctl = [sys.executable, "-m", "networking_fastsg.ctl", "--socket", socket_of(compute), "--json"]
    return json.loads(compute.switch.run(*container, *user, *ctl, *arguments))


def test_root_asks_the_agent_and_the_switch(cloud, question):
    home = cloud.computes[0]
    assert socket_of(home).stat().st_uid == NOBODY.pw_uid
    assert fastsg_ctl(home, *question).stdout.endswith("Confirmed by the switch's trace.\n")


def test_the_agent_sets_connection_limits_through_its_helper(cloud, question):
    home = cloud.computes[0]
    [vm] = [it for it in home.vms if it.id == question[1]]
    wait_until(lambda: home.vlan_tag(vm) in zones(home), "the zone to have a limit", PATIENCE)
    wait_until(lambda: as_the_agents_user(home, "status")["connections"], "the count", PATIENCE)


def test_the_agents_user_gets_answers_and_is_told_who_may_ask_the_switch(cloud, question):
    home = cloud.computes[0]
    assert as_the_agents_user(home, "status")["ports"] >= 1
    answer = as_the_agents_user(home, *question)
    assert (answer["allowed"], answer["confirmed"]) == (True, None)
    assert answer["trace"]["error"].endswith("run fastsg-ctl as root")
