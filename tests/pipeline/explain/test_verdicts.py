"""`explain` on a real core, for states that are slow to bring about in a cloud."""

import uuid

import pytest

from networking_fastsg.model import limits
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.packet import Packet, PortAddresses
from networking_fastsg.model.previous_release import SCOPES
from networking_fastsg.model.rules import provider_entry, rule_entry, stateless_entry
from networking_fastsg.model.scopes import cloud_entry
from networking_fastsg.pipeline.explain.verdicts import explain
from networking_fastsg.pipeline.explain.views import GroupKind, PortView, Reason
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.ports.port import Port
from networking_fastsg.pipeline.ports.registry import HANDOVER
from tests.pipeline.simulation.host import Rig
from tests.pipeline.simulation.server import VIEWS

ADDRESSES = PortAddresses.of({"mac_address": "fa:16:3e:00:00:01", "fixed_ips": ["10.0.0.1"]})
PORT, A, B = (str(uuid.UUID(int=number)) for number in (1, 10, 11))
PEER = "10.0.0.2"


def ssh(rule_id="ssh", remote=None):
    return rule_entry(rule_id, "ingress", "IPv4", 6, 22, 22, remote=remote)


def wire(rig, groups):
    rig.wire(Port(PORT, "project", Placement(5, 1), ADDRESSES, frozenset(groups)))


class Withholding:
    def __init__(self, sets):
        self._offered = {*VIEWS, *sets}

    def __contains__(self, name):
        return name not in self._offered

    def intersection(self, names):
        return [name for name in names if name in self]


def serve(rig, sets):
    """Answers the host's calls from `sets`, and withholds what is not among them."""
    rig.server.broken = Withholding(sets)
    rig.publish(sets)
    rig.run(3)


def host_with(groups, sets, **options):
    rig = Rig(**options)
    wire(rig, groups)
    serve(rig, sets)
    return rig


def ask(rig, **asked):
    packet = Packet.parse({"peer": PEER, "protocol": "tcp", "port": "22", **asked}, ADDRESSES)
    view = PortView.of(rig.host, rig.host.ports.wired[PORT], packet.direction)
    return explain(view, ADDRESSES, packet)


def test_every_rule_that_allows_is_named_with_the_class_of_its_group():
    sets = {f"rules:{A}": [provider_entry(A), ssh("one")], f"rules:{B}": [ssh("two")]}
    found = [(m.group, m.group_kind, m.rule) for m in ask(host_with([A, B], sets)).matches]
    assert found == [(A, GroupKind.PROVIDER, "one"), (B, GroupKind.TENANT, "two")]


def test_a_scoped_group_is_pending_until_the_host_has_heard_of_it():
    host = Rig()
    wire(host, [])
    assert ask(host).reason is Reason.PENDING
    serve(host, {SCOPES: [cloud_entry(A)], f"rules:{A}": [provider_entry(A), ssh()]})
    assert ask(host).matches[0][:2] == (A, GroupKind.SCOPED)


def test_the_most_exact_member_is_named():
    members = [member_entry("wide", "10.0.0.0/24"), member_entry("exact", PEER)]
    sets = {f"rules:{A}": [ssh(remote=f"members:{B}")], f"members:{B}": members}
    host = host_with([A], sets)
    assert ask(host).matches[0].member == "exact"
    assert ask(host, peer="10.0.0.3").matches[0].member == "wide"
    assert ask(host, peer="10.0.1.3").reason is Reason.NO_RULE


def test_a_group_is_pending_until_its_remote_sets_are_here():
    sets = {f"rules:{A}": [ssh(), ssh("other", f"members:{B}")]}
    host = host_with([A], sets)
    answer = ask(host)
    assert (answer.allowed, answer.reason) == (False, Reason.PENDING)
    assert answer.notes == [f"group {A} is pending"]
    serve(host, {**sets, f"members:{B}": []})
    assert ask(host).allowed


def test_a_new_rule_is_pending_while_its_remote_set_is():
    host = host_with([A], {f"rules:{A}": []})
    host.publish({f"rules:{A}": [ssh(remote=f"members:{B}")]})
    answer = ask(host)
    assert (answer.allowed, answer.reason) == (False, Reason.PENDING)
    assert answer.notes == [f"rule ssh waits for the members of group {B}"]


def test_a_replaced_group_allows_only_during_the_handover():
    host = host_with([A], {f"rules:{A}": [ssh()]})
    wire(host, [B])
    assert ask(host).matches[0].group_kind is GroupKind.OUTGOING
    host.wait(HANDOVER)
    assert ask(host).reason is Reason.PENDING


@pytest.mark.parametrize(
    "growth",
    [
        {f"members:{A}": [member_entry("peer", PEER)]},
        {f"rules:{A}": [ssh(remote=f"members:{A}"), ssh()]},
    ],
    ids=["member", "rule"],
)
def test_what_a_replaced_group_gains_allows_nothing(growth):
    host = host_with([A], {f"rules:{A}": [ssh(remote=f"members:{A}")], f"members:{A}": []})
    wire(host, [B])
    host.publish(growth)
    assert host.host.ports.wired[PORT].old_groups == {A}
    assert not ask(host).allowed


