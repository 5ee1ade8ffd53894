"""Publishes the entries of a newly followed set, a slice at a time.

Passes have kept the set up to date since its row was committed, so a source that changes behind
the slices is not missed, and churn cannot keep the end from being reached. A slice's sources are
listed without the revision's lock and read under it. Any server carries on where another stopped.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from oslo_log import log as logging

from networking_fastsg.server.db.sets import sets
from networking_fastsg.server.publishing import delivery, failures, quarantine, sources, store
from networking_fastsg.server.publishing.sources import Source

LOG = logging.getLogger(__name__)

SOURCES_PER_SLICE = 500


class _Slice(NamedTuple):
    name: str
    after: str
    sources: list[Source]
    # Empty if it is the last.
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
    unready = sa.select(sets.c.name, sets.c.filled_through).where(
        sets.c.name.in_(names), sa.not_(sets.c.ready)
    )
    slices, errors, room = [], {}, SOURCES_PER_SLICE
    with store.transaction() as db:
        cursors = dict(db.execute(unready).all())
        resting = failures.among(db, [*map(failures.of_set, cursors)], resting=True)
        failed.update(source.detail for source in resting)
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
        _blame_set(name, cause)
        failed.add(name)
    return slices


@store.retried
def _publish(slices: Collection[_Slice]) -> None:
    with store.next_revision() as revision:
        outcome = quarantine.refresh_healthy(revision, {s for it in slices for s in it.sources})
        for it in slices:
            if outcome.unfinished.isdisjoint(it.sources):
                revision.db.execute(
                    sets.update()
                    .where(sets.c.name == it.name, sets.c.filled_through == it.after)
                    .values(filled_through=it.through, ready=sets.c.ready | (not it.through))
                )
        for source in failures.among(revision.db, [failures.of_set(it.name) for it in slices]):
            failures.clear(revision.db, source)
    delivery.send(outcome)


def _publish_alone(piece: _Slice) -> bool:
    """A few sources that fail are set aside. If it is all or many, the fault is the set's.

    Such a set must not count as ready and empty, or ports would go up without their rules.
    """

    @store.retried
    def attempt(some: Sequence[Source]) -> None:
        with store.next_revision() as revision:
            outcome = quarantine.refresh_healthy(revision, set(some))
        delivery.send(outcome)

    most = quarantine.CULPRITS_PER_SEARCH
    found = list(itertools.islice(failures.culprits(piece.sources, attempt), most))
    if found and len(found) == min(most, len(piece.sources)):
        _blame_set(piece.name, found[0][1])
        return False
    for source, cause in found:
        quarantine.set_aside(source, cause)
    if error := failures.error_of(_publish, [piece]):
        _blame_set(piece.name, error)
    return error is None


@store.retried
def _blame_set(name: str, error: Exception) -> None:
    LOG.error("Cannot publish %s, which will be retried", name, exc_info=error)
    source = failures.of_set(name)
    with store.next_revision() as revision:
        failures.record(revision.db, source, [name], failures.cause_of(source, error))
