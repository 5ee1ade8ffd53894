"""Measures of the data path."""

import contextlib
import dataclasses
import itertools
import socket
import struct
import time
from collections.abc import Iterator

from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import SandboxError
from tools.bench.neutron import NeutronStage
from tools.bench.stage import Record, Turns

_FIRST_PORT = 7_000
_WINDOW = 32
_RESET_ON_CLOSE = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)


@dataclasses.dataclass
class Connections:
    """TCP handshakes from one VM to another, over several ports in turn."""

    stage: NeutronStage
    client: VM
    listeners: dict[tuple[str, int], socket.socket]

    def rate(self) -> float:
        done, started = 0, time.monotonic()
        turns = itertools.cycle(self.listeners)
        with self.client.namespace.entered():
            while time.monotonic() - started < self.stage.plan.datapath_seconds:
                self._shake_hands(list(itertools.islice(turns, _WINDOW)))
                done += _WINDOW
        return done / (time.monotonic() - started)

    def empty_cache(self) -> None:
        self.stage.switch.appctl("revalidator/purge")

    def megaflows(self) -> int:
        cached = self.stage.switch.appctl("dpctl/dump-flows", "netdev@ovs-netdev")
        return cached.count("eth_type(0x0800)")

    def _shake_hands(self, targets: list[tuple[str, int]]) -> None:
        with contextlib.ExitStack() as window:
            for target in targets:
                sock = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                window.enter_context(sock).setsockopt(*_RESET_ON_CLOSE)
                sock.connect_ex(target)
            for target in targets:
                try:
                    accepted, _ = self.listeners[target].accept()
                except TimeoutError:
                    raise SandboxError(f"a connection to {target} was not made") from None
                window.enter_context(accepted).setsockopt(*_RESET_ON_CLOSE)


def datapath(stage: NeutronStage, record: Record, group_count: int) -> Turns:
    with connecting(stage, group_count) as traffic:
        yield
        traffic.empty_cache()
        for _ in range(stage.plan.trials):
            record(rate=traffic.rate())
            yield
        record(megaflows=traffic.megaflows())


@contextlib.contextmanager
def connecting(stage: NeutronStage, group_count: int) -> Iterator[Connections]:
    """Two VMs of the host share groups that each open one TCP port to their members."""
    groups = stage.api.create_many("security_group", [{"name": ""}] * group_count)
    ports = range(_FIRST_PORT, _FIRST_PORT + group_count)
    for group, port in zip(groups, ports, strict=True):
        rule = {"protocol": "tcp", "port_range_min": port, "port_range_max": port}
        stage.cloud.bulk.rules(group, [rule | {"remote_group_id": group["id"]}])
    pair = stage.cloud.bulk.ports(stage.network, groups, 2, stage.compute.host)
    client, server = stage.compute.plug_many(pair)
    with contextlib.ExitStack() as stack:
        stack.callback(stage.compute.unplug, client, server)
        with server.namespace.entered():
            listeners = {(server.address(), it): socket.create_server(("", it)) for it in ports}
        for listener in listeners.values():
            stack.enter_context(listener).settimeout(20)
        client.boot()
        stage.settle()
        traffic = Connections(stage, client, listeners)
        traffic.rate()  # The first packets wait for ARP.
        yield traffic
