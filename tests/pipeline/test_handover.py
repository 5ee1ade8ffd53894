"""A port that swaps groups keeps what it had until the new ones are here, and gains nothing."""

import dataclasses

import pytest

from networking_fastsg.model import scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import stateless_entry
from networking_fastsg.pipeline.link import Lane
from networking_fastsg.pipeline.loader import SLICE
from networking_fastsg.pipeline.ports import HANDOVER
from networking_fastsg.pipeline.workshop import MOST_WITHHELD
from tests.pipeline.simulation import Rig, make_port, some_id
from tests.pipeline.test_histories import History, fresh_start
from tests.pipeline.test_host import members, members_of, rules_of, tcp

OLD, NEW, OTHER, DENY = map(some_id, ("old", "new", "other", "deny"))
RULE = tcp(80, members_of(OLD))
LEAVER, STAYER = make_port("leaver", 1, [NEW]), make_port("stayer", 2, [OLD])


@pytest.fixture
def rig():
    """Both ports run in the old group. The new one cannot be had yet."""
    rig = Rig()
    rig.publish({rules_of(OLD): [RULE], members_of(OLD): members(10), rules_of(NEW): [tcp(80)]})
    rig.wire(make_port("leaver", 1, [OLD]), STAYER)
    rig.run()
    rig.server.broken = {rules_of(NEW)}
    return rig


def swap(rig):
    had = rig.grants(LEAVER, OLD)
    rig.wire(LEAVER)
    assert rig.grants(LEAVER, OLD) == had
    return had


def assert_as_after_a_fresh_start(rig, *ports):
    rig.server.broken = set()
    rig.run(3)
    assert rig.switch == fresh_start(rig, ports or (LEAVER, STAYER)).switch


@pytest.mark.parametrize(
    ("growth", "flows"),
    [({members_of(OLD): members(11)}, 1), ({rules_of(OLD): [RULE, tcp(22, members_of(OLD))]}, 2)],
    ids=["member", "rule"],
)
def test_what_the_old_group_gains_is_for_those_that_stay(rig, growth, flows):
    had = swap(rig)
    assert len(rig.publish(growth)) == flows
    assert rig.grants(LEAVER, OLD) == had
    assert len(rig.grants(STAYER, OLD) - had) == flows
    assert_as_after_a_fresh_start(rig)


def test_those_that_stay_lose_nothing_when_the_handover_ends(rig):
    swap(rig)
    rig.publish({members_of(OLD): members(11)})
    theirs = rig.grants(STAYER, OLD)
    rig.bundles.clear()
    rig.wait(HANDOVER)
    assert len(rig.bundles) == 1
    assert (rig.grants(LEAVER, OLD), rig.grants(STAYER, OLD)) == (set(), theirs)


def test_a_revocation_reaches_both_and_only_those_that_stay_get_it_back(rig):
    had = swap(rig)
    rig.publish({members_of(OLD): members(10)[1:]})
    rest = rig.grants(LEAVER, OLD)
    assert rig.grants(STAYER, OLD) == rest
    assert len(had - rest) == 1
    rig.publish({members_of(OLD): members(10)})
    assert (rig.grants(LEAVER, OLD), rig.grants(STAYER, OLD)) == (rest, had)
    rig.publish({members_of(OLD): members(10)[1:]})
    assert rig.grants(STAYER, OLD) == rest


def test_a_port_that_comes_back_has_all_of_the_group(rig):
    swap(rig)
    rig.publish({members_of(OLD): members(11)})
    back = make_port("leaver", 1, [OLD])
    rig.wire(back)
    assert rig.grants(back, OLD) == rig.grants(STAYER, OLD)
    assert_as_after_a_fresh_start(rig, back, STAYER)


def test_a_recomputation_changes_nothing_for_either(rig):
    swap(rig)
    rig.publish({members_of(OLD): members(11)})
    rig.written.clear()
    rig.host.recompute(rig.now)
    rig.run()
    assert not rig.written


def test_after_a_crash_a_withheld_member_is_revoked_ahead_of_its_sets_load(rig):
    many = members(3 * SLICE)
    rig.publish({members_of(OLD): many[1:]})
    rig.run()
    had = swap(rig)
    rig.publish({members_of(OLD): many})
    rig.start_agent({1: LEAVER.id, 2: STAYER.id})
    rig.wire(LEAVER, STAYER)
    rig.call_all(*Lane)
    assert len(rig.grants(STAYER, OLD) - had) == 1
    rig.publish({members_of(OLD): many[1:]})
    assert rig.grants(STAYER, OLD) == had


