"""Records which host follows which set, and what it has applied.

Only followed sets are published.
"""

import collections
import dataclasses
import datetime
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model.ids import folded
from networking_fastsg.model.messages import AGENT_VERSION
from networking_fastsg.model.scope_views import is_view
from networking_fastsg.model.scopes import SCOPE_SETS
from networking_fastsg.model.sets import SetKind, kind_of
from networking_fastsg.server.db.sets import SWITCH_FAILING, followers, hosts, sets, state
from networking_fastsg.server.entries import store
from networking_fastsg.server.hosts import acks

LOG = logging.getLogger(__name__)

_READ_VIEWS = (
    sa.select(state.c.epoch, state.c.revision, hosts, sets.c.name, sets.c.digest, sets.c.ready)
    .add_columns(sets.c.revision.label("set_revision"), followers.c.since_revision)
    .add_columns(followers.c.applied_revision.label("set_applied"), followers.c.failure)
    .add_columns(acks.OF_HOST.label("has_unconfirmed"))
    .select_from(state)
    .outerjoin(hosts, hosts.c.host.in_(sa.bindparam("hosts", expanding=True)))
    .outerjoin(followers, followers.c.host == hosts.c.host)
    .outerjoin(sets, sets.c.name == followers.c.set_name)
)
_WRITE_HOST = hosts.update().where(hosts.c.host == sa.bindparam("reporter"))
_WRITE_FOLLOWER = followers.update().where(
    followers.c.host == sa.bindparam("reporter"), followers.c.set_name == sa.bindparam("name")
)


class Caller(NamedTuple):
    """A host, and what its request says that it knows."""

    host: str
    epoch: str
    revision: int

    def disagrees_with(self, epoch: str, revision: int) -> bool:
        """True after a restore from a backup, or if a lagging node was read.

        `follow` finds out which.
        """
        return self.epoch not in ("", epoch) or self.revision > revision or not epoch


class SetReport(NamedTuple):
    applied_revision: int = 0
    failure: str = ""


class Followed(NamedTuple):
    # This is None until the set is filled in.
    digest: int | None
    revision: int
    since_revision: int
    report: SetReport


class Report(NamedTuple):
    switch_failing: bool
    sets: Mapping[str, SetReport]
    # This has the revision of each plugged port. It is None in a call that does not tell of ports.
    ports: Mapping[str, int] | None


@dataclasses.dataclass(frozen=True)
class HostView:
    """The published state as it concerns one host."""

    epoch: str = ""
    revision: int = 0
    host: str = ""
    sent_revision: int = 0
    # This is none for a host that is new or was forgotten.
    seen_at: datetime.datetime | None = None
    switch_failing: bool = False
    followed: Mapping[str, Followed] = dataclasses.field(default_factory=dict)
    has_unconfirmed: bool = False

    def digest(self, name: str) -> int | None:
        return self.followed[name].digest if name in self.followed else None

    def knows(self, caller: Caller) -> bool:
        return self.host == caller.host and not caller.disagrees_with(self.epoch, self.revision)


def read_view(db: sa.Connection, host: str) -> HostView:
    return read_views(db, [host])[0]


def read_views(db: sa.Connection, names: Sequence[str]) -> list[HostView]:
    rows = db.execute(_READ_VIEWS, {"hosts": names}).all()
    unknown = HostView(rows[0].epoch, rows[0].revision) if rows else HostView()
    by_host = collections.defaultdict(list)
    for row in rows:
        by_host[row.host].append(row)
    views = {folded(host): _view(its) for host, its in by_host.items() if host is not None}
    return [views.get(folded(name), unknown) for name in names]


def _view(rows: Sequence[Any]) -> HostView:
    first = rows[0]
    return HostView(
        first.epoch,
        first.revision,
        first.host,
        first.sent_revision,
        first.seen_at,
        first.failed_groups == SWITCH_FAILING,
        {
            row.name: Followed(
                int(row.digest, 16) if row.ready else None,
                row.set_revision,
                row.since_revision,
                SetReport(row.set_applied, row.failure),
            )
            for row in rows
            if row.name
        },
        bool(first.has_unconfirmed),
    )


