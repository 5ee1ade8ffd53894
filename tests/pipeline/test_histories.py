"""Any history, over any network, ends in the flows of a fresh start."""

import copy
import random

import pytest

from networking_fastsg.model import previous_release, scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import Direction, rule_entry, traits
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.tables import By
from networking_fastsg.pipeline.host import RECOMPUTE_INTERVAL
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.host import Rig, make_port, some_id
from tests.pipeline.simulation.server import VIEWS

GROUPS = [some_id(f"group {n}") for n in range(5)]
REMOTES = [SetKind.MEMBERS.of(g) for g in GROUPS] + [SetKind.ADDRESSES.of(some_id("addresses"))]
SETS = (
    [SetKind.RULES.of(g) for g in GROUPS]
    + REMOTES
    + [previous_release.SCOPES, previous_release.RANKS]
)
# Few values, so that rules and members often yield the same flow.
ADDRESSES = ["10.0.0.1", "10.0.0.1/32", "10.0.0.2", "10.0.0.9/24", "0.0.0.0/0", "fd00::1", "::/0"]
SEEDS = range(150)
STEPS = 500


def random_entry(rng, name):
    source = some_id(rng.randrange(6))
    if name in scopes.SCOPE_SETS:
        group, project = rng.choice(GROUPS), rng.choice("ab")
        made = [scopes.project_entry(group, project), scopes.exempt_entry(group, project)]
        made += [scopes.port_entry(group, source)] if name == previous_release.RANKS else []
        return rng.choice([scopes.cloud_entry(group), *made])
    if kind_of(name) is not SetKind.RULES:
        return member_entry(source, rng.choice(ADDRESSES), rng.choice([None, "fa:16:3e:00:00:01"]))
    if rng.random() < 0.2:
        return rng.choice(traits(id_of(name)))
    return rule_entry(
        some_id(rng.random()),
        rng.choice(["ingress", "egress"]),
        rng.choice(["IPv4", "IPv6"]),
        *rng.choice([(None, None, None), (6, 80, 80), (6, 80, 83), (1, 8, None), (33, 1, 2)]),
        *rng.choice([(None, None), (rng.choice(ADDRESSES), None), (None, rng.choice(REMOTES))]),
    )


