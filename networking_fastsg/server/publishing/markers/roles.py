"""Works out what the entries of each set do to packets, and so what a waiting marker may do.

A set has the roles that it has on the hosts now, and those that it will have once all is published.
So both the published ranks and rules count, and the stored ones.
"""

import collections
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.effects import Effect, Role, effect_of, role_of
from networking_fastsg.model.ids import folded
from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import remote_of
from networking_fastsg.model.scopes import SCOPE_SETS, ranks_in
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import groups, scopes
from networking_fastsg.server.db.sets import entries, markers
from networking_fastsg.server.entries import sources
from networking_fastsg.server.entries.sources import ADDRESS

Condition = sa.ColumnElement[bool]

_groups = models.SecurityGroup.__table__
_rules = models.SecurityGroupRule.__table__
_bindings = models.SecurityGroupPortBinding.__table__
_settings = groups.GroupSettings.__table__

# This is the end of a rule's entry if it names a set, from which `remote_of` reads the name.
REMOTE = sa.case(
    (entries.c.value.like("%s:%"), sa.func.substr(entries.c.value, -46)), else_=""
).label("remote")
IS_PUBLISHED = entries.c.source == markers.c.source
# The statement around a condition may read the entries too.
_inner = entries.alias("published")
_HAS_ENTRY = sa.exists().where(_inner.c.source == markers.c.source)
IS_SCOPE = (markers.c.kind == SetKind.SCOPES) & (
    # The deletion of a tenant's group leaves such a marker too.
    sa.exists().where(_settings.c.security_group_id == markers.c.source)
    | _HAS_ENTRY.where(_inner.c.set_name.in_(sorted(SCOPE_SETS)))
)

_PUBLISHED_RANKS = sa.select(entries.c.source, entries.c.value).where(
    entries.c.set_name == RANKS, entries.c.value.like("rank %") | (entries.c.value == "quarantine")
)
_PUBLISHED_RULES = sa.select(entries.c.set_name, REMOTE).distinct()
_DELETED_RULES = _PUBLISHED_RULES.where(
    IS_PUBLISHED, markers.c.kind == SetKind.RULES, markers.c.urgent
)

_REMOTE_COLUMNS = {
    SetKind.MEMBERS: _rules.c.remote_group_id,
    SetKind.ADDRESSES: _rules.c.remote_address_group_id,
}


class Roles:
    def __init__(self, db: sa.Connection) -> None:
        self.published = ranks_in(" ".join(row) for row in db.execute(_PUBLISHED_RANKS))
        self.stored = scopes.ranks(db)
        self._ranks = {*self.published.values(), *self.stored.values()}
        # These are the sets of denies and passes, with the role that those give them. Other sets
        # only allow.
        self.blocking: dict[str, Role] = collections.defaultdict(lambda: Role.NONE)
        for group_id, rank in (*self.published.items(), *self.stored.items()):
            if rank.blocks:
                self.blocking[SetKind.RULES.of(group_id)] |= self.of_rank(rank)
        # An allow uses these sets as well.
        self._allowing = set(filter(self._is_of_allow, self.blocking))
        for name, remote in self._references(db) if self.blocking else ():
            if name in self.blocking:
                self.blocking[remote] |= self.blocking[name]
            if self._is_of_allow(name):
                self._allowing.add(remote)

    def of_rank(self, rank: Rank) -> Role:
        return role_of(rank, (it for it in self._ranks if it.place > rank.place))

    def effect(self, name: str, is_added: bool) -> Effect:
        """Returns the effect of a change to a set of rules, members or addresses."""
        allows = name in self._allowing or name not in self.blocking
        own = effect_of(Role.OPENS if allows else Role.NONE, is_added)
        return own | self.effect_on_blocking(name, is_added)

    def effect_on_blocking(self, name: str, is_added: bool) -> Effect:
        """Returns the part of the effect that comes from denies and passes."""
        return effect_of(self.blocking.get(name, Role.NONE), is_added)

    def markers_with(self, effect: Effect) -> Condition:
        """Selects the markers of scopes, denies and passes that have just this effect.

        A rule or an address is either added or removed. The marker of a scope or of a port does not
        tell what changes, so it counts as doing both.
        """
        found: list[Condition] = []
        for is_added in (True, False):
            names = [name for name in self.blocking if self.effect(name, is_added) == effect]
            is_such = ~markers.c.urgent if is_added else markers.c.urgent
            if lists := _ids(SetKind.ADDRESSES, names):
                found.append(is_such & (markers.c.kind == ADDRESS) & markers.c.source.in_(lists))
            if ids := _ids(SetKind.RULES, names):
                feeds = _is_in(_rules.c.id, ids) if is_added else _was_in(SetKind.RULES, ids)
                found.append(is_such & (markers.c.kind == SetKind.RULES) & feeds)
        if effect == Effect.BOTH:
            found.append(IS_SCOPE)
            if ids := _ids(SetKind.MEMBERS, self.blocking):
                feeds = _is_in(_bindings.c.port_id, ids) | _was_in(SetKind.MEMBERS, ids)
                found.append((markers.c.kind == SetKind.MEMBERS) & feeds)
        return sa.or_(sa.false(), *found)

    def other_markers(self) -> Condition:
        """Selects the markers that change only what allows use."""
        return ~sa.or_(*map(self.markers_with, (Effect.NARROWS, Effect.WIDENS, Effect.BOTH)))

    def _is_of_allow(self, rules_set: str) -> bool:
        ranks = (it.get(id_of(rules_set), Rank()) for it in (self.published, self.stored))
        return any(rank.enforces and not rank.blocks for rank in ranks)

    def _references(self, db: sa.Connection) -> set[tuple[str, str]]:
        """Returns pairs of a rules set and a set that it names, at least where a deny or pass names
        it.
        """
        own = list(self.blocking)
        found = {(name, it) for name, its in sources.remote_sets(db, own).items() for it in its}
        for query in (_PUBLISHED_RULES.where(entries.c.set_name.in_(own)), _DELETED_RULES):
            found |= {(name, it) for name, end in db.execute(query) if (it := remote_of(end))}
        named = {remote for name, remote in found if name in self.blocking}
        for kind, column in _REMOTE_COLUMNS.items():
            if ids := _ids(kind, named):
                naming = sa.select(_groups.c.id).where(_groups.c.id == _rules.c.security_group_id)
                rows = db.execute(naming.add_columns(column).where(column.in_(ids)).distinct())
                found |= {(SetKind.RULES.of(group), kind.of(folded(it))) for group, it in rows}
        return found


def _ids(kind: SetKind, names: Collection[str]) -> list[str]:
    return [id_of(name) for name in names if kind_of(name) is kind]


def _is_in(source: sa.Column[Any], group_ids: list[str]) -> Condition:
    of_groups = source.table.c.security_group_id.in_(group_ids)
    return sa.exists().where(source == markers.c.source, of_groups)


def _was_in(kind: SetKind, group_ids: list[str]) -> Condition:
    return _HAS_ENTRY.where(_inner.c.set_name.in_([kind.of(it) for it in group_ids]))