@pytest.mark.parametrize(
    "growth",
    [
        {members_of(OLD): members(11 + MOST_WITHHELD)},
        {rules_of(OLD): [RULE, tcp(22, members_of(OTHER))]},
        {rules_of(OLD): [RULE, stateless_entry(OLD)]},
    ],
    ids=["too many members", "another remote set", "statelessness"],
)
def test_what_cannot_be_withheld_ends_the_handover(rig, growth):
    had = swap(rig)
    rig.publish(growth)
    for _ in range(10):
        assert rig.grants(LEAVER, OLD) <= had
        rig.fetch_small()
        rig.load()
    assert not rig.looks_up(LEAVER, OLD)
    assert_as_after_a_fresh_start(rig)


def test_one_projects_growth_does_not_end_the_handover_of_another(rig):
    rig.publish({rules_of(OTHER): [tcp(80, members_of(OTHER))]})
    rig.wire(make_port("neighbour", 3, [OTHER], project="b"))
    rig.run()
    rig.wire(make_port("neighbour", 3, [NEW], project="b"))
    had = swap(rig)
    rig.publish({members_of(OLD): members(11), members_of(OTHER): members(MOST_WITHHELD + 1)})
    rig.run()
    assert rig.grants(LEAVER, OLD) == had
    assert OTHER not in rig.host.groups.installed


def test_nothing_is_withheld_of_a_set_that_a_deny_names(rig):
    """Its flows are not rewritten later, when a rejected bundle could leave a gap."""
    rank = scopes.rank_entry(DENY, Rank(Action.DENY, 1, Mode.ENFORCE))
    ranks = [rank, scopes.cloud_entry(DENY)]
    rig.publish({rules_of(DENY): [tcp(22, members_of(OLD))], scopes.RANKS: ranks})
    rig.run()
    swap(rig)
    rig.publish({members_of(OLD): members(11)})
    assert not rig.looks_up(LEAVER, OLD)
    assert not any(part.withheld for part in rig.host.workshop.parts.values())


def test_a_crash_does_not_let_a_port_keep_its_old_group_for_good(rig):
    swap(rig)
    rig.start_agent({1: LEAVER.id, 2: STAYER.id})
    rig.wire(LEAVER, STAYER)
    assert rig.looks_up(LEAVER, OLD)
    rig.run(HANDOVER)
    assert not rig.looks_up(LEAVER, OLD)


def test_in_any_history_no_port_gains_from_a_group_that_it_has_left():
    steps_that_withheld = 0
    for seed in range(40):
        history = History(seed)
        rig, rng, had = history.rig, history.rng, {}
        for _ in range(10):
            history.change_sets()
            history.change_port()
        rig.server.broken = {rules_of(NEW)}
        history.calm_down(15)

        def leave_all(history=history):
            port = history.ports[history.rng.choice(sorted(history.ports))]
            history.ports[port.id] = dataclasses.replace(port, groups=frozenset([NEW]))
            history.rig.wire(history.ports[port.id])

        steps = [leave_all, history.change_port, history.recompute, history.pass_time, rig.load]
        steps += [history.change_sets, history.deliver, history.deliver, history.advance_call] * 4
        for _ in range(150):
            rng.choice(steps)()
            rig.write()
            has = {
                (it.port.id, it.since, group): rig.grants(it.port, group)
                for it in rig.host.ports.wired.values()
                for group in it.old_groups
            }
            assert all(has[key] <= had[key] for key in has.keys() & had.keys()), seed
            had = has
            steps_that_withheld += any(it.withheld for it in rig.host.workshop.parts.values())
        rig.server.broken = set()
        history.calm_down(15)
        assert rig.switch == fresh_start(rig, history.ports.values()).switch, seed
    assert steps_that_withheld > 500


@pytest.mark.parametrize("grows", [False, True])
def test_a_port_that_swapped_while_the_agent_was_down_keeps_its_group_unless_that_grows(rig, grows):
    had = rig.grants(LEAVER, OLD)
    rig.start_agent({1: LEAVER.id, 2: STAYER.id})
    rig.wire(LEAVER, STAYER)
    rig.run()
    same_address = member_entry(some_id("twin"), "10.0.0.1")
    rig.publish({members_of(OLD): [*members(10 + grows), same_address]})
    assert len(rig.grants(STAYER, OLD) - had) == grows
    assert rig.grants(LEAVER, OLD) == (set() if grows else had)


def test_nothing_is_withheld_beside_a_port_whose_flows_would_match_it(rig):
    late = make_port("late", 3, [OLD])
    rig.wire(late)
    rig.start_agent({1: LEAVER.id, 2: STAYER.id, 3: late.id})
    rig.wire(make_port("leaver", 1, [OLD]), STAYER, make_port("late", 3, [NEW]))
    rig.run()
    swap(rig)
    rig.publish({members_of(OLD): members(11)})
    assert not rig.looks_up(late, OLD)
