"""Keeps the digests of the scopes' views: makes a view ready, and changes what a host watches."""

from collections.abc import Collection

import sqlalchemy as sa

from networking_fastsg.model.calls import WatchReply, WatchRequest
from networking_fastsg.model.scope_views import view_of_host
from networking_fastsg.model.scopes import SCOPE_SETS
from networking_fastsg.model.sets import digest
from networking_fastsg.server.db.sets import followers, sets, watches
from networking_fastsg.server.entries import scope_views, store
from networking_fastsg.server.publishing import backfill, revisions


def fill_in(names: Collection[str], passes: int) -> set[str]:
    """Publishes the scopes, and then these views of them. Returns those that cannot be had."""
    if backfill.fill_in(sorted(SCOPE_SETS), passes):
        return set(names)
    with store.transaction() as db:
        unready = db.scalars(sa.select(sets.c.name).where(sets.c.name.in_(names), ~sets.c.ready))
        due = unready.all() if scope_views.are_published(db) else []
    for name in due:
        write_digest(name)
    return set()


def digest_of(db: sa.Connection, name: str) -> str:
    return f"{digest(scope_views.entries_of(db, name)):x}"


@store.retried
def write_digest(name: str) -> None:
    with store.next_revision() as revision:
        values = {"digest": digest_of(revision.db, name), "revision": revision.number}
        revision.db.execute(sets.update().where(sets.c.name == name).values(ready=True, **values))


@store.retried
def watch(host: str, request: WatchRequest) -> WatchReply:
    """A host that does not follow its view gets no update. Its next check mends that."""
    name = view_of_host(host)
    is_its = watches.c.set_name == name
    is_followed = (
        sa.select(sets.c.ready)
        .join(followers, followers.c.set_name == sets.c.name)
        .where(sets.c.name == name, followers.c.host == host)
    )
    with store.next_revision() as revision:
        db, updates = revision.db, {}
        if db.scalar(is_followed):
            asked = watches.c.label.in_([*request.begin, *request.end])
            had = set(db.scalars(sa.select(watches.c.label).where(is_its, asked)))
            begun, ended = set(request.begin) - had, had.difference(request.begin)
            changes: list[revisions.Change] = []
            if begun:
                db.execute(watches.insert(), [{"set_name": name, "label": it} for it in begun])
                changes += [((name, it), True) for it in scope_views.under(db, begun)]
            if ended:
                db.execute(watches.delete().where(is_its, watches.c.label.in_(ended)))
                changes += [((name, it), False) for it in scope_views.under(db, ended)]
            updates = revisions.announce(revision, changes, revisions.audience_of(db, changes))
        return WatchReply(revision.epoch, revision.number, list(updates.values()))
