"""Tracks the changes to where a group applies that a host has yet to confirm.

No set shows these changes. They are a change of one of the host's ports, and the end of its
following a group. Two checks confirm one. The first shows that the host has heard of it. A check
tells of the switch as it was a moment before, so only the second shows that the flows have
followed.
"""

from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa
from neutron_lib import constants
from sqlalchemy import orm

from networking_fastsg.model.ids import folded
from networking_fastsg.model.messages import UNKNOWN_PORT_REVISION
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.options import NAME
from networking_fastsg.server.compat import models
from networking_fastsg.server.db.sets import hosts, unconfirmed
from networking_fastsg.server.entries import sources, store

# Rows past these limits are left for the next time.
_ROWS_PER_CHECK = 5_000
_ROWS_PER_COLLECTION = 20_000

_rows = unconfirmed.c
OF_HOST = sa.exists().where(_rows.host == hosts.c.host)


def await_port(
    session: orm.Session, port_id: str, on_hosts: Collection[str], group_ids: Collection[str]
) -> None:
    """Notes a port's change for its hosts. Call it in the transaction that changes the port."""
    rows = [{"host": h, "group_id": g, "port_id": port_id} for h in on_hosts for g in group_ids]
    if rows:
        session.execute(unconfirmed.insert(), rows)


def await_letting_go(db: sa.Connection, host: str, names: Iterable[str]) -> None:
    """The host follows these sets no longer, but its switch may still have their groups."""
    group_ids = [id_of(name) for name in names if kind_of(name) is SetKind.RULES]
    if rows := [{"host": host, "group_id": it, "port_id": ""} for it in group_ids]:
        db.execute(unconfirmed.insert(), rows)


def first_of_each_host(db: sa.Connection, group_id: str) -> dict[str, int]:
    """Ids grow, so they tell a change from those that came after a question."""
    query = sa.select(_rows.host, sa.func.min(_rows.id)).where(_rows.group_id == group_id)
    return dict(db.execute(query.group_by(_rows.host)).all())


def last_id(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.max(_rows.id))) or 0


@store.retried
def note_checks(plugged: Mapping[str, Mapping[str, int]]) -> None:
    """Takes, for hosts whose switch is in step, the revision of each port that is plugged there."""
    by_host = {folded(host): revisions for host, revisions in plugged.items()}
    waiting = sa.select(unconfirmed).where(_rows.host.in_(plugged)).order_by(_rows.id)
    with store.transaction() as db:
        rows = db.execute(waiting.limit(_ROWS_PER_CHECK)).all()
        current = sources.port_revisions(db, {row.port_id for row in rows if row.port_id})

        def is_known(host: str, port_id: str) -> bool:
            stored = current.get(port_id, UNKNOWN_PORT_REVISION)
            return by_host[folded(host)].get(port_id, stored) == stored

        known = [row for row in rows if is_known(row.host, row.port_id)]
        if first := [row.id for row in known if not row.heard]:
            db.execute(unconfirmed.update().where(_rows.id.in_(first)).values(heard=True))
        _remove(db, [row.id for row in known if row.heard])


@store.retried
def collect() -> None:
    """Drops what no agent will confirm, and the repeats that pile up for a silent host."""
    ours = sa.select(models.Agent.host).where(
        models.Agent.agent_type == constants.AGENT_TYPE_OVS,
        models.Agent.configurations.contains(f'"{NAME}"'),
    )
    first = sa.select(sa.func.min(_rows.id)).group_by(
        _rows.host, _rows.group_id, _rows.port_id, _rows.heard
    )
    with store.transaction() as db:
        orphaned = _rows.host.not_in(db.scalars(ours).all())
        needless = sa.select(_rows.id).where(orphaned | _rows.id.not_in(first))
        _remove(db, db.scalars(needless.limit(_ROWS_PER_COLLECTION)).all())


def _remove(db: sa.Connection, ids: Collection[int]) -> None:
    """Deletes by id, because a range would lock gaps into which requests insert."""
    if ids:
        db.execute(unconfirmed.delete().where(_rows.id.in_(ids)))
