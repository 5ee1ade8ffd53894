"""The agent keeps only the ports that the server keeps up to date."""

from unittest import mock

import pytest
from neutron.objects.ports import Port, PortBinding
from oslo_utils import uuidutils

from networking_fastsg.agent.compat.hooks import port_cache, port_pushes
from networking_fastsg.pipeline.host import PREFETCH_LIFETIME
from tests.agent.test_port_cache import agent, cache, steps  # noqa: F401

# ruff: noqa: F811


def port_on(host, **fields):
    binding = PortBinding(host=host, status="ACTIVE", profile={})
    return Port(id=uuidutils.generate_uuid(), revision_number=1, bindings=[binding], **fields)


@pytest.fixture
def dropped_at(agent, monkeypatch):
    agent.host, loop, dropped = "here", mock.Mock(), []
    ports = port_cache.PortCache(agent, mock.Mock())
    port_pushes.UnpluggedPorts(agent, ports, loop, dropped.append)

    def turn(now):
        dropped.clear()
        monkeypatch.setattr(port_pushes, "time", mock.Mock(monotonic=lambda: now))
        loop.after_sleep.call_args.args[0]()
        return dropped

    return turn


def test_an_unplugged_port_stays_only_while_it_is_expected(agent, cache, dropped_at):
    plugged, expected, foreign = ports = [port_on(it) for it in ("there", "Here", "there")]
    for port in ports:
        cache.record_resource_update(None, "Port", port)
    agent.vifname_to_ofport_map[plugged.id] = 1
    assert dropped_at(0) == [foreign.id]
    assert dropped_at(PREFETCH_LIFETIME) == []
    assert dropped_at(PREFETCH_LIFETIME + 1) == [expected.id]
    assert list(cache._type_cache("Port")) == [plugged.id]


def test_other_hosts_dhcp_ports_are_asked_for_each_time(cache, dropped_at):
    for now in range(2):
        server = port_on("there", device_owner="network:dhcp")
        cache._puller.bulk_pull.return_value = [server]
        assert cache.get_resources("Port", {"device_owner": ("network:dhcp",)}) == [server]
        assert dropped_at(now) == [server.id]
