"""The periodic worker's jobs: publish what a crash left, audit, and collect what nobody needs."""

import datetime

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model.sets import digest, kind_of, source_of
from networking_fastsg.server.db.sets import entries, followers, hosts, markers, sets
from networking_fastsg.server.publishing import following, publisher, revisions, store

LOG = logging.getLogger(__name__)

_AUDIT_MARKER = "audit"


def publish_leftovers() -> None:
    with store.transaction() as db:
        left = revisions.unpublished(db)
    if left:
        publisher.publish()


@store.retried
def request_audit() -> None:
    with store.transaction() as db:
        db.execute(
            markers.insert().values(kind=_AUDIT_MARKER, source="", created_at=timeutils.utcnow())
        )


def audit_if_requested() -> None:
    with store.transaction() as db:
        requests = db.scalars(sa.select(markers.c.id).where(markers.c.kind == _AUDIT_MARKER)).all()
    if requests:
        audit()
        with store.transaction() as db:
            db.execute(markers.delete().where(markers.c.id.in_(requests)))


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
        on_their_way = revisions.unpublished(db)
        wrong = [
            (name, entry)
            for _, entry in following.differences(db, [name])
            if (kind_of(name), source_of(entry)) not in on_their_way
        ]
        wrong_digest = recorded != _digest_of(db, name)
    if wrong_digest:
        LOG.warning("The digest of %s does not match its entries: repairing", name)
        _rewrite_digest(name)
    if wrong:
        LOG.warning("%s differs from Neutron's tables in %d entries: repairing", name, len(wrong))
        publisher.publish_rows(wrong)
    return len(wrong) + int(wrong_digest)


def _digest_of(db: sa.Connection, name: str) -> str:
    return f"{digest(entry for _, entry in store.rows_of_sets(db, [name])):x}"


@store.retried
def _rewrite_digest(name: str) -> None:
    with store.next_revision() as revision:
        values = {"digest": _digest_of(revision.db, name), "revision": revision.number}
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
    for host in silent_hosts:
        with store.next_revision() as revision:
            if revision.db.scalar(silent.where(hosts.c.host == host)):
                LOG.info("Forgetting host %s, which has long been silent", host)
                revision.db.execute(followers.delete().where(followers.c.host == host))
                revision.db.execute(hosts.delete().where(hosts.c.host == host))
    for name in unused_sets:
        with store.next_revision() as revision:
            if revision.db.scalar(unused.where(sets.c.name == name)):
                revision.db.execute(entries.delete().where(entries.c.set_name == name))
                revision.db.execute(sets.delete().where(sets.c.name == name))
