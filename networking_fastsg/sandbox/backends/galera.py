"""Three Galera nodes, and HAProxy on the socket where one MariaDB would be."""

import contextlib
import struct
from collections.abc import Iterator, Sequence

from networking_fastsg.sandbox.backends.database import Database
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.nodes import Machine
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import START_TIMEOUT
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.waiting import wait_until

_PROVIDER = "/usr/lib/galera/libgalera_smm.so"

_BALANCER = """\
global
    maxconn 1000
listen database
    bind {socket}
    timeout connect 5s
    timeout client 1h
    timeout server 1h
    timeout check 10s
    balance roundrobin
    option tcp-check
    tcp-check expect string MariaDB
    tcp-check send-binary {login}
    tcp-check expect binary 07000002
    tcp-check send-binary {query}
    # The node then closes, so any answer but ON fails at once and not at the timeout.
    tcp-check send-binary {goodbye}
    tcp-check expect rbinary 024F4E
    default-server check inter 1s fall 2 rise 2 on-marked-down shutdown-sessions
"""


def _packet(sequence: int, payload: bytes) -> str:
    """Returns a packet of MySQL's protocol, for the balancer's check of each node."""
    return (len(payload).to_bytes(3, "little") + bytes([sequence]) + payload).hex()


_HEALTH_CHECK = {
    "login": _packet(1, struct.pack("<IIB23x", 0x8201, 1 << 24, 33) + b"root\0\0"),
    "query": _packet(0, b"\x03SHOW STATUS LIKE 'wsrep_ready'"),
    "goodbye": _packet(0, b"\x01"),
}


class GaleraNode(Database):
    """Its `sql` and `url` go past the balancer."""

    def __init__(self, cluster: "Galera", machine: Machine) -> None:
        super().__init__(cluster.site, machine.namespace, machine.name)
        self.machine = machine
        self._cluster = cluster

    def _command(self) -> Sequence[object]:
        if self._migrating:
            return super()._command()
        # A state transfer comes through rsync's daemon, which writes as that user.
        run("chown", "-R", "nobody", self.data)
        peers = [node.machine.address for node in self._cluster.nodes if node.running]
        return [
            *super()._command(),
            *("--wsrep-on=ON", f"--wsrep-provider={_PROVIDER}", "--binlog-format=ROW"),
            *("--innodb-autoinc-lock-mode=2", "--wsrep-sst-method=rsync"),
            f"--wsrep-cluster-address=gcomm://{','.join(peers)}",
            f"--wsrep-node-address={self.machine.address}",
            f"--wsrep-node-name={self.name}",
            "--wsrep-provider-options=gcache.size=64M",
        ]

    def _ready(self) -> bool:
        return super()._ready() and (self._migrating or self.is_synced())

    def status(self, name: str) -> str:
        return str(self.sql("SHOW STATUS LIKE %s", name)[0]["Value"])

    def is_synced(self) -> bool:
        import pymysql  # Late, so that a missing extra is named by the requirements check.

        try:
            return self.status("wsrep_local_state_comment") == "Synced"
        except pymysql.OperationalError:
            return False

    @contextlib.contextmanager
    def lagging(self) -> Iterator[None]:
        """Makes the node answer reads from what it has, and apply nothing. Writes on it wait."""
        with self.transaction() as cursor:
            cursor.execute("FLUSH TABLES WITH READ LOCK")
            yield
            cursor.execute("UNLOCK TABLES")
        self._wait_synced()

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Cuts the node off from the others. Clients reach it until the balancer notices."""
        with self.machine.cut_off():
            yield
        self._wait_synced()

    def _wait_synced(self) -> None:
        wait_until(self.is_synced, f"{self.name} to catch up", START_TIMEOUT, interval=0.2)


class Galera(Database):
    """As a service it is the balancer. That sends all to the first node that is up."""

    def __init__(self, site: Site, namespace: Namespace) -> None:
        super().__init__(site, namespace)
        self.nodes = [
            GaleraNode(self, Machine(site, namespace, f"database{n}", 230 + n)) for n in (1, 2, 3)
        ]
        self.services = [*self.nodes, self]
        self._serving = self.nodes[:1]

    def create(self, fastsg: bool) -> None:
        for node in self.nodes:
            node.machine.create()
            node.data.mkdir()
        self.nodes[0].create(fastsg)
        for node in self.nodes:
            node.start()

    def _command(self) -> Sequence[object]:
        servers = [
            f"    server {node.name} {node.socket} {'' if node in self._serving else 'backup'}\n"
            for node in self.nodes
        ]
        config = self.site.folder / "balancer.conf"
        config.write_text(_BALANCER.format(socket=self.socket, **_HEALTH_CHECK) + "".join(servers))
        self.socket.unlink(missing_ok=True)
        return ["haproxy", "-db", "-f", config]

    def _ready(self) -> bool:
        return self.socket.exists()

    @contextlib.contextmanager
    def served_by(self, *nodes: GaleraNode) -> Iterator[None]:
        """Ends all connections, and deals new ones out to these nodes in turn."""
        usual, self._serving = self._serving, list(nodes)
        self.restart()
        try:
            yield
        finally:
            self._serving = usual
            self.restart()
