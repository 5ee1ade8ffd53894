"""Measures of the API alone, and of the data path."""

import contextlib
import functools
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from networking_fastsg.sandbox.bench import plugging, usage
from networking_fastsg.sandbox.bench.neutron import NeutronStage
from networking_fastsg.sandbox.bench.plan import API_CLIENTS
from networking_fastsg.sandbox.bench.stage import Record, timed
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.vm import VM

_DATAPATH_TRIALS = 5
_FIRST_PORT = 7_000
_WINDOW = 32


def api(records: Mapping[NeutronStage, Record]) -> None:
    """The systems take turns, since the machine drifts by more than they may differ."""
    creators = {stage: _port_creator(stage) for stage in records}
    turns = list(records)
    for clients in API_CLIENTS:
        for _ in range(turns[0].plan.api_rounds):
            for stage in turns:
                count = stage.plan.api_ports * min(clients, 2)
                with ThreadPoolExecutor(clients) as pool:
                    started = time.monotonic()
                    latencies = list(pool.map(creators[stage], range(count)))
                    records[stage](**{f"rate_{clients}": count / (time.monotonic() - started)})
                for latency in latencies:
                    records[stage](**{f"latency_{clients}": latency})
                usage.wait_calm(stage.cloud.server.api.pids())
            turns.reverse()


def _port_creator(stage: NeutronStage) -> Callable[[int], float]:
    """Ports join a group that the host follows. Its agent is paused, to leave only the server."""
    network = stage.api.create_network("10.3.0.0/22")
    group = stage.create_closed_circle()
    stage.compute.plug_many([stage.api.create_port(network, [group], stage.compute.host)])
    stage.settle()
    stage.agent.pause()

    def create(_: int) -> float:
        requested, replied = timed(lambda: stage.api.create_port(network, [group]))
        return replied - requested

    with ThreadPoolExecutor(max(API_CLIENTS)) as pool:
        list(pool.map(create, range(stage.plan.api_ports)))  # Warms both workers up.
    return create


def requests(stage: NeutronStage, record: Record) -> None:
    """About a large group and a large address group. Only fastsg's host has a port in them."""
    api, plan, bulk = stage.api, stage.plan, stage.cloud.bulk
    group, lobby, rules = api.create_group(), api.create_group(), plugging.port_rules(plan.rules)
    cidrs = [f"100.64.{n // 256}.{n % 256}/32" for n in range(plan.huge + plan.trials)]
    [addresses] = bulk.address_groups(api.project, [cidrs[plan.trials :]])
    bulk.rules(group, [*rules[3:], {"remote_address_group_id": addresses["id"]}])
    visitors = bulk.ports(stage.network, [lobby], plan.trials)
    empty = [{"security_group_id": api.create_group()["id"]} for _ in range(plan.bursts)]
    if not stage.system.polls:
        stage.compute.wait_active([plugging.create_and_plug(stage, [group])])
    path = f"address-groups/{addresses['id']}/add_addresses"
    kinds: dict[str, Callable[[int], object]] = {
        "create_port": lambda n: api.create_port(stage.network, [group]),
        "update_port": lambda n: api.set_groups(visitors[n], [group]),
        "show": lambda n: api.show("security_group", group["id"]),
        "list": lambda n: api.find("security_group", id=group["id"]),
        "add_address": lambda n: api.request("PUT", path, {"addresses": [cidrs[n]]}),
        "bulk": lambda n: api.create_many(
            "security_group_rule", [{**it, **empty[n], "direction": "ingress"} for it in rules]
        ),
    }
    for name, request in kinds.items():
        for trial in stage.phases(plan.bursts if name == "bulk" else plan.trials // 2 or 1):
            stage.settle()
            requested, replied = timed(functools.partial(request, trial))
            record(**{name: replied - requested})


class Connections:
    """TCP handshakes from one VM to another, over several ports in turn."""

    def __init__(
        self, stage: NeutronStage, vms: Sequence[VM], listeners: Sequence[socket.socket]
    ) -> None:
        self._stage, (self._client, self._server), self._listeners = stage, vms, listeners

    def rate(self) -> float:
        seconds = self._stage.plan.datapath_seconds
        return _connection_rate(self._client, self._server, self._listeners, seconds)

    def megaflows(self) -> int:
        """Those that this traffic leaves in an empty cache."""
        self._stage.switch.appctl("revalidator/purge")
        for _ in range(_DATAPATH_TRIALS):
            self.rate()
        return _megaflows(self._stage)


def datapath(stage: NeutronStage, record: Record, group_count: int) -> None:
    with connecting(stage, group_count) as traffic:
        stage.switch.appctl("revalidator/purge")
        for _ in range(_DATAPATH_TRIALS):
            record(rate=traffic.rate())
        record(megaflows=_megaflows(stage))


def _megaflows(stage: NeutronStage) -> int:
    return stage.switch.appctl("dpctl/dump-flows", "netdev@ovs-netdev").count("eth_type(0x0800)")


@contextlib.contextmanager
def connecting(stage: NeutronStage, group_count: int) -> Iterator[Connections]:
    """Two VMs of the host share groups that each open one TCP port to their members."""
    groups = stage.api.create_many("security_group", [{"name": ""}] * group_count)
    ports = range(_FIRST_PORT, _FIRST_PORT + group_count)
    for group, port in zip(groups, ports, strict=True):
        rule = {"protocol": "tcp", "port_range_min": port, "port_range_max": port}
        stage.cloud.bulk.rules(group, [rule | {"remote_group_id": group["id"]}])
    vms = stage.compute.plug_many(
        stage.cloud.bulk.ports(stage.network, groups, 2, stage.compute.host)
    )
    try:
        client, server = vms
        with contextlib.ExitStack() as stack:
            with server.namespace.entered():
                listeners = [stack.enter_context(socket.create_server(("", p))) for p in ports]
            client.boot()
            stage.settle()
            _connection_rate(client, server, listeners, 0, patience=20)
            yield Connections(stage, vms, listeners)
    finally:
        stage.compute.unplug(*vms)


def _connection_rate(
    client: VM, server: VM, listeners: Sequence[socket.socket], seconds: float, patience: float = 5
) -> float:
    """Handshakes a second, a window at a time, over all the ports in turn."""
    targets = [(server.address(), listener.getsockname()[1]) for listener in listeners]
    reset_on_close = struct.pack("ii", 1, 0)
    for listener in listeners:
        listener.settimeout(patience)
    done, started = 0, time.monotonic()
    with client.namespace.entered():
        while not done or time.monotonic() - started < seconds:
            turns = [(done + offset) % len(listeners) for offset in range(_WINDOW)]
            with contextlib.ExitStack() as window:
                for turn in turns:
                    sock = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                    window.enter_context(sock)
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
                    sock.connect_ex(targets[turn])
                try:
                    for turn in turns:
                        accepted = window.enter_context(listeners[turn].accept()[0])
                        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
                except TimeoutError:
                    raise SandboxError(f"a connection to {server} was not made") from None
            done += _WINDOW
    return done / (time.monotonic() - started)
