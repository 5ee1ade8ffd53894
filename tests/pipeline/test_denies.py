"""The changes and faults that are most likely to open a deny, one by one, on the real engine."""

import dataclasses

import pytest

from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.tables import TABLES
from tests.pipeline.simulation.faulty_switch import Agent
from tests.pipeline.simulation.host import make_port
from tests.pipeline.simulation.leaks import shrink_limits
from tests.pipeline.simulation.policy import LISTS, PACKETS, PROJECTS, PROVIDERS, TENANTS, Policy

DENY, OWN, OTHER = PROVIDERS[0], TENANTS[0], TENANTS[1]
OLD, NEW, _ = LISTS
BLOCKED, _, FREE, _ = PACKETS[:4]
BLOCK = OLD, "x", "10.0.0.1/32"
MEMBER_TABLE = TABLES[Direction.EGRESS].member


def others(name):
    return {(name, "z", f"10.9.0.{n}/32") for n in range(40)}


class Scene:
    """Project a has a deny of a long list, and a running port that may otherwise send anything."""

    def __init__(self, set_attribute):
        shrink_limits(set_attribute)
        self.agent, self.policy, self.leaks = Agent(set_attribute), Policy(), 0
        self.agent.server.large, self.agent.server.page_size = {OLD, NEW}, 5
        self.change(
            rules={(DENY, None, OLD), (OWN, None, None)},
            entries={BLOCK} | others(OLD),
            ranks={DENY: Rank(Action.DENY, 1)},
            scopes={DENY: "a"},
        )
        self.plug(1)
        self.agent.run(1)
        assert (self.passes(BLOCKED), self.passes(FREE)) == (False, True)
        self.agent.switch.after_bundle = self._look_for_leaks

    def change(self, **fields):
        self.policy = dataclasses.replace(self.policy, **fields)
        self.agent.receive(self.agent.server.change(self.policy.sets()))

    def plug(self, ofport, group=OWN):
        port = make_port(ofport, ofport, [group], project=PROJECTS[ofport])
        self.agent.wire(port)
        return port

    def passes(self, packet):
        return self.agent.switch.flows.accepts(*packet)

    def refuse(self, table):
        def fault(changes):
            added = (key for key, instructions in changes.items() if instructions is not None)
            return "refuse" if table in map(of.table_of, added) else None

        self.agent.switch.fault = fault

    def _look_for_leaks(self, _changes):
        self.leaks += self.passes(BLOCKED)


@pytest.fixture
def scene(monkeypatch):
    return Scene(monkeypatch.setattr)


def compare(agent):
    agent.engine.change(lambda host, now: host.begin_recomputing(now))


def rebuild(agent):
    agent.engine.change(lambda host, now: setattr(host.problems, "needs_rebuild", True))


@pytest.fixture(params=[(start, turns) for start in (compare, rebuild) for turns in (1, 4)])
def recomputing(request, scene):
    start, turns = request.param
    start(scene.agent)
    assert all(scene.agent.turn() for _ in range(turns))
    return scene


def test_an_address_stays_blocked_while_a_deny_moves_to_another_list(scene):
    scene.change(entries=scene.policy.entries | others(NEW) | {(NEW, *BLOCK[1:])})
    scene.change(rules=scene.policy.rules | {(DENY, None, NEW)})
    scene.change(rules=scene.policy.rules - {(DENY, None, OLD)})
    scene.agent.run(1)
    assert not scene.leaks
    assert len(scene.agent.switch.flows.matching(MEMBER_TABLE, b"")) == 41


@pytest.mark.parametrize("successor", [(OLD, "x", "10.0.0.0/24"), (OLD, "y", "10.0.0.1/32")])
def test_a_block_that_is_replaced_during_a_recompute_is_never_missing(recomputing, successor):
    recomputing.change(entries=recomputing.policy.entries | {successor})
    recomputing.change(entries=recomputing.policy.entries - {BLOCK})
    recomputing.agent.run(1)
    assert not recomputing.leaks
    assert not recomputing.passes(BLOCKED)


def test_a_new_block_does_not_wait_for_a_recompute(recomputing):
    recomputing.change(entries=recomputing.policy.entries | {(OLD, "y", "10.0.0.2/32")})
    assert not recomputing.passes(FREE)


def test_a_new_port_stays_closed_while_the_switch_refuses_its_denys_list(scene):
    scene.refuse(MEMBER_TABLE)
    scene.change(entries=scene.policy.entries | {(OLD, "y", "10.0.0.2/32")})
    denied, unconcerned = scene.plug(2), scene.plug(3)
    scene.agent.run(30)
    assert not scene.agent.is_up(denied)
    assert not scene.passes(FREE._replace(ofport=2))
    assert scene.agent.is_up(unconcerned)
    assert scene.passes(FREE._replace(ofport=3))

    scene.refuse(None)
    scene.agent.run(30)
    assert scene.agent.is_up(denied)
    assert not (scene.leaks or scene.passes(FREE) or scene.passes(FREE._replace(ofport=2)))


def test_a_flow_that_the_switch_refuses_keeps_no_port_down_if_it_only_allows(scene):
    scene.change(rules=scene.policy.rules | {(OTHER, None, NEW)})
    scene.plug(3, OTHER)
    scene.agent.run(1)
    scene.refuse(MEMBER_TABLE)
    scene.change(entries=scene.policy.entries | {(NEW, "x", "10.0.0.2/32")})
    port = scene.plug(2)
    scene.agent.run(1)
    assert scene.agent.engine.reconciler.failing
    assert scene.agent.is_up(port)
    assert scene.passes(FREE._replace(ofport=2))


def test_a_full_table_takes_a_block_in_place_of_one_that_has_gone(scene):
    switch = scene.agent.switch
    switch.fault = switch.full_table(MEMBER_TABLE, 41)
    scene.change(entries=scene.policy.entries | {(OLD, "y", "10.0.0.2/32")})
    scene.change(entries=scene.policy.entries - {min(others(OLD))})
    scene.agent.run(30)
    assert not (scene.leaks or scene.passes(FREE))


def test_port_security_that_goes_off_during_a_restart_waits_for_the_deny(scene):
    scene.change(rules={(DENY, None, OLD)})
    scene.agent.start({1: make_port(1, 1, None).id})
    scene.change(entries=scene.policy.entries | {(OLD, "y", "10.0.0.2/32")})
    passed = []
    scene.agent.switch.after_bundle = lambda _: passed.append(scene.passes(FREE))
    scene.agent.wire(make_port(1, 1, None))
    scene.agent.run(1)
    assert not any(passed)
    assert not any(it.port.is_filtered for it in scene.agent.host.ports.wired.values())
