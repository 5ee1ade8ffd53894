"""Ties the firewall to the steps by which the agent brings a port up or down."""

import contextlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from neutron.api.rpc.callbacks import resources
from neutron_lib import constants
from neutron_lib.callbacks import events, priority_group, registry
from neutron_lib.utils import net
from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.agent.compat import bridge, wrap
from networking_fastsg.agent.compat.bridge import Binding, Device
from networking_fastsg.agent.compat.hooks.bursts import Bursts
from networking_fastsg.agent.compat.hooks.down_reports import DownReports
from networking_fastsg.agent.compat.hooks.failed_ports import FailedPorts
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.compat.hooks.port_cache import PortCache
from networking_fastsg.agent.compat.hooks.port_pushes import UnpluggedPorts
from networking_fastsg.agent.compat.hooks.recovery import Recovery
from networking_fastsg.agent.switch.connection import Rejected, SwitchError
from networking_fastsg.model.scopes import Target

if TYPE_CHECKING:
    from networking_fastsg.agent.firewall import FastsgFirewallDriver

LOG = logging.getLogger(__name__)


def _segments(port: Any) -> list[tuple[object, ...]]:
    """Returns all that the agent takes from a port's binding levels."""
    fields = ("id", "network_type", "physical_network", "segmentation_id")
    return [
        (it.host, it.level, it.driver, *(getattr(it.segment, name, None) for name in fields))
        for it in port.binding_levels
    ]


def _at_most_status_changed(payload: Any) -> bool:
    """Neutron calls the binding levels changed when only their segment's bookkeeping has."""
    old, new = payload.states
    changed = set(payload.metadata["changed_fields"])
    if old is not None and "binding_levels" in changed and _segments(old) == _segments(new):
        changed.remove("binding_levels")
    # No field has changed if a check pulled the port before its push arrived.
    return changed <= {"status"}


