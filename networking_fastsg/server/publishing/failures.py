"""Records what cannot be published: single sources, and whole sets."""

import datetime
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_utils import timeutils

from networking_fastsg.model.sets import SetKind, id_of
from networking_fastsg.server.db.sets import CAUSE_LENGTH, failures
from networking_fastsg.server.entries import store
from networking_fastsg.server.entries.sources import ADDRESS, Source

# This kind of failure concerns a whole set. A host's next request for the set retries it.
SET = "set"
# A failure is retried after at most this many seconds.
_LONGEST_PAUSE = 30
_SUBJECTS: dict[str, str] = {
    SetKind.RULES: "Rule or setting {id}",
    SetKind.MEMBERS: "A member port",
    SetKind.SCOPES: "The scope",
    ADDRESS: "An address of address group {id}",
    SET: "The set {detail}",
}

_KEY = (failures.c.kind, failures.c.source, failures.c.detail)
_READ_KEYS = (
    sa.select(*_KEY).where(failures.c.source.in_(sa.bindparam("ids", expanding=True))).distinct()
)


def of_set(name: str) -> Source:
    return Source(SET, id_of(name), name)


def error_of(action: Callable[..., object], *arguments: object) -> Exception | None:
    """Returns what the action raises, if the data may be to blame.

    A database's trouble is raised.
    """
    try:
        action(*arguments)
    except store.TRANSIENT_ERRORS:
        raise
    except Exception as error:
        return error
    return None


def failing_sources(
    sources: Sequence[Source], attempt: Callable[[Sequence[Source]], object]
) -> Iterator[tuple[Source, Exception]]:
    """Tries the sources in halves, so that all but those at fault go through."""
    if not sources or (error := error_of(attempt, sources)) is None:
        return
    if len(sources) == 1:
        # oslo.db does not know every error of a node that is failing, such as 1180 or 1290.
        # So the source must fail again after the database has shown that it takes writes.
        with store.transaction(caught_up=True):
            pass
        if error := error_of(attempt, sources):
            yield sources[0], error
    else:
        yield from failing_sources(sources[: len(sources) // 2], attempt)
        yield from failing_sources(sources[len(sources) // 2 :], attempt)


def cause_of(source: Source, error: Exception) -> str:
    """Tenants read the cause, so the error's text, which may quote any row, stays in the log."""
    subject = _SUBJECTS[source.kind].format(**source._asdict())
    return f"{subject} cannot be published ({type(error).__name__}); the server's log says why"


def record(db: sa.Connection, source: Source, names: Collection[str], cause: str) -> None:
    """Call this under the revision's lock. The pause doubles with each failure."""
    attempts = db.scalar(sa.select(sa.func.max(failures.c.attempts)).where(_is(source))) or 0
    pause = datetime.timedelta(seconds=min(_LONGEST_PAUSE, 2 ** min(attempts, 8)))
    row = dict(zip(("kind", "source", "detail"), map(str, source), strict=True)) | {
        "cause": cause[:CAUSE_LENGTH],
        "attempts": attempts + 1,
        "retry_at": timeutils.utcnow() + pause,
    }
    clear(db, source)
    db.execute(failures.insert(), [row | {"set_name": name} for name in names or [""]])


def clear(db: sa.Connection, source: Source) -> None:
    db.execute(failures.delete().where(_is(source)))


def retry_soon(db: sa.Connection, source: Source) -> None:
    db.execute(failures.update().where(_is(source)).values(retry_at=timeutils.utcnow()))


def among(db: sa.Connection, sources: Collection[Source], paused: bool = False) -> set[Source]:
    """Returns the sources that have failed.

    With `paused`, they count only while their pause lasts.
    """
    if not sources:
        return set()
    query = _READ_KEYS.where(failures.c.retry_at > timeutils.utcnow()) if paused else _READ_KEYS
    rows = db.execute(query, {"ids": list({source.id for source in sources})})
    return set(map(Source._make, rows)).intersection(sources)


def due_sources(db: sa.Connection, most: int) -> list[Source]:
    due = (failures.c.kind != SET) & (failures.c.retry_at <= timeutils.utcnow())
    query = sa.select(*_KEY).where(due).group_by(*_KEY).order_by(sa.func.min(failures.c.retry_at))
    return list(map(Source._make, db.execute(query.limit(most))))


def forget_unasked(db: sa.Connection) -> None:
    """Removes the failures of sets that no host has asked for since their pause ended."""
    cutoff = timeutils.utcnow() - datetime.timedelta(seconds=_LONGEST_PAUSE)
    unasked = sa.select(*_KEY).where(failures.c.kind == SET, failures.c.retry_at < cutoff)
    for row in db.execute(unasked).all():
        clear(db, Source._make(row))


def count(db: sa.Connection) -> int:
    distinct = sa.select(*_KEY).distinct().subquery()
    return db.scalar(sa.select(sa.func.count()).select_from(distinct)) or 0


def _is(source: Source) -> Any:
    return sa.and_(*(column == str(value) for column, value in zip(_KEY, source, strict=True)))
