"""A deny holds through a restart of the agent or the switch, also with a long block list."""

import ipaddress
import itertools

import pytest

from networking_fastsg.sandbox.soak.comparison import wait_right
from tests.faults.checks import Door, guarded, hitless

# Too many to go into the switch with the ports.
_LISTED = 6_000


@pytest.fixture
def denied(cloud, scene):
    """A path that the server's own group allows."""
    api, door = cloud.api, Door(scene).open()
    others = itertools.islice(ipaddress.ip_network("100.64.0.0/10"), _LISTED)
    cidrs = [f"{address}/32" for address in (*others, scene.client.address())]
    [listed] = cloud.bulk.address_groups(api.project, [cidrs])
    group = api.create_group(provider_class="provider", provider_action="deny", provider_priority=1)
    api.create_rule(group, "udp", door.port, remote_address_group_id=listed["id"])
    with hitless(scene):
        api.update("security_group", group["id"], provider_scope="cloud")
        wait_right(cloud)
    yield door.path
    with hitless(scene):
        api.update("security_group", group["id"], provider_scope="none")
        assert door.path.passes(timeout=60)
        wait_right(cloud)


def test_a_deny_holds_through_restarts(scene, denied, recovers):
    home = scene.home
    with denied.traffic() as intruder:
        with hitless(scene), home.switch.flow_mods() as mods:
            home.agent.kill()
            home.agent.start()
            recovers()
            home.wait_quiet()
        with guarded(scene):
            home.switch.vswitchd.kill()
            home.switch.vswitchd.start()
            recovers(scene.allowed, scene.tunnelled)
    assert intruder.probes
    assert not intruder.passed
    assert [mod.text for mod in mods if mod.table in range(100, 146)] == []
