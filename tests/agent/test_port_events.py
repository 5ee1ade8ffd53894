"""Which news of a port has the agent process and report it again."""

import types
from unittest import mock

import pytest
from neutron.agent import resource_cache
from neutron.objects.network import NetworkSegment
from neutron.objects.ports import Port, PortBindingLevel
from oslo_utils import uuidutils

from networking_fastsg import options
from networking_fastsg.agent.compat.hooks import port_events

PORT_ID, SEGMENT_ID = uuidutils.generate_uuid(), uuidutils.generate_uuid()


def copy_of_port(copy, status, vni=7, name=""):
    """No two copies have equal binding levels, in Neutron's eyes."""
    segment = NetworkSegment(
        id=SEGMENT_ID,
        network_type="vxlan",
        physical_network=None,
        segmentation_id=vni,
        revision_number=copy,
    )
    level = PortBindingLevel(host="home", level=0, driver="openvswitch", segment=segment)
    return Port(id=PORT_ID, revision_number=5, status=status, name=name, binding_levels=[level])


@pytest.mark.parametrize(
    ("before", "after", "change", "is_passed_over"),
    [
        ("DOWN", "ACTIVE", {}, True),
        ("ACTIVE", "ACTIVE", {}, True),
        ("ACTIVE", "DOWN", {}, False),
        ("DOWN", "DOWN", {}, False),
        ("DOWN", "ACTIVE", {"vni": 8}, False),
        ("ACTIVE", "ACTIVE", {"vni": 8}, False),
        ("ACTIVE", "ACTIVE", {"name": "new"}, False),
    ],
    ids=[
        "becomes active",
        "pulled and then pushed",
        "goes down",
        "was active unseen",
        "becomes active on another segment",
        "another segment",
        "another field",
    ],
)
def test_an_active_port_is_passed_over_unless_it_has_changed(
    monkeypatch, before, after, change, is_passed_over
):
    heard = []

    def publish(*event, payload):
        port_events._pass_over_active(*event, payload)
        heard.append(payload.metadata["agent_restarted"])

    monkeypatch.setattr(resource_cache, "registry", types.SimpleNamespace(publish=publish))
    monkeypatch.setattr(resource_cache.resources_rpc, "ResourcesPullRpcApi", mock.Mock)
    cache = resource_cache.RemoteResourceCache(["Port"])
    cache.record_resource_update(None, "Port", copy_of_port(1, before))
    cache.record_resource_update(None, "Port", copy_of_port(2, after, **change))
    assert heard == [False, is_passed_over]


def test_a_port_that_is_unplugged_and_deleted_before_its_turn_loses_its_flows():
    agent, driver, ports = mock.MagicMock(), mock.Mock(), mock.Mock()
    agent.treat_devices_added_or_updated.return_value = [PORT_ID], set(), [], set(), set(), set()
    ports.cached.return_value = None
    with mock.patch.object(port_events, "registry"):
        options.register()
        port_events.PortEvents(agent, driver, mock.Mock(), ports)
    agent.treat_devices_added_or_updated({PORT_ID}, False, set())
    driver.unwire.assert_called_once_with(PORT_ID)
