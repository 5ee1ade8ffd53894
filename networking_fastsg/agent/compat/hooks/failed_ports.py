"""Closes a port that cannot be wired, reports it, and has it tried again."""

import time
from typing import Any

from neutron_lib.plugins.ml2 import ovs_constants
from oslo_log import log as logging

from networking_fastsg.agent.compat import wrap
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.engine import Engine
from networking_fastsg.pipeline.problems import Problem

LOG = logging.getLogger(__name__)

# A port that could not be wired is tried again after this many seconds.
_RETRY_INTERVAL = 30.0


class FailedPorts:
    def __init__(self, agent: Any, engine: Engine, loop: Loop) -> None:
        self._agent = agent
        self._engine = engine
        self._loop = loop
        self._retry_at: dict[str, float] = {}
        wrap(agent, "port_dead", self._take_off_network)
        loop.after_sleep(self._retry)

    def close(self, vif: Any, groups: list[str], error: Exception) -> None:
        agent, port_id = self._agent, vif.vif_id
        LOG.error("Port %s cannot be filtered, and is closed", port_id, exc_info=error)
        agent.port_dead(vif)
        self._retry_at[port_id] = time.monotonic() + _RETRY_INTERVAL
        text = f"Port {port_id} is closed, since it cannot be filtered: {error!r}"
        cause = "A port cannot be filtered on its host, and is closed"
        problem = Problem(text, groups, cause, is_external=True)
        self._engine.post(lambda host, _: host.problems.note(_subject(port_id), problem))
        agent.plugin_rpc.update_device_down(agent.context, port_id, agent.agent_id, agent.conf.host)

    def forget(self, port_id: str) -> None:
        if self._retry_at.pop(port_id, None):
            self._engine.post(lambda host, _: host.problems.clear(_subject(port_id)))

    def _take_off_network(self, original: Any, vif: Any, **kwargs: Any) -> None:
        """Neutron leaves a port that has no tag as it is, which is a trunk of every VLAN."""
        original(vif, **kwargs)
        int_br, dead = self._agent.int_br, ovs_constants.DEAD_VLAN_TAG
        if int_br.db_get_val("Port", vif.port_name, "tag", log_errors=False) == []:
            columns = ("tag", dead), ("vlan_mode", "trunk"), ("trunks", dead)
            int_br.ovsdb.db_set("Port", vif.port_name, *columns).execute()

    def _retry(self) -> None:
        now = time.monotonic()
        for port_id, due in list(self._retry_at.items()):
            if port_id not in self._agent.vifname_to_ofport_map:
                self.forget(port_id)
            elif now >= due:
                self._loop.process([port_id])


def _subject(port_id: str) -> tuple[str, str]:
    return "failed port", port_id
