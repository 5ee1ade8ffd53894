"""One publishing pass: markers in, the next revision and each host's update out."""

import collections
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.messages import Delta, Update
from networking_fastsg.model.sets import SetKind, digest, kind_of, source_of
from networking_fastsg.server.db.sets import followers, hosts, markers, sets
from networking_fastsg.server.publishing import sources, store

# A kind of set, and an object that feeds sets of that kind.
Source = tuple[str, str]

_MAX_REQUEST_IDS = 8

_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_READ_MARKERS = sa.select(
    markers.c.id, markers.c.kind, markers.c.source, markers.c.request_id
).where(markers.c.kind.in_([kind.value for kind in SetKind]))
# By id, never up to the highest id: a lower one may be committed later.
_DELETE_MARKERS = markers.delete().where(markers.c.id.in_(_IDS))
_READ_AUDIENCE = (
    sa.select(sets.c.name, sets.c.digest, sets.c.ready, hosts.c.host, hosts.c.sent_revision)
    .outerjoin(followers, followers.c.set_name == sets.c.name)
    .outerjoin(hosts, hosts.c.host == followers.c.host)
    .where(sets.c.name.in_(_IDS))
)
_WRITE_SET = sets.update().where(sets.c.name == sa.bindparam("set_name"))
_MARK_READY = sets.update().where(sets.c.name.in_(_IDS)).values(ready=True)
_WRITE_HOSTS = hosts.update().where(hosts.c.host.in_(_IDS))


def unpublished(db: sa.Connection) -> set[Source]:
    return {(kind, source) for _, kind, source, _ in db.execute(_READ_MARKERS)}


@store.retried
def publish(also: Collection[Source] = (), ready: Collection[str] = ()) -> dict[str, Update]:
    """Brings the entries of all marked sources, and of `also`, in line with Neutron's tables.

    The sets in `ready` are declared filled in. Returns what to send to which host.
    """
    with store.next_revision() as revision:
        db = revision.db
        marked = db.execute(_READ_MARKERS).all()
        changed = {(kind, source) for _, kind, source, _ in marked}.union(also)
        request_ids = sorted({row.request_id for row in marked if row.request_id})
        updates = _refresh(revision, changed, request_ids[:_MAX_REQUEST_IDS])
        if marked:
            db.execute(_DELETE_MARKERS, {"ids": [row.id for row in marked]})
        if ready:
            db.execute(_MARK_READY, {"ids": list(ready)})
    return updates


def _refresh(
    revision: store.Revision, changed: set[Source], request_ids: list[str]
) -> dict[str, Update]:
    db = revision.db
    added, removed = _differences(db, changed)
    if not added and not removed:
        return {}
    audience = db.execute(_READ_AUDIENCE, {"ids": [*added, *removed]}).all()
    # A set that has no row is followed by nobody, and so is not published.
    deltas = {
        name: Delta(added[name], removed[name], digest(added[name], removed[name], int(old, 16)))
        for name, old in {row.name: row.digest for row in audience}.items()
    }
    _write(revision, deltas)

    deltas_by_host: dict[tuple[str, int], dict[str, Delta]] = collections.defaultdict(dict)
    for name, _, is_ready, host, sent_revision in audience:
        if is_ready and host is not None:
            deltas_by_host[host, sent_revision][name] = deltas[name]
    updates = {
        host: Update(revision.epoch, revision.number, previous, its_deltas, request_ids)
        for (host, previous), its_deltas in deltas_by_host.items()
    }
    if updates:
        db.execute(_WRITE_HOSTS, {"ids": list(updates), "sent_revision": revision.number})
    return updates


def _differences(
    db: sa.Connection, changed: set[Source]
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    current = set(sources.rows_from_sources(db, changed))
    published = {
        (name, entry)
        for name, entry in store.rows_from_sources(db, {source for _, source in changed})
        if (kind_of(name), source_of(entry)) in changed
    }
    return _by_set(current - published), _by_set(published - current)


def _by_set(rows: set[sources.Row]) -> dict[str, list[str]]:
    grouped = collections.defaultdict(list)
    for name, entry in rows:
        grouped[name].append(entry)
    return grouped


def _write(revision: store.Revision, deltas: dict[str, Delta]) -> None:
    if not deltas:
        return
    store.write_rows(
        revision.db,
        added=[(name, entry) for name, delta in deltas.items() for entry in delta.added],
        removed=[(name, entry) for name, delta in deltas.items() for entry in delta.removed],
    )
    revision.db.execute(
        _WRITE_SET,
        [
            {"set_name": name, "digest": f"{delta.digest:x}", "revision": revision.number}
            for name, delta in deltas.items()
        ],
    )
