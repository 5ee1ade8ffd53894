"""A port that swaps groups keeps what it had until the new ones are here, and gains nothing."""

import dataclasses

import pytest

from networking_fastsg.model import previous_release, scopes
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import stateless_entry
from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.ports.registry import HANDOVER
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.host import Rig, make_port, some_id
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


GROWTHS = {
    "member": {members_of(OLD): members(11)},
    "rule": {rules_of(OLD): [RULE, tcp(22, members_of(OLD))]},
    "many members": {members_of(OLD): members(2 * SLICE)},
    "another remote set": {rules_of(OLD): [RULE, tcp(22, members_of(OTHER))]},
    "statelessness": {rules_of(OLD): [RULE, stateless_entry(OLD)]},
}


@pytest.mark.parametrize("growth", GROWTHS.values(), ids=GROWTHS)
def test_what_the_old_group_gains_waits_until_the_handover_has_ended(rig, growth):
    had = swap(rig)
    rig.publish(growth)
    rig.host.sync_client.check_timer.soon()
    assert rules_of(OLD) in rig.call(CallKind.CHECK).pending
    rig.bundles.clear()
    rig.run(HANDOVER - 1)
    assert not rig.bundles
    assert rig.grants(LEAVER, OLD) == had
    assert_as_after_a_fresh_start(rig)


@pytest.mark.parametrize("growth", GROWTHS.values(), ids=GROWTHS)
def test_a_handover_ends_rather_than_hold_up_another_project(rig, growth):
    rig.wire(neighbour := make_port("neighbour", 3, [OLD], project="b"))
    swap(rig)
    rig.publish(growth)
    assert not rig.looks_up(LEAVER, OLD)
    assert_as_after_a_fresh_start(rig, LEAVER, STAYER, neighbour)


def test_one_projects_growth_neither_waits_for_the_handover_of_another_nor_ends_it(rig):
    rig.publish({rules_of(OTHER): [tcp(80, members_of(OTHER))]})
    rig.wire(make_port("neighbour", 3, [OTHER], project="b"))
    rig.run()
    had = swap(rig)
    assert len(rig.publish({members_of(OTHER): members(1)})) == 1
    assert rig.grants(LEAVER, OLD) == had


def test_a_revocation_reaches_both_at_once(rig):
    had = swap(rig)
    rig.publish({members_of(OLD): members(10)[1:]})
    assert rig.grants(STAYER, OLD) == rig.grants(LEAVER, OLD)
    assert len(had - rig.grants(LEAVER, OLD)) == 1


def test_a_port_that_comes_back_has_all_of_the_group(rig):
    had = swap(rig)
    rig.publish({members_of(OLD): members(11)})
    rig.wire(back := make_port("leaver", 1, [OLD]))
    assert len(rig.grants(back, OLD) - had) == 1
    assert_as_after_a_fresh_start(rig, back, STAYER)


def test_a_new_port_joins_the_old_group_at_once(rig):
    had = swap(rig)
    rig.wire(new := make_port("new", 3, [OLD]))
    assert rig.admitted(new)
    assert rig.grants(new, OLD) == had


def test_a_deny_of_the_old_groups_members_gets_a_new_one_at_once(rig):
    rank = scopes.rank_entry(DENY, Rank(Action.DENY, 1, Mode.ENFORCE))
    ranks = [rank, scopes.cloud_entry(DENY)]
    rig.publish({rules_of(DENY): [tcp(22, members_of(OLD))], previous_release.RANKS: ranks})
    rig.run()
    swap(rig)
    rig.publish({members_of(OLD): members(11)})
    assert not rig.looks_up(LEAVER, OLD)
    assert rig.count("member") == 11


def test_a_crash_does_not_let_a_port_keep_its_old_group_for_good(rig):
    swap(rig)
    rig.start_agent({1: LEAVER.id, 2: STAYER.id})
    rig.wire(LEAVER, STAYER)
    assert rig.looks_up(LEAVER, OLD)
    rig.run(HANDOVER)
    assert not rig.looks_up(LEAVER, OLD)


def test_in_any_history_no_port_gains_from_a_group_that_it_has_left():
    steps_that_held = 0
    for seed in range(55):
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
            steps_that_held += bool(has and rig.host.set_loader.busy)
        rig.server.broken = set()
        history.calm_down(15)
        assert rig.switch == fresh_start(rig, history.ports.values()).switch, seed
    assert steps_that_held > 500


def test_a_port_that_swapped_while_the_agent_was_down_gains_nothing_from_its_old_group(rig):
    had = rig.grants(LEAVER, OLD)
    rig.start_agent({1: LEAVER.id, 2: STAYER.id})
    rig.server.change({members_of(OLD): members(11)})
    rig.wire(STAYER)
    rig.run(60)
    rig.wire(LEAVER)
    rig.run(HANDOVER - 1)
    assert rig.grants(LEAVER, OLD) == had
    rig.run(2)
    assert (rig.grants(LEAVER, OLD), len(rig.grants(STAYER, OLD) - had)) == (set(), 1)
