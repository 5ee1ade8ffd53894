"""An agent's report of its ports has the same effects with the shortcut as without, for less."""

import itertools
from concurrent import futures
from unittest import mock

import pytest
from neutron.api.rpc.handlers import resources_rpc
from neutron.db import provisioning_blocks
from neutron.objects.ports import Port
from neutron.plugins.ml2 import rpc
from neutron.plugins.ml2.drivers.l2pop import rpc as l2pop_rpc
from neutron.tests.common import helpers
from neutron_lib import context
from neutron_lib.callbacks import events, registry
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_fastsg.server.compat.shortcuts import known, port_statuses
from tests.server.in_process import base

HOME, AWAY = "home", "away"


@pytest.fixture
def has_l2population():
    """It only adds to what a report does."""
    return True


@pytest.fixture
def server(has_l2population):
    drivers = "openvswitch", *(["l2population"] if has_l2population else []), "fastsg"
    with base.running(mechanism_drivers=drivers, service_plugins=("fastsg", "revisions")) as server:
        for number, host in enumerate((HOME, AWAY), start=1):
            helpers.register_ovs_agent(host=host, tunneling_ip=f"192.0.2.{number}")
        yield server


class Scene:
    def __init__(self, admin):
        self._admin, self._numbers = admin, itertools.count(10)
        self.names = {}
        self._networks = [self._network() for _ in range(2)]

    def _network(self):
        vni = {"provider:segmentation_id": 1 + len(self._admin.find("network"))}
        network = self._admin.create("network", **{"provider:network_type": "vxlan"}, **vni)
        self._admin.create("subnet", network_id=network["id"], cidr="10.0.0.0/24", ip_version=4)
        self.names[network["id"]] = len(self.names)
        return network

    def port(self, host=HOME, network=0, **fields):
        n = next(self._numbers)
        fields |= {
            "mac_address": f"fa:00:00:00:00:{n}",
            "fixed_ips": [{"ip_address": f"10.0.0.{n}"}],
        }
        network = self._network() if network is None else self._networks[network]
        return self._admin.create_port(network, [], host, **fields)["id"]

    def report(self, host, ports, refresh=False, way="up"):
        """The forwarding entries that were sent to one host or to all. Pushes go to `pushed`."""
        plugin = directory.get_plugin()
        callbacks = rpc.RpcCallbacks(plugin.notifier, plugin.type_manager)
        method = "add_fdb_entries" if way == "up" else "remove_fdb_entries"
        with (
            mock.patch.object(l2pop_rpc.L2populationAgentNotifyAPI, method) as tell,
            mock.patch.object(resources_rpc.ResourcesPushRpcApi, "push") as push,
        ):
            report = {f"devices_{way}": ports, "host": host, "refresh_tunnels": refresh}
            result = callbacks.update_device_list(context.get_admin_context(), **report)
        assert result[f"failed_devices_{way}"] == []
        self.pushed = sorted(
            (
                ports.index(port.id),
                call.args[2],
                port.get("status", ""),
                port.get("revision_number", 0),
            )
            for call in push.call_args_list
            for port in call.args[1]
        )
        return {
            (*call.args[2:], self.names[network_id], table["network_type"], tunnel, *entry)
            for call in tell.call_args_list
            for network_id, table in call.args[1].items()
            for tunnel, entries in table["ports"].items()
            for entry in entries
        }

    def statuses(self, ports):
        return [self._admin.show("port", port)["status"] for port in ports]


