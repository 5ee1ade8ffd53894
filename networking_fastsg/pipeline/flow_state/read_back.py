"""Reads from flows whose they are and what they look up, where nothing else remembers that."""

import collections
import functools
import re
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup, priorities
from networking_fastsg.pipeline.flows.registers import GROUP_XXREG, PORT_REG, REMOTE_XXREG
from networking_fastsg.pipeline.flows.tables import GROUP_TABLES, RANKED_GROUP_TABLES, TABLES
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ordering.holds import Reach
from networking_fastsg.pipeline.ordering.lookups import Lookups, Steps

# Such a function gives the instructions of the flow that has a key, if there is one.
Flows = Callable[[bytes], bytes | None]

_NOBODY = bytes(16)
_LOAD_PORT_REG = of.load(PORT_REG, 0)[:-8]
_GROUPS_OWN_TABLES = GROUP_TABLES | RANKED_GROUP_TABLES
_MEMBER_TABLES = {tables.member: way for way, tables in TABLES.items()}


def _setting(xxreg: int) -> bytes:
    return re.escape(of.set_field(of.XXREG[xxreg], _NOBODY)[:-16]) + b"(.{16})"


_GROUP = re.compile(_setting(GROUP_XXREG), re.DOTALL)
_REMOTE = re.compile(_setting(REMOTE_XXREG), re.DOTALL)
_STEP = re.compile(
    b"(%b)%b" % (b"|".join(map(re.escape, priorities.RANKS_BY_ACTION)), _GROUP.pattern), re.DOTALL
)


class PortFlows(NamedTuple):
    """Says what a port's flows do in one direction."""

    lookups: Lookups
    stateless: frozenset[str]
    denies_rest: bool

    @property
    def is_closed(self) -> bool:
        return self.denies_rest and not self.lookups.steps


class Remote(NamedTuple):
    """A set's member flows for one direction."""

    id: str
    direction: Direction


def owner_of(flow: Flow) -> int | str | None:
    """Returns the ofport or the group that a flow is for.

    For rule and member flows, see `user_of`.
    """
    if of.table_of(flow.key) in _GROUPS_OWN_TABLES:
        value = group_register(flow.key)
        return _id_in(value) if any(value) else None
    return _target_ofport(flow.instructions) or matched_ofport(flow.key) or None


@functools.lru_cache(maxsize=1024)
def user_of(grant_owner: bytes) -> str | Remote:
    """Returns the group or the set that a `group_lookup.grant_owner` stands for."""
    if direction := _MEMBER_TABLES.get(of.table_of(grant_owner)):
        value = of.xxreg_value(of.exact_values(grant_owner), REMOTE_XXREG)
        return Remote(_id_in(value), direction)
    return _id_in(group_register(grant_owner))


def group_register(key: bytes) -> bytes:
    return of.xxreg_value(of.exact_values(key), GROUP_XXREG)


def matched_ofport(key: bytes) -> int:
    values = of.exact_values(key)
    return int.from_bytes(values.get(PORT_REG.header) or values.get(of.IN_PORT.header, b""))


def port(flows: Flows, ofport: int, direction: Direction) -> PortFlows:
    return _port(*(flows(key) or b"" for key in _port_keys(ofport, direction)))


def remotes(flows: Flows, group_id: str) -> set[Remote]:
    return {
        Remote(_id_in(value), direction)
        for direction, key in _group_keys(group_id)
        for value in _REMOTE.findall(flows(key) or b"")
        if any(value)
    }


def reaches(flows: Flows, ofports: Iterable[int]) -> dict[str | Remote, Reach]:
    """Returns the reach of every group that these ports look up, and of those groups' sets."""
    users: dict[Lookups, set[Hashable]] = collections.defaultdict(set)
    for ofport in ofports:
        for direction in Direction:
            users[port(flows, ofport, direction).lookups].add(ofport)
    groups = reaches_of_groups(users)
    by_remote = collections.defaultdict(list)
    for group_id, reach in groups.items():
        for remote in remotes(flows, group_id):
            by_remote[remote].append(reach)
    found: dict[str | Remote, Reach] = {it: Reach.union(its) for it, its in by_remote.items()}
    found.update(groups.items())
    return found


def reaches_of_groups(users: Mapping[Lookups, Iterable[Hashable]]) -> dict[str, Reach]:
    uses = collections.defaultdict(list)
    for lookups, its in users.items():
        shared = frozenset(its)
        for group_id, role, blocks in lookups.roles():
            uses[group_id].append(Reach(frozenset([group_id]), shared, role, blocks))
    return {it: its[0] if len(its) == 1 else Reach.union(its) for it, its in uses.items()}


@functools.lru_cache(maxsize=4096)
def _port_keys(ofport: int, direction: Direction) -> tuple[bytes, ...]:
    plain = (group_lookup.port_flow(direction, ofport, (), stateless=it) for it in (False, True))
    return priorities.port_flow(direction, ofport, ()).key, *(flow.key for flow in plain)


@functools.lru_cache(maxsize=4096)
def _group_keys(group_id: str) -> list[tuple[Direction, bytes]]:
    return [(way, group_lookup.group_key(way, group_id)) for way in Direction]


@functools.lru_cache(maxsize=1024)
def _port(ranked: bytes, stateful: bytes, stateless: bytes) -> PortFlows:
    found = _STEP.findall(ranked)
    steps: Steps = tuple(
        (_id_in(value), priorities.RANKS_BY_ACTION[action]) for action, value in found if any(value)
    )
    tracked, untracked = (
        frozenset(map(_id_in, _GROUP.findall(it))) for it in (stateful, stateless)
    )
    return PortFlows(Lookups(steps, tracked | untracked), untracked, len(steps) < len(found))


def _id_in(register: bytes) -> str:
    return str(uuid.UUID(bytes=register))


def _target_ofport(instructions: bytes) -> int | None:
    """Flows that match a port's MAC name the port only in their first action."""
    first = of.actions_of(instructions)[:24]
    return int.from_bytes(first[-8:]) if first.startswith(_LOAD_PORT_REG) else None
