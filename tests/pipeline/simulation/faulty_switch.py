"""The agent's real engine, with a switch that may refuse, cut off or lose any bundle."""

import itertools
import random
import struct
import types

from networking_fastsg import options
from networking_fastsg.agent import engine as engine_module
from networking_fastsg.agent.switch import reconciler as reconciler_module
from networking_fastsg.agent.switch.connection import Dump, Rejected, SwitchError
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation import host as simulation
from tests.pipeline.simulation.flow_tables import FlowTables
from tests.pipeline.simulation.server import Server


class Switch:
    def __init__(self):
        self.flows = FlowTables()
        self.connection = None
        # Says what becomes of a bundle: None, "refuse", "cut off" or "no answer".
        self.fault = lambda changes: None
        self.after_bundle = lambda changes: None

    def connect(self):
        self.connection = _Connection(self)
        return self.connection

    def restart(self):
        self.flows, self.connection = FlowTables(), None

    def full_table(self, table, limit):
        """A fault: as the switch does, it takes a bundle's messages in order."""

        def fault(changes):
            steps = (
                (new is not None) - (key in self.flows)
                for key, new in changes.items()
                if of.table_of(key) == table
            )
            size = len(self.flows.matching(table, b""))
            sizes = itertools.pairwise(itertools.accumulate(steps, initial=size))
            return "refuse" if any(new > max(old, limit) for old, new in sizes) else None

        return fault


class _Connection:
    def __init__(self, switch):
        self._switch = switch

    @property
    def alive(self):
        return self._switch.connection is self

    def commit(self, changes, strays=None):
        if not changes:
            return
        switch = self._switch
        fault = switch.fault(changes) if self.alive else "cut off"
        if fault == "refuse":
            raise Rejected("refused")
        if fault != "cut off":
            switch.flows.apply(changes)
            switch.after_bundle(changes)
        if fault:
            switch.connection = None
            raise SwitchError(fault)

    def dump(self, tables):
        flows = self._flows()
        return Dump({key: it for key, it in flows.items() if of.table_of(key) in tables})

    def dump_replies(self, table, match):
        flows = self._flows()
        return [bytes(16) + _dumped(key, flows[key]) for key in flows.matching(table, match)]

    def count(self, table, match):
        return len(self._flows().matching(table, match))

    def _flows(self):
        if not self.alive:
            raise SwitchError("gone")
        return self._switch.flows


def _dumped(key, instructions):
    match = struct.pack("!HH", 1, 4 + len(of.match_of(key))) + of.match_of(key)
    rest = match + bytes(-len(match) % 8) + instructions
    head = 48 + len(rest), of.table_of(key), of.priority_of(key), group_lookup.COOKIE
    return struct.pack("!HB9xH10xQ16x", *head) + rest


class Agent:
    """Each method is one turn of the engine's loop, on a clock of our own."""

    def __init__(self, set_attribute):
        options.register()
        self.now, self.server, self.switch = 100.0, Server(), Switch()
        set_attribute(engine_module, "time", types.SimpleNamespace(monotonic=lambda: self.now))
        for module in (engine_module, reconciler_module):
            set_attribute(module, "random", types.SimpleNamespace(Random=lambda: random.Random(0)))
        self.start({})

    def start(self, ports_by_ofport):
        self.engine = engine_module.Engine(self.switch.connect)
        self.host = self.engine._host
        fault, self.switch.fault = self.switch.fault, lambda changes: None
        self.engine.take_over(simulation.SETTINGS, ports_by_ofport)
        self.switch.fault = fault

    def turn(self):
        """True if there is more to do at once."""
        self.engine._turn([])
        return self.engine._has_work

    def wire(self, port):
        self.engine.change(lambda host, now: host.wire([port], now))

    def receive(self, update):
        if update:
            self.engine.change(lambda host, now: host.receive(update, now))

    def ask(self, call_kind):
        reconciler = self.engine.reconciler
        if call_kind is CallKind.CHECK:
            return self.host.next_check(reconciler.confirmed, reconciler.failing, self.now)
        if call_kind is CallKind.WATCH:
            return self.host.next_watch(self.now)
        return self.host.next_read(call_kind, self.now)

    def tell(self, call_kind, request, reply):
        if call_kind is CallKind.CHECK:
            self.engine.change(lambda host, now: host.checked(request, reply, now))
        elif call_kind is CallKind.WATCH:
            self.engine.change(lambda host, now: host.watched(request, reply, now))
        else:
            self.engine.change(lambda host, now: host.was_read(call_kind, request, reply, now))

    def call(self, call_kind):
        if request := self.ask(call_kind):
            self.tell(call_kind, request, self.server.answer(request))
        return request

    def run(self, seconds):
        end = self.now + seconds
        for _ in range(20_000):
            if [call_kind for call_kind in CallKind if self.call(call_kind)] or self.turn():
                continue
            if self.now >= end:
                return
            self.now += 0.25
        raise AssertionError("the host never rests")

    def is_up(self, port):
        return not self.engine.hold_back([port.id])
