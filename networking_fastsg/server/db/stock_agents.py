"""Tells whether some agent may rely on Neutron's own messages about security groups.

Such an agent never asks again for a message that it has missed, so any doubt counts as yes.
"""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.db import api as db_api
from neutron_lib.db import model_base
from oslo_utils import timeutils
from sqlalchemy import orm

from networking_fastsg.options import NAME
from networking_fastsg.server.compat.models import Agent

# An agent may still be listening while its reports do not arrive.
_COUNTS_AFTER_LAST_REPORT = datetime.timedelta(days=1)
# These keep no copies of security groups. An agent of any other type might.
_WITHOUT_GROUPS = (
    constants.AGENT_TYPE_DHCP,
    constants.AGENT_TYPE_L3,
    constants.AGENT_TYPE_METADATA,
    constants.AGENT_TYPE_METERING,
    constants.AGENT_TYPE_NIC_SWITCH,
)

# An admin may delete an agent that is running. Neutron has no row for it until its next report.
deleted = sa.Table(
    "fastsg_deleted_agents",
    model_base.BASEV2.metadata,
    sa.Column("id", sa.String(36), primary_key=True),
    sa.Column("heartbeat_timestamp", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)

_EXTENSIONS = sa.func.coalesce(sa.func.json_extract(Agent.configurations, "$.extensions"), "")
_STOCK = sa.select(Agent.id, Agent.heartbeat_timestamp).where(
    Agent.agent_type.not_in(_WITHOUT_GROUPS), _EXTENSIONS.not_like(f'%"{NAME}"%')
)
_SINCE: sa.BindParameter[Any] = sa.bindparam("since")
_ANY = sa.select(
    _STOCK.where(Agent.heartbeat_timestamp > _SINCE).exists()
    | sa.exists().where(deleted.c.heartbeat_timestamp > _SINCE)
)


def register() -> None:
    db_api.sqla_listen(Agent, "before_delete", _remember)


def may_be_listening() -> bool:
    with db_api.CONTEXT_WRITER.get_engine().connect() as db:
        return bool(db.scalar(_ANY, {"since": _oldest_report()}))


def _remember(_mapper: orm.Mapper[Any], db: sa.Connection, agent: Any) -> None:
    db.execute(deleted.delete().where(deleted.c.heartbeat_timestamp <= _oldest_report()))
    db.execute(deleted.insert().from_select(list(deleted.c), _STOCK.where(Agent.id == agent.id)))


def _oldest_report() -> datetime.datetime:
    now: datetime.datetime = timeutils.utcnow()
    return now - _COUNTS_AFTER_LAST_REPORT
