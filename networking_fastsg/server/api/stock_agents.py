"""Refuses a scope that some hosts would silently ignore."""

from typing import Any

from neutron_lib import constants
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_fastsg.options import NAME
from networking_fastsg.server.api import errors

_MOST_NAMED = 50


def require_none(context: Any) -> None:
    if cfg.CONF.fastsg.allow_scope_with_stock_agents:
        return
    agents = directory.get_plugin().get_agents(
        context.elevated(), filters={"agent_type": [constants.AGENT_TYPE_OVS]}
    )
    # Our extension does not start without our firewall driver.
    hosts = sorted(
        agent["host"]
        for agent in agents
        if agent["alive"] and NAME not in agent["configurations"].get("extensions", ())
    )
    if hosts:
        rest = f" and {len(hosts) - _MOST_NAMED} more" if len(hosts) > _MOST_NAMED else ""
        raise errors.ScopeNeedsFastsgAgents(hosts=", ".join(hosts[:_MOST_NAMED]) + rest)
