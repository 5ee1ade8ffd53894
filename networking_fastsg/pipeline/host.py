"""The pure core of the agent: messages and port events in, flow changes and sync requests out."""

import collections
import math
import random
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from networking_fastsg.model.messages import SyncReply, SyncRequest, Update
from networking_fastsg.model.scopes import SCOPES, Scopes
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline.groups import Groups
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ports import Port, Ports
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.replica import Replica
from networking_fastsg.pipeline.schedule import Schedule

# Seconds for which the groups of a port that is bound here are kept ready for its VM.
PREFETCH_LIFETIME = 300.0


class _Expected(NamedTuple):
    project_id: str
    groups: frozenset[str]
    until: float


class Host:
    def __init__(self, tenant_wait: float, sync_interval: float, rng: random.Random) -> None:
        self.ledger = Ledger()
        self.problems = Problems()
        self.inheritance = Inheritance(self.ledger)
        self.replica = Replica(self._set_changed)
        self.groups = Groups(self.replica.sets, self.ledger, self.inheritance, self.problems)
        self.ports = Ports(self.ledger, self.groups, self.inheritance, self.problems, tenant_wait)
        self.syncs: collections.Counter[str] = collections.Counter()
        self._schedule = Schedule(sync_interval, rng)
        self._expected: dict[str, _Expected] = {}
        self._extra_flows: dict[Hashable, tuple[Flow, ...]] = {}
        self._rules_changed = self._scopes_changed = False
        self.ledger.claim(layout.static_flows())

    def wire(self, port: Port, now: float) -> None:
        self.wire_all([port], now)

    def wire_all(self, ports: Collection[Port], now: float) -> None:
        for port in ports:
            self._expected.pop(port.id, None)
            self.ports.wire(port, now)
        self.settle(now)
        if any((w := self.ports.waiting.get(port.id)) and w.admitted for port in ports):
            self._schedule.port_went_early(now)

    def unwire(self, port_id: str, now: float) -> None:
        self._expected.pop(port_id, None)
        self.ports.unwire(port_id)
        self.settle(now)

    def expect(self, port_id: str, project_id: str, groups: Iterable[str], now: float) -> None:
        """Fetches the groups that a port is about to need."""
        self._expected[port_id] = _Expected(project_id, frozenset(groups), now + PREFETCH_LIFETIME)
        self.settle(now)

    def is_expecting(self, port_id: str) -> bool:
        return port_id in self._expected

    def stop_expecting(self, port_id: str, now: float) -> None:
        if self._expected.pop(port_id, None):
            self.settle(now)

    def set_flows(self, owner: Hashable, flows: Iterable[Flow]) -> None:
        """Flows that belong to no port or group."""
        new = tuple(flows)
        self.ledger.replace(self._extra_flows.pop(owner, ()), new)
        if new:
            self._extra_flows[owner] = new

    def receive(self, update: Update, now: float) -> None:
        was_syncing = self.replica.syncing
        self.replica.receive(update, now)
        # A change of members concerns no port or group, however many there are.
        if self._rules_changed or self._scopes_changed or was_syncing != self.replica.syncing:
            self.settle(now)

    def next_request(self, now: float) -> SyncRequest | None:
        """The sync that is due, if any. Follow it with `answered` or `sync_failed`."""
        if self.replica.syncing or now < self._schedule.backoff.until:
            return None
        repair = self.replica.repair_reason(now)
        wanted, bulk = self._schedule.choose(self._missing_sets(), now)
        if not (repair or wanted or now >= self._schedule.next_check):
            return None
        self.syncs[repair or ("fetch" if wanted else "check")] += 1
        self._schedule.asked(now)
        self.replica.begin_sync(now)
        return SyncRequest(
            self.replica.epoch,
            self.replica.revision,
            {name: held.digest for name, held in self.replica.sets.items()},
            wanted,
            bulk,
            repair=bool(repair),
            failed_groups=tuple(sorted(self.problems.groups)),
        )

    def answered(self, request: SyncRequest, reply: SyncReply, now: float) -> None:
        self._schedule.answered(request, reply, now)
        self.replica.answer(reply, now)
        self.settle(now)

    def sync_failed(self, now: float) -> None:
        self.replica.abandon_sync()
        self._schedule.failed(now)

    def check_soon(self) -> None:
        self._schedule.next_check = 0

    def request_repair(self) -> None:
        """The next sync, which is due at once, sends every set that differs."""
        self.replica.distrust()

    def next_deadline(self, now: float) -> float:
        """When `settle` or `next_request` may have something to do without a further event."""
        deadlines = (
            *self.replica.deadlines(),
            *self.ports.deadlines(),
            *self._schedule.deadlines(),
            *(expected.until for expected in self._expected.values()),
        )
        return min((deadline for deadline in deadlines if deadline > now), default=math.inf)

    def keep_inherited_ports(self, port_ids_by_ofport: Mapping[int, str], now: float) -> None:
        self.inheritance.keep_ports(port_ids_by_ofport)
        self.settle(now)

    def settle(self, now: float) -> None:
        """Installs the groups that have arrived, and lets go of all that is no longer needed."""
        self.replica.advance(now)
        if self._scopes_changed:
            self.ports.set_scopes(Scopes(self.replica.sets[SCOPES].entries), now)
        self._rules_changed = self._scopes_changed = False
        self._expected = {port: e for port, e in self._expected.items() if e.until > now}
        for group_id in self._needed_groups().difference(self.groups.installed):
            self.groups.install_if_whole(group_id)
        deferred = self._schedule.deferred
        self.ports.settle(now, {id_of(name) for name in deferred if name not in self.replica.sets})
        # A port that has not been wired again may be relying on any group.
        if not self.inheritance.has_ports:
            self._let_go()

    def _let_go(self) -> None:
        needed = self._needed_groups()
        for group_id in set(self.groups.installed) - needed:
            self.groups.uninstall(group_id)
        sets = self.replica.sets
        kept = {SetKind.RULES.of(group_id) for group_id in needed} & sets.keys()
        kept = kept.union(
            [SCOPES], self.replica.awaited_sets(), *(sets[name].remotes for name in kept)
        )
        for name in sets.keys() - kept:
            self.replica.drop(name)
        if not self.ports.waiting:
            self.inheritance.release_all()

    def _needed_groups(self) -> set[str]:
        return set(self.ports.group_ids).union(*(groups for _, groups in self._expected_needs()))

    def _expected_needs(self) -> list[tuple[str, frozenset[str]]]:
        needs = dict.fromkeys((e.project_id, e.groups) for e in self._expected.values())
        return [(project, self.ports.with_scoped(project, groups)) for project, groups in needs]

    def _missing_sets(self) -> dict[str, str]:
        """With the project for which each is needed; those of plugged ports come first."""
        sets = self.replica.sets
        needs = [(w.port.project_id, w.groups) for w in self.ports.waiting.values()]
        missing = {SCOPES: ""}
        for project_id, groups in needs + self._expected_needs():
            for group_id in sorted(groups):
                missing.setdefault(SetKind.RULES.of(group_id), project_id)
        remotes = self.replica.awaited_sets().union(*(held.remotes for held in sets.values()))
        missing.update(dict.fromkeys(sorted(remotes), ""))
        return {name: project for name, project in missing.items() if name not in sets}

    def _set_changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        self._rules_changed |= kind_of(name) is SetKind.RULES
        self._scopes_changed |= name == SCOPES
        self.groups.changed(name, added, removed)
