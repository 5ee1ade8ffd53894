"""Refuses a change that some hosts would silently ignore."""

import json
from collections.abc import Collection

import sqlalchemy as sa
from neutron_lib import constants
from oslo_config import cfg
from oslo_utils import timeutils
from sqlalchemy import orm

from networking_fastsg.model import messages
from networking_fastsg.model.ids import folded
from networking_fastsg.options import NAME
from networking_fastsg.server.api import errors
from networking_fastsg.server.compat.models import Agent, PortBinding
from networking_fastsg.server.db.sets import hosts

_MOST_NAMED = 50


def require_none(session: orm.Session) -> None:
    """For a plain scope, which every fastsg agent knows."""
    if stock := [host for host, is_ours in _live_agents(session).items() if not is_ours]:
        raise errors.ScopeNeedsFastsgAgents(hosts=_named(stock))


def require_all_current(session: orm.Session, port_ids: Collection[str] | None = None) -> None:
    """For a priority or a list of ports. With `port_ids`, only their hosts count."""
    agents = _live_agents(session)
    if port_ids is not None:
        bound = sa.select(PortBinding.host).where(PortBinding.port_id.in_(port_ids))
        concerned = set(map(folded, session.scalars(bound)))
        agents = {host: it for host, it in agents.items() if folded(host) in concerned}
    current = sa.select(hosts.c.host).where(hosts.c.rpc_version != messages.RPC_VERSION)
    able = set(map(folded, session.scalars(current))) if agents else set()
    if unable := [it for it, is_ours in agents.items() if not (is_ours and folded(it) in able)]:
        raise errors.PriorityNeedsCurrentAgents(hosts=_named(unable))


def _live_agents(session: orm.Session) -> dict[str, bool]:
    """Whether each runs fastsg. Our extension does not start without our firewall driver."""
    if cfg.CONF.fastsg.allow_scope_with_stock_agents:
        return {}
    query = sa.select(Agent.host, Agent.heartbeat_timestamp, Agent.configurations)
    return {
        host: NAME in json.loads(configurations).get("extensions", ())
        for host, heartbeat, configurations in session.execute(
            query.where(Agent.agent_type == constants.AGENT_TYPE_OVS)
        )
        if not timeutils.is_older_than(heartbeat, cfg.CONF.agent_down_time)
    }


def _named(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + rest
