"""Which host follows which set. A set is published from when it is first followed."""

import collections
import dataclasses
import datetime
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model.messages import ALL_GROUPS, SyncRequest
from networking_fastsg.server.db.sets import followers, hosts, sets, state
from networking_fastsg.server.publishing import publisher, sources, store

LOG = logging.getLogger(__name__)

_TEXT_LENGTH = 65_535

_READ_VIEWS = (
    sa.select(
        state.c.epoch,
        state.c.revision,
        hosts.c.host,
        hosts.c.sent_revision,
        hosts.c.seen_at,
        hosts.c.applied_revision,
        hosts.c.failed_groups,
        sets.c.name,
        sets.c.digest,
        sets.c.ready,
        sets.c.revision.label("changed_revision"),
    )
    .select_from(state)
    .outerjoin(hosts, hosts.c.host.in_(sa.bindparam("hosts", expanding=True)))
    .outerjoin(followers, followers.c.host == hosts.c.host)
    .outerjoin(sets, sets.c.name == followers.c.set_name)
)
_WRITE_REPORT = hosts.update().where(hosts.c.host == sa.bindparam("reporter"))


@dataclasses.dataclass(frozen=True)
class HostView:
    """The published state as it concerns one host."""

    epoch: str = ""
    revision: int = 0
    sent_revision: int = 0
    # None for a host that is new or was forgotten.
    seen_at: datetime.datetime | None = None
    report: tuple[int, str] = (0, "")
    followed: frozenset[str] = frozenset()
    # Of the followed sets that are filled in.
    digests: dict[str, int] = dataclasses.field(default_factory=dict)
    # The last revision that changed any of them.
    changed_revision: int = 0

    def is_behind(self, request: SyncRequest) -> bool:
        """A host knows a later revision only if the database was restored from a backup."""
        return request.epoch == self.epoch and request.revision > self.revision


def read_view(db: sa.Connection, host: str) -> HostView:
    return read_views(db, [host])[0]


def read_views(db: sa.Connection, names: Sequence[str]) -> list[HostView]:
    rows = db.execute(_READ_VIEWS, {"hosts": names}).all()
    unknown = HostView(rows[0].epoch, rows[0].revision) if rows else HostView()
    # The database ignores case.
    by_host = collections.defaultdict(list)
    for row in rows:
        by_host[row.host and row.host.lower()].append(row)
    return [_view(its) if (its := by_host.get(name.lower())) else unknown for name in names]


def _view(rows: Sequence[Any]) -> HostView:
    return HostView(
        rows[0].epoch,
        rows[0].revision,
        rows[0].sent_revision,
        rows[0].seen_at,
        (rows[0].applied_revision, rows[0].failed_groups or ""),
        frozenset(row.name for row in rows if row.name),
        {row.name: int(row.digest, 16) for row in rows if row.ready},
        max(row.changed_revision or 0 for row in rows),
    )


@store.retried
def follow(host: str, names: set[str], request: SyncRequest) -> None:
    """Makes the host a follower of exactly these sets."""
    now = timeutils.utcnow()
    with store.next_revision() as revision:
        db = revision.db
        view = read_view(db, host)
        if request.epoch == revision.epoch and request.revision >= revision.number:
            LOG.warning("Host %s is ahead of the database: starting a new epoch", host)
            revision.start_epoch()
        if view.seen_at is None:
            db.execute(hosts.insert().values(host=host, sent_revision=revision.number, seen_at=now))
        db.execute(
            followers.delete().where(
                followers.c.host == host, followers.c.set_name.not_in(names & view.followed)
            )
        )
        db.execute(sets.update().where(sets.c.name.in_(names ^ view.followed)).values(used_at=now))
        if new := sorted(names - view.followed):
            # What it has reported so far says nothing about these.
            db.execute(hosts.update().where(hosts.c.host == host).values(applied_revision=0))
            _create_sets(revision, new, now)
            db.execute(followers.insert(), [{"host": host, "set_name": name} for name in new])


def _create_sets(revision: store.Revision, names: list[str], now: datetime.datetime) -> None:
    existing = set(revision.db.scalars(sa.select(sets.c.name).where(sets.c.name.in_(names))))
    empty = {"digest": "0", "revision": revision.number, "ready": False, "used_at": now}
    if rows := [{"name": name, **empty} for name in names if name not in existing]:
        revision.db.execute(sets.insert(), rows)


def fill_in(names: Collection[str]) -> None:
    """Publishes the entries of newly followed sets. A set that fails stays unready.

    Publishers have kept these sets up to date since their rows were committed, so a source that
    changes after the read below is not missed. After a crash this carries on where it was.
    """
    try:
        with store.transaction() as db:
            unready = db.scalars(
                sa.select(sets.c.name).where(sets.c.name.in_(names), sa.not_(sets.c.ready))
            ).all()
            stale = differences(db, unready)
        if unready:
            publisher.publish_rows(stale, ready=unready)
    except Exception:
        if len(names) == 1:
            LOG.exception("Cannot publish %s", *names)
            return
        for name in names:
            fill_in([name])


def differences(db: sa.Connection, names: Collection[str]) -> set[sources.Row]:
    """Where the published sets and Neutron's tables disagree."""
    return set(sources.rows_of_sets(db, names)).symmetric_difference(store.rows_of_sets(db, names))


def note_reports(syncs: Iterable[tuple[str, HostView, SyncRequest]]) -> None:
    """Records what hosts have applied and that they are alive. At rest this seldom writes."""
    news = {}
    for host, view, request in syncs:
        if view.seen_at is None:
            continue
        failed = " ".join(request.failed_groups)
        report = (_applied(view, request), failed if len(failed) < _TEXT_LENGTH else ALL_GROUPS)
        due = timeutils.is_older_than(view.seen_at, cfg.CONF.fastsg.retention / 4)
        if due or report != view.report:
            news[host] = report
    if news:
        _write_reports(news)


def _applied(view: HostView, request: SyncRequest) -> int:
    if request.epoch != view.epoch or view.is_behind(request):
        return 0
    if request.revision < view.sent_revision:
        return (
            request.revision if view.followed <= request.held.keys() and not request.repair else 0
        )
    in_step = all(view.digests.get(name, -1) == request.held.get(name) for name in view.followed)
    # Revisions that did not concern the host would otherwise cause a write at every check.
    return view.changed_revision if in_step else 0


@store.retried
def _write_reports(reports: dict[str, tuple[int, str]]) -> None:
    now = timeutils.utcnow()
    # In the order in which a publisher locks these rows.
    rows = [
        {"reporter": host, "seen_at": now, "applied_revision": revision, "failed_groups": failed}
        for host, (revision, failed) in sorted(reports.items())
    ]
    with store.transaction() as db:
        db.execute(_WRITE_REPORT, rows)
