"""One project's load, budget or faults beside another's work: the order and size of bundles."""

import pytest

from networking_fastsg.model import calls
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.calls import CheckRequest
from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import Direction, Rule, provider_entry
from networking_fastsg.model.scopes import StoredScope
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.host import RECOMPUTE_INTERVAL
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.host import Rig, make_port, some_id
from tests.pipeline.test_host import members, rules_of, tcp

NOISY, QUIET, FRESH = map(some_id, ("noisy", "quiet", "fresh"))
BIG, OTHER = (SetKind.ADDRESSES.of(some_id(name)) for name in ("big", "other"))
SIZE = 6_000


def neighbours(**options):
    rig = Rig(**options)
    rig.publish({rules_of(QUIET): [tcp(22), tcp(80)], rules_of(FRESH): [tcp(443)]})
    rig.publish({BIG: members(SIZE), OTHER: members(SIZE)})
    rig.wire(
        make_port("noisy", 1, [NOISY], project="a"), make_port("quiet", 2, [QUIET], project="b")
    )
    rig.run()
    rig.bundles.clear()
    return rig


def looked_up(rig, group=NOISY):
    key = group_lookup.group_flow(Direction.INGRESS, group, ()).key
    return [name for name in (BIG, OTHER) if as_128_bits(name[-36:]) in rig.switch[key]]


def half_loaded(rig):
    rig.publish({rules_of(NOISY): [tcp(1, BIG), tcp(2)]})
    rig.call_all(*CallKind)
    rig.load()
    rig.load()
    assert 0 < rig.count("member") < SIZE


def test_a_large_set_goes_in_and_out_dark_and_in_slices():
    rig = neighbours()
    half_loaded(rig)
    while rig.count("member") < SIZE:
        assert looked_up(rig) == []
        assert rig.load()
    assert looked_up(rig) == [BIG]
    assert len(rig.publish({rules_of(NOISY): []})) == 6
    assert (looked_up(rig), rig.count("member")) == ([], SIZE)
    rig.run()
    assert rig.count("member") == 0
    assert max(map(len, rig.bundles)) <= SLICE + 2


def test_a_revocation_and_a_new_port_go_between_two_slices():
    rig = neighbours()
    half_loaded(rig)
    loaded = rig.count("member")
    assert list(rig.publish({rules_of(QUIET): [tcp(22)]}).values()) == [None] * 2
    assert list(rig.publish({rules_of(NOISY): [tcp(1, BIG)]}).values()) == [None] * 2
    port = make_port("new", 3, [FRESH], project="b")
    rig.wire(port)
    rig.call(CallKind.FETCH)
    assert (rig.admitted(port), rig.count("member")) == (True, loaded)


def test_a_bulk_fetch_that_hangs_holds_up_no_check_repair_or_small_group():
    rig = neighbours()
    rig.publish({rules_of(NOISY): [tcp(1, BIG)]})
    rig.fetch_small()
    assert rig.ask(CallKind.BULK)
    port = make_port("new", 3, [FRESH], project="b")
    rig.wire(port)
    rules = rig.count("rule")
    rig.server.change({rules_of(QUIET): []})
    rig.run(11)
    assert (rig.admitted(port), rig.count("rule")) == (True, rules - 2 + 1)


