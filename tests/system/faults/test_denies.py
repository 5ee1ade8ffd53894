"""A deny by a long block list holds while the list is replaced, and through restarts."""

import ipaddress
import itertools

import pytest

from networking_fastsg.sandbox.waiting import wait_until
from tests.system.faults.checks import Door, guarded, hitless
from tools.soak.comparison import wait_right

# Too many to go into the switch with the ports.
_LISTED = 6_000


class Block:
    """A cloud-wide deny of a UDP port and of pings, both of which the server's own group allows."""

    def __init__(self, scene):
        self._scene, api = scene, scene.cloud.api
        self.door, self.ping = Door(scene).open(), scene.client.to(scene.server)
        self.opening = api.create_rule(scene.group, "icmp")
        assert self.ping.passes(timeout=60)
        self.group = api.create_group(
            provider_class="provider", provider_action="deny", provider_priority=1
        )
        self.rules = self.deny_by(self.new_list("100.64.0.0/16"))

    def new_list(self, others):
        cloud, client = self._scene.cloud, self._scene.client.address()
        addresses = (*itertools.islice(ipaddress.ip_network(others), _LISTED), client)
        return cloud.bulk.address_groups(cloud.api.project, [[f"{it}/32" for it in addresses]])[0]

    def deny_by(self, listed):
        return [
            self._scene.cloud.api.create_rule(self.group, *it, remote_address_group_id=listed["id"])
            for it in (("udp", self.door.port), ("icmp",))
        ]


@pytest.fixture
def block(cloud, scene):
    api, made = cloud.api, Block(scene)
    with hitless(scene):
        api.update("security_group", made.group["id"], provider_scope="cloud")
        wait_right(cloud)
    yield made
    with hitless(scene):
        api.update("security_group", made.group["id"], provider_scope="none")
        assert made.door.path.passes(timeout=60)
        assert made.ping.passes(timeout=60)
        api.delete("security_group_rule", made.opening["id"])
        wait_right(cloud)


def test_a_deny_holds_while_it_moves_to_another_list(cloud, scene, block):
    new = block.new_list("100.65.0.0/16")
    with hitless(scene), block.ping.traffic() as pings:
        # So the hosts hear that the old rules are gone before they can have the new list.
        with cloud.server.rpc.paused():
            block.deny_by(new)
            for rule in block.rules:
                cloud.api.delete("security_group_rule", rule["id"])
            sent = len(pings.probes)
            wait_until(lambda: len(pings.probes) > sent + 100, "100 more pings")
        wait_right(cloud)
    assert not pings.passed


def test_a_deny_holds_through_restarts(scene, block, recovers):
    home = scene.home
    with block.door.path.traffic() as intruder:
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
