"""Refuses a change that some hosts would silently ignore."""

import json
from collections.abc import Collection

import sqlalchemy as sa
from neutron_lib import constants
from oslo_config import cfg
from oslo_utils import timeutils
from sqlalchemy import orm

from networking_fastsg.model.ids import folded
from networking_fastsg.options import NAME
from networking_fastsg.server.api import errors
from networking_fastsg.server.compat.models import Agent, PortBinding

_MOST_NAMED = 50


def require_for_scope(session: orm.Session) -> None:
    """Refuses a scope of an allow without a priority while any live agent is stock."""
    if stock := _stock_hosts(session):
        raise errors.ScopeNeedsFastsgAgents(hosts=_named(stock))


def require_for_rank(session: orm.Session, port_ids: Collection[str] | None = None) -> None:
    """Refuses a priority or a list of ports likewise. With `port_ids`, only their hosts count."""
    stock = _stock_hosts(session)
    if stock and port_ids is not None:
        bound = sa.select(PortBinding.host).where(PortBinding.port_id.in_(port_ids))
        concerned = set(map(folded, session.scalars(bound)))
        stock = [host for host in stock if folded(host) in concerned]
    if stock:
        raise errors.PriorityNeedsCurrentAgents(hosts=_named(stock))


def _stock_hosts(session: orm.Session) -> list[str]:
    """An agent that reports our extension has our firewall driver too, or it would not start."""
    if cfg.CONF.fastsg.allow_scope_with_stock_agents:
        return []
    query = sa.select(Agent.host, Agent.heartbeat_timestamp, Agent.configurations)
    agents = session.execute(query.where(Agent.agent_type == constants.AGENT_TYPE_OVS))
    return [
        host
        for host, heartbeat, configurations in agents
        if not timeutils.is_older_than(heartbeat, cfg.CONF.agent_down_time)
        and NAME not in json.loads(configurations).get("extensions", ())
    ]


def _named(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + rest
