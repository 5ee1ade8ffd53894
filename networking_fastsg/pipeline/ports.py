"""The ports of this host: their groups, their flows, and the events that change their state."""

import collections
import math
from collections.abc import Iterable

from networking_fastsg.model import limits
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.scopes import Scopes, Target
from networking_fastsg.pipeline import (
    connections,
    layout,
    open_ports,
    order,
    ranking,
    states,
)
from networking_fastsg.pipeline.gate import flooding, sealing
from networking_fastsg.pipeline.gate.flooding import FloodLists
from networking_fastsg.pipeline.groups import Groups
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.order import Order
from networking_fastsg.pipeline.problems import Problem, Problems
from networking_fastsg.pipeline.states import Event, State
from networking_fastsg.pipeline.wiring import Port, Wiring

# Seconds for which a port may keep what it had while its new groups are on their way.
HANDOVER = 5.0


class Ports:
    def __init__(
        self,
        ledger: Ledger,
        groups: Groups,
        inheritance: Inheritance,
        flood_lists: FloodLists,
        problems: Problems,
        tenant_wait: float,
    ) -> None:
        self._ledger = ledger
        self._groups = groups
        self._inheritance = inheritance
        self._flood_lists = flood_lists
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
        self._flood_lists.remove(wiring.port.ofport)
        for subject in (port_id, *((port_id, direction) for direction in Direction)):
            self._problems.clear(subject)

    def set_scopes(self, scopes: Scopes, now: float) -> None:
        self._scopes, self._groups.ranks = scopes, scopes.ranks
        for wiring in self.wired.values():
            self._regroup(wiring, now)

    def with_scoped(self, target: Target, own: frozenset[str]) -> frozenset[str]:
        """A ranked group is never among them, even if the port has somehow come to be in it."""
        if self._scopes is None:
            return own
        return own.union(self._scopes.plain_for(target)).difference(self._scopes.ranks)

    def ranked_for(self, target: Target) -> tuple[str, ...]:
        return self._scopes.ranked_for(target) if self._scopes else ()

    def needs(self) -> dict[str, set[str]]:
        """The projects whose ports look up each group."""
        needs = collections.defaultdict(set)
        kinds = ((w.port.project_id, w.ranked, w.groups, w.old_groups) for w in self.wired.values())
        for project, ranked, groups, old in dict.fromkeys(kinds):
            for group_id in (*ranked, *sorted(groups | old)):
                needs[group_id].add(project)
        return needs

    def outgoing(self) -> set[str]:
        """The groups that some port has left, and keeps for a handover."""
        return {group_id for wiring in self.wired.values() for group_id in wiring.old_groups}

    def networks(self) -> dict[str, set[str]]:
        """The projects whose ports look up each network's DHCP servers."""
        networks = collections.defaultdict(set)
        for wiring in self.wired.values():
            if wiring.ranked:
                networks[wiring.port.network_id].add(wiring.port.project_id)
        return networks

    @property
    def lags_ranks(self) -> bool:
        """Some port does not have all that the ranks give it yet."""

        def lags(wiring: Wiring) -> bool:
            if wiring.state in states.UNTOUCHED or self._scopes is None:
                return True
            if not self._scopes.listing(wiring.port.target).isdisjoint(self.pending(wiring)):
                return True
            return wiring.listed != wiring.ranked and not wiring.closed

        return any(map(lags, self.wired.values()))

    def settle(self, now: float) -> bool:
        """Brings every port's state and flows in line with the groups that are installed.

        True if a handover has ended, so that its old groups are to be settled again.
        """
        handing_over = [wiring for wiring in self.wired.values() if wiring.old_groups]
        resized, widened = self._groups.take_changed()
        if resized:
            self._to_write.update(
                port_id
                for port_id, wiring in self.wired.items()
                if not resized.isdisjoint((*wiring.ranked, *wiring.groups, *wiring.old_groups))
            )
        for port_id in self._to_write.union(self.waiting):
            wiring = self.wired[port_id]
            for event in self._events(wiring, widened, now):
                self._on(wiring, event, now)
            if wiring.closed != self._must_stay_closed(wiring):
                wiring.closed = not wiring.closed
                self._to_write.add(port_id)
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

    def pending_ranked(self, wiring: Wiring) -> list[str]:
        """Audit groups hold nothing up."""
        groups = self._groups
        enforcing = (it for it in wiring.ranked if groups.ranks[it].enforces)
        return [it for it in enforcing if not (groups.is_whole(it) or it in groups.broken)]

    def order(self, wiring: Wiring, direction: Direction) -> Order:
        if wiring.closed:
            return order.CLOSED
        groups = self._groups
        return order.of(self._remotes(wiring.listed, direction), groups.ranks, groups.broken)

    def deadlines(self) -> Iterable[float]:
        return (self._deadline(self.wired[port_id]) for port_id in self.waiting)

    def looked_up(self, wiring: Wiring, direction: Direction) -> list[str]:
        """The port's plain groups that fit within the switch's lookups."""
        remotes = self._remotes(wiring.groups | wiring.old_groups, direction)
        providers = set(filter(self._groups.is_provider, remotes))
        return order.plain_after(self.order(wiring, direction), remotes, providers)

    def _remotes(self, group_ids: Iterable[str], direction: Direction) -> dict[str, int]:
        return {it: len(self._groups.remotes(it, direction)) for it in group_ids}

    def _first_state(self, port: Port) -> State:
        inheritance = self._inheritance
        closed = ranking.port_flow(Direction.EGRESS, port.ofport, (), denies_rest=True)
        if inheritance.had_port(port.owner_flow) and closed not in inheritance.ranked_flows(
            port.id
        ):
            unchanged = inheritance.had_port_unchanged(port.owner_flow)
            return State.INHERITED if unchanged else State.OUTDATED
        if inheritance.is_filtered_by_stock(port.stock_keys):
            return State.STOCK
        is_new = not (port.migrating_in or inheritance.ofports_of(port.id))
        return State.BOOTING if is_new else State.WAITING

    def _deadline(self, wiring: Wiring) -> float:
        return wiring.since + self._timeouts.get(wiring.state, math.inf)

    def _must_stay_closed(self, wiring: Wiring) -> bool:
        if self._scopes is None:
            # It cannot be wired again with the denies that it had.
            had_denies = wiring.closed or self._inheritance.ranked_flows(wiring.port.id)
            return bool(had_denies) or wiring.state not in states.RUNNING
        if wiring.state in states.RUNNING:
            return False
        enforcing = any(self._groups.ranks[it].enforces for it in wiring.ranked)
        lacks_servers = enforcing and not self._groups.has_servers(wiring.port.network_id)
        return lacks_servers or bool(self.pending_ranked(wiring))

    def _events(self, wiring: Wiring, widened: set[str], now: float) -> Iterable[Event]:
        pending, is_provider = self.pending(wiring), self._groups.is_provider
        may_open = self._scopes is not None and not self._must_stay_closed(wiring)
        if may_open and not pending:
            yield Event.WHOLE
            return
        yield Event.INCOMPLETE
        if now >= self._deadline(wiring):
            yield Event.TIMEOUT
        if any(self._has_left(wiring, group_id) for group_id in widened):
            yield Event.OLD_GROUP_WIDENED
        if wiring.state is State.STOCK:
            if not self._inheritance.stock_keys:
                yield Event.OLD_FLOWS_USELESS
        elif may_open and all(map(self._inheritance.has_group, pending)):
            yield Event.REPLACEABLE
        if (
            may_open
            and any(map(is_provider, wiring.groups))
            and all(is_provider(group) is False for group in pending)
        ):
            yield Event.PROVIDERS_IN

    def _has_left(self, wiring: Wiring, group_id: str) -> bool:
        """But its flows still look the group up."""
        if wiring.state is not State.OUTDATED:
            return group_id in wiring.old_groups
        is_its_own = group_id in wiring.groups or group_id in wiring.ranked
        return not is_its_own and self._inheritance.looks_up(wiring.port.ofport, group_id)

    def _on(self, wiring: Wiring, event: Event, now: float) -> None:
        state = states.after(wiring.state, event)
        if state is not wiring.state:
            wiring.state, wiring.since, wiring.old_groups = state, now, frozenset()
            self._to_write.add(wiring.port.id)

    def _regroup(self, wiring: Wiring, now: float) -> None:
        port, installed = wiring.port, self._groups.installed
        groups: frozenset[str] = frozenset()
        if port.groups is not None:
            groups = self.with_scoped(port.target, port.groups)
        wiring.ranked = self.ranked_for(port.target)
        ranks = self._groups.ranks
        left = frozenset(it for it in wiring.groups - groups if it in installed and it not in ranks)
        if left and any(group not in installed for group in groups - wiring.groups):
            self._on(wiring, Event.SWAPPED, now)
            if wiring.state is State.HANDOVER:
                wiring.old_groups |= left
        wiring.groups, wiring.old_groups = groups, wiring.old_groups.difference(groups, ranks)
        self._to_write.add(port.id)

    def _write(self, wiring: Wiring) -> None:
        port = wiring.port
        # By its flows, since a group may have been a plain one until now.
        before = [it for it in wiring.ranked if layout.looks_up(wiring.dispatch, it)]
        wiring.listed = () if wiring.closed else order.in_force(wiring.ranked, before, self._groups)
        plumbing = port.ranked_flows if wiring.ranked or wiring.closed else port.flows
        if wiring.plumbing != plumbing:
            for ofport in (port.ofport, *self._inheritance.ofports_of(port.id)):
                self._inheritance.release_port(ofport)
            self._ledger.replace(wiring.plumbing, plumbing)
            wiring.plumbing = plumbing
            self._flood_lists.add(port.ofport, port.vlan, port.is_filtered)
        try:
            dispatch = self._dispatch(wiring)
            self._problems.clear(port.id)
        except Exception as error:
            # Without a flow in the port tables, no rule allows it anything.
            closing = (ranking.port_flow(way, port.ofport, (), True) for way in Direction)
            sealed = sealing.port_flows(port.place, port.addresses, (), True, port.migrating_in)
            dispatch = (*closing, *sealed) if wiring.ranked else ()
            text = f"Port {port.id} is closed after an unexpected error: {error!r}"
            cause = "An unexpected error on the host has closed a port"
            self._problems.note(port.id, Problem(text, wiring.groups, cause), error)
        self._ledger.replace(wiring.dispatch, dispatch)
        wiring.dispatch = dispatch

    def _dispatch(self, wiring: Wiring) -> tuple[Flow, ...]:
        port = wiring.port
        denied = order.of_frames_without_ip(self.order(wiring, Direction.INGRESS), self._ledger)
        flows = [wiring.owner_flow, *flooding.copy_flows(port.ofport, port.is_filtered, *denied)]
        listed = [(it, self._groups.ranks[it]) for it in wiring.listed]
        flows += sealing.port_flows(
            port.place, port.addresses, listed, wiring.closed, port.migrating_in
        )
        for direction in Direction:
            fitting, ranked = self.looked_up(wiring, direction), self.order(wiring, direction)
            is_ranked = bool(wiring.ranked or wiring.closed)
            if is_ranked:
                flows.append(
                    ranking.port_flow(direction, port.ofport, ranked.steps, ranked.denies_rest)
                )
            if port.groups is not None:
                stateless = set(filter(self._groups.is_stateless, fitting))
                flows += connections.dispatch(
                    direction, port.ofport, fitting, stateless, wiring.old_groups
                )
            elif is_ranked:
                flows += open_ports.dispatch(direction, port.ofport)
            if left_out := [*ranked.past_limit, *sorted(wiring.groups.difference(fitting))]:
                need = f"needs more than {limits.MAX_LOOKUPS_PER_PORT} lookups for {direction}"
                effect = "drop all that reaches them" if ranked.denies_rest else "allow it nothing"
                text = f"Port {port.id} {need}: these groups {effect}: {', '.join(left_out)}"
                self._problems.note((port.id, direction), Problem(text, left_out, f"A port {need}"))
            else:
                self._problems.clear((port.id, direction))
        return tuple(flows)
