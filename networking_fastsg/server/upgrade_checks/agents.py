"""Finds what the Open vSwitch agents run. Dead ones count too, since they may come back."""

import json
import re

import sqlalchemy as sa
from neutron_lib import constants

from networking_fastsg.model.ids import folded
from networking_fastsg.options import NAME
from networking_fastsg.server.compat import models
from networking_fastsg.server.db.sets import health
from networking_fastsg.server.entries import store

_agents = models.Agent.__table__


def on_stock_driver() -> list[str]:
    with store.transaction() as db:
        return [host for host, is_ours in _hosts(db).items() if not is_ours]


def any_before(db: sa.Connection, version: tuple[int, int]) -> bool:
    """True if some agent is stock, is older, or has not said which version it is."""
    versions = _versions(db)
    return any(
        not is_ours or versions.get(folded(host), ()) < version
        for host, is_ours in _hosts(db).items()
    )


def _hosts(db: sa.Connection) -> dict[str, bool]:
    """Returns each host with whether it runs fastsg."""
    query = sa.select(_agents.c.host, _agents.c.configurations).order_by(_agents.c.host)
    rows = db.execute(query.where(_agents.c.agent_type == constants.AGENT_TYPE_OVS))
    return {host: NAME in json.loads(config).get("extensions", ()) for host, config in rows}


def _versions(db: sa.Connection) -> dict[str, tuple[int, ...]]:
    if not sa.inspect(db).has_table(health.name):
        return {}
    query = sa.select(health.c.host, health.c.report).where(health.c.report.is_not(None))
    return {
        folded(host): tuple(map(int, re.findall(r"\d+", json.loads(report)["version"])[:2]))
        for host, report in db.execute(query)
    }
