"""Finds the changes to some sets that still wait to be published."""

from collections.abc import Set
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.db.sets import entries, markers
from networking_fastsg.server.entries import sources
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.publishing.markers import backlog

# With more changed objects than this waiting, any of them may concern any set.
_MOST_SOURCES = 5_000


def among(db: sa.Connection, names: Set[str]) -> set[str]:
    """Returns those of the sets for which a change waits."""
    found = _by_source(db, names)
    return set(names) if found is None else set[str]().union(*found.values())


def markers_of(db: sa.Connection, names: Set[str]) -> Any:
    """Selects the markers that are waiting now and concern these sets. Returns None if none do."""
    found = _by_source(db, names)
    if found == {}:
        return None
    so_far = backlog.IS_CHANGE & (markers.c.id <= db.scalar(sa.select(sa.func.max(markers.c.id))))
    return so_far & markers.c.source.in_(found) if found else so_far


def _by_source(db: sa.Connection, names: Set[str]) -> dict[str, set[str]] | None:
    """Returns the sets that each waiting source feeds, or None if too many wait."""
    changed = sa.select(markers.c.kind, markers.c.source).where(backlog.IS_CHANGE).distinct()
    typed = [Source(*row) for row in db.execute(changed.limit(_MOST_SOURCES))]
    if len(typed) in (0, _MOST_SOURCES):
        return None if typed else {}
    stored = sources.as_stored(db, typed)
    fed: dict[str, set[str]] = {it.id: set() for it in stored.values()}
    for source, its in sources.sets_fed_by(db, set(stored.values())).items():
        fed[source.id] |= its & names
    # What was deleted or detached is found only by what it has published.
    gone = [it.id for it in stored.values() if it.kind in (SetKind.RULES, SetKind.MEMBERS)]
    published = sa.select(entries.c.source, entries.c.set_name).where(
        entries.c.source.in_(gone), entries.c.set_name.in_(names)
    )
    for source_id, name in db.execute(published.distinct()):
        fed[source_id].add(name)
    return {it.id: fed[own.id] for it, own in stored.items() if fed[own.id]}
