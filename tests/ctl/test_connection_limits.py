"""Connection limits through restarts, and their removal."""

import socket

import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures.connection_table import PATIENCE, status, zones

pytestmark = pytest.mark.long

# One of those that iptables_hybrid uses.
FOREIGN = 5000


@pytest.fixture
def away(scene):
    compute, zone = scene.away, scene.away.vlan_tag(scene.friend)

    def wait_limited():
        wait_until(lambda: zone in zones(compute), "the zone to have a limit", PATIENCE)

    wait_limited()
    usual = compute.agent.settings
    yield compute
    compute.agent.settings = usual
    compute.agent.kill()
    compute.agent.start()
    wait_limited()
    assert scene.friend.to(scene.server, "tcp", 80).passes(PATIENCE)


def test_a_switch_that_was_killed_gets_its_limits_again(scene, away):
    away.switch.vswitchd.kill()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(away.switch.folder / "ovs-vswitchd.0.ctl"))
    away.switch.vswitchd.start()
    # The socket that answers is then neither the first nor the newest.
    (away.switch.folder / "ovs-vswitchd.0.ctl").touch()
    wait_until(lambda: away.vlan_tag(scene.friend) in zones(away), "the limit", PATIENCE)


def test_cleanup_removes_our_limits_only(away):
    away.switch.appctl("dpctl/ct-set-limits", f"zone={FOREIGN},limit=7")
    away.agent.kill()
    assert zones(away)
    assert fastsg_ctl(away, "cleanup", "--force").returncode == 0
    assert not zones(away)
    assert f"zone={FOREIGN},limit=7" in away.switch.appctl("dpctl/ct-get-limits")
    away.switch.appctl("dpctl/ct-del-limits", f"zone={FOREIGN}")


def test_turning_the_option_off_removes_the_limits(away):
    usual = away.agent.settings
    away.agent.settings = usual | {"fastsg": usual.get("fastsg", {}) | {"limit_connections": False}}
    away.agent.kill()
    away.agent.start()
    assert not zones(away)
    assert status(away)["connections"] is None
