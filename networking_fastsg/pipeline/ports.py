"""The ports of this host: their groups, their flows, and the events that change their state."""

import collections
import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable

from networking_fastsg.model import limits
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.scopes import Scopes
from networking_fastsg.pipeline import connections, layout, shared_macs, states
from networking_fastsg.pipeline.groups import Groups
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.problems import Problem, Problems
from networking_fastsg.pipeline.states import Event, State

# Seconds for which a port may keep what it had while its new groups are on their way.
HANDOVER = 5.0


@dataclasses.dataclass(frozen=True)
class Port:
    id: str
    project_id: str
    ofport: int
    vlan: int
    plumbing: tuple[Flow, ...]
    # None for a port that is not filtered.
    groups: frozenset[str] | None
    migrating_in: bool = False
    # Those of its address pairs that are not its own.
    pair_macs: frozenset[bytes] = frozenset()

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        """Neutron's plumbing, joined to our tables."""
        if self.groups is None:
            return self.plumbing
        flows = connections.port_flows(self.id, self.ofport, self.plumbing)
        for mac in sorted(self.pair_macs):
            flows = shared_macs.following(mac, self.ofport, self.vlan, flows)
        return tuple(flows)

    @functools.cached_property
    def owner_flow(self) -> Flow:
        content = repr((self.plumbing, self.groups and sorted(self.groups))).encode()
        fingerprint = int.from_bytes(hashlib.blake2b(content, digest_size=4).digest())
        return layout.owner_flow(self.id, self.ofport, self.vlan, fingerprint)


@dataclasses.dataclass
class Wiring:
    port: Port
    state: State
    # When it entered that state.
    since: float
    # Its own groups and those that apply to it by their scope; and those kept in a handover.
    groups: frozenset[str] = frozenset()
    old_groups: frozenset[str] = frozenset()
    # What it has claimed in the ledger.
    plumbing: tuple[Flow, ...] = ()
    dispatch: tuple[Flow, ...] = ()

    @property
    def admitted(self) -> bool:
        return self.state in states.ADMITTED


