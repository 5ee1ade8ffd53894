"""Keeps the ports of this host, and takes each through its states as its groups arrive."""

import collections
import dataclasses
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Set

from networking_fastsg.model.rules import Direction
from networking_fastsg.model.scope_views import CLOUD, Scopes, group_label, labels_of
from networking_fastsg.model.scopes import Target
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.flood_lists import FloodLists
from networking_fastsg.pipeline.flow_state.inherited import InheritedFlows
from networking_fastsg.pipeline.flows import priorities
from networking_fastsg.pipeline.gate.quarantine import sealing
from networking_fastsg.pipeline.groups.activation import Groups
from networking_fastsg.pipeline.ordering import lookups
from networking_fastsg.pipeline.ordering.holds import Holds, Reach
from networking_fastsg.pipeline.ordering.lookups import Lookups, Progress
from networking_fastsg.pipeline.ports import dispatch, states
from networking_fastsg.pipeline.ports.index import PortIndex
from networking_fastsg.pipeline.ports.port import Port, Wiring
from networking_fastsg.pipeline.ports.states import Event, State
from networking_fastsg.pipeline.problems import Problem, Problems

# A port may keep what it had for this many seconds while its new groups are on their way.
HANDOVER = 5.0


class Ports:
    def __init__(
        self,
        desired: DesiredFlows,
        groups: Groups,
        inherited_flows: InheritedFlows,
        flood_lists: FloodLists,
        problems: Problems,
        tenant_wait: float,
    ) -> None:
        self._desired = desired
        self._groups = groups
        self._inherited_flows = inherited_flows
        self._flood_lists = flood_lists
        self._problems = problems
        self._timeouts = {
            State.BOOTING: tenant_wait,
            State.OUTDATED: HANDOVER,
            State.HANDOVER: HANDOVER,
        }
        # This is None until the server has said which groups apply by their scope.
        self.scopes: Scopes | None = None
        self.wired: dict[str, Wiring] = {}
        # These ports wait for a group that is not in the switch yet. Each has the time since when.
        self.waiting: dict[str, float] = {}
        # The flows of these ports do not look up exactly the groups that apply to them.
        self.behind: set[str] = set()
        self._to_write: set[str] = set()
        # These ports have changed groups since the last `settle`. Each has the groups that are new
        # to it.
        self._joined: dict[str, frozenset[str]] = {}
        self._by_ofport: dict[int, str] = {}
        self._by_label = PortIndex[str]()
        # These two have each port under its project too.
        self._by_lookups = PortIndex[tuple[Lookups, str]]()
        self._by_dhcp_network = PortIndex[tuple[str, str]]()

    @property
    def ofports(self) -> Set[int]:
        return self._by_ofport.keys()

    @property
    def labels(self) -> Set[str]:
        return self._by_label.by_key.keys()

    @property
    def lacks_scopes(self) -> bool:
        """True if a port that passes packets may have a deny of which the host has not heard."""
        wirings = map(self.wired.__getitem__, self._to_write.union(self.waiting))
        running = (it for it in wirings if it.state in states.RUNNING and not it.closed)
        return self.scopes is None or not all(it.knows_scopes for it in running)

    def at(self, ofport: int) -> Wiring | None:
        return self.wired.get(self._by_ofport.get(ofport, ""))

    def with_group(self, group_id: str) -> list[Wiring]:
        using = (it for it in self._by_lookups.by_key if group_id in it[0].groups)
        return [self.wired[port_id] for port_id in self._by_lookups.under(using)]

    def is_any(self, *among: State) -> bool:
        """True if a port that waits is in one of these states."""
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
            if state in states.UNTOUCHED:
                wiring.in_force = self._inherited_flows.lookups(port.ofport)
                if port.ofport in self._inherited_flows.filtered_ofports:
                    wiring.port = dataclasses.replace(port, groups=port.groups or frozenset())
        elif wiring.port.vlan != port.vlan:
            self._on(wiring, Event.OLD_FLOWS_USELESS, now)
        elif wiring.port != port:
            self._on(wiring, Event.CHANGED, now)
        wiring.unfiltered = None
        if wiring.port.is_filtered and not port.is_filtered and wiring.port.place == port.place:
            wiring.unfiltered, port = port, dataclasses.replace(wiring.port, groups=frozenset())
        wiring.port = port
        self._regroup(wiring)

    def unwire(self, port_id: str) -> None:
        for ofport in self._inherited_flows.ofports_of(port_id):
            self._inherited_flows.release_port(ofport)
        wiring = self.wired.pop(port_id, None)
        if wiring is None:
            return
        self.waiting.pop(port_id, None)
        self.behind.discard(port_id)
        self._to_write.discard(port_id)
        del self._by_ofport[wiring.port.ofport]
        for index in (self._by_label, self._by_lookups, self._by_dhcp_network):
            index.put(port_id, ())
        self._desired.release(wiring.base_flows + wiring.dispatch)
        self._flood_lists.remove(wiring.port.ofport)
        for subject in (port_id, *((port_id, direction) for direction in Direction)):
            self._problems.clear(subject)

    def set_scopes(self, scopes: Scopes) -> None:
        labels = scopes.changed_since(self.scopes) if self.scopes else {CLOUD}
        earlier, self.scopes, self._groups.ranks = self._groups.ranks, scopes, scopes.ranks
        for port_id in (
            self.wired if CLOUD in labels else self._by_label.under(labels) | self.behind
        ):
            self._regroup(self.wired[port_id])
        if self.lacks_scopes:
            self._groups.ranks = {**earlier, **scopes.ranks}

    def wanted(self, target: Target, own: frozenset[str] | None) -> Lookups:
        """A ranked group is never a plain one, even if the port has somehow come to be in it."""
        if (scopes := self.scopes) is None:
            return Lookups((), own or frozenset())
        steps = tuple((it, scopes.ranks[it]) for it in scopes.ranked_for(target))
        if own is None:
            return Lookups(steps)
        return Lookups(steps, own.union(scopes.plain_for(target)).difference(scopes.ranks))

    def users(self) -> dict[Lookups, set[Hashable]]:
        """Returns all that ports look up or will look up, each with those ports' projects."""
        users: dict[Lookups, set[Hashable]] = collections.defaultdict(set)
        for wanted, project in self._by_lookups.by_key:
            users[wanted].add(project)
        for wiring in map(self.wired.__getitem__, self.behind | self._to_write):
            if wiring.state not in states.UNTOUCHED or wiring.knows_scopes:
                users[self.current_lookups(wiring)].add(wiring.port.project_id)
        return users

    def networks(self) -> dict[str, set[str]]:
        """Returns the projects whose ports look up each network's DHCP servers."""
        networks = collections.defaultdict(set)
        for network_id, project in self._by_dhcp_network.by_key:
            networks[network_id].add(project)
        return networks

    def stale_lookups(self) -> Iterator[Reach]:
        """Yields the groups that a port's flows look up though it has left them, or may have."""
        for ofport in self._inherited_flows.ofports - self._by_ofport.keys():
            yield Reach(frozenset(self._inherited_flows.lookups(ofport).groups))
        for port_id in self.behind | self._to_write:
            if reach := self._stale_lookups(self.wired[port_id]):
                yield reach

    def misordered(self) -> Iterator[Reach]:
        for wiring in map(self.wired.__getitem__, self.behind):
            if wiring.is_misordered:
                yield Reach(users=frozenset([wiring.port.project_id]), blocks=True)

    def end_handovers(self, waiting: Collection[Reach], now: float, narrows: bool = False) -> bool:
        """Ends each handover that holds up a narrowing or another project.

        True if there was one.
        """
        has_ended = False
        for wiring in map(self.wired.__getitem__, self.behind):
            if reach := self._stale_lookups(wiring):
                holds, state = Holds().plus([reach]), wiring.state
                if any((narrows or it.users - reach.users) and holds.stops(it) for it in waiting):
                    self._on(wiring, Event.OTHERS_WAIT, now)
                    has_ended |= wiring.state is not state
        return has_ended

    @property
    def lags_ranks(self) -> bool:
        """True if some port does not yet have all that the published ranks give it."""

        def lags(wiring: Wiring) -> bool:
            if wiring.state in states.UNTOUCHED or not (self.scopes and wiring.knows_scopes):
                return True
            if not self.scopes.listing(wiring.port.target).isdisjoint(self.pending(wiring)):
                return True
            return wiring.in_force.steps != wiring.wanted.steps and not wiring.closed

        return any(lags(self.wired[it]) for it in self._to_write.union(self.waiting, self.behind))

    def settle(self, holds: Holds, now: float) -> bool:
        """Brings every port's state and flows in line with its groups, as far as the holds let it.

        True if a port has stopped looking up a group, or has changed the order of its groups.
        """
        if changed := self._groups.take_changed():
            using = (it for it in self._by_lookups.by_key if not changed.isdisjoint(it[0].groups))
            self._to_write |= self._by_lookups.under(using)
            self._to_write.update(it for it in self.behind if changed & self.wired[it].old_groups)
        has_narrowed = False
        for port_id in self._to_write.union(self.waiting, self.behind):
            wiring = self.wired[port_id]
            before, state = self.current_lookups(wiring), wiring.state
            self._settle(wiring, holds, now)
            after = self.current_lookups(wiring)
            has_narrowed |= before.steps != after.steps or not before.plain <= after.plain
            has_narrowed |= (state in states.UNTOUCHED) != (wiring.state in states.UNTOUCHED)
        self._to_write.clear()
        self._joined.clear()
        return has_narrowed

    def pending(self, wiring: Wiring) -> list[str]:
        return self._missing(wiring, wiring.in_force)

    def pending_ranked(self, wiring: Wiring) -> list[str]:
        """Returns the ranked groups that the port waits for. A group in audit mode is never one."""
        listed, is_loaded = wiring.in_force.actions, self._groups.is_loaded
        wanted = wiring.wanted.actions
        return [it for it, action in wanted if not (is_loaded(it) and (it, action) in listed)]

    @staticmethod
    def current_lookups(wiring: Wiring) -> Lookups:
        steps, plain = wiring.in_force
        return Lookups(steps, plain | wiring.old_groups) if wiring.old_groups else wiring.in_force

    def deadlines(self) -> Iterable[float]:
        return (self._deadline(self.wired[port_id]) for port_id in self.waiting)

    def _first_state(self, port: Port) -> State:
        inherited_flows = self._inherited_flows
        closed = priorities.port_flow(Direction.EGRESS, port.ofport, (), denies_rest=True)
        if inherited_flows.had_port(port.owner_flow) and closed not in inherited_flows.ranked_flows(
            port.id
        ):
            unchanged = inherited_flows.had_port_unchanged(port.owner_flow)
            return State.INHERITED if unchanged else State.OUTDATED
        if inherited_flows.is_filtered_by_stock(port.stock_keys):
            return State.STOCK
        is_new = not (port.migrating_in or inherited_flows.ofports_of(port.id))
        return State.BOOTING if is_new else State.WAITING

    def _missing(self, wiring: Wiring, listed: Lookups) -> list[str]:
        loaded = {it for it in listed.plain if self._groups.is_loaded(it)}
        return sorted(wiring.groups - loaded)

    def _deadline(self, wiring: Wiring) -> float:
        return wiring.since + self._timeouts.get(wiring.state, math.inf)

    def _stale_lookups(self, wiring: Wiring) -> Reach | None:
        now, project = self.current_lookups(wiring), frozenset([wiring.port.project_id])
        if wiring.state in states.UNTOUCHED and now.actions != wiring.wanted.actions:
            return Reach(frozenset(now.groups), project, blocks=True)
        left = now.plain - wiring.groups
        return Reach(left, project) if left else None

    def _regroup(self, wiring: Wiring) -> None:
        port, before = wiring.port, wiring.groups
        self._take_scopes(wiring)
        self._joined[port.id] = self._joined.get(port.id, frozenset()) | (wiring.groups - before)
        # A group that it is back in has gained nothing meanwhile, and so is in force again.
        if back := wiring.old_groups & wiring.groups:
            wiring.in_force = wiring.in_force._replace(plain=wiring.in_force.plain | back)
        wiring.old_groups = wiring.old_groups.difference(back, self._groups.ranks)
        self._to_write.add(port.id)
        self._by_lookups.put(port.id, [(wiring.wanted, port.project_id)])
        self._index_network(wiring)

    def _take_scopes(self, wiring: Wiring) -> None:
        port, scopes = wiring.port, self.scopes
        labels, own = labels_of(port.target), port.groups or frozenset()
        self._by_label.put(port.id, [*labels, *map(group_label, own)])
        # A running port that is given to a server need not wait: a quarantine lists it as well.
        required = labels[:2] if wiring.knows_scopes and wiring.state in states.RUNNING else labels
        wiring.knows_scopes = scopes is not None and scopes.watched.issuperset(required)
        if scopes and wiring.knows_scopes:
            wiring.wanted = self.wanted(port.target, port.groups)
            wiring.scoped = frozenset(scopes.plain_for(port.target))
        else:
            plain = own | wiring.scoped if port.is_filtered else own
            wiring.wanted = Lookups(wiring.wanted.steps, plain.difference(self._groups.ranks))

    def _index_network(self, wiring: Wiring) -> None:
        # A running port that is closed until the server answers has a lease to keep.
        has_lease = wiring.closed and wiring.state in states.RUNNING
        is_due = wiring.wanted.steps or wiring.in_force.steps or has_lease
        port = wiring.port
        self._by_dhcp_network.put(port.id, [(port.network_id, port.project_id)] if is_due else [])

    def _settle(self, wiring: Wiring, holds: Holds, now: float) -> None:
        port_id, progress = wiring.port.id, self._progress(wiring, holds)
        left = wiring.in_force.plain.difference(wiring.groups, self._groups.ranks)
        joined = self._joined.get(port_id, frozenset()) & wiring.groups
        if left and joined - progress.lookups.plain:
            self._on(wiring, Event.SWAPPED, now)
            wiring.old_groups |= left if wiring.state is State.HANDOVER else frozenset()
        for event in self._events(wiring, progress, holds, now):
            self._on(wiring, event, now)
        if wiring.state not in states.UNTOUCHED:
            self._move_on(wiring, holds)
        if wiring.state is State.UP:
            self.waiting.pop(port_id, None)
        else:
            self.waiting.setdefault(port_id, now)
        is_there = self.current_lookups(wiring) == wiring.wanted and not wiring.unfiltered
        (self.behind.discard if is_there else self.behind.add)(port_id)
        self._index_network(wiring)

    def _move_on(self, wiring: Wiring, holds: Holds) -> None:
        progress = self._progress(wiring, holds)
        closed = self._must_stay_closed(wiring, progress, holds)
        in_force = Lookups() if closed else progress.lookups
        is_same = (closed, in_force) == (wiring.closed, wiring.in_force)
        wiring.closed, wiring.in_force = closed, in_force
        wiring.is_misordered = progress.is_misordered and not closed
        if wiring.unfiltered and (closed or progress.may_gain):
            wiring.port, wiring.unfiltered = wiring.unfiltered, None
            self._regroup(wiring)
            self._move_on(wiring, holds)
        elif not is_same or wiring.port.id in self._to_write:
            self._write(wiring)

    def _progress(self, wiring: Wiring, holds: Holds) -> Progress:
        """Only the groups that the switch has can stay in force: the others would start unseen."""
        steps, plain = wiring.in_force
        groups, has_flows = self._groups, self._inherited_flows.flows_of
        plain = frozenset(it for it in plain if it in groups.installed or has_flows(it))
        now = Lookups(steps, plain)
        own, watched = wiring.port.groups or (), self.scopes.watched if self.scopes else ()

        def is_loaded(group_id: str) -> bool:
            may_be_ranked = group_id in own and group_label(group_id) not in watched
            return groups.is_loaded(group_id) and not may_be_ranked

        return lookups.advance(now, wiring.wanted, holds, is_loaded, bool(wiring.old_groups))

    def _must_stay_closed(self, wiring: Wiring, progress: Progress, holds: Holds) -> bool:
        if not wiring.knows_scopes:
            # A port that had denies cannot be wired again with them until the scopes are known.
            had_denies = wiring.closed or self._inherited_flows.ranked_flows(wiring.port.id)
            return bool(had_denies) or wiring.state not in states.RUNNING
        if wiring.state in states.RUNNING and not wiring.closed:
            return False
        if not (enforcing := wiring.wanted.actions):
            return not progress.may_gain
        is_whole = all(self._groups.is_loaded(it) for it, _ in enforcing)
        has_all = is_whole and progress.may_gain and progress.lookups.actions == enforcing
        return not (has_all and self._groups.has_servers(wiring.port.network_id))

    def _events(
        self, wiring: Wiring, progress: Progress, holds: Holds, now: float
    ) -> Iterable[Event]:
        is_provider = self._groups.is_provider
        pending = self._missing(wiring, progress.lookups)
        may_open = wiring.knows_scopes and not self._must_stay_closed(wiring, progress, holds)
        if may_open and not pending and (wiring.state is not State.STOCK or progress.may_gain):
            yield Event.WHOLE
            return
        yield Event.INCOMPLETE
        if wiring.state in (State.INHERITED, State.OUTDATED) and wiring.knows_scopes:
            if self._stale_lookups(wiring):
                yield Event.CHANGED
            # A deny does not wait for a tenant's groups.
            if wiring.in_force.actions != wiring.wanted.actions:
                yield Event.TIMEOUT
        if now >= self._deadline(wiring):
            yield Event.TIMEOUT
        if wiring.state is State.STOCK:
            if not self._inherited_flows.stock_keys:
                yield Event.OLD_FLOWS_USELESS
        elif may_open and all(
            it in progress.lookups.plain and self._inherited_flows.flows_of(it) for it in pending
        ):
            yield Event.REPLACEABLE
        if (
            may_open
            and any(map(is_provider, wiring.groups))
            and all(is_provider(group) is False for group in pending)
        ):
            yield Event.PROVIDERS_IN

    def _on(self, wiring: Wiring, event: Event, now: float) -> None:
        state = states.after(wiring.state, event)
        if state is not wiring.state:
            wiring.state, wiring.since, wiring.old_groups = state, now, frozenset()
            self._to_write.add(wiring.port.id)

    def _write(self, wiring: Wiring) -> None:
        port = wiring.port
        base_flows = port.ranked_flows if wiring.has_steps else port.flows
        if wiring.base_flows != base_flows:
            for ofport in (port.ofport, *self._inherited_flows.ofports_of(port.id)):
                self._inherited_flows.release_port(ofport)
            self._desired.replace(wiring.base_flows, base_flows)
            wiring.base_flows = base_flows
            self._flood_lists.add(port.ofport, port.vlan, port.is_filtered)
        try:
            flows = dispatch.flows(wiring, self._groups, self._desired, self._problems)
            self._problems.clear(port.id)
        except Exception as error:
            # Without a flow in the port tables, no rule allows it anything.
            closing = (priorities.port_flow(way, port.ofport, (), True) for way in Direction)
            sealed = sealing.port_flows(port.place, port.addresses, (), True, port.migrating_in)
            flows = (*closing, *sealed) if wiring.has_steps else ()
            text = f"Port {port.id} is closed after an unexpected error: {error!r}"
            cause = "An unexpected error on the host has closed a port"
            self._problems.note(port.id, Problem(text, wiring.groups, cause), error)
        self._desired.replace(wiring.dispatch, flows)
        wiring.dispatch = flows
