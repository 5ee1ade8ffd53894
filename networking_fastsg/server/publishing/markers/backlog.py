"""Keeps the markers that wait to be published, in the queues from which a pass takes them.

A marker is *urgent* if its source may have lost an entry. Whether that narrows or widens is found
out only when it is published, since a set's role may change while it waits.
"""

import datetime
import random
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_utils import timeutils
from sqlalchemy import orm

from networking_fastsg.model.effects import Effect
from networking_fastsg.model.ids import folded
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.db.sets import PROJECT_LENGTH, REQUEST_ID_LENGTH, markers
from networking_fastsg.server.entries import sources
from networking_fastsg.server.entries.sources import ADDRESS, Source
from networking_fastsg.server.publishing.markers import roles

MARKERS_PER_PASS = 500
# Markers that both narrow and widen are exact only together, so they get this much room of their
# own.
MIXED_PER_PASS = 500
_QUEUES_PER_PASS = 50

# A marker for a whole address group is too much for a pass: `periodic_jobs` breaks it up.
_IS_SMALL = markers.c.kind.in_([SetKind.RULES, SetKind.MEMBERS, SetKind.SCOPES, ADDRESS])
IS_CHANGE = _IS_SMALL | (markers.c.kind == SetKind.ADDRESSES)

_QUEUE = (markers.c.urgent, markers.c.project_id)
_READ = sa.select(markers).where(_IS_SMALL).order_by(markers.c.id).limit(sa.bindparam("most"))
_READ_QUEUE = _READ.where(*(column == sa.bindparam(column.name) for column in _QUEUE))
_READ_QUEUES = sa.select(*_QUEUE).distinct()
# Markers are deleted by id, and never up to the highest id: a lower one may be committed later.
_BY_ID = markers.c.id.in_(sa.bindparam("ids", expanding=True))
_DELETE = markers.delete().where(_BY_ID)


class Marker(NamedTuple):
    id: int
    source: Source
    project_id: str
    request_id: str | None
    urgent: bool
    created_at: datetime.datetime


def add(
    db: sa.Connection | orm.Session,
    urgency: Mapping[Source, bool],
    project_id: str = "",
    request_id: str = "",
) -> None:
    common = {
        "project_id": folded(project_id)[:PROJECT_LENGTH],
        "request_id": request_id[:REQUEST_ID_LENGTH] or None,
        "created_at": timeutils.utcnow(),
    }
    rows = [
        {"kind": str(kind), "source": source_id, "detail": detail, "urgent": urgent, **common}
        for (kind, source_id, detail), urgent in urgency.items()
    ]
    db.execute(markers.insert(), rows)


def is_empty(db: sa.Connection) -> bool:
    return db.execute(_READ, {"most": 1}).first() is None


def choose(db: sa.Connection) -> tuple[list[Marker], roles.Roles | None]:
    """Returns the markers of one pass.

    If others are left, it also gives the roles that chose them.
    """
    rows: list[Any] = list(db.execute(_READ, {"most": MARKERS_PER_PASS + 1}))
    known = roles.Roles(db) if len(rows) > MARKERS_PER_PASS else None
    if known:
        rows = _from_queues(db, known)
    typed = [Source(row.kind, row.source, row.detail) for row in rows]
    stored = sources.as_stored(db, typed)
    return [
        Marker(row.id, stored[source], row.project_id, row.request_id, row.urgent, row.created_at)
        for row, source in zip(rows, typed, strict=True)
    ], known


def _from_queues(db: sa.Connection, known: roles.Roles) -> list[Any]:
    """Markers that may have to wait are in other queues than those that they wait for."""

    def read(condition: roles.Condition, most: int) -> list[Any]:
        return list(db.execute(_READ.where(condition), {"most": most}))

    first = read(known.markers_with(Effect.NARROWS), MARKERS_PER_PASS)
    mixed = read(roles.IS_SCOPE, MIXED_PER_PASS)
    mixed += read(known.markers_with(Effect.BOTH) & ~roles.IS_SCOPE, MIXED_PER_PASS)
    # Each project has a queue for its removals, and one for the rest. They go by lot, so that none
    # waits for others to be empty.
    queues = sorted(db.execute(_READ_QUEUES), key=lambda it: (not it.urgent, random.random()))
    chosen = queues[:_QUEUES_PER_PASS]
    share = max(1, (MARKERS_PER_PASS - len(first) // 2) // len(chosen))
    of_queue = _READ_QUEUE.where(known.other_markers())
    others = [row for it in chosen for row in db.execute(of_queue, it._asdict() | {"most": share})]
    return first + mixed + others + read(known.markers_with(Effect.WIDENS), share)


def settle(db: sa.Connection, taken: Collection[Marker], unfinished: Mapping[Source, bool]) -> None:
    """Removes the markers of a pass. One that stays moves to the queue for what is left of it."""
    remove(db, [marker.id for marker in taken if marker.source not in unfinished])
    for urgent in (True, False):
        staying = (it for it in taken if unfinished.get(it.source) is urgent)
        if ids := [it.id for it in staying if it.urgent != urgent]:
            db.execute(markers.update().where(_BY_ID).values(urgent=urgent), {"ids": ids})


def remove(db: sa.Connection, ids: Collection[int]) -> None:
    if ids:
        db.execute(_DELETE, {"ids": list(ids)})