@store.retried
def follow(
    caller: Caller, begin: Collection[str], end: Collection[str] = (), as_of: int | None = None
) -> None:
    """With `as_of`, the host goes on following a set that it has asked for since that revision."""
    now, host = timeutils.utcnow(), caller.host
    with store.next_revision() as revision:
        db = revision.db
        # On a lagging node this is rolled back, since the revision's write cannot be committed.
        if caller.epoch == revision.epoch and caller.revision >= revision.number:
            LOG.warning("Host %s is ahead of the database: a new epoch, unless it only lags", host)
            revision.start_epoch()
        # Casts go to the name as it is spelled here.
        listing = {"host": host, "rpc_version": AGENT_VERSION, "seen_at": now}
        if not db.execute(_WRITE_HOST, {"reporter": host, **listing}).rowcount:
            db.execute(hosts.insert(), {"sent_revision": revision.number, **listing})
        if not begin and not end:
            return
        is_ended: sa.ColumnElement[bool] = followers.c.set_name.in_(end)
        if as_of is not None:
            is_ended &= followers.c.since_revision <= as_of
        if end:
            _await_letting_go(db, host, is_ended)
        is_replaced = is_ended | followers.c.set_name.in_(begin)
        db.execute(followers.delete().where(followers.c.host == host, is_replaced))
        db.execute(sets.update().where(sets.c.name.in_([*begin, *end])).values(used_at=now))
        if begin:
            _create_sets(revision, sorted(begin), now)
            since = {"host": host, "since_revision": revision.number}
            db.execute(followers.insert(), [since | {"set_name": name} for name in sorted(begin)])


def forget(db: sa.Connection, host: str) -> None:
    """Call this under the revision's lock.

    The host gets no more updates, but counts for its groups.
    """
    _await_letting_go(db, host, sa.true())
    db.execute(followers.delete().where(followers.c.host == host))
    db.execute(hosts.delete().where(hosts.c.host == host))


def _await_letting_go(db: sa.Connection, host: str, which: sa.ColumnElement[bool]) -> None:
    names = db.scalars(sa.select(followers.c.set_name).where(followers.c.host == host, which))
    acks.await_letting_go(db, host, names.all())


def _create_sets(revision: store.Revision, names: list[str], now: datetime.datetime) -> None:
    # Views are derived from the published scopes.
    names = sorted({*names, *SCOPE_SETS}) if any(map(is_view, names)) else names
    existing = set(revision.db.scalars(sa.select(sets.c.name).where(sets.c.name.in_(names))))
    empty = {"digest": "0", "revision": revision.number, "ready": False, "used_at": now}
    if rows := [{"name": name, **empty} for name in names if name not in existing]:
        revision.db.execute(sets.insert(), rows)


def note_reports(reports: Iterable[tuple[HostView, Report]]) -> None:
    """Records what hosts have applied and that they are alive. At rest this seldom writes."""
    now = timeutils.utcnow()
    of_hosts: list[dict[str, object]] = []
    of_sets: list[dict[str, object]] = []
    plugged: dict[str, Mapping[str, int]] = {}
    # The rows are written in the order in which a publisher locks them.
    for view, (is_failing, by_set, ports) in sorted(reports, key=lambda it: it[0].host):
        if view.seen_at is None:
            continue
        who: dict[str, object] = {"reporter": view.host}
        is_due = timeutils.is_older_than(view.seen_at, cfg.CONF.fastsg.retention / 4)
        if is_due or is_failing != view.switch_failing:
            failed = SWITCH_FAILING if is_failing else ""
            of_hosts.append(
                who | {"seen_at": now, "rpc_version": AGENT_VERSION, "failed_groups": failed}
            )
        of_sets += [
            who | {"name": name} | report._asdict()
            for name, report in sorted(by_set.items())
            if report != view.followed[name].report
        ]
        if view.has_unconfirmed and ports is not None and _is_in_step(view, is_failing, by_set):
            plugged[view.host] = ports
    if of_hosts or of_sets:
        _write_reports(of_hosts, of_sets)
    # This comes after the reports, which may be what keeps a group pending from now on.
    if plugged:
        acks.note_checks(plugged)


def _is_in_step(view: HostView, is_failing: bool, by_set: Mapping[str, SetReport]) -> bool:
    """A host that cannot vouch for its switch reports no set as applied, not even the scopes."""
    scopes = {name: it for name, it in view.followed.items() if kind_of(name) is SetKind.SCOPES}
    if is_failing or not scopes:
        return False
    return all(by_set.get(n, it.report).applied_revision == it.revision for n, it in scopes.items())


@store.retried
def _write_reports(of_hosts: list[dict[str, object]], of_sets: list[dict[str, object]]) -> None:
    with store.transaction() as db:
        for statement, rows in ((_WRITE_HOST, of_hosts), (_WRITE_FOLLOWER, of_sets)):
            if rows:
                db.execute(statement, rows)
