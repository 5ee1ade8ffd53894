"""The pure core of the agent: messages and port events in, flow changes and requests out.

Events only update the replica and the ports, which is quick. `work` and `load` then turn
the sets into flows, a bounded step at a time.
"""

import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from networking_fastsg.model.calls import CheckReply, CheckRequest, ReadReply, ReadRequest
from networking_fastsg.model.messages import Update
from networking_fastsg.model.scopes import RANKS, SCOPE_SETS, SCOPES, Scopes, Target
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline import connections, layout, states
from networking_fastsg.pipeline.backoff import Backoff
from networking_fastsg.pipeline.gate import entry, shared
from networking_fastsg.pipeline.gate.flooding import FloodLists
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.groups import Groups
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.link import Lane, Link, Want
from networking_fastsg.pipeline.loader import SLICE
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.parts import Part, Stage
from networking_fastsg.pipeline.ports import Ports
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.replica import Arrival, Replica
from networking_fastsg.pipeline.states import State
from networking_fastsg.pipeline.wiring import Port
from networking_fastsg.pipeline.workshop import Workshop

# Seconds for which the groups of a port that is bound here are kept ready for its VM.
PREFETCH_LIFETIME = 300.0
# Seconds between two recomputations of all flows from the replica.
RECOMPUTE_INTERVAL = 600.0
# Seconds for which additions wait once an update is missing. It may have revoked the rule that
# a later member would be admitted by.
DOUBT = 2.0


class _Expected(NamedTuple):
    project_id: str
    groups: frozenset[str]
    until: float