class Ports:
    def __init__(
        self,
        ledger: Ledger,
        groups: Groups,
        inheritance: Inheritance,
        problems: Problems,
        tenant_wait: float,
    ) -> None:
        self._ledger = ledger
        self._groups = groups
        self._inheritance = inheritance
        self._problems = problems
        self._timeouts = {
            State.BOOTING: tenant_wait,
            State.OUTDATED: HANDOVER,
            State.HANDOVER: HANDOVER,
        }
        # None until the server has said which groups apply by their scope.
        self._scopes: Scopes | None = None
        self.wired: dict[str, Wiring] = {}
        # For each port of which some group is not in the switch yet, since when.
        self.waiting: dict[str, float] = {}
        self._to_write: set[str] = set()
        self._by_ofport: dict[int, str] = {}

    def is_any(self, *among: State) -> bool:
        """Of the states in which a port waits."""
        return any(self.wired[port_id].state in among for port_id in self.waiting)

    def wire(self, port: Port, now: float) -> None:
        # Neutron adds ports before it removes others, so an ofport may still have its old owner.
        if (owner := self._by_ofport.get(port.ofport, port.id)) != port.id:
            self.unwire(owner)
        wiring = self.wired.get(port.id)
        if wiring is None or wiring.port.ofport != port.ofport:
            state = self._first_state(port)
            if wiring:
                self.unwire(port.id)
            wiring = self.wired[port.id] = Wiring(port, state, now)
            self._by_ofport[port.ofport] = port.id
        elif wiring.port.vlan != port.vlan:
            self._on(wiring, Event.OLD_FLOWS_USELESS, now)
        elif wiring.port != port:
            self._on(wiring, Event.CHANGED, now)
        wiring.port = port
        self._regroup(wiring, now)

    def unwire(self, port_id: str) -> None:
        for ofport in self._inheritance.ofports_of(port_id):
            self._inheritance.release_port(ofport)
        wiring = self.wired.pop(port_id, None)
        if wiring is None:
            return
        self.waiting.pop(port_id, None)
        self._to_write.discard(port_id)
        del self._by_ofport[wiring.port.ofport]
        self._ledger.release(wiring.plumbing + wiring.dispatch)
        for subject in (port_id, *((port_id, direction) for direction in Direction)):
            self._problems.clear(subject)

    def set_scopes(self, scopes: Scopes, now: float) -> None:
        self._scopes = scopes
        for wiring in self.wired.values():
            self._regroup(wiring, now)

    def with_scoped(self, project_id: str, groups: frozenset[str]) -> frozenset[str]:
        return groups.union(self._scopes.groups_for(project_id)) if self._scopes else groups

    def needs(self) -> dict[str, set[str]]:
        """The projects whose ports look up each group."""
        needs = collections.defaultdict(set)
        kinds = ((w.port.project_id, w.groups, w.old_groups) for w in self.wired.values())
        for project, groups, old in dict.fromkeys(kinds):
            for group_id in sorted(groups | old):
                needs[group_id].add(project)
        return needs

    def settle(self, now: float) -> bool:
        """Brings every port's state and flows in line with the groups that are installed.

        True if a handover has ended, so that its old groups may be needed no longer.
        """
        handing_over = [wiring for wiring in self.wired.values() if wiring.old_groups]
        resized, widened = self._groups.take_changed()
        if resized:
            self._to_write.update(
                port_id
                for port_id, wiring in self.wired.items()
                if not resized.isdisjoint(wiring.groups | wiring.old_groups)
            )
        for port_id in self._to_write.union(self.waiting):
            wiring = self.wired[port_id]
            for event in self._events(wiring, widened, now):
                self._on(wiring, event, now)
            if wiring.state is State.UP:
                self.waiting.pop(port_id, None)
            else:
                self.waiting.setdefault(port_id, now)
            if port_id in self._to_write and wiring.state not in states.UNTOUCHED:
                self._write(wiring)
        self._to_write.clear()
        return not all(wiring.old_groups for wiring in handing_over)

    def start_over(self) -> None:
        """After `Inheritance.take_ledger`."""
        for wiring in self.wired.values():
            self._ledger.claim(wiring.plumbing + wiring.dispatch)
        self._to_write.update(self.wired)

    def pending(self, wiring: Wiring) -> list[str]:
        return [group for group in wiring.groups if group not in self._groups.installed]

    def deadlines(self) -> Iterable[float]:
        return (self._deadline(self.wired[port_id]) for port_id in self.waiting)

    def looked_up(self, wiring: Wiring, direction: Direction) -> list[str]:
        """The port's groups that fit within the switch's lookups; provider groups go first."""
        fitting, left = [], limits.MAX_LOOKUPS_PER_PORT
        candidates = wiring.groups | wiring.old_groups
        for group in sorted(candidates, key=lambda g: (not self._groups.is_provider(g), g)):
            cost = limits.group_lookups(len(self._groups.remotes(group, direction)))
            if cost <= left:
                left -= cost
                fitting.append(group)
        return sorted(fitting)

    def _first_state(self, port: Port) -> State:
        inheritance = self._inheritance
        if inheritance.had_port(port.owner_flow):
            unchanged = inheritance.had_port_unchanged(port.owner_flow)
            return State.INHERITED if unchanged else State.OUTDATED
        if inheritance.is_filtered_by_stock(port.plumbing):
            return State.STOCK
        is_new = not (port.migrating_in or inheritance.ofports_of(port.id))
        return State.BOOTING if is_new else State.WAITING

    def _deadline(self, wiring: Wiring) -> float:
        return wiring.since + self._timeouts.get(wiring.state, math.inf)

    def _events(self, wiring: Wiring, widened: set[str], now: float) -> Iterable[Event]:
        pending, is_provider = self.pending(wiring), self._groups.is_provider
        if not pending and (self._scopes is not None or wiring.port.groups is None):
            yield Event.WHOLE
            return
        yield Event.INCOMPLETE
        if now >= self._deadline(wiring):
            yield Event.TIMEOUT
        if not widened.isdisjoint(wiring.old_groups):
            yield Event.OLD_GROUP_WIDENED
        if wiring.state is State.STOCK:
            if not self._inheritance.stock_keys:
                yield Event.OLD_FLOWS_USELESS
        elif self._scopes is not None and all(map(self._inheritance.has_group, pending)):
            yield Event.OLD_FLOWS_USELESS
        if (
            self._scopes is not None
            and any(map(is_provider, wiring.groups))
            and all(is_provider(group) is False for group in pending)
        ):
            yield Event.PROVIDERS_IN

    def _on(self, wiring: Wiring, event: Event, now: float) -> None:
        state = states.after(wiring.state, event)
        if state is not wiring.state:
            wiring.state, wiring.since, wiring.old_groups = state, now, frozenset()
            self._to_write.add(wiring.port.id)

    def _regroup(self, wiring: Wiring, now: float) -> None:
        port, installed = wiring.port, self._groups.installed
        groups = (
            frozenset() if port.groups is None else self.with_scoped(port.project_id, port.groups)
        )
        left = frozenset(group for group in wiring.groups - groups if group in installed)
        if left and any(group not in installed for group in groups - wiring.groups):
            self._on(wiring, Event.SWAPPED, now)
            if wiring.state is State.HANDOVER:
                wiring.old_groups |= left
        wiring.groups, wiring.old_groups = groups, wiring.old_groups - groups
        self._to_write.add(port.id)

    def _write(self, wiring: Wiring) -> None:
        port = wiring.port
        if wiring.plumbing != port.flows:
            for ofport in (port.ofport, *self._inheritance.ofports_of(port.id)):
                self._inheritance.release_port(ofport)
            self._ledger.replace(wiring.plumbing, port.flows)
            wiring.plumbing = port.flows
        try:
            dispatch = self._dispatch(wiring)
            self._problems.clear(port.id)
        except Exception as error:
            # Without a flow in the port tables, no rule allows it anything.
            dispatch = ()
            text = f"Port {port.id} is closed after an unexpected error: {error!r}"
            cause = "An unexpected error on the host has closed a port"
            self._problems.note(port.id, Problem(text, wiring.groups, cause), error)
        self._ledger.replace(wiring.dispatch, dispatch)
        wiring.dispatch = dispatch

    def _dispatch(self, wiring: Wiring) -> tuple[Flow, ...]:
        port = wiring.port
        flows = [port.owner_flow]
        for direction in Direction:
            fitting = self.looked_up(wiring, direction)
            if port.groups is not None:
                stateless = set(filter(self._groups.is_stateless, fitting))
                flows += connections.dispatch(direction, port.ofport, fitting, stateless)
            if left_out := sorted(wiring.groups.difference(fitting)):
                need = f"needs more than {limits.MAX_LOOKUPS_PER_PORT} lookups for {direction}"
                text = (
                    f"Port {port.id} {need}: these groups allow it nothing: {', '.join(left_out)}"
                )
                self._problems.note((port.id, direction), Problem(text, left_out, f"A port {need}"))
            else:
                self._problems.clear((port.id, direction))
        return tuple(flows)
