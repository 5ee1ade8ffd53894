"""Has the switch find a restarted agent within a second.

Open vSwitch doubles its wait between attempts up to 8 s, and no change reaches it meanwhile.
"""

from typing import Any

from neutron.common import ipv6_utils
from oslo_config import cfg

from networking_fastsg.pipeline.openflow import MAX_BACKOFF_MS


def shorten_backoff(bridge: Any) -> None:
    """Sets the wait on each of the agent's bridges for which the operator has chosen none."""
    listener = cfg.CONF.OVS.of_listen_address, cfg.CONF.OVS.of_listen_port
    is_agents = "target", "=", f"tcp:{ipv6_utils.valid_ipv6_url(*listener)}"
    found = bridge.ovsdb.db_find("Controller", is_agents, columns=["_uuid", "max_backoff"])
    for row in found.execute() or ():
        if not row["max_backoff"]:
            bridge.set_db_attribute("Controller", row["_uuid"], "max_backoff", MAX_BACKOFF_MS)
