"""The markers that wait to be published. Each project has two queues, one for urgent changes."""

import random
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_utils import timeutils
from sqlalchemy import orm

from networking_fastsg.model.ids import folded
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.db.sets import PROJECT_LENGTH, REQUEST_ID_LENGTH, markers
from networking_fastsg.server.publishing import sources
from networking_fastsg.server.publishing.sources import ADDRESS, Source

MARKERS_PER_PASS = 500
_QUEUES_PER_PASS = 50

# A marker for a whole address group is too much for a pass: `upkeep` breaks it up.
_IS_SMALL = markers.c.kind.in_([SetKind.RULES, SetKind.MEMBERS, SetKind.SCOPES, ADDRESS])
IS_CHANGE = _IS_SMALL | (markers.c.kind == SetKind.ADDRESSES)

_QUEUE = (markers.c.urgent, markers.c.project_id)
_READ = sa.select(markers).where(_IS_SMALL).order_by(markers.c.id).limit(sa.bindparam("most"))
_READ_QUEUE = _READ.where(*(column == sa.bindparam(column.name) for column in _QUEUE))
_READ_QUEUES = sa.select(*_QUEUE).distinct()
# By id, never up to the highest id: a lower one may be committed later.
_DELETE = markers.delete().where(markers.c.id.in_(sa.bindparam("ids", expanding=True)))


class Marker(NamedTuple):
    id: int
    source: Source
    project_id: str
    request_id: str | None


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


def choose(db: sa.Connection) -> tuple[list[Marker], bool]:
    """The markers of one pass, and whether others are left. Queues get equal shares."""
    rows: list[Any] = list(db.execute(_READ, {"most": MARKERS_PER_PASS + 1}))
    has_more = len(rows) > MARKERS_PER_PASS
    if has_more:
        # By lot, so that no queue waits for others to be empty.
        queues = sorted(db.execute(_READ_QUEUES), key=lambda it: (not it.urgent, random.random()))
        chosen = queues[:_QUEUES_PER_PASS]
        share = {"most": MARKERS_PER_PASS // len(chosen)}
        rows = [row for it in chosen for row in db.execute(_READ_QUEUE, it._asdict() | share)]
    typed = [Source(row.kind, row.source, row.detail) for row in rows]
    stored = sources.as_stored(db, typed)
    return [
        Marker(row.id, stored[source], row.project_id, row.request_id)
        for row, source in zip(rows, typed, strict=True)
    ], has_more


def remove(db: sa.Connection, ids: Collection[int]) -> None:
    if ids:
        db.execute(_DELETE, {"ids": list(ids)})
