"""What a ranked group costs, and that nothing which is late or broken opens a port."""

import pytest

from networking_fastsg.model import limits, scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import Direction, Rule, rule_entry
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.flows import group_lookup, priorities
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.host import Rig, make_port, some_id
from tests.pipeline.simulation.server import OWN_VIEW

OWN, BLOCK, OPEN = map(some_id, ("own", "block", "open"))
LIST = SetKind.ADDRESSES.of(some_id("list"))
DENY, ALLOW = Rank(Action.DENY, 1), Rank(Action.ALLOW, 2)
VM, BARE = make_port("vm", 1, [OWN]), make_port("bare", 2, None)
EGRESS = Direction.EGRESS
rules_of = SetKind.RULES.of


def rule(protocol=None, port=None, remote=None):
    rule_id = some_id((protocol, port, remote))
    return rule_entry(rule_id, EGRESS, "IPv4", protocol, port, port, None, remote)


def listed(count, first=0):
    numbers = range(first, first + count)
    return [member_entry("list", f"10.0.{n >> 8}.{n & 255}") for n in numbers]


def everywhere(ranks):
    return [e for g, it in ranks.items() for e in (scopes.cloud_entry(g), scopes.rank_entry(g, it))]


def has(rig, *flows):
    return all(rig.switch.get(key) == instructions for key, instructions in flows)


def evaluates(rig, port, ranks, denies_rest=False):
    return has(rig, priorities.port_flow(EGRESS, port.ofport, ranks.items(), denies_rest))


def is_closed(rig, port):
    return evaluates(rig, port, {}, denies_rest=True)


def looks_up_list(rig):
    return has(rig, group_lookup.group_flow(EGRESS, BLOCK, [LIST]))


@pytest.fixture
def rig():
    rig = Rig()
    blocking = [rule(6, 25), rule(remote=LIST)]
    rig.publish({rules_of(OWN): [rule()], rules_of(BLOCK): blocking, LIST: listed(10)})
    rig.publish({rules_of(OPEN): [rule(6)]})
    rig.wire(VM, BARE)
    rig.run()
    return rig


def block(rig, rank=DENY):
    rig.publish({RANKS: everywhere({BLOCK: rank})})
    rig.run()


def test_an_address_is_one_flow_and_a_new_rank_one_for_each_port_and_direction(rig):
    block(rig)
    assert len(rig.publish({LIST: listed(11)})) == 1
    assert len(rig.publish({rules_of(BLOCK): [rule(remote=LIST)]})) == 2
    # The group's counter is replaced each time. When the group stops blocking, so is the
    # unfiltered port's flow for copies without IP.
    for rank, flows in (
        (Rank(Action.PASS, 1), 4 + 2),
        (Rank(Action.PASS, 1, Mode.AUDIT), 6 + 2),
        (ALLOW, 4 + 2),
    ):
        assert len(rig.publish({RANKS: everywhere({BLOCK: rank})})) == flows
        assert all(evaluates(rig, port, {BLOCK: rank}) for port in (VM, BARE))


def test_a_host_without_ranked_groups_has_the_flows_that_it_had_before_them(rig):
    before = dict(rig.switch)
    block(rig)
    assert rig.switch != before
    rig.publish({RANKS: []})
    rig.run()
    assert rig.switch == before


def test_while_a_list_loads_running_ports_have_the_other_rules_and_new_ones_nothing(rig):
    rig.server.large = {LIST}
    rig.publish({RANKS: everywhere({BLOCK: DENY, OPEN: ALLOW})})
    newcomers = make_port("new", 3, [OWN]), make_port("new and bare", 4, None)
    rig.wire(*newcomers)
    rig.fetch_small()
    assert has(rig, group_lookup.group_flow(EGRESS, BLOCK, []))
    # The allow would let through what the list is there to stop.
    assert evaluates(rig, VM, {BLOCK: DENY})
    assert rig.admitted(VM)
    assert all(is_closed(rig, port) and not rig.admitted(port) for port in newcomers)
    rig.host.sync_client.check_timer.soon()
    assert OWN_VIEW in rig.call(CallKind.CHECK).pending

    rig.run()
    assert looks_up_list(rig)
    for port in (VM, *newcomers):
        assert evaluates(rig, port, {BLOCK: DENY, OPEN: ALLOW})
        assert rig.admitted(port)


def test_a_list_in_audit_mode_holds_up_no_new_port(rig):
    rig.server.large = {LIST}
    rig.publish({RANKS: everywhere({BLOCK: DENY._replace(mode=Mode.AUDIT)})})
    rig.wire(new := make_port("new", 3, [OWN]))
    assert rig.admitted(new)
    assert not is_closed(rig, new)