def test_two_projects_load_in_turns():
    rig = neighbours()
    rig.publish({rules_of(NOISY): [tcp(1, BIG)], rules_of(QUIET): [tcp(1, OTHER)]})
    rig.call_all(*CallKind)
    rig.bundles.clear()
    rig.run()
    owners = [next(filter(None, map(group_lookup.grant_owner, bundle))) for bundle in rig.bundles]
    assert owners == owners[:2] * (SIZE // SLICE)
    assert owners[0] != owners[1]


def test_a_set_that_changes_at_every_page_is_read_once():
    rig = neighbours()
    rig.publish({rules_of(NOISY): [tcp(1, BIG)]})
    rig.fetch_small()
    pages = 0
    while rig.call(CallKind.BULK):
        pages += 1
        rig.publish({BIG: members(SIZE + 50 * pages)[100 * pages :]})
    rig.run()
    assert pages == SIZE // calls.ENTRIES_PER_REPLY
    assert rig.host.replica.sets[BIG].entries == rig.server.sets[BIG]


def test_a_revoked_rule_goes_while_a_restarted_agent_still_fetches_the_large_set():
    rig = neighbours()
    half_loaded(rig)
    rig.run()
    ports = [wiring.port for wiring in rig.host.ports.wired.values()]
    rig.start_agent({port.ofport: port.id for port in ports})
    rig.server.change({rules_of(NOISY): [tcp(1, BIG)]})
    rig.written.clear()
    rig.wire(*ports)
    rig.fetch_small()
    assert len(rig.written) == 2
    rig.run()
    assert len(rig.written) == 2


def test_a_check_names_a_bounded_number_of_sets_and_only_the_loading_ones_as_pending():
    rig = neighbours()
    groups = [some_id(number) for number in range(calls.SETS_PER_CHECK + 10)]
    rig.wire(*(make_port(n, n + 3, groups[n::10], project=str(n)) for n in range(10)))
    rig.run()
    half_loaded(rig)
    rig.requests.clear()
    rig.wait(10)
    rig.call_all(CallKind.CHECK)
    first, second = rig.requests
    assert len(first.names) == calls.SETS_PER_CHECK
    assert first.names | second.names == rig.server.followed.keys() == rig.host.replica.sets.keys()
    assert [*first.pending, *second.pending] == [BIG]


def failures(rig):
    rig.host.sync_client.check_timer.soon()
    return rig.call(CallKind.CHECK).failures


def test_a_set_past_the_budget_is_not_fetched_allows_nothing_and_comes_when_there_is_room():
    rig = neighbours(budget=SIZE + 10)
    rig.publish({rules_of(NOISY): [tcp(1, BIG)]})
    rig.run()
    rig.publish({rules_of(NOISY): [tcp(1, BIG), tcp(1, OTHER), tcp(2)]})
    rig.run(100)
    assert (looked_up(rig), rig.count("member")) == ([BIG], SIZE)
    assert OTHER not in rig.server.followed
    [(name, cause)] = failures(rig).items()
    assert name == rules_of(NOISY)
    assert "budget" in cause
    assert len([it for it in rig.requests if not isinstance(it, CheckRequest)]) < 15

    rig.publish({rules_of(NOISY): [tcp(1, OTHER)]})
    rig.run()
    assert (looked_up(rig), rig.count("member"), failures(rig)) == ([OTHER], SIZE, {})


def test_growth_stops_at_the_budget_and_goes_on_when_there_is_room():
    rig = neighbours(budget=12)
    rig.publish({rules_of(NOISY): [tcp(1, BIG)], BIG: members(10)})
    rig.run()
    late = member_entry(some_id("late"), "192.0.2.1")
    assert rig.publish({BIG: [*members(10), late]}) == {}
    assert failures(rig)
    rig.run(2 * RECOMPUTE_INTERVAL)
    assert rig.count("member") == 10
    assert len(rig.publish({rules_of(QUIET): [tcp(22), tcp(80), tcp(443)]})) == 2
    assert len(rig.publish({BIG: [*members(9), late]})) == 2
    assert not failures(rig)


@pytest.mark.parametrize("reason", ["provider group", "another project has room"])
def test_what_the_budget_does_not_refuse(reason):
    rig = neighbours(budget=SIZE + 10)
    rig.publish({rules_of(NOISY): [tcp(1, BIG)]})
    rig.run()
    if reason == "provider group":
        rig.publish({rules_of(FRESH): [tcp(1, OTHER), provider_entry(FRESH)]})
    else:
        rig.publish({rules_of(FRESH): [tcp(1, OTHER)]})
        rig.wire(make_port("sharing", 4, [FRESH], project="c"))
    rig.wire(make_port("full", 3, [FRESH], project="a"))
    rig.run()
    assert (looked_up(rig, FRESH), failures(rig)) == ([OTHER], {})


def test_the_budget_takes_nothing_away_at_an_upgrade_but_lets_nothing_more_in():
    before = neighbours()
    before.publish({rules_of(NOISY): [tcp(1, BIG)]})
    before.run()
    ports = [wiring.port for wiring in before.host.ports.wired.values()]
    rig = Rig(before.server, budget=100)
    rig.switch = dict(before.switch)
    rig.start_agent({port.ofport: port.id for port in ports})
    rig.wire(*ports)
    rig.run(2 * RECOMPUTE_INTERVAL)
    assert (rig.switch, failures(rig)) == (before.switch, {})
    assert rig.publish({BIG: members(SIZE + 1)}) == {}
    assert failures(rig)


def test_a_recomputation_mends_the_desired_flows_and_writes_nothing_else():
    rig = neighbours()
    half_loaded(rig)
    rig.run()
    right = dict(rig.switch)
    stray = next(group_lookup.rule_flows(QUIET, Rule.parse(tcp(9))))
    rig.host.desired.claim([stray])
    rig.host.desired.release([rig.host.ports.wired[some_id("quiet")].dispatch[-1]])
    rig.write()
    rig.written.clear()
    rig.run(RECOMPUTE_INTERVAL + 1)
    assert (rig.switch, len(rig.written)) == (right, 2)


def test_an_exception_for_one_port_closes_that_port_alone(monkeypatch):
    rig, sound = neighbours(), group_lookup.port_flow
    monkeypatch.setattr(
        group_lookup,
        "port_flow",
        lambda *it, **more: 1 / 0 if it[1] == 3 and it[2] else sound(*it, **more),
    )
    unlucky, lucky = (make_port(n, n, [QUIET], project="b") for n in (3, 4))
    rig.wire(unlucky, lucky)
    assert (rig.looks_up(unlucky, QUIET), rig.looks_up(lucky, QUIET)) == (False, True)
    assert "unexpected error" in failures(rig)[rules_of(QUIET)]
    monkeypatch.undo()
    rig.run(5)
    assert (rig.looks_up(unlucky, QUIET), failures(rig)) == (True, {})


def test_what_a_set_grows_past_the_budget_leaves_memory_and_comes_back_when_there_is_room():
    rig = neighbours(budget=SIZE + 20)
    rig.publish({rules_of(NOISY): [tcp(1, BIG), tcp(1, OTHER)], OTHER: members(10)})
    rig.run()
    grown = members(SIZE)
    for size in range(1_000, SIZE + 1, 1_000):
        rig.publish({OTHER: grown[:size]})
        rig.run()
    in_switch, requests = rig.count("member"), len(rig.requests)
    assert len(rig.host.replica.sets[OTHER].entries) < 2_100
    assert failures(rig)

    # Revocations still arrive as deltas, for entries in the switch and for those left out.
    assert len(rig.publish({OTHER: grown[1:-500]})) >= 1
    rig.run(30)
    assert all(isinstance(it, CheckRequest) for it in rig.requests[requests:])
    assert rig.count("member") == in_switch

    rig.publish({rules_of(NOISY): [tcp(1, OTHER)]})
    rig.run(5)
    assert (rig.count("member"), failures(rig)) == (SIZE - 501, {})
    assert rig.host.replica.sets[OTHER].entries == set(grown[1:-500])
    assert rig.recompute() == set()


def test_a_deny_is_not_whole_with_a_list_that_was_cut_for_a_tenant():
    rig = neighbours(budget=20)
    rig.publish({rules_of(NOISY): [tcp(1, OTHER)], OTHER: members(10)})
    rig.run()
    rig.publish({OTHER: members(SIZE)})
    rig.run()
    assert rig.host.replica.sets[OTHER].omitted
    deny = StoredScope(FRESH, "", "cloud", Rank(Action.DENY, 1))
    rig.publish({rules_of(FRESH): [provider_entry(FRESH), tcp(1, OTHER)], RANKS: {*deny.entries()}})
    rig.wire(new := make_port("new", 3, []))
    for _ in range(50):
        rig.call_all(CallKind.FETCH, CallKind.WATCH)
        rig.load()
    assert not rig.admitted(new)
    rig.run()
    assert rig.admitted(new)
    assert rig.count("member") == SIZE