def history(admin):
    scene = Scene(admin)
    away = [scene.port(AWAY, network) for network in (0, 1)]
    ordinary = [scene.port(HOME, network) for network in (0, 0, 0, 0, 1)]
    odd = [scene.port(admin_state_up=False), scene.port(device_owner="network:dhcp"), away[0]]
    awaiting_dhcp = scene.port()
    block = context.get_admin_context(), awaiting_dhcp, "port", provisioning_blocks.DHCP_ENTITY
    provisioning_blocks.add_provisioning_component(*block)
    ports = [*ordinary, *odd, awaiting_dhcp]
    scene.report(AWAY, away)

    def step(*gone, **how):
        return scene.report(HOME, [*ports, *gone], **how), scene.pushed, scene.statuses(ports)

    steps = [step("gone"), step(), step("gone", way="down"), step()]
    # While the agent is away, one port is bound anew and another comes.
    admin.update("port", ordinary[1], **{"binding:host_id": ""})
    admin.update("port", ordinary[1], **{"binding:host_id": HOME})
    ports.append(scene.port(network=1))
    assert scene.statuses([ordinary[1], ports[-1]]) == ["DOWN", "DOWN"]
    return [*steps, step(refresh=True)]


@pytest.mark.parametrize("has_l2population", [True, False], ids=["l2population", "plain"])
def test_statuses_pushes_and_forwarding_entries_are_neutrons(has_l2population, admin, monkeypatch):
    monkeypatch.setattr(port_statuses, "_BATCH", 3)
    quick = history(admin)
    for name in known.NEUTRON_CODE:
        cfg.CONF.set_override(f"shortcut_{name}", False, group="fastsg")
    assert quick == history(admin)
    sent, pushed, statuses = quick[-1]
    assert [it[:3] for it in pushed] == [(1, "updated", "ACTIVE"), (9, "updated", "ACTIVE")]
    assert statuses == [*["ACTIVE"] * 5, "DOWN", "ACTIVE", "ACTIVE", "DOWN", "ACTIVE"]
    tables = {entry[1:4] for entry in sent if entry[0] == HOME}
    assert tables == {(n, "vxlan", "192.0.2.2") for n in (0, 1) if has_l2population}


@pytest.mark.parametrize("network", [0, None], ids=["one network", "a network each"])
def test_an_unchanged_port_costs_under_25_queries_at_a_restart(admin, database, network):
    scene = Scene(admin)
    ports = [scene.port(network=network) for _ in range(4)]
    scene.report(HOME, ports)
    with base.statements(database) as seen:
        scene.report(HOME, ports, refresh=True)
    assert 0 < sum(query.startswith("SELECT") for query in seen) / len(ports) < 25


def test_a_port_that_comes_up_with_others_costs_under_25_queries(admin, database):
    scene = Scene(admin)
    ports = [scene.port() for _ in range(10)]
    with base.statements(database) as seen:
        scene.report(HOME, ports)
    assert scene.statuses(ports) == ["ACTIVE"] * 10
    selects = [query for query in seen if query.startswith("SELECT") and query != "SELECT 1"]
    assert 0 < len(selects) / len(ports) < 25


def test_a_port_that_changes_after_its_batch_was_read_is_read_again(admin):
    scene = Scene(admin)
    first, disabled, renamed, deleted = ports = [scene.port() for _ in range(4)]
    names = {}

    def meanwhile(resource, event, trigger, payload):
        names[payload.resource_id] = payload.latest_state["name"]
        if payload.resource_id == first:
            with futures.ThreadPoolExecutor(1) as other_request:
                other_request.submit(admin.update, "port", disabled, admin_state_up=False).result()
                other_request.submit(admin.update, "port", renamed, name="new").result()
                other_request.submit(admin.delete, "port", deleted).result()

    registry.subscribe(meanwhile, "port", events.AFTER_UPDATE)
    scene.report(HOME, ports)
    assert scene.statuses(ports[:3]) == ["ACTIVE", "DOWN", "ACTIVE"]
    assert names[renamed] == "new"


def test_ports_go_to_the_agents_alone_if_their_batch_cannot_be_read(admin, monkeypatch):
    scene = Scene(admin)
    ports = [scene.port() for _ in range(3)]
    monkeypatch.setattr(Port, "get_objects", mock.Mock(side_effect=ValueError))
    scene.report(HOME, ports)
    assert [it[:3] for it in scene.pushed] == [(n, "updated", "ACTIVE") for n in range(3)]
