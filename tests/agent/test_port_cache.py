"""A port that is read again goes back only if the server is certain that the database has."""

import queue
import types
from unittest import mock

import pytest
from neutron.agent import resource_cache
from neutron.objects.ports import Port
from oslo_utils import uuidutils

from networking_fastsg.agent.compat import port_cache

PORT_ID, HELD = uuidutils.generate_uuid(), 5


def port_at(revision):
    return Port(id=PORT_ID, revision_number=revision, name=str(revision))


@pytest.mark.parametrize(
    ("stored", "answered", "kept"),
    [(6, 6, 6), (6, 4, HELD), (6, None, HELD), (HELD, 4, HELD), (3, 3, 3), (3, 2, HELD)],
    ids=["newer", "lagging", "not there yet", "lagging in a new epoch", "restored", "both"],
)
def test_what_a_pull_leaves_in_the_cache(monkeypatch, stored, answered, kept):
    steps = queue.SimpleQueue()
    monkeypatch.setattr(port_cache, "run_forever", lambda name, step: steps.put(step))
    monkeypatch.setattr(port_cache, "context", mock.Mock())
    monkeypatch.setattr(resource_cache.resources_rpc, "ResourcesPullRpcApi", mock.Mock)
    cache = resource_cache.RemoteResourceCache(["Port"])
    cache.record_resource_update(None, "Port", port_at(HELD))
    reply = [port_at(answered).obj_to_primitive()] if answered else []
    cache._puller.client.prepare.return_value.call.return_value = reply
    agent = mock.Mock(plugin_rpc=types.SimpleNamespace(remote_resource_cache=cache))
    loop = mock.Mock()
    ports = port_cache.PortCache(agent, loop)

    ports.refresh({PORT_ID: HELD}, {PORT_ID: stored})
    steps.get_nowait()()
    loop.after_sleep.call_args.args[0]()
    assert ports.cached(PORT_ID).revision_number == kept
