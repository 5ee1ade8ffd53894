"""Any history, over any network, ends in the flows of a fresh start."""

import copy
import random

import pytest

from networking_fastsg.model import scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.rules import provider_entry, rule_entry
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from tests.pipeline.simulation import Rig, make_port, some_id

GROUPS = [some_id(f"group {n}") for n in range(5)]
REMOTES = [SetKind.MEMBERS.of(g) for g in GROUPS] + [SetKind.ADDRESSES.of(some_id("addresses"))]
SETS = [SetKind.RULES.of(g) for g in GROUPS] + REMOTES + [scopes.SCOPES]
# Few values, so that rules and members often yield the same flow.
ADDRESSES = ["10.0.0.1", "10.0.0.1/32", "10.0.0.2", "10.0.0.9/24", "0.0.0.0/0", "fd00::1", "::/0"]
SEEDS = range(150)


def random_entry(rng, name):
    source = some_id(rng.randrange(6))
    if name == scopes.SCOPES:
        group, project = rng.choice(GROUPS), rng.choice("ab")
        made = (scopes.project_entry(group, project), scopes.exempt_entry(group, project))
        return rng.choice([scopes.cloud_entry(group), *made])
    if kind_of(name) is not SetKind.RULES:
        return member_entry(source, rng.choice(ADDRESSES), rng.choice([None, "fa:16:3e:00:00:01"]))
    if rng.random() < 0.1:
        return provider_entry(id_of(name))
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
        self.rig.server.large = set(self.rng.sample(SETS, 3))
        self.ports = {}
        self.not_wired_again = []
        self.updates = []
        self.request = self.reply = None

    def step(self):
        weights = {
            self.change_sets: 20,
            self.deliver: 20,
            self.repeat: 3,
            self.lose: 2,
            self.advance_sync: 25,
            self.lose_sync: 1,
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

    def advance_sync(self):
        rig = self.rig
        if self.reply:
            rig.host.answered(self.request, self.reply, rig.now)
            self.request = self.reply = None
        elif self.request:
            self.reply = rig.server.sync(self.request)
        else:
            self.request = rig.host.next_request(rig.now)

    def lose_sync(self):
        if self.request:
            self.rig.host.sync_failed(self.rig.now)
            self.request = self.reply = None

    def change_port(self):
        rng = self.rng
        number = rng.randrange(5)
        old = self.ports.get(some_id(number))
        ofport = old.ofport if old and rng.random() < 0.8 else rng.randint(1, 6)
        groups = None if rng.random() < 0.1 else rng.sample(GROUPS, rng.randint(0, 3))
        mac = f"fa:16:3e:00:00:0{rng.randrange(3)}"
        port = make_port(number, ofport, groups, rng.choice([1, 1, 2]), "ab"[number % 2], mac)
        self.ports = {i: p for i, p in self.ports.items() if p.ofport != ofport} | {port.id: port}
        self.rig.wire(port)

    def unplug(self):
        if self.ports:
            port = self.ports.pop(self.rng.choice(sorted(self.ports)))
            self.rig.host.unwire(port.id, self.rig.now)

    def expect(self):
        self.rig.host.expect("coming", "a", self.rng.sample(GROUPS, 2), self.rig.now)

    def wire_again(self):
        if self.not_wired_again and (port := self.ports.get(self.not_wired_again.pop())):
            self.rig.wire(port)

    def pass_time(self):
        self.rig.wait(self.rng.choice([0.01, 0.1, 0.6, 3]))

    def restart(self):
        self.request = self.reply = None
        self.ports = {i: port for i, port in self.ports.items() if self.rng.random() < 0.8}
        self.rig.start_agent({port.ofport: port.id for port in self.ports.values()})
        self.not_wired_again = sorted(self.ports)

    def rewind(self):
        self.rig.server.rewind(self.rng.choice(sorted(self.rig.server.history)))

    def calm_down(self, seconds):
        """Whatever was still on its way is lost; from here on nothing is."""
        self.lose_sync()
        while self.not_wired_again:
            self.wire_again()
        self.rig.host.stop_expecting("coming", self.rig.now)
        self.rig.run(seconds)


@pytest.mark.parametrize("seed", SEEDS)
def test_history(seed):
    history = History(seed)
    rig = history.rig
    for _ in range(400):
        history.step()
        replica = rig.host.replica
        for name, held in replica.sets.items():
            then = rig.server.history[replica.epoch, replica.revision]
            assert held.entries == then.get(name, set()), "not the state of one revision"
    history.calm_down(15)

    fresh = Rig(copy.deepcopy(rig.server))
    fresh.wire(*history.ports.values())
    fresh.run()
    assert rig.switch == fresh.switch
    assert rig.host.problems.current == fresh.host.problems.current
    assert rig.host.replica.sets == fresh.host.replica.sets
    assert all(rig.admitted(port) for port in history.ports.values())


def test_the_histories_reach_every_kind_of_sync_and_flow():
    reasons, members = set(), 0
    for seed in SEEDS[:20]:
        history = History(seed)
        for _ in range(400):
            history.step()
            reasons |= history.rig.host.syncs.keys()
        members += history.rig.count("member")
    assert reasons == {"start", "fetch", "check", "gap", "difference"}
    assert members > 20