class History:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.rig = Rig(seed=seed)
        self.rig.server.large = set(self.rng.sample(SETS[:-2] + sorted(VIEWS), 3))
        self.rig.server.page_size = 2
        self.ports = {}
        self.not_wired_again = []
        self.updates = []
        # By kind of call: the request, and the reply once the server has had it.
        self.calls = {}

    def step(self):
        weights = {
            self.change_sets: 20,
            self.deliver: 20,
            self.repeat: 3,
            self.lose: 2,
            self.advance_call: 70,
            self.lose_call: 2,
            self.rig.load: 5,
            self.recompute: 1,
            self.rebuild: 1,
            self.change_port: 6,
            self.unplug: 1.5,
            self.expect: 1,
            self.wire_again: 6,
            self.pass_time: 8,
            self.restart: 0.7,
            self.rewind: 0.3,
            self.rig.server.forget_host: 0.3,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()
        self.rig.write()

    def change_sets(self):
        rng, server = self.rng, self.rig.server
        new = {}
        for name in rng.sample(SETS, rng.randint(1, 3)):
            kept = [entry for entry in sorted(server.sets[name]) if rng.random() < 0.7]
            new[name] = kept + [random_entry(rng, name) for _ in range(rng.randint(0, 2))]
        if previous_release.RANKS in new:
            ranks = scopes.ranks_in(new[previous_release.RANKS])
            if (group := rng.choice(GROUPS)) not in ranks:
                rank = Rank(rng.choice(list(Action)), rng.randrange(3), rng.choice(list(Mode)))
                new[previous_release.RANKS] += [
                    scopes.rank_entry(group, rank),
                    scopes.cloud_entry(group),
                ]
        if update := server.change(new):
            self.updates.append(update)

    def deliver(self):
        if self.updates:
            position = self.rng.randrange(min(3, len(self.updates)))
            self.rig.host.receive(self.updates.pop(position), self.rig.now)

    def repeat(self):
        self.updates += self.updates[:1]

    def lose(self):
        del self.updates[:1]

    def advance_call(self):
        rig, call_kind = self.rig, self.rng.choice(list(CallKind))
        match self.calls.pop(call_kind, None):
            case [request, reply]:
                rig.tell(call_kind, request, reply)
            case [request]:
                self.calls[call_kind] = [request, rig.server.answer(request)]
            case None if request := rig.ask(call_kind):
                self.calls[call_kind] = [request]

    def lose_call(self):
        if self.calls:
            call_kind = self.rng.choice(sorted(self.calls))
            del self.calls[call_kind]
            self.rig.host.sync_client.failed(call_kind, self.rig.now)

    def change_port(self):
        rng = self.rng
        number = rng.randrange(5)
        old = self.ports.get(some_id(number))
        ofport = old.ofport if old and rng.random() < 0.8 else rng.randint(1, 6)
        groups = None if rng.random() < 0.1 else rng.sample(GROUPS, rng.randint(0, 3))
        mac = f"fa:16:3e:00:00:0{rng.randrange(3)}"
        shared = rng.sample(["02:00:00:00:00:01"], rng.randint(0, 1))
        vlan, project = rng.choice([1, 1, 2]), "ab"[number % 2]
        port = make_port(number, ofport, groups, vlan, project, mac, pair_macs=shared)
        self.ports = {i: p for i, p in self.ports.items() if p.ofport != ofport} | {port.id: port}
        self.rig.wire(port, is_announced=rng.random() < 0.3)

    def unplug(self):
        if self.ports:
            port = self.ports.pop(self.rng.choice(sorted(self.ports)))
            self.rig.host.unwire(port.id, self.rig.now)

    def expect(self):
        self.rig.host.expect(scopes.Target("a", "coming"), self.rng.sample(GROUPS, 2), self.rig.now)

    def wire_again(self):
        if self.not_wired_again and (port := self.ports.get(self.not_wired_again.pop())):
            self.rig.wire(port, is_announced=False)

    def pass_time(self):
        self.rig.wait(self.rng.choice([0.01, 0.1, 0.6, 3]))

    def restart(self):
        self.calls = {}
        self.ports = {i: port for i, port in self.ports.items() if self.rng.random() < 0.8}
        self.rig.start_agent({port.ofport: port.id for port in self.ports.values()})
        self.not_wired_again = sorted(self.ports)

    def recompute(self):
        assert not self.rig.recompute()

    def rebuild(self):
        self.rig.host.rebuild(self.rig.now)

    def rewind(self):
        self.rig.server.rewind(self.rng.choice(sorted(self.rig.server.history)))

    def calm_down(self, seconds):
        """Whatever was still on its way is lost; from here on nothing is."""
        while self.calls:
            self.lose_call()
        while self.not_wired_again:
            self.wire_again()
        self.rig.host.stop_expecting("coming", self.rig.now)
        self.rig.run(seconds)


def fresh_start(rig, ports):
    fresh = Rig(copy.deepcopy(rig.server))
    fresh.wire(*ports)
    fresh.run()
    return fresh


def entries(rig):
    return {name: held.entries for name, held in rig.host.replica.sets.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_history(seed):
    history = History(seed)
    rig, before = history.rig, {}
    for _ in range(STEPS):
        history.step()
        replica = rig.host.replica
        # After a change of epoch a copy has no revision until it is checked.
        now = {(replica, replica.epoch, n): it for n, it in replica.sets.items() if it.revision}
        for key, held in now.items():
            then = rig.server.history[replica.epoch, held.revision]
            assert held.entries == then.get(key[-1], set()), "not the state of its revision"
            assert held.revision >= before.get(key, 0), "a set went back"
        before = {key: held.revision for key, held in now.items()}
    history.calm_down(15)

    assert rig.recompute() == set()
    fresh = fresh_start(rig, history.ports.values())
    assert rig.switch == fresh.switch
    assert rig.host.problems.current == fresh.host.problems.current
    assert entries(rig) == entries(fresh)
    assert all(rig.admitted(port) for port in history.ports.values())
    assert rig.server.followed.keys() >= entries(rig).keys()


@pytest.mark.parametrize("seed", SEEDS[:60])
def test_healthy_sets_converge_beside_a_poisoned_one(seed, monkeypatch):
    """The poison is a set that cannot be had, or one whose flows this program fails to make."""
    history = History(seed)
    rig, poisoned = history.rig, history.rng.choice(GROUPS)
    poison = history.rng.choice(["rules", "members", "rule_flows", "member_flow", "group_flow"])
    if poison in ("rules", "members"):
        rig.server.broken = {f"{poison}:{poisoned}"}
    else:
        sound = getattr(group_lookup, poison)

        def faulty(*arguments):
            if any(poisoned in argument for argument in arguments if isinstance(argument, str)):
                raise RuntimeError("poisoned")
            return sound(*arguments)

        monkeypatch.setattr(group_lookup, poison, faulty)
    for _ in range(STEPS):
        history.step()
    history.calm_down(15)
    beside_poison = dict(rig.switch)
    admitted = {port.id for port in history.ports.values() if rig.admitted(port)}

    monkeypatch.undo()
    rig.server.broken = set()
    healthy = fresh_start(rig, history.ports.values())
    affected = {poisoned} | {
        group
        for group in GROUPS
        if any(poisoned in entry.split()[-1] for entry in rig.server.sets[SetKind.RULES.of(group)])
    }
    for port in history.ports.values():
        wiring = healthy.host.ports.wired[port.id]
        assert port.id in admitted or affected.intersection([*wiring.groups, *wiring.ranked])
    # Nothing opens beside a deny whose rules cannot be had.
    deny = healthy.host.groups.reaches.get(poisoned) if poison == "rules" else None
    for group in set(healthy.host.groups.installed) - affected:
        found, wanted = (flows_of(healthy, group, it) for it in (beside_poison, healthy.switch))
        assert found.keys() <= wanted.keys() if deny and deny.blocks else found == wanted

    rig.run(2 * RECOMPUTE_INTERVAL)
    assert rig.switch == healthy.switch


def flows_of(rig, group, switch):
    """Those that decide what the group allows."""
    owners = {it for way in Direction for it in group_lookup.rules_owners(way, group)} | {
        group_lookup.members_owner(way, SetKind.MEMBERS.of(remote_id))
        for way in Direction
        for remote_id in rig.host.groups.remotes(group, way)
    }
    own = {group_lookup.group_flow(way, group, (), by).key for way in Direction for by in By}
    return {k: it for k, it in switch.items() if k in own or group_lookup.grant_owner(k) in owners}


def test_the_histories_reach_every_kind_of_sync_and_flow():
    reasons, members, ranked = set(), 0, 0
    for seed in SEEDS[:20]:
        history = History(seed)
        for step in range(1, STEPS + 1):
            history.step()
            members += step % 100 == 0 and history.rig.count("member")
            reasons |= history.rig.host.sync_client.counts.keys()
        ranked += history.rig.count("ranked")
    assert reasons == {"start", "fetch", "check", "gap", "difference", "watch"}
    assert min(members, ranked) > 20
