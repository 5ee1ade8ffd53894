"""Sees the agent through a restart, its own or the switch's, however long the server is away.

Stock gives a port up after five tries, asks l2population for its flows only in the first pass, and
then sweeps the old flows whether or not new ones have taken their place.
"""

import time
from collections.abc import Collection
from typing import Any

from neutron_lib import constants
from neutron_lib.plugins.ml2 import ovs_constants

from networking_fastsg.agent.compat import bridge, wrap
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.engine import Engine
from networking_fastsg.pipeline.host import Host

# The sweep waits this many seconds, for l2population's casts to be applied and for packets to leave
# the stock tables.
_SWEEP_DELAY = 3.0


class Recovery:
    def __init__(self, agent: Any, engine: Engine, loop: Loop) -> None:
        self._agent = agent
        self._engine = engine
        self._loop = loop
        # The server has not given the details of these ports yet.
        self._unresolved: set[str] = set(agent.int_br.get_vif_port_set())
        # These ports were ACTIVE before the restart, and have not been reported as up since.
        self.unreported = set(self._unresolved)
        # The networks of these ports have not been set up again since the switch restarted.
        self._unprovisioned: set[str] = set()
        self._sweep = agent.cleanup_stale_flows
        # Neutron's sweep leaves out one table of the stock driver's.
        agent.int_br.of_tables += (ovs_constants.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE,)
        self._sweep_wanted = False
        self._safe_since: float | None = None

        wrap(agent, "treat_devices_added_or_updated", self._treat_devices)
        wrap(agent.plugin_rpc, "update_device_list", self._report)
        wrap(agent, "check_ovs_status", self._restore_before_stock)
        agent.cleanup_stale_flows = self._want_sweep
        loop.after_sleep(self._between_iterations)

    def _treat_devices(
        self, original: Any, port_ids: Collection[str], provisioning_needed: bool, *args: Any
    ) -> Any:
        self._unresolved.update(port_ids)
        # Stock asks for this only in the iteration that saw the restart, which may treat no port.
        provisioning_needed = provisioning_needed or not self._unprovisioned.isdisjoint(port_ids)
        result = original(port_ids, provisioning_needed, *args)
        to_report, failed = result[2], result[3]
        resolved = set(port_ids) - failed
        self._unresolved -= resolved
        self._unprovisioned -= resolved
        self._close_gate_when_all_are_seen()
        self.unreported -= resolved - {
            port["device"]
            for port in to_report
            if port["status"] == constants.PORT_STATUS_ACTIVE and not port["migrating_to"]
        }
        return result

    def _report(
        self, original: Any, context: Any, devices_up: list[str], *args: Any, **kwargs: Any
    ) -> Any:
        if not self.unreported.isdisjoint(devices_up):
            kwargs["refresh_tunnels"] = True
        result = original(context, devices_up, *args, **kwargs)
        self.unreported.difference_update(result["devices_up"])
        return result

    def _restore_before_stock(self, original: Any) -> int:
        """A restarted switch drops everything until the agent makes it forward everything."""
        status: int = original()
        if status != ovs_constants.OVS_RESTARTED:
            return status
        # Whatever another driver had in the switch is gone.
        self._engine.post(lambda host, _: host.close_gate())
        if not self._engine.restore():
            return int(ovs_constants.OVS_DEAD)
        self._unprovisioned = set(self._agent.int_br.get_vif_port_set())
        self.unreported |= self._unprovisioned
        return status

    def _want_sweep(self) -> None:
        self._sweep_wanted = True

    def _between_iterations(self) -> None:
        if self._unresolved or self.unreported:
            plugged = self._agent.int_br.get_vif_port_set()
            self._unresolved &= plugged
            self.unreported &= plugged
            self._loop.process(self._unresolved | self.unreported)
        self._close_gate_when_all_are_seen()
        takeover = self._engine.takeover
        if takeover.has_inherited_ports:
            present = bridge.port_ids_by_ofport(self._agent.int_br)
            self._engine.change(lambda host, now: host.keep_inherited_ports(present, now))
        # After a change of driver, the old one's flows should not wait for the agent's own sweep.
        if self._has_been_safe() and (self._sweep_wanted or takeover.has_stock_flows):
            self._sweep()
            self._sweep_wanted = False
            if takeover.has_stock_flows:
                self._engine.restore()

    def _close_gate_when_all_are_seen(self) -> None:
        if not (self._unresolved or self._engine.takeover.is_gate_closed):
            self._engine.post(Host.all_ports_seen)

    def _has_been_safe(self) -> bool:
        if self._engine.takeover.needs_old_flows or self._unresolved or self.unreported:
            self._safe_since = None
            return False
        self._safe_since = self._safe_since or time.monotonic()
        return time.monotonic() >= self._safe_since + _SWEEP_DELAY
