"""The periodic worker's jobs: publish what a crash left, audit, and collect what nobody needs."""

import collections
import datetime
from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model.scope_views import is_view
from networking_fastsg.model.scopes import SCOPE_SETS
from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.server.compat.models import AddressGroup, Port, SecurityGroup
from networking_fastsg.server.db.locks import claims
from networking_fastsg.server.db.sets import entries, followers, hosts, markers, sets, watches
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.hosts import acks, subscriptions
from networking_fastsg.server.publishing import failures, publisher, revisions, views
from networking_fastsg.server.publishing.markers import backlog

LOG = logging.getLogger(__name__)

_AUDIT_MARKER = "audit"
# An audit compares so many sets from one snapshot. A larger set goes alone.
_SETS_PER_BATCH = 500
_ENTRIES_PER_BATCH = 20_000
# What is left of a set after this many passes goes in the next round.
_MAX_COLLECTING_PASSES = 200


def publish_leftovers() -> None:
    with store.transaction() as db:
        is_empty = backlog.is_empty(db)
    if not is_empty:
        publisher.publish()


def break_up_markers() -> None:
    """Turns a marker for a whole address group into one for each address that differs.

    The deletion of an address group leaves such a marker.
    """
    whole = sa.select(markers.c.id, markers.c.source).where(markers.c.kind == SetKind.ADDRESSES)
    with store.transaction() as db:
        rows = db.execute(whole.limit(backlog.MARKERS_PER_PASS)).all()
        stored = sources.as_stored(db, [Source(SetKind.ADDRESSES, row.source) for row in rows])
    for group_id in {source.id for source in stored.values()}:
        name = SetKind.ADDRESSES.of(group_id)
        # Another node than the one that showed the marker may not have its change yet.
        with store.transaction(caught_up=True) as db:
            names = db.scalars(sa.select(sets.c.name).where(sets.c.name == name)).all()
            stale = _differences(db, names, store.rows_of_sets(db, names))
        _mark(stale)
    if rows:
        _remove_markers([row.id for row in rows])
        publisher.publish()


def request_audit() -> None:
    _add_markers({Source(_AUDIT_MARKER, ""): False})


def audit_if_requested() -> None:
    with store.transaction() as db:
        requests = db.scalars(sa.select(markers.c.id).where(markers.c.kind == _AUDIT_MARKER)).all()
    if requests:
        audit()
        _remove_markers(requests)


def audit() -> int:
    """Repairs every published set that differs from Neutron's tables; returns the differences."""
    size = sa.select(sa.func.count()).where(entries.c.set_name == sets.c.name).scalar_subquery()
    with store.transaction() as db:
        sizes = dict(db.execute(sa.select(sets.c.name, size).where(sets.c.ready)).all())
    stored = {name: count for name, count in sizes.items() if not is_view(name)}
    repaired = sum(map(_audit_or_halve, _batches(stored)))
    repaired += sum(map(_audit_view, filter(is_view, sizes)))
    LOG.info("Audit of %d sets repaired %d differences", len(sizes), repaired)
    return repaired


def _audit_view(name: str) -> bool:
    with store.transaction(caught_up=True) as db:
        recorded = db.scalar(sa.select(sets.c.digest).where(sets.c.name == name, sets.c.ready))
        is_wrong = recorded is not None and recorded != views.digest_of(db, name)
    if is_wrong:
        LOG.warning("The digest of %s does not match its entries: repairing", name)
        views.write_digest(name)
    return is_wrong


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    room = _ENTRIES_PER_BATCH
    for name, size in sizes.items():
        if batch and (size > room or len(batch) == _SETS_PER_BATCH):
            yield batch
            batch, room = [], _ENTRIES_PER_BATCH
        batch.append(name)
        room -= size
    if batch:
        yield batch


