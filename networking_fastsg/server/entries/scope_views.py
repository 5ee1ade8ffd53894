"""Derives the views that hosts follow from the published scopes.

A view stores no entries, only the labels that it has. So the scopes are published once and in one
order, however many hosts there are.
"""

from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa

from networking_fastsg.model.scope_views import CLOUD, CLOUD_VIEW, by_label, watched_entry
from networking_fastsg.model.scopes import SCOPE_SETS
from networking_fastsg.model.sets import SetKind, source_of
from networking_fastsg.server.db.sets import sets, watches
from networking_fastsg.server.entries import store
from networking_fastsg.server.entries.sources import Row, Source

_VERSIONS = sa.select(sets.c.name, sets.c.digest, sets.c.revision).where(
    sets.c.name.in_(sorted(SCOPE_SETS)), sets.c.ready
)
_LABELS = sa.select(watches.c.label).where(watches.c.set_name == sa.bindparam("name"))
_WATCHERS = sa.select(watches.c.label, watches.c.set_name).where(
    watches.c.label.in_(sa.bindparam("labels", expanding=True))
)

# A process reads all scopes once after each change of them, and not for every port that is plugged.
_index: dict[frozenset[object], Mapping[str, set[str]]] = {}


def are_published(db: sa.Connection) -> bool:
    return len(db.execute(_VERSIONS).all()) == len(SCOPE_SETS)


def entries_of(db: sa.Connection, name: str) -> list[str]:
    if name == CLOUD_VIEW:
        return sorted(_by_label(db).get(CLOUD, ()))
    return sorted(under(db, db.scalars(_LABELS, {"name": name}).all()))


def under(db: sa.Connection, labels: Collection[str]) -> list[str]:
    """Returns what these labels put into a host's view."""
    index = _by_label(db)
    return [entry for it in labels for entry in (watched_entry(it), *index.get(it, ()))]


def changes_by(db: sa.Connection, changes: Iterable[tuple[Row, bool]]) -> list[tuple[Row, bool]]:
    """Returns what these changes, which are not written yet, add to views and remove from them."""
    changed = {row: is_added for row, is_added in changes if row[0] in SCOPE_SETS}
    if not changed:
        return []
    groups = {Source(SetKind.SCOPES, source_of(entry)) for _, entry in changed}
    rows = store.rows_from_sources(db, groups)
    old = by_label(rows)
    new = by_label(row for row in {*rows, *changed} if changed.get(row, True))
    differing = {it: old.get(it, set()) ^ new.get(it, set()) for it in old.keys() | new.keys()}
    labels = [label for label, entries in differing.items() if entries and label != CLOUD]
    watchers = [(CLOUD, CLOUD_VIEW), *(db.execute(_WATCHERS, {"labels": labels}) if labels else ())]
    return [
        ((name, entry), entry in new.get(label, ()))
        for label, name in watchers
        for entry in differing.get(label, ())
    ]


def _by_label(db: sa.Connection) -> Mapping[str, set[str]]:
    version = frozenset[object](map(tuple, db.execute(_VERSIONS)))
    if len(version) != len(SCOPE_SETS):
        raise LookupError("the scopes are not published whole")
    if (found := _index.get(version)) is None:
        found = by_label(store.rows_of_sets(db, SCOPE_SETS))
        _index.clear()
        _index[version] = found
    return found
