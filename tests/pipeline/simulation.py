"""A host's core between a plain server and a switch that is a dict, on a clock of our own."""

import collections
import random
import uuid

from networking_fastsg.model.messages import Delta, SyncReply, SyncRequest, Update
from networking_fastsg.model.rules import provider_entry, remote_of
from networking_fastsg.model.sets import SetKind, digest, id_of, kind_of
from networking_fastsg.pipeline import layout, ofctl
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports import Port


def some_id(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, str(name)))


def make_port(name, ofport, groups, vlan=1, project="a", mac=None, **fields):
    mac = mac or f"fa:16:3e:00:00:{ofport:02x}"
    to_port = f"set_field:{ofport}->reg5,resubmit(,81)"
    plumbing = [
        {"table": 60, "priority": 100, "in_port": ofport, "actions": "resubmit(,71)"},
        {"table": 60, "priority": 90, "dl_dst": mac, "dl_vlan": vlan, "actions": to_port},
    ]
    flows = tuple(ofctl.translate(flow, {}) for flow in plumbing)
    groups = None if groups is None else frozenset(groups)
    return Port(some_id(name), project, ofport, vlan, flows, groups, **fields)


class Server:
    def __init__(self):
        self.sets = collections.defaultdict(frozenset)
        self.epoch, self.revision, self.sent = "first", 1, 0
        self.followed = set()
        # Sets that are put off as too large, and sets that cannot be had at all.
        self.large, self.broken = set(), set()
        self.history = {}
        self._remember()

    def _remember(self):
        self.history[self.epoch, self.revision] = dict(self.sets)

    def change(self, new_sets):
        """Returns the host's update, if it follows any set that changed."""
        deltas = {
            name: Delta(set(new) - self.sets[name], self.sets[name] - set(new), digest(set(new)))
            for name, new in new_sets.items()
            if name in self.followed and set(new) != self.sets[name]
        }
        self.sets.update({name: frozenset(new) for name, new in new_sets.items()})
        self.revision += 1
        self._remember()
        if not deltas:
            return None
        update = Update(self.epoch, self.revision, self.sent, deltas)
        self.sent = self.revision
        return Update.from_wire(update.to_wire())

    def rewind(self, to):
        self.sets = collections.defaultdict(frozenset, self.history[to])
        self.epoch, self.revision = f"{self.epoch}+", to[1]
        self.sent = self.revision
        self._remember()

    def forget_host(self):
        self.followed = set()
        self.change({})
        self.sent = self.revision

    def sync(self, request):
        request = SyncRequest.from_wire(request.to_wire())
        complete = (
            request.repair
            or request.epoch != self.epoch
            or request.revision >= self.sent
            or not self.followed.issuperset(request.held)
        )
        deferred = [
            name
            for position, name in enumerate(request.wanted)
            if name in self.large and not self._is_urgent(name) and (position or not request.bulk)
        ]
        names = set(request.wanted).difference(deferred)
        if complete:
            names |= {
                name for name, held in request.held.items() if digest(self.sets[name]) != held
            }
        remotes = {remote_of(entry) for name in names for entry in self.sets[name]} - {None}
        names = (names | (remotes - request.held.keys())) - (self.broken - request.held.keys())
        self.followed = names | request.held.keys()
        snapshots = {name: self.sets[name] for name in names}
        reply = SyncReply(
            self.epoch, self.revision, self.sent, complete, snapshots, tuple(deferred)
        )
        return SyncReply.from_wire(reply.to_wire())

    def _is_urgent(self, name):
        return kind_of(name) is not SetKind.RULES or provider_entry(id_of(name)) in self.sets[name]


class Rig:
    def __init__(self, server=None, tenant_wait=0.5, seed=0):
        self.server = server or Server()
        self.switch = {}
        self.written = []
        self.requests = []
        self.now = 100.0
        self._settings = (tenant_wait, 10, random.Random(seed))
        self.start_agent({})

    def start_agent(self, ports_by_ofport):
        self.host = Host(*self._settings)
        self.host.inheritance.take(self.switch)
        self.host.keep_inherited_ports(ports_by_ofport, self.now)
        self.host.ledger.take_changes()
        flows = self.host.ledger.flows
        self._write({key: flows.get(key) for key in flows.keys() | self.switch.keys()})

    def write(self):
        return self._write(self.host.ledger.take_changes())

    def _write(self, changes):
        changes = {key: new for key, new in changes.items() if self.switch.get(key) != new}
        self.written += changes
        self.switch = {key: new for key, new in (self.switch | changes).items() if new is not None}
        return changes

    def wire(self, *ports):
        for port in ports:
            self.host.wire(port, self.now)
        return self.write()

    def publish(self, new_sets):
        if update := self.server.change(new_sets):
            self.host.receive(update, self.now)
        return self.write()

    def sync(self):
        """One round trip, if the host asks for one."""
        if request := self.host.next_request(self.now):
            self.requests.append(request)
            self.host.answered(request, self.server.sync(request), self.now)
        return self.write()

    def wait(self, seconds):
        self.now += seconds
        self.host.settle(self.now)
        return self.write()

    def run(self, seconds=1.0):
        """Wakes the host only at its own deadlines, as the agent does."""
        end = self.now + seconds
        for _ in range(10_000):
            asked = len(self.requests)
            self.sync()
            if len(self.requests) > asked:
                continue
            if self.now >= end:
                return
            self.now = min(end, self.host.next_deadline(self.now))
            self.wait(0)
        raise AssertionError("the host keeps syncing")

    def admitted(self, port):
        return self.host.ports.wired[port.id].admitted

    def looks_up(self, port, group_id):
        """The switch's flow for the port names this group."""
        key = layout.port_flow(next(iter(layout.TABLES)), port.ofport, []).key
        return layout.register_value(group_id) in self.switch.get(key, b"")

    def count(self, table_name):
        tables = {getattr(tables, table_name) for tables in layout.TABLES.values()}
        return sum(of.table_of(key) in tables for key in self.switch)
