"""A host has the scopes of its own ports, and no port passes a packet before those are known."""

import random

import pytest

from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import provider_entry, rule_entry
from networking_fastsg.model.scope_views import CLOUD, Scopes, by_label, labels_of
from networking_fastsg.model.scopes import StoredScope, Target
from networking_fastsg.pipeline.ports import registry
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.host import Rig, make_port, some_id
from tests.pipeline.test_host import rules_of, tcp

WEB, JAIL = some_id("web"), some_id("quarantine")
ISOLATES = Rank(Action.DENY, 0, quarantine=True)


def quarantined(**named):
    return set(StoredScope(JAIL, "admin", "ports", ISOLATES, **named).entries())


def host_with(count):
    rig, ports = Rig(), [make_port(n, n, [WEB]) for n in range(1, count + 1)]
    everything = rule_entry(JAIL, "ingress", "IPv4")
    rig.publish({rules_of(WEB): [tcp(80)], rules_of(JAIL): [provider_entry(JAIL), everything]})
    rig.wire(*ports)
    rig.run(5)
    return rig, ports


def has_deny(rig, port):
    return JAIL in dict(rig.host.ports.wired[port.id].in_force.steps)


@pytest.mark.parametrize("seed", range(50))
def test_a_ports_labels_give_it_what_all_the_scopes_do(seed):
    rng, stored = random.Random(seed), []
    for group in map(str, range(8)):
        ranks = [Rank(), Rank(Action.DENY, rng.randrange(3)), Rank(mode=Mode.AUDIT), ISOLATES]
        scope, owner = rng.choice(["cloud", "project", "ports", "none"]), rng.choice("ab")
        settings = group, owner, scope, rng.choice(ranks)
        named = {"port_id": "pq", "server_id": "st"} if scope == "ports" else {"exempt": "abc"}
        stored += [StoredScope(*settings, **{it: rng.choice(named[it])}) for it in named]
    target = Target(rng.choice("ab"), rng.choice("pq"), rng.random() < 0.2, rng.choice("st"))

    def reaches(it):
        exempt = it.exempt == target.project_id or target.trusted
        by_project = it.scope == "cloud" or (it.scope, it.owner) == ("project", target.project_id)
        is_listed = target.port_id == it.port_id or target.device_id == it.server_id
        return is_listed or (by_project and not exempt)

    index = by_label((it.set_name, entry) for it in stored for entry in it.entries())
    own = Scopes(it for label in (CLOUD, *labels_of(target)) for it in index.get(label, ()))
    due = {it.group_id for it in stored if reaches(it) and not it.rank.is_plain}
    assert set(own.ranked_for(target)) == due
    assert own.plain_for(target) == Scopes.of(stored).plain_for(target)


def test_a_quarantine_or_a_projects_scope_elsewhere_sends_the_host_nothing():
    rig, [port] = host_with(1)
    others = StoredScope(some_id("theirs"), "b", "project", Rank(Action.DENY, 1)).entries()
    elsewhere = {*quarantined(port_id=some_id("far"), server_id="far"), *others}
    assert rig.server.change({RANKS: elsewhere}) is None
    assert rig.server.change({RANKS: elsewhere | quarantined(port_id=port.id)})


@pytest.mark.parametrize("by", ["port_id", "server_id"])
def test_a_port_that_comes_unannounced_is_closed_until_its_quarantine_is_here(by):
    rig, _ = host_with(1)
    port = make_port("new", 2, [WEB], device_id="server")
    rig.publish({RANKS: quarantined(**{by: port.id if by == "port_id" else "server"})})
    rig.wire(port, is_announced=False)
    for call_kind in (CallKind.CHECK, CallKind.FETCH, CallKind.WATCH):
        rig.call_all(call_kind)
        assert rig.host.ports.wired[port.id].closed
    rig.run()
    assert has_deny(rig, port)
    assert rig.admitted(port)


def test_a_port_that_has_left_is_no_longer_watched():
    rig, (staying, leaving) = host_with(2)
    rig.host.unwire(leaving.id, rig.now)
    rig.run(5)
    assert rig.server.watched == {*labels_of(staying.target), f"group-{WEB}"}


def test_a_host_that_the_server_forgot_keeps_its_denies_and_opens_nothing_until_it_has_caught_up():
    rig, (jailed, free) = host_with(2)
    rig.publish({RANKS: quarantined(port_id=jailed.id)})
    rig.run()
    rig.server.forget_host()
    rig.server.change({RANKS: quarantined(port_id=jailed.id) | quarantined(port_id=free.id)})
    rig.bundles.clear()
    for _ in range(3):
        rig.wait(10)
        rig.call_all(CallKind.CHECK, CallKind.REPAIR)
    rig.publish({rules_of(WEB): [tcp(80), tcp(22)]})
    assert not rig.host.ports.scopes.watched
    assert rig.bundles == []
    assert rig.call(CallKind.WATCH)
    rig.run()
    assert has_deny(rig, jailed)
    assert has_deny(rig, free)


def test_a_quarantine_looks_at_no_other_port(monkeypatch):
    def ports_looked_at(count):
        rig, ports = host_with(count)
        seen, settle = set(), registry.Ports._settle

        def noting(self, wiring, *arguments):
            seen.add(wiring.port.id)
            settle(self, wiring, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(registry.Ports, "_settle", noting)
            rig.publish({RANKS: quarantined(port_id=ports[0].id)})
            rig.run()
        assert has_deny(rig, ports[0])
        return len(seen)

    assert ports_looked_at(40) == 1