def remote_rules(count):
    """Rules for as many remote sets, and those sets, of which the last has the peer."""
    names = [f"members:{uuid.UUID(int=1000 + number)}" for number in range(count)]
    sets = {name: [] for name in names} | {names[-1]: [member_entry("peer", PEER)]}
    return [ssh(f"rule{number}", name) for number, name in enumerate(names)], sets


@pytest.mark.parametrize(("over", "reason"), [(0, Reason.RULE), (1, Reason.LOOKUP_LIMIT)])
def test_a_remote_set_beyond_the_limit_of_a_group(over, reason):
    rules, sets = remote_rules(limits.MAX_REMOTE_SETS_PER_GROUP + over)
    answer = ask(host_with([A], {f"rules:{A}": rules, **sets}))
    assert (answer.allowed, answer.reason) == (not over, reason)
    assert [match.rule for match in answer.matches] == [rules[-1].split()[0]]


@pytest.mark.parametrize("is_stateless", [False, True])
def test_a_stateless_rule_is_said_to_let_no_reply_through(is_stateless):
    rig = host_with([A], {f"rules:{A}": [ssh(), *[stateless_entry(A)] * is_stateless]})
    answer = ask(rig)
    assert [match.rule for match in answer.matches] == ["ssh"]
    assert any("stateless" in note for note in answer.notes) is is_stateless


def test_what_is_past_the_budget():
    others = [member_entry(f"other{number}", f"10.1.0.{number}") for number in range(9)]
    rules = {f"rules:{A}": [ssh(remote=f"members:{B}")]}
    with_peer = {f"members:{B}": [*others, member_entry("peer", PEER)]}
    assert ask(host_with([A], rules | with_peer, budget=12)).allowed
    for budget in (0, 11):
        assert ask(host_with([A], rules | with_peer, budget=budget))[:2] == (False, Reason.BUDGET)
    grown = host_with([A], rules | {f"members:{B}": others}, budget=11)
    grown.publish(with_peer)
    assert ask(grown)[:2] == (False, Reason.BUDGET)
    assert ask(grown, peer="10.1.0.1").allowed


def test_a_group_beyond_the_limit_of_a_port():
    rules, sets = remote_rules(limits.MAX_REMOTE_SETS_PER_GROUP)
    fitting = limits.MAX_LOOKUPS_PER_PORT // limits.group_lookups(len(rules))
    *others, last = (str(uuid.UUID(int=100 + number)) for number in range(fitting + 1))
    sets |= {f"rules:{group}": rules for group in others}
    sets[f"rules:{last}"] = [*rules, rule_entry("web", "ingress", "IPv4", 6, 80, 80)]
    host = host_with([*others, last], sets)
    answer = ask(host, port="80")
    assert (answer.allowed, answer.reason) == (False, Reason.LOOKUP_LIMIT)
    assert [(match.group, match.rule) for match in answer.matches] == [(last, "web")]
    wire(host, [*others[1:], last])
    assert ask(host, port="80").allowed


def test_flows_of_an_earlier_run_leave_the_answer_open():
    sets = {f"rules:{A}": [ssh()]}
    restarted = host_with([A], sets)
    restarted.start_agent({5: PORT})
    wire(restarted, [A])
    assert ask(restarted)[:2] == (None, Reason.INHERITED)
    wire(restarted, [A, B])
    restarted.wait(HANDOVER)
    assert ask(restarted)[:2] == (None, Reason.INHERITED)
    serve(restarted, {**sets, f"rules:{B}": []})
    assert ask(restarted)[:2] == (True, Reason.RULE)


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        ({"peer": "10.0.0.256"}, "'10.0.0.256' is not an IP address"),
        ({"peer": "10.0.0.0/24"}, "is not an IP address"),
        ({"address": "fd00::1"}, "different IP versions"),
        ({"protocol": "smtp"}, "'smtp' is not tcp, udp"),
        ({"protocol": "256"}, "from 0 to 255"),
        ({"protocol": "udp"}, "udp needs a destination port"),
        ({"protocol": "tcp", "port": "65536"}, "'65536' is not a port"),
        ({"protocol": "tcp", "port": "1", "icmp_type": "8"}, "tcp has no ICMP type"),
        ({"port": "22"}, "icmp has no ports"),
        ({"icmp_code": "-1"}, "'-1' is not an ICMP code"),
        ({"peer_mac": "fa:16"}, "'fa:16' is not a MAC address"),
        ({"mac": "fa:16:3e:00:00:02"}, "egress only"),
    ],
)
def test_a_bad_packet_is_refused(asked, error):
    with pytest.raises(ValueError, match=error):
        Packet.parse({"peer": PEER, "protocol": "icmp", **asked}, ADDRESSES)
