"""Connections between real guests, on one host and on two."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import socket
import time

import pytest

from networking_fastsg.pipeline.ports.registry import HANDOVER
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.probes import Connection, Path
from tests.system.behaviour.harness.lab import any_traffic, ids, rule

_SERVICES = list(itertools.product(("tcp", "udp"), (4, 6)))


def _rules(port, **fields):
    return [rule(protocol, port, version=version, **fields) for protocol, version in _SERVICES]


def _each(function, items):
    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def work(connections, timeout=60):
    """UDP does not retransmit, so each keeps asking."""

    def works(connection):
        return wait_until(lambda: connection.works(1), "a connection to work", timeout, 0.01)

    _each(works, connections)


def are_cut(connections):
    wait_until(lambda: not any(_each(Connection.works, connections)), "connections to be cut")


@dataclasses.dataclass
class Scene:
    """A server that admits the clients' group, with one client on its host and one elsewhere."""

    lab: object
    servers: dict
    clients: dict
    server: object
    near: object
    far: object
    held: list = dataclasses.field(default_factory=list)

    def paths(self, port, *clients):
        return [
            client.to(self.server, protocol, port, version=version)
            for client in clients or (self.near, self.far)
            for protocol, version in _SERVICES
        ]

    def connect(self, port, *clients):
        paths = self.paths(port, *clients)
        assert all(_each(lambda path: path.passes(60), paths))
        connections = _each(Path.connect, paths)
        self.held += connections
        return connections

    def delete(self, rules):
        for each in rules:
            self.lab.api.delete("security_group_rule", each["id"])


@pytest.fixture
def scene(lab):
    network = lab.network()
    servers, clients = lab.groups(2)
    vms = lab.boot(
        lab.port(network, lab.home, servers),
        lab.port(network, lab.home, clients),
        lab.port(network, lab.away, clients),
    )
    scene = Scene(lab, servers, clients, *vms)
    yield scene
    for connection in scene.held:
        connection.close()


def test_replies_and_related_icmp_need_no_rule(lab, scene):
    lab.add_rules(scene.clients, *any_traffic(egress=True))
    pings = (rule("icmp", version=version) for version in (4, 6))
    lab.add_rules(scene.servers, *_rules(80), *_rules(81), *pings)
    work(scene.connect(80))
    for client, version in itertools.product((scene.near, scene.far), (4, 6)):
        assert client.to(scene.server, version=version).passes(30)
        # Nothing listens on this port, so the server's kernel answers with an ICMP error.
        with Path(client.namespace, scene.server.address(version), "udp", 81).open() as sock:
            wait_until(lambda sock=sock: _is_refused(sock), "port unreachable", 30)


def _is_refused(sock):
    sock.settimeout(1)
    try:
        sock.send(b"anyone?")
        sock.recv(1)
    except (ConnectionRefusedError, TimeoutError) as error:
        return isinstance(error, ConnectionRefusedError)
    return False


@pytest.mark.parametrize("egress", [False, True], ids=["ingress", "egress"])
def test_revoking_a_rule_cuts_its_connections_only_and_adding_it_back_resumes(lab, scene, egress):
    group, other = (scene.clients, scene.servers) if egress else (scene.servers, scene.clients)
    lab.add_rules(other, *any_traffic(egress=not egress))
    revocable = lab.add_rules(group, *_rules(80, egress=egress), *_rules(81, egress=egress))[:4]
    doomed, kept = scene.connect(80), scene.connect(81)

    scene.delete(revocable)
    are_cut(doomed)
    work(kept)

    lab.add_rules(group, *_rules(80, egress=egress))
    work(doomed + kept)


def test_revoking_a_member_cuts_its_connections_only_and_adding_it_back_resumes(lab, scene):
    outbound = lab.group(*any_traffic(egress=True))
    lab.add_rules(scene.servers, *_rules(80, remote=scene.clients))
    for client in (scene.near, scene.far):
        lab.api.set_groups(client.port, [scene.clients, outbound])
    held = {client: scene.connect(80, client) for client in (scene.near, scene.far)}

    for leaver, stayer in itertools.permutations(held):
        lab.api.set_groups(leaver.port, [outbound])
        are_cut(held[leaver])
        work(held[stayer])
        lab.api.set_groups(leaver.port, [scene.clients, outbound])
        work(held[leaver])


