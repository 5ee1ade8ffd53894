"""Finds the new ports that can go on their network together.

The agent takes each port through two OVSDB transactions and a flow mod before it looks at the next.
"""

import collections
from typing import Any

from neutron_lib.plugins.ml2 import ovs_constants

from networking_fastsg.agent.compat import bridge, wrap

# Updates wait while a batch is wired.
_MAX_BATCH = 100


class Bursts:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        # For each port of this iteration, this lists the ports of its segment that are still to be
        # taken.
        self._companions: dict[str, list[str]] = {}
        wrap(agent.plugin_rpc, "get_devices_details_list_and_failed_devices", self._note_details)

    def take_new_ports(self, port_id: str) -> list[Any]:
        """Returns this port and the next ones of its segment that are on no network yet."""
        waiting = self._companions.get(port_id, [])
        if port_id not in waiting or len(waiting) == 1:
            return []
        taken, waiting[:] = waiting[:_MAX_BATCH], waiting[_MAX_BATCH:]
        int_br = self._agent.int_br
        vifs = [v for v in int_br.get_vifs_by_ids(taken).values() if v and bridge.has_ofport(v)]
        rows = int_br.get_ports_attributes(
            "Port", columns=["name", "tag"], ports=[vif.port_name for vif in vifs], if_exists=True
        )
        new = {row["name"] for row in rows if row["tag"] in ([], ovs_constants.DEAD_VLAN_TAG)}
        return [vif for vif in vifs if vif.port_name in new]

    def _note_details(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        by_segment: dict[tuple[str, Any], list[str]] = collections.defaultdict(list)
        for details in result["devices"]:
            # The agent is sure to put such a port on its network.
            if details.get("admin_state_up") and not details.get("migrating_to"):
                segment = details["network_id"], details["segmentation_id"]
                by_segment[segment].append(details["device"])
        self._companions = {port: ports for ports in by_segment.values() for port in ports}
        return result
