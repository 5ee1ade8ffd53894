"""The same expectations, held against Neutron's ``openvswitch`` driver, and where it differs."""

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec
from tests.behaviour import test_members, test_plumbing, test_rules, test_stateful
from tests.behaviour.frames import DCCP, UDPLITE
from tests.behaviour.history import History
from tests.behaviour.lab import rule


@pytest.fixture(scope="module")
def cloud():
    with Cloud(CloudSpec.stock()) as running:
        yield running


@pytest.mark.parametrize(
    "test",
    [
        test_rules.test_every_spelling_of_a_protocol_in_both_directions,
        test_stateful.test_a_stateless_group_is_stateful,
    ],
)
def test_stock_gives_the_same_verdicts(lab, test):
    test(lab)


def test_stock_has_the_same_plumbing(lab):
    test_plumbing.test_spoofing_dhcp_and_neighbour_discovery(lab, lab.network())


def test_a_random_history_agrees_with_the_reference(lab):
    History(lab, seed=1, ports=4).run(steps=6, probes=400)


def test_stock_opens_every_port_of_dccp_and_udplite(lab):
    group = lab.group(rule("dccp", 80), rule("udplite", 80, 90))
    guarded, outsider = test_rules.guarded_and_outsider(lab, group)
    lab.expect([outsider.to(guarded, protocol, 91) for protocol in (DCCP, UDPLITE)])


def test_stock_lets_nothing_out_to_a_zero_length_pair(lab):
    remote = lab.group()
    guarded = test_members.Guarded(lab, remote)
    pairs = [{"ip_address": "0.0.0.0/0", "mac_address": test_members.PAIR_MAC}]
    guarded.member(remote, "10.0.0.20", allowed_address_pairs=pairs)
    inbound, outbound = guarded.probes("10.9.9.9", test_members.PAIR_MAC)
    lab.expect([inbound, *guarded.probes("10.0.0.20")], [outbound, *guarded.probes("10.9.9.9")])
    lab.prove_drops()
