"""How ports get into the agent's cache."""

import queue
import types
from unittest import mock

import oslo_messaging
import pytest
from neutron.agent import resource_cache
from neutron.objects.network import Network
from neutron.objects.ports import Port
from oslo_config import cfg
from oslo_utils import uuidutils

from networking_fastsg import options
from networking_fastsg.agent.compat.hooks import port_cache

PORT_ID, HELD = uuidutils.generate_uuid(), 5


def port_at(revision):
    return Port(id=PORT_ID, revision_number=revision, name=str(revision), network_id=PORT_ID)


@pytest.fixture
def steps(monkeypatch):
    steps = queue.SimpleQueue()
    monkeypatch.setattr(port_cache, "run_forever", lambda name, step: steps.put(step))
    return steps


@pytest.fixture
def cache(monkeypatch, steps):
    options.register()
    # Making a client registers oslo.messaging's options.
    oslo_messaging.get_rpc_client(
        oslo_messaging.get_rpc_transport(cfg.CONF, "fake:"), oslo_messaging.Target()
    )
    monkeypatch.setattr(port_cache, "context", mock.Mock())
    monkeypatch.setattr(resource_cache, "n_ctx", mock.Mock())
    monkeypatch.setattr(resource_cache.resources_rpc, "ResourcesPullRpcApi", mock.Mock)
    return resource_cache.RemoteResourceCache(["Port", "Network"])


@pytest.fixture
def agent(cache):
    def get_details(context, devices, agent_id, host, agent_restarted):
        return [cache.get_resource_by_id("Port", it, agent_restarted) for it in devices]

    server = types.SimpleNamespace(
        remote_resource_cache=cache, get_devices_details_list_and_failed_devices=get_details
    )
    return mock.Mock(plugin_rpc=server, vifname_to_ofport_map={})


@pytest.mark.parametrize(
    ("stored", "answered", "kept"),
    [(6, 6, 6), (6, 4, HELD), (6, None, HELD), (HELD, 4, HELD), (3, 3, 3), (3, 2, HELD)],
    ids=["newer", "lagging", "not there yet", "lagging in a new epoch", "restored", "both"],
)
def test_what_a_pull_leaves_in_the_cache(agent, cache, steps, stored, answered, kept):
    """A port goes back only if the server is certain that the database has."""
    cache.record_resource_update(None, "Port", port_at(HELD))
    reply = [port_at(answered).obj_to_primitive()] if answered else []
    cache._puller.client.prepare.return_value.call.return_value = reply
    loop = mock.Mock()
    ports = port_cache.PortCache(agent, loop)

    ports.refresh({PORT_ID: HELD}, {PORT_ID: stored})
    steps.get_nowait()()
    loop.after_sleep.call_args.args[0]()
    assert ports.cached(PORT_ID).revision_number == kept


@pytest.mark.parametrize(("is_on", "fails", "calls"), [(1, 0, 3), (1, 1, 1 + 45), (0, 0, 45)])
def test_unknown_ports_are_fetched_together(request, agent, cache, is_on, fails, calls):
    def pull(context, kind, filter_kwargs):
        return [Port(id=it, revision_number=1, network_id=PORT_ID) for it in filter_kwargs["id"]]

    def pull_together(context, method, filter_kwargs, **_):
        if fails:
            raise ValueError("one of them cannot be read")
        return [port.obj_to_primitive() for port in pull(context, "Port", filter_kwargs)]

    cfg.CONF.set_override("shortcut_port_fetches", bool(is_on), group="fastsg")
    request.addfinalizer(lambda: cfg.CONF.clear_override("shortcut_port_fetches", group="fastsg"))
    cache._puller.bulk_pull.side_effect = pull
    call = cache._puller.client.prepare.return_value.call = mock.Mock(side_effect=pull_together)
    cache.record_resource_update(None, "Port", port_at(HELD))
    port_cache.PortCache(agent, mock.Mock())
    ids = [PORT_ID, *(uuidutils.generate_uuid() for _ in range(45))]
    found = agent.plugin_rpc.get_devices_details_list_and_failed_devices(None, ids, "", "", True)
    assert [port.id for port in found] == ids
    assert found[0].revision_number == HELD
    assert cache._puller.bulk_pull.call_count + call.call_count == calls


def test_unknown_networks_are_fetched_together(agent, cache):
    def pull(context, kind, filter_kwargs):
        return [Network(id=it, revision_number=1) for it in filter_kwargs["id"]]

    networks = [uuidutils.generate_uuid() for _ in range(45)]
    ports = [Port(id=uuidutils.generate_uuid(), network_id=it) for it in networks]
    for port in ports:
        cache.record_resource_update(None, "Port", port)
    cache._puller.bulk_pull.side_effect = pull
    port_cache.PortCache(agent, mock.Mock())
    ids = [port.id for port in ports]
    agent.plugin_rpc.get_devices_details_list_and_failed_devices(None, ids, "", "", True)
    assert all(cache.get_resource_by_id("Network", it) for it in networks)
    assert cache._puller.bulk_pull.call_count == 3


@pytest.mark.parametrize("error", [oslo_messaging.MessagingTimeout, ValueError])
def test_ports_of_a_failed_pull_go_alone_and_the_worst_last(agent, cache, steps, error):
    huge, innocent, *later = ids = [uuidutils.generate_uuid() for _ in range(4)]
    agent.vifname_to_ofport_map = dict.fromkeys(ids, 1)
    ports, step = port_cache.PortCache(agent, mock.Mock()), steps.get_nowait()

    def pulls(*stale):
        asked = []

        def pull(context, method, filter_kwargs, **_):
            asked.append(filter_kwargs["id"])
            if huge in filter_kwargs["id"]:
                raise error("it cannot be sent")
            return []

        cache._puller.client.prepare.return_value.call = pull
        ports.refresh(dict.fromkeys(stale, 1), dict.fromkeys(stale, 2))
        step()
        return asked

    assert pulls(huge, innocent) == [[huge, innocent]]
    assert pulls(huge) == [[huge]]
    assert pulls(*ids) == [later, [innocent], [huge]]
    assert pulls(*ids) == [[innocent, *later], [huge]]
