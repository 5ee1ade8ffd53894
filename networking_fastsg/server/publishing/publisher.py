"""Publishes the backlog in bounded passes. Each server process has one thread for it."""

import collections
import functools
import itertools
import os
import threading
from collections.abc import Collection, Sequence

from oslo_log import log as logging

from networking_fastsg.server.entries import store
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.publishing import failed_sources, failures, notifier, revisions
from networking_fastsg.server.publishing.markers import backlog
from networking_fastsg.server.publishing.markers.backlog import Marker
from networking_fastsg.server.publishing.markers.ordering import Order
from networking_fastsg.server.publishing.markers.roles import Roles

LOG = logging.getLogger(__name__)

# What is left after this many passes is published by the periodic worker.
_MAX_PASSES = 1_000


def wake() -> None:
    """Publishes soon, off the caller's thread. Wake-ups during a pass make one more pass."""
    _wakeup_of(os.getpid()).set()


def publish() -> None:
    for _ in range(_MAX_PASSES):
        if not one_pass():
            return


def one_pass() -> bool:
    """Publishes one pass. Returns True if markers may be left."""
    return _pass(())[0]


def catch_up_with(filled: Collection[str]) -> set[str]:
    """Makes a pass. Returns those of the newly filled sets that are now ahead of no narrowing."""
    return set(filled) - _pass(filled)[1]


def _pass(filled: Collection[str]) -> tuple[bool, set[str]]:
    try:
        outcome, has_more, held = _publish_chosen(filled)
    except store.TRANSIENT_ERRORS:
        raise
    except Exception as error:
        LOG.warning("A publishing pass failed; looking for the source at fault: %r", error)
        _publish_by_project()
        with store.transaction() as db:
            return True, Order(db, [], Roles(db)).holding_new(filled)
    notifier.send(outcome)
    return has_more or bool(outcome.unfinished), held


@store.retried
def _publish_chosen(filled: Collection[str]) -> tuple[revisions.Outcome, bool, set[str]]:
    with store.next_revision() as revision:
        # The markers are chosen under the lock, so that a revocation goes with whichever pass comes
        # next.
        marked, known = backlog.choose(revision.db)
        order = Order(revision.db, marked, known)
        return _refresh(revision, marked, order), known is not None, order.holding_new(filled)


def _refresh(
    revision: store.Revision, marked: Collection[Marker], order: Order
) -> revisions.Outcome:
    changes = failed_sources.healthy_changes(revision.db, {marker.source for marker in marked})
    request_ids = filter(None, (marker.request_id for marker in marked))
    outcome = revisions.apply(revision, changes, request_ids, order.choose)
    backlog.settle(revision.db, marked, outcome.unfinished)
    return outcome


def _publish_by_project() -> None:
    """Takes small projects first and limits each search, so that others hardly wait."""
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
            db, its = revision.db, markers_of(set(some))
            outcome = _refresh(revision, its, Order(db, its, Roles(db)))
        notifier.send(outcome)

    shares = sorted(map(sorted, by_project.values()), key=len)
    for share in [share for share in shares if failures.error_of(attempt, share)]:
        found = failures.failing_sources(share, attempt)
        for source, error in itertools.islice(found, failed_sources.FAILURES_PER_SEARCH):
            failed_sources.set_aside(source, error, [marker.id for marker in markers_of({source})])


# This is keyed by process id, since plugins are loaded before the fork and threads do not survive
# it.
@functools.cache
def _wakeup_of(_pid: int) -> threading.Event:
    wakeup = threading.Event()
    threading.Thread(target=_serve, args=[wakeup], name="fastsg-publisher", daemon=True).start()
    return wakeup


def _serve(wakeup: threading.Event) -> None:
    while wakeup.wait():
        wakeup.clear()
        try:
            publish()
        except Exception:
            LOG.exception("Publishing failed; the periodic worker will take over the markers")