def _audit_or_halve(names: list[str]) -> int:
    """A set that cannot be read spoils no other's audit."""
    try:
        return _audit_sets(names)
    except store.TRANSIENT_ERRORS:
        raise  # The request stays, and the audit is run again.
    except Exception:
        if len(names) == 1:
            LOG.exception("Cannot audit %s", names[0])
            return 0
    return _audit_or_halve(names[: len(names) // 2]) + _audit_or_halve(names[len(names) // 2 :])


def _audit_sets(names: list[str]) -> int:
    digests = sa.select(sets.c.name, sets.c.digest).where(sets.c.name.in_(names), sets.c.ready)
    with store.transaction(caught_up=True) as db:
        recorded = dict(db.execute(digests).all())
        published = store.rows_of_sets(db, recorded)
        wrong = _unexplained(db, _differences(db, recorded, published))
    by_set = collections.defaultdict(list)
    for row in published:
        by_set[row[0]].append(row)
    wrong_digests = [name for name in recorded if recorded[name] != _digest_of(by_set[name])]
    for name in wrong_digests:
        LOG.warning("The digest of %s does not match its entries: repairing", name)
        _rewrite_digest(name)
    if wrong:
        LOG.warning(
            "What is published differs from Neutron's tables in %d sources, such as %s: repairing",
            len(wrong),
            min(wrong),
        )
        _mark(wrong)
        publisher.publish()
    return len(wrong) + len(wrong_digests)


def _differences(
    db: sa.Connection, names: Collection[str], published: list[sources.Row]
) -> dict[Source, bool]:
    """Returns the sources on which sets and tables disagree, and whether a set has too much."""
    current, has = set(sources.rows_of_sets(db, names)), set(published)
    lacking = dict.fromkeys(map(sources.source_of_row, current - has), False)
    return lacking | dict.fromkeys(map(sources.source_of_row, has - current), True)


def _unexplained(db: sa.Connection, stale: dict[Source, bool]) -> dict[Source, bool]:
    """Returns the stale sources without those that are on their way or set aside."""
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


def _mark(urgency: dict[Source, bool]) -> None:
    items, size = list(urgency.items()), backlog.MARKERS_PER_PASS
    for start in range(0, len(items), size):
        _add_markers(dict(items[start : start + size]))


@store.retried
def _add_markers(urgency: dict[Source, bool]) -> None:
    with store.transaction() as db:
        backlog.add(db, urgency)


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
        sets.c.used_at < cutoff,
        ~sa.exists().where(followers.c.set_name == sets.c.name),
        sets.c.name.not_in(sorted(SCOPE_SETS)),
    )
    with store.transaction() as db:
        silent_hosts, unused_sets = db.scalars(silent).all(), db.scalars(unused).all()
    for host in silent_hosts:
        _forget_host(host, silent)
    for name in unused_sets:
        for _ in range(_MAX_COLLECTING_PASSES):
            if not _collect_some(name, unused):
                break
    _forget_failures_and_claims()
    acks.collect()


@store.retried
def _forget_host(host: str, silent: sa.Select[Any]) -> None:
    with store.next_revision() as revision:
        if not revision.db.scalar(silent.where(hosts.c.host == host)):
            return
        subscriptions.forget(revision.db, host)
    LOG.info("Forgetting host %s, which has long been silent", host)


@store.retried
def _collect_some(name: str, unused: sa.Select[Any]) -> bool:
    """Returns True if some is left. A host that follows the set before then has it filled again."""
    with store.next_revision() as revision:
        db, is_it = revision.db, sets.c.name == name
        if not db.scalar(unused.where(is_it)):
            return False
        db.execute(sets.update().where(is_it).values(ready=False, filled_through=""))
        some = store.page(db, name, "", revisions.ENTRIES_PER_PASS)
        revisions.apply(revision, [((name, entry), False) for entry in some])
        if len(some) < revisions.ENTRIES_PER_PASS:
            db.execute(sets.delete().where(is_it))
            db.execute(watches.delete().where(watches.c.set_name == name))
        return len(some) == revisions.ENTRIES_PER_PASS


@store.retried
def _forget_failures_and_claims() -> None:
    owner = claims.c.object_id
    is_gone = [~sa.exists().where(it.id == owner) for it in (SecurityGroup, AddressGroup, Port)]
    with store.transaction() as db:
        failures.forget_unasked(db)
        gone = db.scalars(sa.select(owner).distinct().where(*is_gone)).all()
    for object_id in gone:
        with store.transaction() as db:
            db.execute(claims.delete().where(owner == object_id))