def _pass_over_active(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    """Becoming ACTIVE is the answer to a report, and needs no second one."""
    is_active = payload.latest_state.status == constants.PORT_STATUS_ACTIVE
    if is_active and _at_most_status_changed(payload):
        # This is the agent's own mark for an update that it need not process.
        payload.metadata["agent_restarted"] = True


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
        # These ports of the present iteration went on their network before their turn.
        self._connected: set[tuple[str, int, int]] = set()
        # The engine fetches the groups of these ports ahead of their plug.
        self._expected: set[str] = set()
        driver.newest = lambda device: self._newest(device["device"]) or device
        self._recovery = Recovery(agent, driver.engine, loop)
        self._down_reports = DownReports(agent, loop)
        self._bursts = Bursts(agent)
        self._failed = FailedPorts(agent, driver.engine, loop)
        self._unplugged = UnpluggedPorts(agent, ports, loop, self._stop_expecting)

        wrap(agent, "_set_port_vlan", self._wire_then_set_vlan)
        wrap(agent, "port_dead", self._kill_then_unwire)
        wrap(agent, "treat_devices_added_or_updated", self._treat_devices)
        wrap(agent, "_bind_devices", self._report_admitted)
        # Ports are wired before this step, in which stock would pull their rules and members.
        agent.sg_agent.setup_port_filters = lambda new_devices, updated_devices: None
        self._engine.on_admitted = loop.wake
        loop.after_sleep(lambda: loop.process(self._engine.take_released()))
        after_stock = priority_group.PRIORITY_DEFAULT + 1
        registry.subscribe(self._port_updated, resources.PORT, events.AFTER_UPDATE, after_stock)
        registry.subscribe(self._port_deleted, resources.PORT, events.AFTER_DELETE, after_stock)
        if cfg.CONF.fastsg.shortcut_single_report:
            before_stock = priority_group.PRIORITY_DEFAULT - 1
            registry.subscribe(_pass_over_active, resources.PORT, events.AFTER_UPDATE, before_stock)

    def _wire_then_set_vlan(self, original: Any, vif: Any, vlan: int) -> None:
        """During a takeover, a port on its network's VLAN without our flows would be open."""
        if vifs := self._bursts.take_new_ports(vif.vif_id):
            self._connect_together(original, vifs, vlan)
        if (vif.vif_id, vif.ofport, vlan) in self._connected:
            self._treated.add(vif.vif_id)
            return
        try:
            device = self._newest(vif.vif_id)
            if device is None or not bridge.has_ofport(vif):
                LOG.info("Port %s is deleted or has no ofport, and stays as it is", vif.vif_id)
                return
            self._driver.wire(device, self._binding(vif, vlan))
        except Exception as error:
            self._give_up(vif, error)
        else:
            original(vif, vlan)
        self._treated.add(vif.vif_id)

    def _connect_together(self, set_vlan: Any, vifs: list[Any], vlan: int) -> None:
        """Wires the ports in one bundle and one transaction.

        If either fails, each still has its own turn.
        """
        try:
            cached = {vif: device for vif in vifs if (device := self._newest(vif.vif_id))}
            self._driver.wire_all([(it, self._binding(vif, vlan)) for vif, it in cached.items()])
            with self._agent.int_br.ovsdb.transaction(check_error=True):
                for vif in cached:
                    set_vlan(vif, vlan)
        except Exception as error:
            LOG.warning("Cannot wire %d ports together, and taking turns: %r", len(vifs), error)
        else:
            self._connected.update((vif.vif_id, vif.ofport, vlan) for vif in cached)

    def _give_up(self, vif: Any, error: Exception) -> None:
        """Closes this port alone.

        An exception would fail every other port of the iteration, each time.
        """
        if isinstance(error, SwitchError) and not isinstance(error, Rejected):
            raise error
        if vif:
            groups = getattr(self._ports.cached(vif.vif_id), "security_group_ids", ())
            self._failed.close(vif, sorted(groups), error)

    def _newest(self, port_id: str) -> Device | None:
        port = self._ports.cached(port_id)
        return self._ports.device(port) if port else None

    def _binding(self, vif: Any, vlan: int) -> Binding:
        network = next(
            mapping
            for mappings in self._agent.vlan_manager
            for mapping in mappings.values()
            if mapping.vlan == vlan
        )
        return Binding(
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
        self._connected.clear()
        for port_id in port_ids:
            self._failed.forget(port_id)
        result = original(port_ids, *args)
        unplugged, failed = set(result[0]), result[3]
        # The agent forgets a port that has gone before its turn, and will not see it removed.
        for port_id in unplugged:
            self._driver.unwire(port_id)
        # The agent passes over a port that is migrating away, but it is live until it has left.
        for port_id in set(port_ids) - self._treated - unplugged - failed:
            try:
                if device := self._newest(port_id):
                    self._driver.update_port_filter(device)
            except Exception as error:
                self._give_up(self._agent.int_br.get_vif_port_by_id(port_id), error)
        return result

    def _report_admitted(self, original: Any, details: list[dict[str, Any]]) -> Any:
        port_ids = [port["device"] for port in details]
        held = self._engine.hold_back(port_ids)
        for port_id in set(port_ids) - held:
            self._driver.remove_iptables_rules(port_id)
        # Reporting an ACTIVE port changes nothing for it, and has l2population send its flows.
        held -= self._recovery.unreported & self._driver.ports.keys()
        if held:
            LOG.info("Ports %s stay down until their security groups are in place", sorted(held))
        admitted = [port for port in details if port["device"] not in held]
        return original(admitted) if admitted else set()

    def _port_updated(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        port = payload.latest_state
        if self._ports.is_plugged(port.id):
            if not _at_most_status_changed(payload):
                # A port without an earlier state was just pulled by the loop, which needs no waking
                # for it.
                if payload.states[0] is not None:
                    self._loop.wake()
                self._rewire(port.id)
            return
        # The agent would look at all its ports for this one, which is not among them.
        self._agent.updated_ports.discard(port.id)
        device = self._ports.device(port) if self._ports.is_bound_here(port) else None
        if device:
            trusted = net.is_port_trusted(device)
            target = Target(device["project_id"], port.id, trusted, device["device_id"])
            groups = device["security_groups"] if device["port_security_enabled"] else ()
            self._expected.add(port.id)
            self._engine.post(lambda host, now: host.expect(target, groups, now))
        else:
            self._stop_expecting(port.id)

    def _rewire(self, port_id: str) -> None:
        """Applies a port's change at once, because the agent's loop may be stuck in a call.

        The loop later does the rest, and deals with any failure.
        """
        with contextlib.suppress(SwitchError):
            if device := self._newest(port_id):
                self._driver.rewire(device)

    def _port_deleted(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        if self._ports.is_plugged(payload.resource_id):
            self._loop.wake()
        self._stop_expecting(payload.resource_id)

    def _stop_expecting(self, port_id: str) -> None:
        if port_id in self._expected:
            self._expected.discard(port_id)
            self._engine.post(lambda host, now: host.stop_expecting(port_id, now))
