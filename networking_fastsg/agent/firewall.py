"""The firewall driver. It wires ports; their rules arrive through the agent extension."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from neutron.agent.linux.openvswitch_firewall import firewall as stock
from neutron.agent.linux.openvswitch_firewall import iptables
from neutron_lib.constants import DEVICE_OWNER_NETWORK_PREFIX
from oslo_config import cfg

from networking_fastsg import options
from networking_fastsg.agent import bridge_setup, startup
from networking_fastsg.agent.compat import accept_log, bridge
from networking_fastsg.agent.compat.bridge import Binding, Device
from networking_fastsg.agent.engine import Engine
from networking_fastsg.agent.switch.connection import Connection
from networking_fastsg.model.ids import folded
from networking_fastsg.model.packet import PortAddresses
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports.port import Port

Check = Callable[[Host], bool]

# A port that still changes after this many tries is left to the agent, which processes it again.
_WIRING_TRIES = 4


class FastsgFirewallDriver(stock.OVSFirewallDriver):
    """This subclasses the stock driver only because DVR tells an OpenFlow firewall by its type."""

    def __init__(self, integration_bridge: Any) -> None:
        startup.require_extension()
        startup.require_safe_neighbours()
        options.register()
        accept_log.use_our_tags()
        self.int_br = self.initialize_bridge(integration_bridge)
        self._bridge = integration_bridge
        bridge.reserve_cookie(integration_bridge, group_lookup.COOKIE)
        self._wired: dict[str, tuple[Device, Binding]] = {}
        # This function gives the present state of a port. It must not ask the server.
        self.newest: Callable[[Device], Device] = lambda device: device
        self.on_ports_changed: Callable[[], None] = lambda: None
        self._iptables = iptables.Helper(integration_bridge)
        self._iptables.load_driver_if_needed()
        self.engine = Engine(self.connect, cfg.CONF.host)
        with startup.refusing_on_error(f"fastsg cannot set up {integration_bridge.br_name}"):
            present = bridge.port_ids_by_ofport(integration_bridge)
            self._settings = bridge_setup.settings(integration_bridge)
            bridge_setup.limit_learned_macs(integration_bridge)
            self.engine.take_over(self._settings, present)

    def connect(self) -> Connection:
        return Connection(bridge.datapath(self._bridge))

    @property
    def ports(self) -> dict[str, Device]:
        return {port_id: device for port_id, (device, _) in list(self._wired.items())}

    def wire(self, device: Device, binding: Binding) -> None:
        """Returns once the switch filters the port: closed, except for the groups that are here."""
        self.wire_all([(device, binding)])

    def wire_all(
        self, placed: Collection[tuple[Device, Binding]], only_if: Check = lambda host: True
    ) -> None:
        """Works the ports' flows out off the engine's loop, and again if a port changes meanwhile.

        That keeps any thread from wiring an older copy of a port over a newer one.
        """
        for tries_left in reversed(range(_WIRING_TRIES)):
            if self._wire_unless_changed(placed, only_if, tries_left > 0):
                return
            placed = [(self.newest(device), binding) for device, binding in placed]

    def _wire_unless_changed(
        self, placed: Collection[tuple[Device, Binding]], only_if: Check, may_retry: bool
    ) -> bool:
        ports = [self._port(device, binding) for device, binding in placed]

        def wire(host: Host, now: float) -> bool:
            if may_retry and any(self.newest(device) != device for device, _ in placed):
                return False
            if only_if(host):
                self._wired.update((device["device"], (device, at)) for device, at in placed)
                host.wire(ports, now)
                self.on_ports_changed()
            return True

        return self.engine.change(wire, [flow.key for port in ports for flow in port.flows])

    def _port(self, device: Device, binding: Binding) -> Port:
        filtered = device.get("port_security_enabled", True)
        pairs = {} if filtered else {"allowed_address_pairs": ()}
        return Port(
            id=device["device"],
            project_id=device.get("project_id", ""),
            place=bridge_setup.placement(self._bridge, binding),
            addresses=PortAddresses.of({**device, **pairs, "mac_address": binding.mac}),
            groups=frozenset(device["security_groups"]) if filtered else None,
            migrating_in=device.get("migrating_in", False),
            network_id=folded(device.get("network_id", "")),
            trusted=device.get("device_owner", "").startswith(DEVICE_OWNER_NETWORK_PREFIX),
            settings=self._settings,
            device_id=device.get("device_id", ""),
        )

    def rewire(self, device: Device) -> None:
        """Applies a change to a port where it is."""
        port_id = device["device"]

        def find(host: Host) -> tuple[Device, Binding] | None:
            # `_wired` still has a port whose ofport has gone to another.
            return self._wired[port_id] if port_id in host.ports.wired else None

        before = self.engine.read(lambda host, _: find(host))
        if before and before[0] != device:
            binding = before[1]
            self.wire_all(
                [(device, binding)], lambda host: (find(host) or (None, None))[1] == binding
            )

    def unwire(self, port_id: str) -> None:
        def unwire(host: Host, now: float) -> None:
            self._wired.pop(port_id, None)
            host.unwire(port_id, now)
            self.on_ports_changed()

        self.engine.change(unwire)

    def remove_iptables_rules(self, port_id: str) -> None:
        """Removes a port's ``iptables_hybrid`` rules. Call it once its groups are in the switch."""
        if port_id in self._wired:
            self._iptables.cleanup_port(self._wired[port_id][0])

    def prepare_port_filter(self, port: Device) -> None:
        if binding := bridge.binding(self._bridge, port["device"]):
            self.wire(port, binding)
        else:
            self.unwire(port["device"])

    update_port_filter = prepare_port_filter

    def remove_port_filter(self, port: Device) -> None:
        self.unwire(port["device"])

    def process_trusted_ports(self, port_ids: Iterable[str]) -> None:
        for port_id in port_ids:
            self.prepare_port_filter(
                self.newest({"device": port_id, "port_security_enabled": False})
            )

    def remove_trusted_ports(self, port_ids: Iterable[str]) -> None:
        for port_id in port_ids:
            self.unwire(port_id)

    def install_accepted_egress_direct_flow(
        self, mac: str, vlan_tag: int, dst_port: int, tunnel_direct_info: Any = None
    ) -> None:
        """DVR asks for this on behalf of its router's port, which is wired like any other."""

    def delete_accepted_egress_direct_flow(self, mac: str, vlan_tag: int) -> None:
        """See `install_accepted_egress_direct_flow`."""

    def filter_defer_apply_on(self) -> None:
        """A port's base flows must be in the switch before the port is on its network."""

    def filter_defer_apply_off(self) -> None:
        """See `filter_defer_apply_on`."""

    def update_security_group_rules(self, sg_id: str, rules: Any) -> None:
        raise NotImplementedError("fastsg takes rules from its own RPC interface only")

    def update_security_group_members(self, sg_id: str, member_ips: Any) -> None:
        raise NotImplementedError("fastsg takes members from its own RPC interface only")
