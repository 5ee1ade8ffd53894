"""Orders the flows that a switch lacks after it has fallen behind.

The order is that of `ordering.holds`, worked out from the flows alone: from those that the switch
has and from those that it should have, since a set may have another role in each.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from networking_fastsg.model.effects import Effect, Role, effect_of
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flow_state import read_back
from networking_fastsg.pipeline.flow_state.confirmed import ConfirmedFlows, Entries, Unit
from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.tables import OWNER_TABLE, RANKED_GROUP_TABLES
from networking_fastsg.pipeline.ordering import lookups
from networking_fastsg.pipeline.ordering.holds import Holds, Reach

# The switch must take the flows of an atom together or not at all.
Atom = list[bytes]


class Change(NamedTuple):
    """Holds all that has yet to be written of one port, group or set."""

    unit: Unit
    keys: Collection[bytes]
    effect: Effect
    # For a port, this has the groups that it is to look up.
    reach: Reach
    # For a port, this has the groups that it looks up in the switch now.
    stale: Reach | None = None


class CatchUp:
    """Is valid for one moment. `shared` has the keys of the flows that every port relies on."""

    def __init__(
        self, confirmed: ConfirmedFlows, ofports: Iterable[int], shared: Collection[bytes]
    ) -> None:
        self._confirmed = confirmed
        self._old, self._new = confirmed.get, confirmed.desired.flows.get
        units = confirmed.units
        self._shared = [key for key in shared if key in confirmed]
        ofports = {*ofports, *(unit for unit in units if isinstance(unit, int))}
        self._reaches = [read_back.reaches(it, ofports) for it in (self._old, self._new)]
        own = set(self._shared)
        rest = ((unit, keys.keys() - own if own else keys) for unit, keys in units.items())
        self.changes = [self._change(unit, keys) for unit, keys in rest if keys]

    def holds(self) -> tuple[Holds, list[Reach]]:
        """Returns the narrowings that are due, for sets and groups and for single ports."""
        due = [it for it in self.changes if Effect.NARROWS in it.effect]
        return self._holds(due, bool(self._shared))

    def next_bundle(self) -> list[Atom]:
        """Returns the next flows to write, ordered so that it is safe to stop anywhere."""
        bundle, left, room, skipped = [], [], SLICE, self._confirmed.paused
        has_shared = any(key not in skipped for key in self._shared)
        bundle += [self._shared] if has_shared else []
        lacks_shared = bool(self._shared) and not has_shared
        for change in self._with(Effect.NARROWS):
            atoms = _atoms(change, skipped, room)
            bundle += atoms
            room -= len(atoms) if isinstance(change.unit, Entries) else 0
            left += [change] if sum(map(len, atoms)) < len(change.keys) else []
        holds = self._holds(left, lacks_shared)
        for together in _interdependent(self._with(Effect.BOTH)):
            keys = [key for change in together for key in change.keys]
            if all(key in skipped for key in keys) or any(_is_held(it, *holds) for it in together):
                left += together
            else:
                bundle.append(keys)
        holds, room = self._holds(left, lacks_shared), SLICE
        for change in self._with(Effect.WIDENS, Effect.NONE):
            if not (change.effect and _is_held(change, *holds)):
                atoms = _atoms(change, skipped, room)
                bundle += atoms
                room -= len(atoms) if isinstance(change.unit, Entries) else 0
        return bundle

    def without_gains(self, bundle: list[Atom]) -> list[Atom]:
        """Leaves out the new flows that only widen, which is what a full table has no room for."""
        gains = {key for it in self._with(Effect.WIDENS, Effect.NONE) for key in it.keys}
        return [it for it in bundle if it[0] not in gains or not any(map(self._new, it))]

    def lacks_for_port(self, ofport: int) -> bool:
        """True if the switch lacks a flow that the port needs.

        A refused flow that only allows is none.
        """
        groups = self._looked_up(self._new, ofport)
        for change in self.changes:
            if isinstance(change.unit, int):
                if change.unit == ofport:
                    return True
            elif not groups.isdisjoint(change.reach.groups):
                is_refused = self._confirmed.refused.issuperset(change.keys)
                is_optional = isinstance(change.unit, Entries) and change.effect is Effect.WIDENS
                if not (is_refused and is_optional):
                    return True
        return bool(self._shared)

    def _with(self, *effects: Effect) -> list[Change]:
        """Returns such changes in order.

        Groups go before the ports that name them, and large sets last.
        """

        def order(change: Change) -> tuple[bool, bool, int]:
            is_entries = isinstance(change.unit, Entries)
            is_large = is_entries and len(change.keys) > SLICE
            return is_large, isinstance(change.unit, int), len(change.keys)

        return sorted((it for it in self.changes if it.effect in effects), key=order)

    def _holds(self, due: list[Change], lacks_shared: bool) -> tuple[Holds, list[Reach]]:
        holds = Holds(everything=lacks_shared or not self._confirmed.is_compared)
        of_sets = (it.reach for it in due if it.stale is None)
        return holds.plus(of_sets), [it.stale for it in due if it.stale]

    def _change(self, unit: Unit, keys: Collection[bytes]) -> Change:
        match unit:
            case Entries(owner, are_added):
                reach = self._reach(read_back.user_of(owner))
                return Change(unit, keys, effect_of(reach.role, are_added), reach)
            case str():
                reach = self._reach(unit)
                return Change(unit, keys, self._effect_on_group(unit, keys, reach.role), reach)
            case int():
                new, old = (Reach(self._looked_up(it, unit)) for it in (self._new, self._old))
                return Change(unit, keys, self._effect_on_port(unit, keys), new, old)
        return Change(unit, keys, Effect.NONE, Reach())

    def _reach(self, user: str | read_back.Remote) -> Reach:
        return Reach.union(it[user] for it in self._reaches if user in it)

    def _looked_up(self, flows: read_back.Flows, ofport: int) -> frozenset[str]:
        ways = [read_back.port(flows, ofport, way) for way in Direction]
        return frozenset(it for way in ways if not way.is_closed for it in way.lookups.groups)

    def _effect_on_group(self, group_id: str, keys: Collection[bytes], role: Role) -> Effect:
        """Like an entry, each flow and each set that a group gains makes it match more."""
        old, new = (read_back.remotes(it, group_id) for it in (self._old, self._new))
        effect = Effect.NONE
        if new - old or any(self._old(key) is None for key in keys):
            effect |= effect_of(role, is_added=True)
        if old - new or any(self._new(key) is None for key in keys):
            effect |= effect_of(role, is_added=False)
        # What stands in for a rule that cannot be enforced drops packets, whatever the role.
        is_extra = (of.table_of(key) in RANKED_GROUP_TABLES for key in keys)
        was_there = self._old(group_lookup.group_key(Direction.EGRESS, group_id)) is not None
        return Effect.BOTH if role and was_there and any(is_extra) else effect

    def _effect_on_port(self, ofport: int, keys: Collection[bytes]) -> Effect:
        effect = Effect.NONE
        owners = [key for key in keys if of.table_of(key) == OWNER_TABLE]
        had_flows, has_flows = (not owners or any(map(it, owners)) for it in (self._old, self._new))
        for direction in Direction:
            old, new = (read_back.port(it, ofport, direction) for it in (self._old, self._new))
            was_closed, is_closed = old.is_closed or not had_flows, new.is_closed or not has_flows
            if not is_closed and (was_closed or not _allows_no_more(new, old)):
                effect |= Effect.WIDENS
            if not was_closed and (is_closed or not _allows_no_more(old, new)):
                effect |= Effect.NARROWS
        return effect


def _allows_no_more(new: read_back.PortFlows, old: read_back.PortFlows) -> bool:
    is_alike = new.stateless == old.stateless & new.lookups.plain
    is_alike &= new.denies_rest >= old.denies_rest
    return is_alike and lookups.allows_no_more(new.lookups, old.lookups)


def _atoms(change: Change, skipped: Collection[bytes], room: int) -> list[Atom]:
    due = (key for key in change.keys if key not in skipped)
    if isinstance(change.unit, Entries):
        return [[key] for key in itertools.islice(due, room)]
    return [list(change.keys)] if any(due) else []


def _is_held(change: Change, holds: Holds, of_ports: list[Reach]) -> bool:
    if change.stale is None:
        return holds.stops(change.reach) or any(it.groups & change.reach.groups for it in of_ports)
    return holds.stops(change.reach)


def _interdependent(changes: list[Change]) -> Iterator[list[Change]]:
    """Changes that both narrow and widen wait for each other, and so have to go together."""
    ports = [it for it in changes if it.stale is not None]
    others = [it for it in changes if it.stale is None]
    while others:
        together = [others.pop()]
        for member in together:
            if member.stale is None:
                holds = Holds().plus([member.reach])
                joining = [it for it in others if holds.stops(it.reach)]
                joining += [it for it in ports if member.reach.groups & _all_groups(it)]
            else:
                joining = [it for it in others if it.reach.groups & _all_groups(member)]
            units = {it.unit for it in joining}
            ports, others = ([it for it in its if it.unit not in units] for its in (ports, others))
            together += joining
        yield together
    yield from ([it] for it in ports)


def _all_groups(port: Change) -> frozenset[str]:
    return port.reach.groups | (port.stale or port.reach).groups
