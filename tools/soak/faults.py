"""The soak's faults. Each lasts for the length of a `with` block.

The first compute's agent, and the first server's RPC and periodic workers, are never restarted:
that would hide a leak.
"""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.sandbox.backends.broker_cluster import BrokerCluster
from networking_fastsg.sandbox.backends.galera import Galera
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.errors import WaitTimeout
from networking_fastsg.sandbox.machine.service import START_TIMEOUT, Service
from tools.soak.interception import Updates, port_updates_lost
from tools.soak.scene import Scene

_FAILOVER = 10


class Fault(NamedTuple):
    inject: Callable[[Scene, random.Random], contextlib.AbstractContextManager[object]]
    # True if allowed traffic must lose nothing.
    hitless: bool = True
    # The fault lasts this many seconds longer than others, so that a cluster has noticed it and
    # gone on without the node.
    longer: float = 0


@contextlib.contextmanager
def _down(scene: Scene, service: Service, gracefully: bool = False) -> Iterator[None]:
    """Acts as `Service.down`, but gives an overloaded machine longer to start it again."""
    if gracefully:
        with contextlib.suppress(WaitTimeout):  # An init system also ends with SIGKILL.
            service.stop(timeout=30 * scene.pace)
    service.kill()
    yield
    service.launch()
    service.wait_ready(START_TIMEOUT * scene.slowdown)


@contextlib.contextmanager
def _updates_shuffled(scene: Scene, rng: random.Random) -> Iterator[None]:
    updates = Updates(scene.cloud.broker, rng.choice(scene.cloud.computes).host)
    with updates.diverted():
        yield
        caught = updates.caught()
    updates.deliver(*rng.sample(2 * caught, 2 * len(caught)))


@contextlib.contextmanager
def _api_worker_killed(scene: Scene, rng: random.Random) -> Iterator[None]:
    api = scene.cloud.server.api
    api.kill_workers([rng.choice(api.worker_pids())])
    yield


@contextlib.contextmanager
def _flows_tampered_with(scene: Scene, rng: random.Random) -> Iterator[None]:
    switch, tables = rng.choice(scene.cloud.computes).switch, TABLES[Direction.INGRESS]
    switch.ofctl(
        "del-flows", "br-int", f"table={rng.choice([tables.by_headers.rule, tables.member])}"
    )
    switch.ofctl(
        "add-flow", "br-int", f"table={tables.by_headers.rule},priority=99,tcp,actions=drop"
    )
    yield


@contextlib.contextmanager
def _switch_restarted(scene: Scene, rng: random.Random, keeping_flows: bool) -> Iterator[None]:
    vswitchd = rng.choice(scene.cloud.computes).switch.vswitchd
    if keeping_flows:
        vswitchd.restart_keeping_flows()
    else:
        vswitchd.kill()
        vswitchd.start()
    yield


_ON_ANY_STACK = {
    "agent stopped": Fault(lambda scene, _: _down(scene, scene.away.agent, gracefully=True)),
    "agent killed": Fault(lambda scene, _: _down(scene, scene.away.agent)),
    "RPC server silent": Fault(lambda scene, _: scene.cloud.server.rpc.paused()),
    "host partitioned": Fault(lambda scene, rng: rng.choice(scene.cloud.computes).partitioned()),
    "broker killed": Fault(lambda scene, _: _down(scene, scene.cloud.broker)),
    "database killed": Fault(lambda scene, _: _down(scene, scene.cloud.database)),
    "API worker killed": Fault(_api_worker_killed),
    "updates lost": Fault(
        lambda scene, rng: Updates(
            scene.cloud.broker, rng.choice(scene.cloud.computes).host
        ).diverted()
    ),
    "updates repeated and reordered": Fault(_updates_shuffled),
    "Port updates lost": Fault(lambda scene, _: port_updates_lost(scene.cloud.broker)),
    "flows tampered with": Fault(_flows_tampered_with, hitless=False),
    "switch killed": Fault(lambda s, rng: _switch_restarted(s, rng, False), hitless=False),
    "switch restarted with flows": Fault(
        lambda s, rng: _switch_restarted(s, rng, True), hitless=False
    ),
}


def faults_of(cloud: Cloud) -> dict[str, Fault]:
    """Of a cluster, "database killed" hits the balancer, and "broker killed" every node."""
    faults = dict(_ON_ANY_STACK)
    if isinstance(galera := cloud.database, Galera):
        first = galera.nodes[0]
        faults |= {
            "Galera node lags": Fault(lambda _, rng: _lagging(galera, rng), longer=_FAILOVER),
            "Galera node cut off": Fault(lambda *_: first.cut_off(), longer=_FAILOVER),
            "Galera node killed": Fault(lambda scene, _: _down(scene, first), longer=_FAILOVER),
            "writes on all nodes": Fault(lambda *_: galera.served_by(*galera.nodes)),
        }
    if isinstance(broker := cloud.broker, BrokerCluster):
        nodes = broker.nodes
        faults |= {
            "broker node killed": Fault(lambda s, rng: _down(s, rng.choice(nodes))),
            "broker node silent": Fault(
                lambda _, rng: rng.choice(nodes).cut_off(), longer=_FAILOVER
            ),
        }
    if len(cloud.servers) > 1:
        faults["server killed"] = Fault(lambda *_: cloud.servers[-1].down())
    return faults


@contextlib.contextmanager
def _lagging(galera: Galera, rng: random.Random) -> Iterator[None]:
    with galera.served_by(*galera.nodes), rng.choice(galera.nodes).lagging():
        yield
