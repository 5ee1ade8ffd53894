"""Sets a source that cannot be published aside, and tries it again alone.

What it allowed is withdrawn meanwhile: it may have been changed to allow less.
What it denied stays.
"""

from collections.abc import Collection

import sqlalchemy as sa
from oslo_log import log as logging

from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.scopes import SCOPE_SETS, ranks_in
from networking_fastsg.model.sets import SetKind, source_of
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.publishing import failures, notifier, revisions
from networking_fastsg.server.publishing.markers import backlog
from networking_fastsg.server.publishing.markers.ordering import Order
from networking_fastsg.server.publishing.markers.roles import Roles

LOG = logging.getLogger(__name__)

FAILURES_PER_SEARCH = 8
_RETRIES_PER_ROUND = 50
_MAX_WITHDRAWALS = 100


def healthy_changes(db: sa.Connection, changed: set[Source]) -> list[revisions.Change]:
    """A change to a source that is set aside only brings its next try forward."""
    aside = failures.among(db, changed)
    for source in aside:
        failures.retry_soon(db, source)
    return revisions.differences(db, changed - aside)


def set_aside(source: Source, error: Exception, marker_ids: Collection[int] = ()) -> None:
    LOG.error("Cannot publish %s, which is set aside and will be retried", source, exc_info=error)
    _record(source, failures.cause_of(source, error), marker_ids)
    try:
        for _ in range(_MAX_WITHDRAWALS):
            if not _withdraw_some(source):
                break
    except Exception:
        LOG.exception("Cannot withdraw what %s allowed; it stays until the next try", source)


def retry_due() -> None:
    with store.transaction() as db:
        due = failures.due_sources(db, _RETRIES_PER_ROUND)
    for source in due:
        if error := failures.error_of(_release, source):
            set_aside(source, error)


@store.retried
def _record(source: Source, cause: str, marker_ids: Collection[int]) -> None:
    with store.next_revision() as revision:
        db = revision.db
        names = sources.sets_fed_by(db, [source])[source]
        names |= {name for name, _ in store.rows_from_sources(db, {source})} - SCOPE_SETS
        failures.record(db, source, names, cause)
        backlog.remove(db, marker_ids)


@store.retried
def _withdraw_some(source: Source) -> bool:
    """Withdraws some of what the source allowed. Returns True if some is left."""
    with store.next_revision() as revision:
        # Another server may have retried it with success by now.
        aside = failures.among(revision.db, {source})
        rows = _allowing(revision.db, store.rows_from_sources(revision.db, aside))
        outcome = revisions.apply(revision, [(row, False) for row in rows])
    notifier.send(outcome)
    return bool(outcome.unfinished)


def _allowing(db: sa.Connection, rows: list[sources.Row]) -> list[sources.Row]:
    """Returns the rows without those that a published deny or pass has."""
    ranks = ranks_in(entry for _, entry in store.rows_of_sets(db, [RANKS]))
    blocking = {group_id for group_id, rank in ranks.items() if rank.blocks}
    remotes = sources.remote_sets(db, [SetKind.RULES.of(it) for it in blocking])
    kept = set(remotes).union(*remotes.values())
    return [
        (name, entry)
        for name, entry in rows
        if name not in kept and not (name == RANKS and source_of(entry) in blocking)
    ]


@store.retried
def _release(source: Source) -> None:
    with store.next_revision() as revision:
        db = revision.db
        order = Order(db, [], None if backlog.is_empty(db) else Roles(db))
        changes = revisions.differences(db, {source})
        outcome = revisions.apply(revision, changes, choose=order.choose)
        failures.clear(db, source)
        if outcome.unfinished:
            backlog.add(db, outcome.unfinished)
    notifier.send(outcome)
    LOG.info("Published %s, which had been set aside", source)
