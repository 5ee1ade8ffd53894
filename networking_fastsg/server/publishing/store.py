"""Transactions on the published state, and its entries."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any, ParamSpec, TypeVar, cast

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import api as oslo_db_api
from oslo_db import exception as db_exc
from oslo_utils import uuidutils

from networking_fastsg.server.db.sets import entries, hosts, state
from networking_fastsg.server.publishing.sources import Row

_P = ParamSpec("_P")
_T = TypeVar("_T")

_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_TAKE_REVISION = state.update().values(revision=state.c.revision + 1)
_READ_STATE = sa.select(state.c.epoch, state.c.revision)
_ROWS = sa.select(entries.c.set_name, entries.c.source, entries.c.value)
_ROWS_OF_SETS = _ROWS.where(entries.c.set_name.in_(_IDS))
_ROWS_FROM_SOURCES = _ROWS.where(entries.c.source.in_(_IDS))
_INSERT_ROW = entries.insert()
_DELETE_ROW = entries.delete().where(*(c == sa.bindparam(c.name) for c in entries.columns))


@dataclasses.dataclass
class Revision:
    """A transaction that holds the right to change the published state."""

    db: sa.Connection
    epoch: str
    number: int

    def start_epoch(self) -> None:
        """Tell every host that the revisions it knows no longer mean anything."""
        self.epoch = uuidutils.generate_uuid()
        self.db.execute(state.update().values(epoch=self.epoch))
        self.db.execute(hosts.update().values(sent_revision=self.number, applied_revision=0))


@contextlib.contextmanager
def transaction() -> Iterator[sa.Connection]:
    """One snapshot, always on the primary: a replica may be behind a host."""
    with db_api.CONTEXT_WRITER.get_engine().begin() as db:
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
            db.execute(state.insert().values(id=1, epoch="", revision=1))
            first = Revision(db, "", 1)
            first.start_epoch()
            yield first


def retried(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Runs a whole transaction again after a deadlock or a lost race for the first revision."""
    retry = oslo_db_api.wrap_db_retry(
        max_retries=8,
        retry_interval=0.02,
        max_retry_interval=0.5,
        jitter=True,
        retry_on_deadlock=True,
        exception_checker=lambda error: isinstance(error, db_exc.DBDuplicateEntry),
    )
    return cast(Callable[_P, _T], retry(function))


def rows_of_sets(db: sa.Connection, names: Collection[str]) -> list[Row]:
    return _read(db, _ROWS_OF_SETS, names)


def rows_from_sources(db: sa.Connection, sources: Collection[str]) -> list[Row]:
    return _read(db, _ROWS_FROM_SOURCES, sources)


def write_rows(db: sa.Connection, added: Collection[Row], removed: Collection[Row]) -> None:
    for statement, rows in ((_DELETE_ROW, removed), (_INSERT_ROW, added)):
        if rows:
            db.execute(statement, [_columns(*row) for row in sorted(rows)])


def _read(db: sa.Connection, statement: sa.Executable, ids: Collection[str]) -> list[Row]:
    rows = db.execute(statement, {"ids": list(ids)}).all() if ids else []
    return [(name, f"{source} {value}") for name, source, value in rows]


def _columns(name: str, entry: str) -> dict[str, str]:
    source, _, value = entry.partition(" ")
    return {"set_name": name, "source": source, "value": value}
