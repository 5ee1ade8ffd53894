"""Runs transactions on the published state, and reads and writes its entries."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exc
from oslo_utils import uuidutils

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.db.sets import entries, followers, hosts, state
from networking_fastsg.server.entries import retries
from networking_fastsg.server.entries.sources import (
    ADDRESS,
    Row,
    Source,
    addresses_by_group,
    source_of_row,
)

# Every function that writes has this decorator, so it must be able to run again from its start.
retried = retries.retried

# These errors say nothing about the data that was being published.
TRANSIENT_ERRORS = (db_exc.DBConnectionError, db_exc.DBDeadlock, sa.exc.TimeoutError)

_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_TAKE_REVISION = state.update().values(revision=state.c.revision + 1)
_READ_STATE = sa.select(state.c.epoch, state.c.revision)
_ROWS = sa.select(entries.c.set_name, entries.c.source, entries.c.value)
_ROWS_OF_SETS = _ROWS.where(entries.c.set_name.in_(_IDS))
_ROWS_FROM_SOURCES = _ROWS.where(entries.c.source.in_(_IDS))
_OF_SET = _ROWS.where(entries.c.set_name == sa.bindparam("name"))
_OF_SOURCE = _OF_SET.where(entries.c.source == sa.bindparam("source"))
_ADDRESS_ROWS = _OF_SOURCE.where(entries.c.value.in_(_IDS))
# A page takes two statements, since databases do not take a comparison of pairs for a range of the
# key.
_PAGE = [
    statement.order_by(entries.c.source, entries.c.value).limit(sa.bindparam("most"))
    for statement in (
        _OF_SOURCE.where(entries.c.value > sa.bindparam("value")),
        _OF_SET.where(entries.c.source > sa.bindparam("source")),
    )
]
_INSERT_ROW = entries.insert()
# SQLite takes no expression that is more than 1,000 deep.
_SOURCES_PER_DELETE = 200


@dataclasses.dataclass
class Revision:
    """A transaction that holds the right to change the published state."""

    db: sa.Connection
    epoch: str
    number: int

    def start_epoch(self) -> None:
        """Tells every host that the revisions it knows no longer mean anything."""
        self.epoch = uuidutils.generate_uuid()
        self.db.execute(state.update().values(epoch=self.epoch))
        self.db.execute(hosts.update().values(sent_revision=self.number))
        self.db.execute(followers.update().values(applied_revision=0))


@contextlib.contextmanager
def transaction(caught_up: bool = False) -> Iterator[sa.Connection]:
    """Gives one snapshot, always on the primary, because a replica may be behind a host.

    A Galera node may be behind too, until it has committed a write. With `caught_up`, it first
    does.
    """
    with db_api.CONTEXT_WRITER.get_engine().connect() as db:
        if caught_up:
            retries.catch_up(db)
        with db.begin():
            # Some clouds make READ COMMITTED the default, at which each statement has its own
            # snapshot. The level is set every time, since the default may differ from one node to
            # the next.
            if db.dialect.name in ("mysql", "mariadb"):
                db.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield db


@contextlib.contextmanager
def next_revision() -> Iterator[Revision]:
    """Writing the state row first makes InnoDB take the snapshot after the previous holder's
    commit. On Galera, two nodes that write it conflict and one of them retries.
    """
    with transaction() as db:
        if db.execute(_TAKE_REVISION).rowcount:
            yield Revision(db, *db.execute(_READ_STATE).one())
        else:
            try:
                db.execute(state.insert().values(id=1, epoch="", revision=1))
            except db_exc.DBDuplicateEntry as error:
                raise db_exc.RetryRequest(error) from error
            first = Revision(db, "", 1)
            first.start_epoch()
            yield first


def read_state(db: sa.Connection) -> tuple[str, int]:
    """Returns the epoch and the revision."""
    epoch, revision = db.execute(_READ_STATE).first() or ("", 0)
    return epoch, revision


def rows_of_sets(db: sa.Connection, names: Collection[str]) -> list[Row]:
    return _read(db, _ROWS_OF_SETS, ids=list(names)) if names else []


def rows_from_sources(db: sa.Connection, sources: Collection[Source]) -> list[Row]:
    ids = [source.id for source in sources if source.kind != ADDRESS]
    rows = _read(db, _ROWS_FROM_SOURCES, ids=ids) if ids else []
    for group_id, addresses in addresses_by_group(sources).items():
        name = SetKind.ADDRESSES.of(group_id)
        rows += _read(db, _ADDRESS_ROWS, name=name, source=group_id, ids=addresses)
    return [row for row in rows if source_of_row(row) in sources]


def page(db: sa.Connection, name: str, after: str, most: int) -> list[str]:
    """Returns the set's next entries, in the database's order."""
    source, _, value = after.partition(" ")
    found: list[Row] = []
    for statement in _PAGE if after else _PAGE[1:]:
        if left := most - len(found):
            found += _read(db, statement, name=name, source=source, value=value, most=left)
    return [entry for _, entry in found]


def write_rows(db: sa.Connection, added: Collection[Row], removed: Collection[Row]) -> None:
    """Writes in a few statements, because all other changes wait for each trip to the database."""
    values = collections.defaultdict(list)
    for name, entry in sorted(removed):
        source, _, value = entry.partition(" ")
        values[name, source].append(value)
    matches = [
        sa.and_(entries.c.set_name == name, entries.c.source == source, entries.c.value.in_(its))
        for (name, source), its in values.items()
    ]
    for start in range(0, len(matches), _SOURCES_PER_DELETE):
        db.execute(entries.delete().where(sa.or_(*matches[start : start + _SOURCES_PER_DELETE])))
    if added:
        db.execute(_INSERT_ROW, [_columns(*row) for row in sorted(added)])


def _read(db: sa.Connection, statement: sa.Executable, **parameters: object) -> list[Row]:
    rows = db.execute(statement, parameters).all()
    return [(name, f"{source} {value}") for name, source, value in rows]


def _columns(name: str, entry: str) -> dict[str, str]:
    source, _, value = entry.partition(" ")
    return {"set_name": name, "source": source, "value": value}
