"""Runs a transaction again until it wins.

On one node writers queue for a lock. On Galera, and under snapshot isolation, the first to commit
wins instead, so a long transaction would lose to short ones for ever. One that has lost twice
therefore takes a *ticket*, and whoever starts after that waits until the ticket is gone. Tickets
only spare work: the revision's row keeps writers apart with or without them.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterator
from typing import ParamSpec, TypeVar, cast

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import api as oslo_db_api
from oslo_db import exception as db_exc
from oslo_utils import uuidutils

from networking_fastsg.server.db.locks import tickets

_P = ParamSpec("_P")
_T = TypeVar("_T")

# A ticket is taken after this many losses. It is taken anew, since others remove one that lasts
# long.
_TAKE_TICKET_AFTER = (2, 5, 8, 11)
# A ticket that lasts longer than this many seconds is taken for that of a server that has died.
_LONGEST_WAIT = 2.0
_POLL_INTERVAL = 0.02

_READ = sa.select(tickets.c.id)
_DELETE = tickets.delete().where(tickets.c.id == sa.bindparam("ticket"))
_after_conflicts = oslo_db_api.wrap_db_retry(
    max_retries=12, retry_interval=0.02, max_retry_interval=0.2, jitter=True, retry_on_deadlock=True
)


def retried(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Retries after a conflict, but not after a lost connection: that commit may have happened."""

    @functools.wraps(function)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        losses = itertools.count()
        _wait_for(_held())
        with contextlib.ExitStack() as until_done:

            @functools.wraps(function)
            def attempt() -> _T:
                if next(losses) in _TAKE_TICKET_AFTER:
                    until_done.close()
                    until_done.enter_context(_ticket())
                return function(*args, **kwargs)

            return cast(_T, _after_conflicts(attempt)())

    return run


def catch_up(db: sa.Connection) -> None:
    """A Galera node commits a write only after all earlier ones. This one conflicts with none."""
    ticket = uuidutils.generate_uuid()
    with db.begin():
        db.execute(tickets.insert(), {"id": ticket})
        db.execute(_DELETE, {"ticket": ticket})


@contextlib.contextmanager
def _ticket() -> Iterator[None]:
    ticket = uuidutils.generate_uuid()
    with db_api.CONTEXT_WRITER.get_engine().begin() as db:
        ahead = set(db.scalars(_READ))
        db.execute(tickets.insert(), {"id": ticket})
    try:
        _wait_for(ahead)
        yield
    finally:
        _remove([ticket])


def _held() -> set[str]:
    with db_api.CONTEXT_WRITER.get_engine().connect() as db:
        return set(db.scalars(_READ))


def _wait_for(ahead: set[str]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    while ahead and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
        ahead &= _held()
    if ahead:
        _remove(ahead)


def _remove(some: Collection[str]) -> None:
    # A conflict means that another server has removed it.
    with contextlib.suppress(db_exc.DBDeadlock), db_api.CONTEXT_WRITER.get_engine().begin() as db:
        db.execute(_DELETE, [{"ticket": ticket} for ticket in sorted(some)])
