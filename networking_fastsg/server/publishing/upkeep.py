"""The periodic worker's jobs: publish what a crash left, audit, and collect what nobody needs."""

import datetime
from collections.abc import Collection

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.server.db.sets import followers, hosts, markers, sets
from networking_fastsg.server.publishing import (
    backlog,
    failures,
    publisher,
    revisions,
    sources,
    store,
)
from networking_fastsg.server.publishing.sources import Source

LOG = logging.getLogger(__name__)

_AUDIT_MARKER = "audit"
# What is left of a set after so many goes in the next round.
_MAX_COLLECTING_PASSES = 200


def publish_leftovers() -> None:
    with store.transaction() as db:
        is_empty = backlog.is_empty(db)
    if not is_empty:
        publisher.publish()


def break_up_markers() -> None:
    """Turns a marker for a whole address group into one for each address that differs.

    The deletion of an address group leaves such a marker, and so does a server of RPC 1.0.
    """
    whole = sa.select(markers.c.id, markers.c.source).where(markers.c.kind == SetKind.ADDRESSES)
    with store.transaction() as db:
        rows = db.execute(whole.limit(backlog.MARKERS_PER_PASS)).all()
        stored = sources.as_stored(db, [Source(SetKind.ADDRESSES, row.source) for row in rows])
    for group_id in {source.id for source in stored.values()}:
        name = SetKind.ADDRESSES.of(group_id)
        with store.transaction() as db:
            is_published = db.scalar(sa.select(sa.exists().where(sets.c.name == name)))
            stale = _differences(db, name, store.rows_of_sets(db, [name])) if is_published else {}
        _mark(stale)
    if rows:
        _remove_markers([row.id for row in rows])
        publisher.publish()


@store.retried
def request_audit() -> None:
    with store.transaction() as db:
        backlog.add(db, {Source(_AUDIT_MARKER, ""): False})


def audit_if_requested() -> None:
    with store.transaction() as db:
        requests = db.scalars(sa.select(markers.c.id).where(markers.c.kind == _AUDIT_MARKER)).all()
    if requests:
        audit()
        _remove_markers(requests)


def audit() -> int:
    """Repairs every published set that differs from Neutron's tables; returns the differences."""
    with store.transaction() as db:
        names = db.scalars(sa.select(sets.c.name).where(sets.c.ready)).all()
    repaired = 0
    for name in names:
        try:
            repaired += _audit_set(name)
        except Exception:
            LOG.exception("Cannot audit %s", name)
    LOG.info("Audit of %d sets repaired %d differences", len(names), repaired)
    return repaired


def _audit_set(name: str) -> int:
    with store.transaction() as db:
        recorded = db.scalar(sa.select(sets.c.digest).where(sets.c.name == name, sets.c.ready))
        if recorded is None:
            return 0
        published = store.rows_of_sets(db, [name])
        wrong = _unexplained(db, _differences(db, name, published))
    wrong_digest = recorded != _digest_of(published)
    if wrong_digest:
        LOG.warning("The digest of %s does not match its entries: repairing", name)
        _rewrite_digest(name)
    if wrong:
        LOG.warning("%s differs from Neutron's tables in %d sources: repairing", name, len(wrong))
        _mark(wrong)
        publisher.publish()
    return len(wrong) + int(wrong_digest)


def _differences(db: sa.Connection, name: str, published: list[sources.Row]) -> dict[Source, bool]:
    """The sources on which a set and Neutron's tables disagree, and whether it has too much."""
    current, has = set(sources.rows_of_sets(db, [name])), set(published)
    lacking = dict.fromkeys(map(sources.source_of_row, current - has), False)
    return lacking | dict.fromkeys(map(sources.source_of_row, has - current), True)


def _unexplained(db: sa.Connection, stale: dict[Source, bool]) -> dict[Source, bool]:
    """Without those that are on their way, or set aside."""
    if not stale:
        return {}
    marked = sa.select(markers.c.kind, markers.c.source, markers.c.detail).distinct()
    rows = db.execute(marked.where(markers.c.source.in_({source.id for source in stale})))
    known = {*sources.as_stored(db, map(Source._make, rows)).values(), *failures.among(db, stale)}
    return {
        source: urgent
        for source, urgent in stale.items()
        if source not in known and Source(SetKind.ADDRESSES, source.id) not in known
    }


@store.retried
def _mark(urgency: dict[Source, bool]) -> None:
    items, size = list(urgency.items()), backlog.MARKERS_PER_PASS
    for start in range(0, len(items), size):
        with store.transaction() as db:
            backlog.add(db, dict(items[start : start + size]))


@store.retried
def _remove_markers(ids: Collection[int]) -> None:
    with store.transaction() as db:
        backlog.remove(db, ids)


def _digest_of(rows: list[sources.Row]) -> str:
    return f"{digest(entry for _, entry in rows):x}"


@store.retried
def _rewrite_digest(name: str) -> None:
    with store.next_revision() as revision:
        right = _digest_of(store.rows_of_sets(revision.db, [name]))
        values = {"digest": right, "revision": revision.number}
        revision.db.execute(sets.update().where(sets.c.name == name).values(values))


def collect() -> None:
    """Forgets silent hosts and stops publishing sets that have long had no follower."""
    cutoff = timeutils.utcnow() - datetime.timedelta(seconds=cfg.CONF.fastsg.retention)
    silent = sa.select(hosts.c.host).where(hosts.c.seen_at < cutoff)
    unused = sa.select(sets.c.name).where(
        sets.c.used_at < cutoff, ~sa.exists().where(followers.c.set_name == sets.c.name)
    )
    with store.transaction() as db:
        silent_hosts, unused_sets = db.scalars(silent).all(), db.scalars(unused).all()
        failures.forget_unasked(db)
    for host in silent_hosts:
        with store.next_revision() as revision:
            if revision.db.scalar(silent.where(hosts.c.host == host)):
                LOG.info("Forgetting host %s, which has long been silent", host)
                revision.db.execute(followers.delete().where(followers.c.host == host))
                revision.db.execute(hosts.delete().where(hosts.c.host == host))
    for name in unused_sets:
        for _ in range(_MAX_COLLECTING_PASSES):
            with store.next_revision() as revision:
                if not revision.db.scalar(unused.where(sets.c.name == name)):
                    break
                _collect_some(revision, name)


def _collect_some(revision: store.Revision, name: str) -> None:
    """A host that follows the set before the last of it is gone has it filled in again."""
    db, is_it = revision.db, sets.c.name == name
    db.execute(sets.update().where(is_it).values(ready=False, filled_through=""))
    some = store.page(db, name, "", revisions.ENTRIES_PER_PASS)
    revisions.apply(revision, [((name, entry), False) for entry in some])
    if len(some) < revisions.ENTRIES_PER_PASS:
        db.execute(sets.delete().where(is_it))
