"""What the hosts of a cloud pay for ports that are not theirs."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from networking_fastsg.model import messages
from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import hosts, plugging, usage
from tools.bench.neutron import NeutronStage, create_closed_circle
from tools.bench.plan import FOLLOWERS, PATIENCE
from tools.bench.stage import Record

# An Open vSwitch agent listens on fanouts with these names.
_FANOUTS = ("neutron-vo-", "q-agent-notifier-", messages.port_topic(""), messages.BROADCAST_TOPIC)
_L2POPULATION = "q-agent-notifier-l2population"
_PORTS_PER_REQUEST = 50


class _IdleHosts:
    """Has a queue for each host, on every fanout that the real agent hears and that is for all."""

    def __init__(self, stage: NeutronStage, channel: Any, count: int) -> None:
        bound = stage.cloud.broker.control("list_bindings", "source_name").split()
        own = f"-{stage.compute.host}_fanout"
        shared = {it for it in bound if it.startswith(_FANOUTS) and not it.endswith(own)}
        self._channel = channel
        self._queues = [channel.queue_declare(exclusive=True).queue for _ in range(count)]
        for queue in self._queues:
            for exchange in shared:
                channel.queue_bind(queue, exchange, "")

    def take_bytes(self) -> tuple[int, int]:
        """Empties the queues. Returns the bytes without l2population's, and those."""
        sizes = [0, 0]
        for queue in self._queues:
            while message := self._channel.basic_get(queue, no_ack=True):
                sizes[message.delivery_info["exchange"].startswith(_L2POPULATION)] += len(
                    message.body
                )
        return sizes[0], sizes[1]


def vm_life(stage: NeutronStage, record: Record, count: int) -> None:
    """The real host is one of `count`. l2population sends nothing about a flat network."""
    group, tunnelled = create_closed_circle(stage.api), stage.api.create_network("10.7.0.0/24")
    resident = plugging.create_and_plug(stage, [group])
    stage.compute.wait_active([resident])
    with stage.cloud.broker.channel() as channel, _following(stage, group) as followers:
        idle = _IdleHosts(stage, channel, count - 1)

        def of_own_hosts() -> int:
            to_followers = sum(it.update_bytes for it in followers)
            return usage.exchanged_bytes(stage.compute.namespace) + to_followers

        for _ in range(stage.plan.bursts):
            stage.settle()
            idle.take_bytes()
            before = of_own_hosts()
            _live(stage, stage.network, group)
            own = of_own_hosts() - before
            record(bytes=own + idle.take_bytes()[0])
        _live(stage, tunnelled, group)
        record(l2population=idle.take_bytes()[1])
    stage.compute.unplug(resident)


@contextlib.contextmanager
def _following(stage: NeutronStage, group: Resource) -> Iterator[list[hosts.SimulatedHost]]:
    """A stock host that has the group gets no more than any other."""
    if stage.system.polls:
        yield []
    else:
        with hosts.simulated(stage.cloud.broker, FOLLOWERS - 1, group["id"], {}) as fleet:
            yield fleet.hosts


def _live(stage: NeutronStage, network: Resource, group: Resource) -> None:
    vm = stage.compute.plug(stage.api.create_port(network, [group], stage.compute.host))
    stage.api.update("port", vm.id, name="renamed")
    stage.compute.unplug(vm)
    is_up = "SELECT 1 FROM ports WHERE id = %s AND status = 'ACTIVE'"
    wait_until(lambda: not stage.cloud.database.sql(is_up, vm.id), "the port to go down", PATIENCE)
    stage.api.delete("port", vm.id)
    stage.settle()


def uninvolved(stage: NeutronStage, record: Record) -> None:
    """The agent has one port. The others come and go in a group and a network that it lacks."""
    api, plan = stage.api, stage.plan
    resident = plugging.create_and_plug(stage, [stage.group])
    stage.compute.wait_active([resident])
    network, group = api.create_network("10.8.0.0/22"), create_closed_circle(api)
    port = {"network_id": network["id"], "security_groups": [group["id"]]}

    def come_and_go(count: int) -> None:
        for it in api.create_many("port", [port] * count):
            api.delete("port", it["id"])

    @contextlib.contextmanager
    def measuring(name: str) -> Iterator[None]:
        began, cpu = time.monotonic(), usage.cpu_seconds(stage.agent.pids())
        yield
        cores = (usage.cpu_seconds(stage.agent.pids()) - cpu) / (time.monotonic() - began)
        record(**{f"cpu_{name}": cores, f"memory_{name}": usage.resident_bytes(stage.agent.pid)})

    stage.settle()
    with measuring("idle"):
        time.sleep(plan.idle_seconds)
    size = min(plan.passing_ports, _PORTS_PER_REQUEST)
    with measuring("busy"), ThreadPoolExecutor(2) as clients:
        list(clients.map(come_and_go, [size] * (plan.passing_ports // size)))
    stage.compute.unplug(resident)
