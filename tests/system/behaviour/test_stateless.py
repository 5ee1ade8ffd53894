"""Groups with ``stateful = false``."""

import itertools

from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.history import History
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.behaviour.test_connections import LARGE, converse, datagram, never_pass, replies


def stateless_group(lab, *rules):
    group = lab.group(*rules)
    return lab.api.update("security_group", group["id"], stateful=False)


def test_a_stateless_port_goes_by_its_rules_alone(lab):
    network, tracking = lab.network(), lab.group(*any_traffic(), *any_traffic(egress=True))
    group = stateless_group(lab, *any_traffic(egress=True))
    port, *peers = lab.plug(
        lab.port(network, lab.home, group),
        lab.port(network, lab.home, tracking),
        lab.port(network, lab.away, **UNFILTERED),
    )
    ends = list(itertools.product(peers, (4, 6)))
    asked = [datagram(port, it, 53, v, size=size) for it, v in ends for size in (0, LARGE)]
    asked += [port.to(it, *frames.ECHO[v], v, source_port=7) for it, v in ends]
    lab.expect(asked, forget=False)
    never_pass(lab, replies(asked))

    for version in (4, 6):
        echo_reply = frames.ECHO_REPLY[frames.ECHO[version][1]]
        lab.add_rules(group, rule("icmp", echo_reply, version=version))
        lab.add_rules(group, rule("udp", 2000, 19999, version=version))
    converse(lab, asked)
    unasked = [port.to(peers[1], *frames.ECHO[v], v, source_port=8).reply() for v in (4, 6)]
    requests = [it.to(port, *frames.ECHO[v], v) for it, v in ends]
    closed = [datagram(it, port, 80, v, size=size) for it, v in ends for size in (0, LARGE)]
    lab.expect(unasked, requests + closed, forget=False)


def test_tcp_needs_a_rule_for_each_direction(lab):
    network, servers = lab.network(), stateless_group(lab, rule("tcp", 80, 81))
    clients = stateless_group(lab, rule(egress=True), rule("tcp", 1024, 65535))
    tracking = lab.group(rule(egress=True))
    server, *others = lab.boot(
        lab.port(network, lab.home, servers),
        *(lab.port(network, at, it) for at in lab.cloud.computes for it in (clients, tracking)),
    )
    paths = [client.to(server, "tcp", 80) for client in others]
    assert not any(path.passes(0.5) for path in paths)
    lab.add_rules(servers, rule("tcp", egress=True))
    assert all(path.passes(60) for path in paths)


def test_a_stateful_provider_group_keeps_its_replies_on_a_stateless_port(lab):
    network, own = lab.network(), stateless_group(lab, rule("udp", 80), rule("udp", 9100))
    provider = lab.api.create_group(provider_class="provider")
    lab.add_rules(provider, rule("udp", 9100), rule("udp", 53, egress=True))
    lab.api.update("security_group", provider["id"], provider_scope="project")
    try:
        port, *peers = lab.plug(
            lab.port(network, lab.home, own),
            *(lab.port(network, host, **UNFILTERED) for host in lab.cloud.computes),
        )
        converse(lab, [datagram(it, port, 9100) for it in peers])
        converse(lab, [datagram(port, it, 53) for it in peers])
        served = [datagram(it, port, 80) for it in peers]
        lab.expect(served, forget=False)
        never_pass(lab, replies(served))
    finally:
        lab.api.update("security_group", provider["id"], provider_scope="none")


def test_a_random_history_with_stateless_ports_agrees_with_the_reference(lab):
    History(lab, seed=2, ports=6, stateless=True).run(steps=16, probes=300)
