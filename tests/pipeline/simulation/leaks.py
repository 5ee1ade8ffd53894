"""Random histories on the real engine, with every bundle held against the states of the API."""

import random
import sys

from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.faulty_switch import Agent
from tests.pipeline.simulation.host import make_port
from tests.pipeline.simulation.policy import LISTS, PACKETS, PROJECTS, Policy

_EPISODES, _STEPS = 8, 60


def shrink_limits(set_attribute):
    """So that a dozen entries are a large set, and take several slices."""
    small = {"SLICE": 4, "_SMALL_CHANGE": 2, "_CHUNK_SIZE": 10}
    modules = [it for name, it in sys.modules.items() if name.startswith("networking_fastsg.")]
    for module in modules:
        for name in small.keys() & vars(module).keys():
            set_attribute(module, name, small[name])


class History:
    def __init__(self, seed, set_attribute):
        self.rng = rng = random.Random(seed)
        self.agent = agent = Agent(set_attribute)
        agent.server.large, agent.server.page_size = set(rng.sample(LISTS, 2)), 5
        self.policy = Policy()
        # The packets that every state since the last confirmed one forbids, and those that passed.
        self.forbidden, self.leaks = set(PACKETS), []
        self.checked = 0
        self._updates, self._calls, self._to_wire = [], {}, set()
        self._unfiltered = set()
        self._is_informed = True
        agent.switch.after_bundle = self._look_for_leaks

    def run(self):
        for _ in range(40):
            self._take(self.policy.changed(self.rng))
        for _ in range(6):
            self._take(self.policy.with_other_port(self.rng))
        self.calm_down()
        for _ in range(_EPISODES):
            self._episode()
            self.calm_down()
            yield

    def passes(self, packet):
        flows = self.agent.switch.flows
        if not flows.has_port(packet.ofport):
            return False
        if flows.filters(packet.ofport):
            return flows.accepts(*packet)
        return packet.ofport in self._unfiltered

    def calm_down(self):
        """Whatever was still on its way is lost; from here on nothing is."""
        self._updates.clear()
        while self._calls:
            self._lose_call()
        while self._to_wire:
            self._wire_again()
        self.agent.switch.fault = lambda changes: None
        self.agent.run(20)
        self._is_informed = True

    def _episode(self):
        rng, agent = self.rng, self.agent
        self.forbidden = {it for it in PACKETS if not (self.policy.allows(it) or self.passes(it))}
        # No request may allow these, so that the episode has something to show.
        self._kept_out = rng.sample(sorted(self.forbidden), min(2, len(self.forbidden)))
        agent.switch.fault = self._some_fault()
        is_lossy, is_slow = rng.random() < 0.4, rng.random() < 0.5
        weights = {
            self._change: 20,
            self._change_port: 2,
            self._deliver: 22,
            self._lose: 3 * is_lossy,
            self._advance_call: 8 if is_slow else 40,
            self._lose_call: is_lossy,
            agent.turn: 5,
            self._pass_time: 4,
            self._wire_again: 6,
            self._restart: 0.6,
            agent.switch.restart: 0.3,
            self._recompute: 0.5,
        }
        for step in rng.choices(list(weights), list(weights.values()), k=_STEPS):
            step()

    def _some_fault(self):
        rng, switch = self.rng, self.agent.switch
        tables = TABLES[next(iter(TABLES))]
        lookup = tables.by_headers
        table = rng.choice([tables.member, tables.member, lookup.rule, lookup.group, tables.ranked])
        kinds = [None] * 6 + ["refuse", "refuse", "cut off", "no answer"]
        return rng.choice(
            [
                lambda changes: None,
                lambda changes: rng.choice(kinds),
                switch.full_table(table, len(switch.flows.matching(table, b""))),
                lambda changes: "refuse" if table in map(of.table_of, changes) else None,
            ]
        )

    def _look_for_leaks(self, _changes):
        self.checked += len(self.forbidden)
        self.leaks += filter(self.passes, self.forbidden)

    def _take(self, policy):
        old, self.policy = self.policy, policy
        self.forbidden = {it for it in self.forbidden if not policy.allows(it)}
        if update := self.agent.server.change(policy.sets()):
            self._updates.append(update)
            self._is_informed = False
        for ofport in PROJECTS:
            if old.ports.get(ofport, "gone") != policy.ports.get(ofport, "gone"):
                self._wire(ofport)

    def _try(self, change):
        for policy in (change(self.rng) for _ in range(10)):
            if not any(map(policy.allows, self._kept_out)):
                return self._take(policy)

    def _change(self):
        self._try(self.policy.changed)

    def _change_port(self):
        # Neutron sends ports by another way, which has no order with ours.
        if self._is_informed:
            self._try(self.policy.with_other_port)

    def _port(self, ofport):
        groups = self.policy.ports.get(ofport)
        return make_port(ofport, ofport, groups, project=PROJECTS[ofport])

    def _wire(self, ofport):
        self._to_wire.discard(ofport)
        port = self._port(ofport)
        if ofport in self.policy.ports:
            self._unfiltered |= {ofport} if port.groups is None else set()
            self.agent.wire(port)
        else:
            self.agent.engine.change(lambda host, now: host.unwire(port.id, now))

    def _wire_again(self):
        if self._to_wire:
            self._wire(self.rng.choice(sorted(self._to_wire)))

    def _deliver(self):
        if self._updates:
            update = self._updates.pop(self.rng.choice([0, 0, 0, -1]))
            self._is_informed |= update.revision == self.agent.server.sent
            self.agent.receive(update)

    def _lose(self):
        del self._updates[:1]

    def _advance_call(self):
        agent, call_kind = self.agent, self.rng.choice(list(CallKind))
        match self._calls.pop(call_kind, None):
            case [request, reply]:
                agent.tell(call_kind, request, reply)
            case [request]:
                self._calls[call_kind] = [request, agent.server.answer(request)]
            case None if request := agent.ask(call_kind):
                self._calls[call_kind] = [request]

    def _lose_call(self):
        if self._calls:
            del self._calls[call_kind := self.rng.choice(sorted(self._calls))]
            self.agent.host.sync_client.failed(call_kind, self.agent.now)

    def _pass_time(self):
        self.agent.now += self.rng.choice([0.1, 0.6, 3])
        self.agent.turn()

    def _restart(self):
        self._calls, self._to_wire = {}, set(self.policy.ports)
        self.agent.start({it: self._port(it).id for it in self.policy.ports})

    def _recompute(self):
        self.agent.engine.change(lambda host, now: setattr(host.problems, "needs_rebuild", True))
