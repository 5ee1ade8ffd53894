"""Stores what hosts say of themselves, in one write a second that no check waits for."""

import contextlib
import datetime
import json
import threading
import time
from typing import NamedTuple

import sqlalchemy as sa
from neutron_lib import constants
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model.encoding import MalformedMessage, decode
from networking_fastsg.model.health import Health
from networking_fastsg.model.ids import folded
from networking_fastsg.server.compat.models import Agent
from networking_fastsg.server.db.sets import health
from networking_fastsg.server.entries import store

LOG = logging.getLogger(__name__)

_INTERVAL = 1.0
_UPDATE = health.update().where(health.c.host == sa.bindparam("reporter"))


class _Note(NamedTuple):
    host: str
    at: datetime.datetime
    behind: bool
    report: str | None


_notes: dict[str, _Note] = {}


def note(host: str, wire: object) -> None:
    """A report that cannot be read still shows that the host has checked in."""
    behind, report = False, None
    with contextlib.suppress(MalformedMessage):
        said = decode(Health, wire).shortened()
        behind, report = said.behind, json.dumps(said._asdict())
    _notes[folded(host)] = _Note(host, timeutils.utcnow(), behind, report)


def start_writing() -> None:
    def run() -> None:
        while True:
            time.sleep(_INTERVAL)
            try:
                write()
            except Exception as error:
                LOG.info("Hosts' reports were not stored; their next ones will be: %r", error)

    threading.Thread(target=run, name="fastsg-reports", daemon=True).start()


def write() -> None:
    notes = dict(_notes.popitem() for _ in range(len(_notes)))
    if not notes:
        return
    with store.transaction() as db:
        query = sa.select(health).where(health.c.host.in_([it.host for it in notes.values()]))
        stored = {folded(row.host): row for row in db.execute(query)}
        new, changed, unchanged = [], [], []
        for key, (host, at, behind, report) in sorted(notes.items()):
            old = stored.get(key)
            caught_up_at = old.caught_up_at if old and behind else at
            row = {
                "checked_at": at,
                "caught_up_at": caught_up_at,
                "behind": behind,
                "report": report,
            }
            if old is None:
                new.append(row | {"host": host})
            elif behind or old.behind or old.report != report:
                changed.append(row | {"reporter": host})
            else:
                unchanged.append(host)
        if unchanged:
            at = min(it.at for it in notes.values())
            at_rest = health.update().where(health.c.host.in_(unchanged))
            db.execute(at_rest.values(checked_at=at, caught_up_at=at))
        for statement, rows in ((_UPDATE, changed), (health.insert(), new)):
            if rows:
                db.execute(statement, rows)


@store.retried
def collect() -> None:
    """Drops the reports of hosts whose agent was deleted."""
    agents = sa.select(Agent.host).where(Agent.agent_type == constants.AGENT_TYPE_OVS)
    with store.transaction() as db:
        known = set(map(folded, db.scalars(agents)))
        if gone := [it for it in db.scalars(sa.select(health.c.host)) if folded(it) not in known]:
            db.execute(health.delete().where(health.c.host.in_(gone)))