def test_a_deny_does_not_wait_for_a_tenants_load(rig):
    huge = SetKind.ADDRESSES.of(some_id("huge"))
    rig.publish({huge: listed(5 * SLICE), rules_of(OWN): [rule(remote=huge)]})
    rig.call_all(CallKind.FETCH, CallKind.BULK)
    rig.publish({RANKS: everywhere({BLOCK: DENY})})
    rig.fetch_small()
    assert looks_up_list(rig)
    assert rig.count("member") < 5 * SLICE


def test_what_leaves_a_list_goes_only_once_its_replacement_is_in(rig):
    block(rig)
    rig.publish({LIST: listed(3 * SLICE, first=10)})
    while rig.count("member") < 3 * SLICE:
        assert rig.count("member") % SLICE == 10
        assert rig.load()
    rig.run()
    assert rig.count("member") == 3 * SLICE


@pytest.mark.parametrize("late", [OWN_VIEW, rules_of(BLOCK), LIST])
def test_a_restart_keeps_every_flow_of_a_deny_however_long_it_takes(rig, late):
    block(rig)
    before, rig.written = dict(rig.switch), []
    rig.server.broken = {late}
    rig.start_agent({port.ofport: port.id for port in (VM, BARE)})
    rig.wire(VM, BARE)
    rig.run(60)
    assert rig.switch == before
    rig.server.broken = set()
    rig.run(10)
    assert rig.recompute() == set()
    rig.host.rebuild(rig.now)
    rig.run(10)
    assert rig.written == []


def test_a_port_that_was_closed_stays_so_through_a_restart(rig):
    rig.server.large = {LIST}
    rig.publish({RANKS: everywhere({BLOCK: DENY})})
    rig.wire(new := make_port("new", 3, [OWN]))
    rig.start_agent({port.ofport: port.id for port in (VM, new)})
    rig.wire(VM, new)
    rig.fetch_small()
    assert is_closed(rig, new)
    assert not is_closed(rig, VM)


def test_a_port_that_changes_while_the_server_is_away_does_not_lose_its_deny(rig):
    block(rig)
    rig.server.broken = {OWN_VIEW}
    rig.start_agent({VM.ofport: VM.id})
    rig.wire(make_port("vm", 1, [OWN, OPEN]))
    rig.run(20)
    assert is_closed(rig, VM)


def test_a_rule_that_cannot_be_enforced_drops_all_that_it_could_match(rig):
    rig.server.broken = {LIST}
    rig.publish({rules_of(BLOCK): [rule(33, 80), rule(17, remote=LIST)]})
    block(rig)
    for protocol in (33, 17):
        assert has(rig, *priorities.unsure_flows(BLOCK, Rule.parse(rule(protocol))))
    assert "drop all that they could match" in rig.host.problems.causes[BLOCK]
    rig.server.broken = set()
    rig.run(5)
    assert looks_up_list(rig)
    assert not has(rig, *priorities.unsure_flows(BLOCK, Rule.parse(rule(17))))


def test_an_exception_in_a_deny_drops_all_that_reaches_it(rig, monkeypatch):
    sound = priorities.count_flow
    monkeypatch.setattr(priorities, "count_flow", lambda *it: 1 / 0 if BLOCK in it else sound(*it))
    first = Rank(Action.ALLOW, 0)
    rig.publish({RANKS: everywhere({OPEN: first, BLOCK: DENY})})
    rig.run()
    assert evaluates(rig, VM, {OPEN: first}, denies_rest=True)
    monkeypatch.undo()
    rig.run(60)
    assert evaluates(rig, VM, {OPEN: first, BLOCK: DENY})


def test_ranked_groups_get_their_lookups_first_and_a_deny_past_them_drops_the_rest(rig):
    most = limits.MAX_LOOKUPS_PER_PORT // limits.ranked_lookups(0)
    ranks = {some_id(n): Rank(Action.DENY, n) for n in range(most + 1)}
    rig.publish({RANKS: everywhere(ranks)})
    rig.run()
    *fitting, last = ranks
    assert evaluates(rig, VM, {it: ranks[it] for it in fitting}, denies_rest=True)
    assert "lookups" in rig.host.problems.causes[last]


def test_a_ranked_group_that_a_port_is_in_allows_it_nothing(rig):
    rig.publish({RANKS: [scopes.rank_entry(BLOCK, DENY)]})
    rig.wire(port := make_port("vm", 1, [OWN, BLOCK]))
    rig.run()
    assert rig.looks_up(port, OWN)
    assert not rig.looks_up(port, BLOCK)


def test_only_a_list_of_ports_reaches_a_trusted_port(rig):
    rig.wire(router := make_port("router", 3, None, trusted=True))
    block(rig)
    assert not evaluates(rig, router, {BLOCK: DENY})
    rig.publish({RANKS: [scopes.rank_entry(BLOCK, DENY), scopes.port_entry(BLOCK, router.id)]})
    assert evaluates(rig, router, {BLOCK: DENY})
    assert not evaluates(rig, VM, {BLOCK: DENY})