def test_a_revoked_connection_is_cut_for_the_server_too(lab, scene):
    lab.add_rules(scene.clients, *any_traffic(egress=True))
    [admitting] = lab.add_rules(scene.servers, rule("udp", 90))
    with scene.server.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("", 90))
        for client in (scene.near, scene.far):
            with Path(client.namespace, scene.server.address(), "udp", 90).open() as sock:
                address = sock.getsockname()

                def heard(sock=sock, address=address):
                    sock.send(b"ask")
                    server.sendto(b"tell", address)
                    return _receives(sock)

                wait_until(heard, "the server to be heard")
                scene.delete([admitting])
                wait_until(lambda: not heard() and not heard(), "the server to be cut off")
                [admitting] = lab.add_rules(scene.servers, rule("udp", 90))
                wait_until(heard, "the server to be heard again")


def test_a_cut_tcp_connection_is_not_reopened_by_a_server_that_may_send_anything(lab, scene):
    for group in (scene.clients, scene.servers):
        lab.add_rules(group, *any_traffic(egress=True))
    admitting = lab.add_rules(scene.servers, rule("tcp", 90, 91))
    probe = scene.far.to(scene.server, "tcp", 91)
    assert probe.passes(60)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(
            scene.server.namespace.socket(socket.AF_INET, socket.SOCK_STREAM)
        )
        listener.bind(("", 90))
        listener.listen()
        listener.settimeout(60)
        ends = []
        for client in (scene.near, scene.far):
            sock = stack.enter_context(client.namespace.socket(socket.AF_INET, socket.SOCK_STREAM))
            sock.settimeout(60)
            sock.connect((scene.server.address(), 90))
            ends.append((sock, stack.enter_context(listener.accept()[0])))

        scene.delete(admitting)
        wait_until(lambda: not probe.passes() and not probe.passes(3), "the revocation")
        for client, server in ends:
            server.send(b"tell")
            assert not _receives(client)
            client.send(b"ask")
            assert not _receives(server)

        lab.add_rules(scene.servers, rule("tcp", 90))
        for client, _ in ends:
            wait_until(lambda client=client: _receives(client), "the server to be heard", 120)


def _receives(sock):
    sock.settimeout(0.5)
    try:
        return bool(sock.recv(16))
    except TimeoutError:
        return False


def test_on_one_host_a_connection_needs_both_egress_and_ingress(lab, scene):
    outbound = lab.add_rules(scene.clients, *_rules(80, egress=True))
    inbound = lab.add_rules(scene.servers, *_rules(80))
    held = scene.connect(80, scene.near)

    scene.delete(inbound)
    are_cut(held)
    scene.delete(outbound)
    lab.add_rules(scene.servers, *_rules(80))
    # Once the last change shows on another port, the ones before it have landed too.
    lab.add_rules(scene.clients, *_rules(81, egress=True))
    lab.add_rules(scene.servers, *_rules(81))
    scene.connect(81, scene.near)
    are_cut(held)
    assert not any(_each(Path.passes, scene.paths(80, scene.near)))

    lab.add_rules(scene.clients, *_rules(80, egress=True))
    work(held)


def test_changes_that_still_allow_a_connection_lose_no_packet(lab, scene):
    lab.add_rules(scene.clients, *any_traffic(egress=True))
    [by_port] = lab.add_rules(scene.servers, rule("udp", 80))
    paths = [client.to(scene.server, "udp", 80) for client in (scene.near, scene.far)]
    assert all(path.passes(60) for path in paths)
    listed = lab.address_group("10.0.0.0/24")
    successor = lab.group(rule("udp", 1, 100, remote=listed), rule("udp", 200))

    with (
        paths[0].traffic(0.02, established=True) as near,
        paths[1].traffic(0.02, established=True) as far,
    ):
        lab.add_rules(scene.servers, rule("udp", 70, 90, remote=scene.clients))
        assert scene.far.to(scene.server, "udp", 70).passes(60)
        scene.delete([by_port])
        pairs = [{"ip_address": "10.5.0.0/24"}]
        for vm in (scene.server, scene.near, scene.far):
            lab.api.update("port", vm.id, allowed_address_pairs=pairs)
        # The old group is kept for no longer, even if a busy server has not sent the new one.
        kept_until = time.monotonic() + HANDOVER
        lab.api.update("port", scene.server.id, security_groups=ids(successor))
        assert scene.far.to(scene.server, "udp", 200).passes(60)
        swapped = time.monotonic()
        lab.api.change_addresses("add", listed, "10.0.0.0/16")
        lab.api.change_addresses("remove", listed, "10.0.0.0/24")
        lab.add_rules(successor, rule("udp", 201))
        assert scene.far.to(scene.server, "udp", 201).passes(60)
    for traffic in (near, far):
        assert traffic.passed
        assert not [it for it in traffic.lost if not kept_until < it.sent < swapped]
