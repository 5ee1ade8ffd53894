"""The ports of this host: their flows, and when each may be reported as up."""

import collections
import dataclasses
import functools
import hashlib
import math
from collections.abc import Collection, Iterator

from networking_fastsg.model import limits
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.scopes import Scopes
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline.groups import Groups
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.problems import Problems

# Seconds for which a port keeps its old groups while its new ones are on their way, so that
# traffic which both allow goes on. After that it is left with the groups that are here.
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

    @functools.cached_property
    def owner_flow(self) -> Flow:
        content = repr((self.plumbing, self.groups and sorted(self.groups))).encode()
        fingerprint = int.from_bytes(hashlib.blake2b(content, digest_size=4).digest())
        return layout.owner_flow(self.id, self.ofport, self.vlan, fingerprint)


@dataclasses.dataclass
class Wiring:
    port: Port
    since: float
    may_go_early: bool
    # Until then, or until its groups are here, the flows that the port inherited stay as they are.
    untouched_until: float
    left_to_stock: bool = False
    # Its own groups, and those that apply to it by their scope.
    groups: frozenset[str] = frozenset()
    old_groups: frozenset[str] = frozenset()
    old_groups_until: float = math.inf
    plumbing: tuple[Flow, ...] = ()
    dispatch: tuple[Flow, ...] = ()
    pending_since: float = math.inf
    admitted: bool = False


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
        self._tenant_wait = tenant_wait
        # None until the server has said which groups apply by their scope.
        self._scopes: Scopes | None = None
        self.wired: dict[str, Wiring] = {}
        # The ports of which some group is not in the switch yet.
        self.waiting: dict[str, Wiring] = {}
        self._by_ofport: dict[int, str] = {}
        self._by_group: dict[str, set[str]] = collections.defaultdict(set)

    @property
    def group_ids(self) -> Collection[str]:
        return self._by_group.keys()

    @property
    def left_to_stock(self) -> bool:
        return any(wiring.left_to_stock for wiring in self.waiting.values())

    def wire(self, port: Port, now: float) -> None:
        # Neutron adds ports before it removes others, so an ofport may still have its old owner.
        if (owner := self._by_ofport.get(port.ofport, port.id)) != port.id:
            self.unwire(owner)
        wiring = self.wired.get(port.id)
        if wiring is None or wiring.port.ofport != port.ofport:
            fresh = self._new_wiring(port, now)
            if wiring:
                self.unwire(port.id)
            wiring = self.wired[port.id] = fresh
            self._by_ofport[port.ofport] = port.id
        elif wiring.port.vlan != port.vlan:
            wiring.untouched_until = now
        elif wiring.port != port:
            wiring.untouched_until = min(wiring.untouched_until, now + HANDOVER)
        wiring.port = port
        self._regroup(wiring, now)

    def set_scopes(self, scopes: Scopes, now: float) -> None:
        self._scopes = scopes
        for wiring in self.wired.values():
            self._regroup(wiring, now)

    def with_scoped(self, project_id: str, groups: frozenset[str]) -> frozenset[str]:
        return groups.union(self._scopes.groups_for(project_id)) if self._scopes else groups

    def unwire(self, port_id: str) -> None:
        for ofport in self._inheritance.ofports_of(port_id):
            self._inheritance.release_port(ofport)
        wiring = self.wired.pop(port_id, None)
        if wiring is None:
            return
        self.waiting.pop(port_id, None)
        del self._by_ofport[wiring.port.ofport]
        self._set_groups(wiring, frozenset(), frozenset())
        self._ledger.release(wiring.plumbing + wiring.dispatch)
        for direction in Direction:
            self._problems.clear(f"{port_id} {direction}")

    def settle(self, now: float, known_tenant: Collection[str]) -> None:
        """Brings every port's flows in line with the groups that are installed."""
        for group_id in self._groups.take_resized():
            for port_id in self._by_group.get(group_id, ()):
                self.waiting[port_id] = self.wired[port_id]
        for wiring in list(self.waiting.values()):
            pending = self.pending(wiring)
            whole = not pending and (self._scopes is not None or wiring.port.groups is None)
            wiring.pending_since = math.inf if whole else min(wiring.pending_since, now)
            if whole or now >= wiring.old_groups_until:
                self._set_groups(wiring, wiring.groups, frozenset())
                wiring.old_groups_until = math.inf
            if whole or not self._leave_untouched(wiring, now):
                self._write(wiring)
            if whole:
                del self.waiting[wiring.port.id]
            wiring.admitted |= whole or self._may_go_early(wiring, pending, now, known_tenant)

    def pending(self, wiring: Wiring) -> list[str]:
        return [group for group in wiring.groups if group not in self._groups.installed]

    def deadlines(self) -> Iterator[float]:
        for wiring in self.waiting.values():
            yield from (
                wiring.since + self._tenant_wait,
                wiring.untouched_until,
                wiring.old_groups_until,
            )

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

    def _new_wiring(self, port: Port, now: float) -> Wiring:
        if self._inheritance.had_port(port.owner_flow):
            unchanged = self._inheritance.had_port_unchanged(port.owner_flow)
            until = math.inf if unchanged else now + HANDOVER
            return Wiring(port, now, may_go_early=False, untouched_until=until)
        if self._inheritance.is_filtered_by_stock(port.plumbing):
            return Wiring(
                port, now, may_go_early=False, untouched_until=math.inf, left_to_stock=True
            )
        is_new = not self._inheritance.ofports_of(port.id)
        return Wiring(port, now, may_go_early=is_new and not port.migrating_in, untouched_until=now)

    def _leave_untouched(self, wiring: Wiring, now: float) -> bool:
        if wiring.left_to_stock and not self._inheritance.stock_keys:
            return False
        return now < wiring.untouched_until

    def _regroup(self, wiring: Wiring, now: float) -> None:
        port = wiring.port
        groups = (
            frozenset() if port.groups is None else self.with_scoped(port.project_id, port.groups)
        )
        leaving = {
            g for g in (wiring.groups | wiring.old_groups) - groups if g in self._groups.installed
        }
        self._set_groups(wiring, groups, frozenset(leaving))
        if leaving:
            wiring.old_groups_until = min(wiring.old_groups_until, now + HANDOVER)
        self.waiting[port.id] = wiring

    def _may_go_early(
        self, wiring: Wiring, pending: list[str], now: float, known_tenant: Collection[str]
    ) -> bool:
        is_provider = self._groups.is_provider
        return (
            wiring.may_go_early
            and self._scopes is not None
            and now >= wiring.since + self._tenant_wait
            and any(is_provider(group) for group in wiring.groups)
            and all(is_provider(group) is False or group in known_tenant for group in pending)
        )

    def _set_groups(self, wiring: Wiring, groups: frozenset[str], old: frozenset[str]) -> None:
        before, after = wiring.groups | wiring.old_groups, groups | old
        wiring.groups, wiring.old_groups = groups, old
        for group_id in after - before:
            self._by_group[group_id].add(wiring.port.id)
        for group_id in before - after:
            self._by_group[group_id].discard(wiring.port.id)
            if not self._by_group[group_id]:
                del self._by_group[group_id]

    def _write(self, wiring: Wiring) -> None:
        port = wiring.port
        wiring.untouched_until, wiring.left_to_stock = -math.inf, False
        if wiring.plumbing != port.plumbing:
            for ofport in (port.ofport, *self._inheritance.ofports_of(port.id)):
                self._inheritance.release_port(ofport)
            self._ledger.replace(wiring.plumbing, port.plumbing)
            wiring.plumbing = port.plumbing
        dispatch = [port.owner_flow]
        for direction in Direction:
            fitting = self.looked_up(wiring, direction)
            if port.groups is not None:
                dispatch.append(layout.port_flow(direction, port.ofport, fitting))
            if left_out := sorted(wiring.groups.difference(fitting)):
                text = (
                    f"Port {port.id} needs more than {limits.MAX_LOOKUPS_PER_PORT} lookups for "
                    f"{direction}: these groups allow it nothing: {', '.join(left_out)}"
                )
                self._problems.note(f"{port.id} {direction}", text, left_out)
            else:
                self._problems.clear(f"{port.id} {direction}")
        self._ledger.replace(wiring.dispatch, dispatch)
        wiring.dispatch = tuple(dispatch)
