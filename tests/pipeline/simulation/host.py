"""A host's core between a plain server and a switch that is a dict, on a clock of our own."""

import random
import uuid

from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.packet import PortAddresses
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.registers import REMOTE_XXREG
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.pipeline.gate.placement import BridgeSettings, Placement
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports.port import Port
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.server import Server

UPLINK = 60_000
SETTINGS = BridgeSettings()


def some_id(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, str(name)))


def make_port(name, ofport, groups, vlan=1, project="a", mac=None, pair_macs=(), **fields):
    pairs = [{"mac_address": it, "ip_address": "10.9.0.1"} for it in pair_macs]
    device = {"mac_address": mac or f"fa:16:3e:00:{ofport >> 8:x}:{ofport & 255:x}"}
    addresses = PortAddresses.of(device | {"allowed_address_pairs": pairs})
    place, groups = Placement(ofport, vlan, UPLINK), None if groups is None else frozenset(groups)
    return Port(
        some_id(name), project, place, addresses, groups, network_id=some_id(vlan), **fields
    )


class Rig:
    def __init__(self, server=None, tenant_wait=0.5, seed=0, budget=250_000):
        self.server = server or Server()
        self.switch = {}
        self.written = []
        self.bundles = []
        self.requests = []
        self.differences = set()
        self.now = 100.0
        self._settings = (tenant_wait, 10, budget, random.Random(seed))
        self.start_agent({})

    def start_agent(self, ports_by_ofport, is_forwarding=False):
        self.host = Host(*self._settings)
        self.host.take_over(self.switch, SETTINGS, is_forwarding)
        self.host.keep_inherited_ports(ports_by_ofport, self.now)
        self.host.desired.take_previous()
        flows = self.host.desired.flows
        self._write({key: flows.get(key) for key in flows.keys() | self.switch.keys()})

    def write(self):
        """What the agent's loop writes in a turn that has an event: all small changes."""
        self.host.work(self.now)
        return self._write(self._changes())

    def load(self):
        """What it writes in a turn that has none."""
        had_work = self.host.work(self.now) or self.host.load(self.now)
        if not had_work and (differing := self.host.recompute_some()) is not None:
            had_work = True
            self.differences |= differing
            self.host.tick(self.now)
        self._write(self._changes())
        return had_work

    def _changes(self):
        desired = self.host.desired
        return {key: desired.flows.get(key) for key in desired.take_previous()}

    def _write(self, changes):
        changes = {key: new for key, new in changes.items() if self.switch.get(key) != new}
        self.written += changes
        self.bundles += [changes] if changes else []
        self.switch.update(changes)
        for key in [key for key, new in changes.items() if new is None]:
            del self.switch[key]
        return changes

    def wire(self, *ports, is_announced=True):
        """A port's binding normally announces it, so that the host has its scopes by the plug."""
        for port in ports if is_announced else ():
            self.host.expect(port.target, port.groups or (), self.now)
        if is_announced and (request := self.ask(CallKind.WATCH)):
            self.tell(CallKind.WATCH, request, self.server.answer(request))
        self.host.wire(ports, self.now)
        return self.write()

    def publish(self, new_sets):
        if update := self.server.change(new_sets):
            self.host.receive(update, self.now)
        return self.write()

    def ask(self, call_kind):
        if call_kind is CallKind.CHECK:
            request = self.host.next_check(True, False, self.now)
        elif call_kind is CallKind.WATCH:
            request = self.host.next_watch(self.now)
        else:
            request = self.host.next_read(call_kind, self.now)
        self.requests += [request] if request else []
        return request

    def tell(self, call_kind, request, reply):
        if call_kind is CallKind.CHECK:
            self.host.checked(request, reply, self.now)
        elif call_kind is CallKind.WATCH:
            self.host.watched(request, reply, self.now)
        else:
            self.host.was_read(call_kind, request, reply, self.now)

    def call(self, call_kind):
        """One round trip, if the host asks for one."""
        if request := self.ask(call_kind):
            self.tell(call_kind, request, self.server.answer(request))
        self.write()
        return request

    def call_all(self, *kinds):
        for _ in range(1_000):
            if not [call_kind for call_kind in kinds if self.call(call_kind)]:
                return
        raise AssertionError("the host keeps calling")

    def fetch_small(self):
        """All that takes no bulk load."""
        self.call_all(CallKind.FETCH, CallKind.WATCH, CallKind.CHECK)

    def wait(self, seconds):
        self.now += seconds
        self.host.tick(self.now)
        return self.write()

    def run(self, seconds=1.0):
        """Wakes the host only at its own deadlines, as the agent does."""
        end = self.now + seconds
        for _ in range(10_000):
            if [call_kind for call_kind in CallKind if self.call(call_kind)] or self.load():
                continue
            if self.now >= end:
                return
            self.now = min(end, self.host.next_deadline(self.now))
            self.wait(0)
        raise AssertionError("the host never rests")

    def recompute(self):
        """The keys that differ from a fresh computation; None if there can be none yet."""
        self.host.begin_recomputing(self.now)
        found = None
        while (differing := self.host.recompute_some()) is not None:
            found = differing
        return found

    def admitted(self, port):
        return self.host.ports.wired[port.id].admitted

    def looks_up(self, port, group_id):
        """The switch's flow for the port names this group."""
        key = group_lookup.port_flow(next(iter(TABLES)), port.ofport, []).key
        return as_128_bits(group_id) in self.switch.get(key, b"")

    def grants(self, port, group_id):
        """The rule and member flows that the port can match through this group, by the switch."""
        found = set()
        for way in TABLES:
            actions = self.switch.get(group_lookup.port_flow(way, port.ofport, []).key, b"")
            if as_128_bits(group_id) not in actions:
                continue
            named = self.switch.get(group_lookup.group_flow(way, group_id, ()).key, b"")
            rules = group_lookup.rules_owners(way, group_id)
            for key in filter(group_lookup.grant_owner, self.switch):
                remote = of.xxreg_value(of.exact_values(key), REMOTE_XXREG)
                is_member = of.table_of(key) == TABLES[way].member
                if remote in named and (is_member or group_lookup.grant_owner(key) in rules):
                    found.add(key)
        return found

    def count(self, table_name):
        tables = {(it._asdict() | it.by_headers._asdict())[table_name] for it in TABLES.values()}
        return sum(of.table_of(key) in tables for key in self.switch)
