"""Three RabbitMQ nodes with quorum queues."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

from networking_fastsg.sandbox.backends.broker import Broker
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.nodes import Machine
from networking_fastsg.sandbox.machine.service import START_TIMEOUT
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.spec import Settings

# This is RabbitMQ 4's default. Older releases take more.
MESSAGE_LIMIT = 16 * 2**20


class BrokerNode(Broker):
    def __init__(self, site: Site, machine: Machine, peers: Sequence[Machine]) -> None:
        super().__init__(site, machine.namespace, machine.name)
        self.machine = machine
        self.address = machine.address
        self.env |= {"RABBITMQ_NODENAME": f"rabbit@{self.address}", "RABBITMQ_USE_LONGNAME": "true"}
        self.config |= {
            "max_message_size": MESSAGE_LIMIT,
            "cluster_partition_handling": "pause_minority",
            "cluster_formation.peer_discovery_backend": "classic_config",
        }
        for number, peer in enumerate(peers, start=1):
            key = f"cluster_formation.classic_config.nodes.{number}"
            self.config[key] = f"rabbit@{peer.address}"

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Acts as if the node's machine had died: nothing answers, and no connection is closed."""
        try:
            with self.machine.cut_off():
                self.kill()
                yield
        finally:
            self.start()


class BrokerCluster(Broker):
    """It has no process of its own: starting, stopping or pausing it does so to every node."""

    durable = True

    def __init__(self, site: Site, namespace: Namespace) -> None:
        super().__init__(site, namespace)
        machines = [Machine(site, namespace, f"broker{n}", 240 + n) for n in (1, 2, 3)]
        self.nodes = [BrokerNode(site, machine, machines) for machine in machines]
        self.services = self.nodes

    def create(self) -> None:
        cookie = self.site.folder / ".erlang.cookie"
        cookie.touch(mode=0o600)
        cookie.write_text(secrets.token_hex(10))
        for node in self.nodes:
            node.machine.create()

    def client_settings(self) -> Settings:
        return {
            "DEFAULT": {"transport_url": f"rabbit://{','.join(n.login for n in self.nodes)}/"},
            "oslo_messaging_rabbit": {
                "rabbit_quorum_queue": True,
                "rabbit_transient_quorum_queue": True,
            },
        }

    def launch(self) -> None:
        for node in self.nodes:
            node.launch()

    def wait_ready(self, timeout: float = START_TIMEOUT) -> None:
        for node in self.nodes:
            node.wait_ready(timeout)

    def stop(self, timeout: float = 90) -> None:
        for node in self.nodes:
            node.stop(timeout)

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    @property
    def running(self) -> bool:
        return any(node.running for node in self.nodes)

    def pids(self) -> list[int]:
        return [pid for node in self.nodes for pid in node.pids()]

    def _reachable(self) -> Broker:
        return next((node for node in self.nodes if node.running), self.nodes[0])