class Host:
    def __init__(
        self,
        tenant_wait: float,
        sync_interval: float,
        budget: int,
        rng: random.Random,
    ) -> None:
        self.ledger = ledger = Ledger()
        self.problems = problems = Problems()
        self._flood_lists = FloodLists(ledger)
        self.inheritance = inheritance = Inheritance(ledger, self._flood_lists)
        self.replica = Replica(self._set_changed)
        self.link = Link(self.replica, sync_interval, rng)
        self.workshop = Workshop(
            self.replica, self.link.outlines.get, ledger, inheritance, problems, budget
        )
        self.groups = Groups(self.workshop, ledger, inheritance, problems, self.link.unavailable)
        self.ports = Ports(
            ledger, self.groups, inheritance, self._flood_lists, problems, tenant_wait
        )
        self._expected: dict[str, _Expected] = {}
        self._shared_flows: tuple[Flow, ...] = ()
        self._settings = BridgeSettings()
        # False while ports may still rely on the flows of another driver or an earlier release.
        self.is_gate_closed = True
        self._has_seen_all_ports = False
        self._scopes_changed = False
        self._doubt_ends = math.inf
        self._next_recompute: float | None = None
        self._surprises = Backoff(rng, first=2, longest=RECOMPUTE_INTERVAL)

    def take_over(
        self, found: Mapping[bytes, bytes], settings: BridgeSettings, is_forwarding: bool
    ) -> None:
        """Adopts our flows in the switch. `is_forwarding` says that Neutron's are there too."""
        was_closed = entry.GATE_FLOW.key in found or entry.HOLD_FLOW.key in found
        self._settings = settings
        self._set_gate(is_closed=was_closed or not is_forwarding)
        self.inheritance.take(found)

    def all_ports_seen(self, now: float) -> None:
        """Every port that was plugged when the agent started has been wired or closed."""
        self._has_seen_all_ports = True
        self.settle(now)

    def close_gate(self) -> None:
        self._set_gate(is_closed=True)

    def wire(self, ports: Iterable[Port], now: float) -> None:
        for port in ports:
            self._expected.pop(port.id, None)
            self.ports.wire(port, now)
        self.settle(now)

    def unwire(self, port_id: str, now: float) -> None:
        self._expected.pop(port_id, None)
        self.ports.unwire(port_id)
        self.settle(now)

    def expect(self, port_id: str, project_id: str, groups: Iterable[str], now: float) -> None:
        """Fetches the groups that a port is about to need."""
        self._expected[port_id] = _Expected(project_id, frozenset(groups), now + PREFETCH_LIFETIME)
        self.settle(now)

    def stop_expecting(self, port_id: str, now: float) -> None:
        if self._expected.pop(port_id, None):
            self.settle(now)

    def keep_inherited_ports(self, port_ids_by_ofport: Mapping[int, str], now: float) -> None:
        self.inheritance.keep_ports(port_ids_by_ofport)
        self.settle(now)

    def receive(self, update: Update, now: float) -> None:
        readings = len(self.replica.readings)
        self.link.receive(update, now)
        if self._scopes_changed or readings != len(self.replica.readings):
            self.settle(now)

    def next_check(self, confirmed: bool, failing: bool, now: float) -> CheckRequest | None:
        """The check that is due, if any. `confirmed` and `failing` are said of the switch."""
        if not (self.link.is_free(Lane.CHECK, now) and self.link.checks.reason(now)):
            return None
        loading = (part for part in self.workshop.parts.values() if part.is_behind)
        pending = {part.key.name for part in loading}
        for port_id in self.ports.waiting:
            pending.update(map(SetKind.RULES.of, self.ports.wired[port_id].old_groups))
        if self.groups.awaits_ranked or self.ports.lags_ranks:
            pending.add(RANKS)
        # Flows from before a restart may allow anything.
        if not confirmed or self.inheritance.has_ports:
            pending = set(self.replica.sets)
        failures = {SetKind.RULES.of(group): cause for group, cause in self.problems.causes.items()}
        return self.link.check(pending, failures, failing, now)

    def next_read(self, lane: Lane, now: float) -> ReadRequest | None:
        if not self.link.is_free(lane, now):
            return None
        wants = {} if lane is Lane.REPAIR else self.workshop.wants()
        for name in sorted(SCOPE_SETS - self.replica.sets.keys()):
            wants[name] = Want("", provider=True)
        return self.link.read(lane, wants, now)

    def checked(self, request: CheckRequest, reply: CheckReply, now: float) -> None:
        self.link.checked(request, reply, now)
        if self._scopes_changed:
            self.settle(now)

    def was_read(self, lane: Lane, request: ReadRequest, reply: ReadReply, now: float) -> None:
        self.link.was_read(lane, request, reply, now)
        self.settle(now)

    def work(self, now: float) -> bool:
        """Small changes, the most urgent first, up to a slice of flows. False if there are none."""
        loader, widen, done = self.workshop.loader, not self._is_in_doubt(now), 0
        # A group's rules may bring its remote sets into the same step.
        while done < SLICE:
            flows = self._step(partial(loader.small_changes, most=SLICE - done, widen=widen), now)
            if not flows:
                break
            done += flows
        return bool(done)

    def load(self, now: float) -> bool:
        """One slice of a large change. False if there is none."""
        widen = not self._is_in_doubt(now)
        return bool(self._step(partial(self.workshop.loader.one_slice, widen=widen), now))

    def blocking(self) -> Callable[[bytes], bool]:
        """Tells, by its key, a rule or member flow without which more may pass."""
        if self.inheritance.has_ranked_groups:
            # Nothing says yet which sets the earlier run's denies have.
            return lambda key: layout.grant_owner(key) is not None
        parts = (part for part in self.workshop.parts.values() if part.blocks)
        owners = {owner for part in parts for owner in part.key.owners}
        return lambda key: layout.grant_owner(key) in owners

    def take_applied(self) -> list[Arrival]:
        """The updates whose flows are all in the ledger by now."""
        applied = self.replica.applied
        behind = {part.key.name for part in self.workshop.busy if part.stage is Stage.ON}
        done = [r for r, it in applied.items() if behind.isdisjoint(it.update.deltas)]
        return [applied.pop(revision) for revision in sorted(done)]

    def next_deadline(self, now: float) -> float:
        """When there may be something to do without a further event. Call `tick` then."""
        deadlines = (
            *self.link.deadlines(),
            *self.ports.deadlines(),
            *(expected.until for expected in self._expected.values()),
            self._doubt_ends,
            self._next_recompute or math.inf,
            self._surprises.until,
        )
        return min((deadline for deadline in deadlines if deadline > now), default=math.inf)

    def tick(self, now: float) -> None:
        self._next_recompute = self._next_recompute or now + RECOMPUTE_INTERVAL
        if self.problems.surprised and now >= self._surprises.until:
            self._surprises.failed(now)
            self.recompute(now)
        elif now >= self._next_recompute and not self.workshop.busy:
            self._surprises.succeeded()
            self.recompute(now)
        else:
            self.settle(now)

    def recompute(self, now: float) -> None:
        """Works every flow out afresh from the replica and the ports, as after a restart.

        Rule and member flows stay until they are accounted for, so only wrong ones change.
        """
        self._next_recompute = now + RECOMPUTE_INTERVAL
        self.problems.surprised = False
        self.inheritance.take_ledger()
        self.ledger.claim(self._shared_flows)
        for owner in (self._flood_lists, self.workshop, self.groups, self.ports):
            owner.start_over()
        self._scopes_changed = True
        self.settle(now)

    def settle(self, now: float) -> None:
        """Switches on the groups that are loaded, and lets go of all that is no longer needed."""
        if self._scopes_changed:
            self._scopes_changed = False
            if (sets := self.replica.sets).keys() >= SCOPE_SETS:
                self.ports.set_scopes(Scopes(sets[SCOPES].entries, sets[RANKS].entries), now)
        self._expected = {port: e for port, e in self._expected.items() if e.until > now}
        self._settle_groups()
        # Each further round has ended a handover.
        while self.ports.settle(now):
            self._settle_groups()
        is_taken_over = self._has_seen_all_ports and not self.ports.is_any(*states.UNTOUCHED)
        if is_taken_over and not self.is_gate_closed:
            self.close_gate()
        is_waiting = self.inheritance.has_ports or self.ports.waiting or self.groups.awaits_ranked
        if self.is_gate_closed and not is_waiting:
            self.inheritance.release_ports_and_groups()
            self.workshop.take_out_leftovers()
        staying = (part for part in self.workshop.parts.values() if part.stage is not Stage.LEAVING)
        self.link.keep_only({*SCOPE_SETS, *(part.key.name for part in staying)})

    def _set_gate(self, is_closed: bool) -> None:
        flows = (*connections.static_flows(), *shared.flows(self._settings, is_closed))
        self.ledger.replace(self._shared_flows, flows)
        self._shared_flows, self.is_gate_closed = flows, is_closed

    def _settle_groups(self) -> None:
        self.groups.settle(self._needs(), self.ports.networks(), self.ports.outgoing())

    def _needs(self) -> dict[str, set[str]]:
        """Plugged ports come first."""
        needs = self.ports.needs()
        for project, own in dict.fromkeys(e[:2] for e in self._expected.values()):
            plain = self.ports.with_scoped(Target(project), own)
            for group_id in (*self.ports.ranked_for(Target(project)), *sorted(plain)):
                needs.setdefault(group_id, set()).add(project)
        return needs

    def _step(self, work_on: Callable[[Collection[Part]], Mapping[Part, int]], now: float) -> int:
        steps = work_on(self.workshop.busy)
        keeping_old_groups = State.HANDOVER, State.OUTDATED
        if self.workshop.worked(steps) or (steps and self.ports.is_any(*keeping_old_groups)):
            self.settle(now)
        self.workshop.take_touched()
        return sum(steps.values())

    def _is_in_doubt(self, now: float) -> bool:
        if self.link.checks.has_gap or self.replica.lags:
            self._doubt_ends = min(self._doubt_ends, now + DOUBT)
            return now < self._doubt_ends
        self._doubt_ends = math.inf
        return False

    def _set_changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        self._scopes_changed |= name in SCOPE_SETS
        self.workshop.changed(name, added, removed)
