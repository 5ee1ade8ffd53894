"""Ties the firewall to the steps by which the agent brings a port up or down."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from neutron.api.rpc.callbacks import resources
from neutron_lib import constants
from neutron_lib.callbacks import events, priority_group, registry
from neutron_lib.plugins.ml2 import ovs_constants
from oslo_log import log as logging

from networking_fastsg.agent.compat import bridge, wrap
from networking_fastsg.agent.compat.loop import Loop
from networking_fastsg.agent.compat.plumbing import Placement
from networking_fastsg.agent.compat.port_cache import PortCache
from networking_fastsg.agent.switch import SwitchError

if TYPE_CHECKING:
    from networking_fastsg.agent.firewall import FastsgFirewallDriver

LOG = logging.getLogger(__name__)

# Seconds for packets that entered the stock driver's tables to leave them.
_STOCK_DRAIN = 1.0


class PortEvents:
    def __init__(
        self, agent: Any, driver: "FastsgFirewallDriver", loop: Loop, ports: PortCache
    ) -> None:
        self._agent = agent
        self._driver = driver
        self._engine = driver.engine
        self._loop = loop
        self._ports = ports
        self._treated: set[str] = set()
        # Ports whose details have not been had yet. The agent gives up on them; we do not.
        self._unresolved: set[str] = set(agent.int_br.get_vif_port_set())
        self._sweep: Any = None
        self._stock_sweep_after: float | None = None

        wrap(agent, "_set_port_vlan", self._wire_then_set_vlan)
        wrap(agent, "port_dead", self._kill_then_unwire)
        wrap(agent, "treat_devices_added_or_updated", self._treat_devices)
        wrap(agent, "_bind_devices", self._report_admitted)
        wrap(agent, "check_ovs_status", self._restore_before_stock)
        wrap(agent, "cleanup_stale_flows", self._sweep_when_safe)
        # Ports are wired before this step, in which stock would pull their rules and members.
        agent.sg_agent.setup_port_filters = lambda new_devices, updated_devices: None
        self._engine.on_admitted = loop.wake
        loop.after_sleep(self._between_iterations)
        after_stock = priority_group.PRIORITY_DEFAULT + 1
        registry.subscribe(self._port_updated, resources.PORT, events.AFTER_UPDATE, after_stock)
        registry.subscribe(self._port_deleted, resources.PORT, events.AFTER_DELETE, after_stock)

    def _wire_then_set_vlan(self, original: Any, vif: Any, vlan: int) -> None:
        """On its network's VLAN, a port without plumbing would be open."""
        port = self._ports.cached(vif.vif_id)
        if port is None or not bridge.has_ofport(vif):
            LOG.info("Port %s is deleted or has no ofport, and stays as it is", vif.vif_id)
            return
        try:
            self._driver.wire(self._ports.device(port), self._placement(vif, vlan))
        except SwitchError:
            raise
        except Exception:
            # To raise would fail every other port of this iteration, each time.
            LOG.exception("Port %s cannot be filtered, and is taken off its network", vif.vif_id)
            self._agent.port_dead(vif)
        else:
            original(vif, vlan)
        self._treated.add(vif.vif_id)

    def _placement(self, vif: Any, vlan: int) -> Placement:
        network = next(
            mapping
            for mappings in self._agent.vlan_manager
            for mapping in mappings.values()
            if mapping.vlan == vlan
        )
        return Placement(
            vif.ofport,
            vif.vif_mac,
            vlan,
            network.network_type,
            network.segmentation_id,
            network.physical_network,
        )

    def _kill_then_unwire(self, original: Any, vif: Any, **kwargs: Any) -> None:
        original(vif, **kwargs)
        self._driver.unwire(vif.vif_id)
        self._treated.add(vif.vif_id)

    def _treat_devices(self, original: Any, port_ids: Collection[str], *args: Any) -> Any:
        self._treated.clear()
        self._unresolved.update(port_ids)
        result = original(port_ids, *args)
        failed = result[3]
        # The agent passes over a port that is migrating away, but it is live until it has left.
        for port_id in set(port_ids) - self._treated - failed:
            if port := self._ports.cached(port_id):
                self._driver.update_port_filter(self._ports.device(port))
        self._unresolved.difference_update(set(port_ids) - failed)
        return result

    def _report_admitted(self, original: Any, details: list[dict[str, Any]]) -> Any:
        port_ids = [port["device"] for port in details]
        held = self._engine.hold_back(port_ids)
        for port_id in set(port_ids) - held:
            self._driver.remove_iptables_rules(port_id)
        if self._agent.iter_num == 0 or self._agent.ovs_restarted:
            # Reporting an ACTIVE port changes nothing for it, and only now does the report make
            # l2population send its flows again.
            held -= self._driver.ports.keys() & {
                port["device"]
                for port in details
                if port["status"] == constants.PORT_STATUS_ACTIVE and not port["migrating_to"]
            }
        if held:
            LOG.info("Ports %s stay down until their security groups are in place", sorted(held))
        admitted = [port for port in details if port["device"] not in held]
        return original(admitted) if admitted else set()

    def _restore_before_stock(self, original: Any) -> int:
        """A restarted switch drops everything until the agent makes it forward everything."""
        status: int = original()
        if status == ovs_constants.OVS_RESTARTED and not self._engine.restore():
            return int(ovs_constants.OVS_DEAD)
        return status

    def _sweep_when_safe(self, original: Any) -> None:
        """The sweep would take the network from ports that have not been set up again."""
        self._sweep = original
        if not self._unresolved and not self._engine.host.inheritance.stock_keys:
            original()
            self._sweep = None

    def _between_iterations(self) -> None:
        self._loop.process(self._engine.take_released())
        if self._unresolved:
            self._unresolved &= self._agent.int_br.get_vif_port_set()
            self._loop.process(self._unresolved)
        if self._engine.host.inheritance.has_ports:
            present = bridge.port_ids_by_ofport(self._agent.int_br)
            with self._engine.event() as (host, now):
                host.keep_inherited_ports(present, now)
        if self._unresolved:
            return
        if self._engine.host.inheritance.stock_keys:
            self._sweep_stock_flows()
        elif self._sweep:
            self._sweep_when_safe(self._sweep)

    def _sweep_stock_flows(self) -> None:
        """After a change of driver, has the agent sweep the old one's flows as soon as it can."""
        with self._engine.lock:
            in_use = self._engine.host.ports.left_to_stock or not self._engine.mirror.confirmed
        if in_use or self._stock_sweep_after is None:
            self._stock_sweep_after = None if in_use else time.monotonic() + _STOCK_DRAIN
        elif time.monotonic() >= self._stock_sweep_after:
            self._agent.int_br.cleanup_flows()
            self._engine.restore()

    def _port_updated(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        port = payload.latest_state
        if self._ports.is_plugged(port.id):
            was_pulled = payload.states[0] is None
            if not was_pulled and payload.metadata["changed_fields"] != {"status"}:
                self._loop.wake()
            return
        # The agent would look at all its ports for this one, which is not among them.
        self._agent.updated_ports.discard(port.id)
        device = self._ports.device(port) if self._ports.is_bound_here(port) else None
        if device and device["port_security_enabled"]:
            with self._engine.event() as (host, now):
                host.expect(port.id, device["project_id"], device["security_groups"], now)
        else:
            self._stop_expecting(port.id)

    def _port_deleted(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        if self._ports.is_plugged(payload.resource_id):
            self._loop.wake()
        self._stop_expecting(payload.resource_id)

    def _stop_expecting(self, port_id: str) -> None:
        if self._engine.host.is_expecting(port_id):
            with self._engine.event() as (host, now):
                host.stop_expecting(port_id, now)
