"""A port's ofport or local VLAN changes, or its ofport goes to another port."""

import pytest

from tests.system.faults.checks import Door, hitless, plug, remove


def mentioning(switch, *texts):
    return [flow for flow in switch.flows() if any(text in flow for text in texts)]


def test_flows_follow_a_new_ofport(scene, recovers):
    home = scene.home
    vm = plug(scene, ofport=500)
    path = scene.client.to(vm, "udp", scene.allowed.port)
    assert path.passes(timeout=60)
    old = ("in_port=500", "reg5=0x1f4", "output:500")
    assert mentioning(home.switch, *old)

    with hitless(scene):
        home.switch.vsctl("set", "Interface", vm.interface, "ofport_request=501")
        assert home.ofport(vm) == 501
        recovers(path)

    assert not mentioning(home.switch, *old)
    assert not scene.client.to(vm, "udp", scene.forbidden.port).passes()
    remove(scene, vm)


def test_flows_follow_a_new_local_vlan(cloud, scene, recovers):
    home, network = scene.home, cloud.api.create_network("10.200.0.0/24")
    server, client = (home.plug(cloud.api.create_port(network, [scene.group])) for _ in range(2))
    path = client.to(server, "udp", scene.allowed.port)
    assert path.passes(timeout=60)
    old = f"reg6={home.vlan_tag(server):#x},"
    assert mentioning(home.switch, old)

    with hitless(scene):
        # A starting agent takes a network's VLAN from its ports.
        with home.agent.down():
            for vm in (server, client):
                home.switch.vsctl("set", "Port", vm.interface, "tag=77", "other_config:tag=77")
        recovers(path)

    assert home.vlan_tag(server) == 77
    assert not mentioning(home.switch, old)
    assert not client.to(server, "udp", scene.forbidden.port).passes()
    remove(scene, server, client)


@pytest.mark.parametrize("absence", ["paused", "down"])
def test_the_new_owner_of_an_ofport_inherits_nothing(cloud, scene, recovers, absence):
    """The agent sees one port go and the other come in the same pass, or at its start."""
    home, group = scene.home, cloud.api.create_group()
    former = plug(scene, ofport=600)
    assert scene.client.to(former, "udp", scene.allowed.port).passes(timeout=60)
    port = home.bind(cloud.api.create_port(scene.network, [group]))

    with hitless(scene):
        with getattr(home.agent, absence)():
            home.unplug(former)
            heir = home.plug(port, wait=False, ofport=600)
            assert home.ofport(heir) == 600
        recovers(Door(scene, heir, group).grant().path)

    assert not scene.client.to(heir, "udp", scene.allowed.port).passes()
    assert not heir.to(scene.server, "udp", scene.allowed.port).passes()
    assert not mentioning(home.switch, former.mac)
    cloud.api.delete("port", former.id)
    remove(scene, heir)
