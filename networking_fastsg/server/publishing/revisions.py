"""Brings the entries of some sources in line with Neutron's tables, as one revision."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.messages import Delta, Update
from networking_fastsg.model.sets import digest
from networking_fastsg.server.db.sets import followers, hosts, sets
from networking_fastsg.server.entries import scope_views, sources, store
from networking_fastsg.server.entries.sources import Row, Source

# This bounds the transaction, and keeps every update far below 1 MiB.
ENTRIES_PER_PASS = 1_000
_MAX_REQUEST_IDS = 8

_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_READ_AUDIENCE = (
    sa.select(sets.c.name, sets.c.digest, sets.c.ready)
    .add_columns(hosts.c.host, hosts.c.sent_revision)
    .outerjoin(followers, followers.c.set_name == sets.c.name)
    .outerjoin(hosts, hosts.c.host == followers.c.host)
    .where(sets.c.name.in_(_IDS))
)
_WRITE_SET = sets.update().where(sets.c.name == sa.bindparam("set_name"))
_WRITE_HOSTS = hosts.update().where(hosts.c.host.in_(_IDS))

# A change is a row, and whether it is added.
Change = tuple[Row, bool]
# A chooser picks the changes that are published now.
Chooser = Callable[[list[Change]], list[Change]]


@dataclasses.dataclass
class Outcome:
    """Holds the updates that are to be sent once the revision is committed."""

    updates: dict[str, Update] = dataclasses.field(default_factory=dict)
    # These sources need another pass. Each is listed with whether it has a removal left.
    unfinished: dict[Source, bool] = dataclasses.field(default_factory=dict)


def differences(db: sa.Connection, changed: Collection[Source]) -> list[Change]:
    current = set(sources.rows_from_sources(db, changed))
    published = set(store.rows_from_sources(db, changed))
    return [(row, row in current) for row in sorted(current ^ published)]


def _as_many_as_fit(changes: list[Change]) -> list[Change]:
    return changes[:ENTRIES_PER_PASS]


def apply(
    revision: store.Revision,
    changes: Collection[Change],
    request_ids: Iterable[str] = (),
    choose: Chooser = _as_many_as_fit,
) -> Outcome:
    """The default choice is only for changes whose order does not matter to any host."""
    outcome, db = Outcome(), revision.db
    if not changes:
        return outcome
    audience = audience_of(db, changes)
    # A set that has no row is followed by nobody, and so is not published.
    published = {row.name for row in audience}
    wanted = [change for change in changes if change[0][0] in published]
    chosen = choose(wanted)
    for row, is_added in set(wanted).difference(chosen):
        source = sources.source_of_row(row)
        outcome.unfinished[source] = outcome.unfinished.get(source, False) or not is_added
    of_views = scope_views.changes_by(db, chosen)
    store.write_rows(
        db,
        added=[row for row, is_added in chosen if is_added],
        removed=[row for row, is_added in chosen if not is_added],
    )
    audience += audience_of(db, of_views)
    outcome.updates = announce(revision, chosen + of_views, audience, request_ids)
    return outcome


def audience_of(db: sa.Connection, changes: Collection[Change]) -> list[Any]:
    """Returns the changed sets, with a row for each of their followers."""
    names = list({row[0] for row, _ in changes})
    return list(db.execute(_READ_AUDIENCE, {"ids": names})) if names else []


def announce(
    revision: store.Revision,
    changes: Iterable[Change],
    audience: Collection[Any],
    request_ids: Iterable[str] = (),
) -> dict[str, Update]:
    """Stores the sets' new digests, and returns each follower's update."""
    deltas = _deltas(changes, {row.name: int(row.digest, 16) for row in audience})
    digests = [
        {"set_name": name, "digest": f"{delta.digest:x}", "revision": revision.number}
        for name, delta in deltas.items()
    ]
    if digests:
        revision.db.execute(_WRITE_SET, digests)
    by_host: dict[tuple[str, int], dict[str, Delta]] = collections.defaultdict(dict)
    for row in audience:
        if row.ready and row.host is not None and row.name in deltas:
            by_host[row.host, row.sent_revision][row.name] = deltas[row.name]
    requests = sorted(set(request_ids))[:_MAX_REQUEST_IDS]
    updates = {
        host: Update(revision.epoch, revision.number, previous, its, requests)
        for (host, previous), its in by_host.items()
    }
    if updates:
        revision.db.execute(_WRITE_HOSTS, {"ids": list(updates), "sent_revision": revision.number})
    return updates


def _deltas(changes: Iterable[Change], digests: dict[str, int]) -> dict[str, Delta]:
    by_set: dict[str, tuple[list[str], list[str]]] = collections.defaultdict(lambda: ([], []))
    for (name, entry), is_added in changes:
        by_set[name][0 if is_added else 1].append(entry)
    return {
        name: Delta(added, removed, digest(added, removed, digests[name]))
        for name, (added, removed) in by_set.items()
        if name in digests
    }
