"""The same expectations, held against Neutron's ``openvswitch`` driver, and where it differs."""

import contextlib
import itertools
import socket

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, Datapath, wait_until
from tests.system.behaviour import test_members, test_rules, test_spoofing_and_dhcp
from tests.system.behaviour.harness.frames import DCCP, UDPLITE
from tests.system.behaviour.harness.history import History
from tests.system.behaviour.harness.lab import any_traffic, rule

# It tests the peer, which no change of ours can break.
pytestmark = pytest.mark.by_hand


@pytest.fixture(scope="module")
def cloud():
    with Cloud(CloudSpec.stock()) as running:
        yield running


def test_stock_gives_the_same_verdicts(lab):
    test_rules.test_every_spelling_of_a_protocol_in_both_directions(lab)


def test_stock_takes_a_stateless_group_for_stateful(lab):
    network = lab.network()
    stateless = lab.api.create_group(stateful=False)
    lab.api.create_rule(stateless, "tcp", 80)
    server, client = lab.boot(*(lab.port(network, host, stateless) for host in lab.cloud.computes))
    # No rule admits the reply, which comes to the client's ephemeral port.
    assert client.to(server, "tcp", 80).passes(60)
    assert not client.to(server, "tcp", 81).passes()
    lab.api.create_rule(stateless, "tcp", 81)
    assert client.to(server, "tcp", 81).passes(60)


def test_stock_has_the_same_base_flows(lab):
    test_spoofing_and_dhcp.test_spoofing_dhcp_and_neighbour_discovery(lab, lab.network())


def test_a_random_history_agrees_with_the_reference(lab):
    History(lab, seed=1, ports=4).run(steps=6, probes=400)


def test_stock_opens_every_port_of_dccp_and_udplite(lab):
    group = lab.group(rule("dccp", 80), rule("udplite", 80, 90))
    guarded, outsider = test_rules.guarded_and_outsider(lab, group)
    lab.expect([outsider.to(guarded, protocol, 91) for protocol in (DCCP, UDPLITE)])


@pytest.fixture
def guests(lab):
    """A client that may send anything, a server, and the server's group."""
    network, servers = lab.network(), lab.group()
    client, server = lab.boot(
        lab.port(network, lab.away, lab.group(*any_traffic(egress=True))),
        lab.port(network, lab.home, servers),
    )
    return client, server, servers


def test_stock_revives_a_connection_that_is_allowed_again(cloud, lab, guests):
    if cloud.spec.stack.datapath != Datapath.KERNEL:
        pytest.skip("stock's conntrack -D reaches only the kernel datapath's connections")
    client, server, servers = guests
    [admitting] = lab.add_rules(servers, rule("udp", 80))
    path = client.to(server, "udp", 80)
    assert path.passes(60)
    with path.connect() as held:
        lab.api.delete("security_group_rule", admitting["id"])
        wait_until(lambda: not held.works() and not held.works(), "the connection to be cut")
        lab.add_rules(servers, rule("udp", 80))
        wait_until(held.works, "the connection to work again", 120)


def test_stock_passes_replies_after_a_revocation_until_the_client_sends(lab, guests):
    client, server, servers = guests
    [admitting] = lab.add_rules(servers, rule("udp", 90, 91))
    witness = client.to(server, "udp", 91)
    assert witness.passes(60)
    with (
        server.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as telling,
        client.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as asking,
    ):
        telling.bind(("", 90))
        telling.settimeout(30)
        asking.connect((server.address(), 90))
        asking.settimeout(3)
        asking.send(b"ask")
        telling.connect(telling.recvfrom(16)[1])
        serials = (str(number).encode() for number in itertools.count())

        def is_heard():
            telling.send(told := next(serials))
            with contextlib.suppress(TimeoutError):
                return told in iter(lambda: asking.recv(16), b"")
            return False

        def is_revoked():
            is_heard()  # Keeps the connection from expiring.
            return not witness.passes(3)

        wait_until(is_heard, "the server to be heard")
        lab.api.delete("security_group_rule", admitting["id"])
        wait_until(is_revoked, "the revocation")
        lab.home.wait_quiet()
        wait_until(is_heard, "the server to be heard still")
        asking.send(b"ask")
        wait_until(lambda: not is_heard(), "the server to be cut off")


def test_stock_lets_nothing_out_to_a_zero_length_pair(lab):
    remote = lab.group()
    guarded = test_members.Guarded(lab, remote)
    pairs = [{"ip_address": "0.0.0.0/0", "mac_address": test_members.PAIR_MAC}]
    guarded.member(remote, "10.0.0.20", allowed_address_pairs=pairs)
    inbound, outbound = guarded.probes("10.9.9.9", test_members.PAIR_MAC)
    lab.expect([inbound, *guarded.probes("10.0.0.20")], [outbound, *guarded.probes("10.9.9.9")])
    lab.prove_drops()


def test_stock_shuts_out_a_member_when_a_range_around_it_leaves(lab):
    remote = lab.group()
    guarded = test_members.Guarded(lab, remote)
    guarded.member(remote, "10.0.0.20")
    pairs = [{"ip_address": "10.0.0.16/29"}]
    wide = guarded.member(remote, "10.0.0.40", allowed_address_pairs=pairs)
    guarded.expect(["10.0.0.20", "10.0.0.21"])
    lab.api.delete("port", wide["id"])
    guarded.expect(refused=["10.0.0.20", "10.0.0.21"])
