"""Publishes the backlog in bounded passes. Each server process has one thread for it."""

import collections
import functools
import itertools
import os
import threading
from collections.abc import Collection, Sequence

from oslo_log import log as logging

from networking_fastsg.server.publishing import (
    backlog,
    delivery,
    failures,
    quarantine,
    revisions,
    store,
)
from networking_fastsg.server.publishing.backlog import Marker
from networking_fastsg.server.publishing.sources import Source

LOG = logging.getLogger(__name__)

# What is left after so many is the periodic worker's.
_MAX_PASSES = 1_000


def wake() -> None:
    """Publish soon, off the caller's thread. Wake-ups during a pass make one more pass."""
    _alarm_of(os.getpid()).set()


def publish() -> None:
    for _ in range(_MAX_PASSES):
        if not one_pass():
            return


def one_pass() -> bool:
    """True if markers may be left."""
    try:
        outcome, has_more = _publish_chosen()
    except store.TRANSIENT_ERRORS:
        raise
    except Exception as error:
        LOG.warning("A publishing pass failed; looking for the source at fault: %r", error)
        _publish_by_project()
        return True
    delivery.send(outcome)
    return has_more or bool(outcome.unfinished)


@store.retried
def _publish_chosen() -> tuple[revisions.Outcome, bool]:
    with store.next_revision() as revision:
        # Under the lock, so that a revocation goes with whichever pass comes next.
        marked, has_more = backlog.choose(revision.db)
        return _refresh(revision, marked), has_more


def _refresh(revision: store.Revision, marked: Collection[Marker]) -> revisions.Outcome:
    outcome = quarantine.refresh_healthy(
        revision, {marker.source for marker in marked}, filter(None, (m.request_id for m in marked))
    )
    backlog.remove(revision.db, [m.id for m in marked if m.source not in outcome.unfinished])
    return outcome


def _publish_by_project() -> None:
    """Small projects first, and a bounded search in each, so that the healthy hardly wait."""
    with store.transaction() as db:
        marked, _ = backlog.choose(db)
    by_project = collections.defaultdict(set)
    for marker in marked:
        by_project[marker.project_id].add(marker.source)

    def markers_of(some: Collection[Source]) -> list[Marker]:
        return [marker for marker in marked if marker.source in some]

    @store.retried
    def attempt(some: Sequence[Source]) -> None:
        with store.next_revision() as revision:
            outcome = _refresh(revision, markers_of(set(some)))
        delivery.send(outcome)

    shares = sorted(map(sorted, by_project.values()), key=len)
    for share in [share for share in shares if failures.error_of(attempt, share)]:
        found = failures.culprits(share, attempt)
        for source, error in itertools.islice(found, quarantine.CULPRITS_PER_SEARCH):
            quarantine.set_aside(source, error, [marker.id for marker in markers_of({source})])


# Keyed by process id, since plugins are loaded before the fork and threads do not survive it.
@functools.cache
def _alarm_of(_pid: int) -> threading.Event:
    alarm = threading.Event()
    threading.Thread(target=_serve, args=[alarm], name="fastsg-publisher", daemon=True).start()
    return alarm


def _serve(alarm: threading.Event) -> None:
    while alarm.wait():
        alarm.clear()
        try:
            publish()
        except Exception:
            LOG.exception("Publishing failed; the periodic worker will take over the markers")
