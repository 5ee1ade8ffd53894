"""Publishes the entries of a newly followed set, a slice at a time.

Passes have kept the set up to date since its row was committed, so a source that changes behind
the slices is not missed, and churn cannot keep the end from being reached. A slice's sources are
listed without the revision's lock and read under it. Any server carries on where another stopped.

The slices are read from the present state, so a set is ready only once the narrowings that it could
overtake are published too.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from oslo_log import log as logging

from networking_fastsg.server.db.sets import sets
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.publishing import failed_sources, failures, publisher, revisions
from networking_fastsg.server.publishing.markers import backlog

LOG = logging.getLogger(__name__)

SOURCES_PER_SLICE = 500

_UNREADY = sa.select(sets.c.name, sets.c.filled_through).where(
    sets.c.name.in_(sa.bindparam("names", expanding=True)), sa.not_(sets.c.ready)
)


class _Slice(NamedTuple):
    name: str
    after: str
    sources: list[Source]
    # This is empty for the last slice.
    through: str


def fill_in(names: Sequence[str], passes: int) -> set[str]:
    """Works on the sets in this order. Returns those that cannot be published for now."""
    failed: set[str] = set()
    for _ in range(passes):
        slices = _next_slices(names, failed)
        if not slices:
            break
        if failures.error_of(_publish, slices):
            failed.update(it.name for it in slices if not _publish_alone(it))
    return failed


def _next_slices(names: Sequence[str], failed: set[str]) -> list[_Slice]:
    """Small sets share a pass."""
    slices, errors, room = [], {}, SOURCES_PER_SLICE
    with store.transaction() as db:
        cursors = dict(db.execute(_UNREADY, {"names": list(names)}).all())
        paused = failures.among(db, [*map(failures.of_set, cursors)], paused=True)
        failed.update(source.detail for source in paused)
        for name in names:
            if name in cursors and name not in failed and room > 0:
                try:
                    slices.append(
                        _Slice(name, cursors[name], *sources.of_set(db, name, cursors[name], room))
                    )
                    room -= len(slices[-1].sources)
                except store.TRANSIENT_ERRORS:
                    raise
                except Exception as error:
                    errors[name] = error
    for name, cause in errors.items():
        _record_set_failure(name, cause)
        failed.add(name)
    return slices


def _publish(slices: Collection[_Slice]) -> None:
    if (last := _write(slices)) and (free := publisher.catch_up_with([it.name for it in last])):
        _finish([it for it in last if it.name in free])


@store.retried
def _write(slices: Collection[_Slice]) -> list[_Slice]:
    """Returns the last slices of the sets that are whole, but may be ahead of the backlog."""
    with store.next_revision() as revision:
        db, names = revision.db, [it.name for it in slices]
        unfinished = _fill(revision, names, {source for it in slices for source in it.sources})
        done = [it for it in slices if unfinished.isdisjoint(it.sources)]
        last = [] if backlog.is_empty(db) else [it for it in done if not it.through]
        _advance(db, [it for it in done if it not in last])
        for source in failures.among(db, [*map(failures.of_set, names)]):
            failures.clear(db, source)
    return last


@store.retried
def _finish(slices: Collection[_Slice]) -> None:
    with store.next_revision() as revision:
        _advance(revision.db, slices)


def _fill(revision: store.Revision, names: list[str], some: set[Source]) -> set[Source]:
    """Returns the sources that did not fit. Sets that hosts have change only by the backlog."""
    unready = set(revision.db.scalars(_UNREADY, {"names": names}))
    changes = [
        it for it in failed_sources.healthy_changes(revision.db, some) if it[0][0] in unready
    ]
    return set(revisions.apply(revision, changes).unfinished)


def _advance(db: sa.Connection, slices: Collection[_Slice]) -> None:
    for it in slices:
        db.execute(
            sets.update()
            .where(sets.c.name == it.name, sets.c.filled_through == it.after)
            .values(filled_through=it.through, ready=sets.c.ready | (not it.through))
        )


def _publish_alone(piece: _Slice) -> bool:
    """A few sources that fail are set aside. If it is all or many, the fault is the set's.

    Such a set must not count as ready and empty, or ports would go up without their rules.
    """

    @store.retried
    def attempt(some: Sequence[Source]) -> None:
        with store.next_revision() as revision:
            _fill(revision, [piece.name], set(some))

    most = failed_sources.FAILURES_PER_SEARCH
    found = list(itertools.islice(failures.failing_sources(piece.sources, attempt), most))
    if found and len(found) == min(most, len(piece.sources)):
        _record_set_failure(piece.name, found[0][1])
        return False
    for source, cause in found:
        failed_sources.set_aside(source, cause)
    if error := failures.error_of(_publish, [piece]):
        _record_set_failure(piece.name, error)
    return error is None


@store.retried
def _record_set_failure(name: str, error: Exception) -> None:
    LOG.error("Cannot publish %s, which will be retried", name, exc_info=error)
    source = failures.of_set(name)
    with store.next_revision() as revision:
        failures.record(revision.db, source, [name], failures.cause_of(source, error))
