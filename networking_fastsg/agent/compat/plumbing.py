"""Has the stock driver write a port's plumbing, and takes the flows instead of the switch.

So anti-spoofing, DHCP and neighbour discovery are exactly those of the installed Neutron.
"""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

from neutron.agent.linux.openvswitch_firewall import firewall as stock
from neutron.common import utils as neutron_utils
from neutron_lib import constants
from oslo_config import cfg

from networking_fastsg.pipeline import layout, ofctl, outcomes
from networking_fastsg.pipeline.openflow import Flow

# A port as Neutron's firewall drivers take it.
Device = dict[str, Any]


class Placement(NamedTuple):
    ofport: int
    mac: str
    vlan: int
    network_type: str | None
    segmentation_id: int | None
    physical_network: str | None


class Plumbing:
    def __init__(self, bridge: Any) -> None:
        self._bridge = bridge

    def shared(self) -> tuple[Flow, ...]:
        # The stock rule tables keep their own last flow, which drops.
        return self._record(lambda writer: writer._initialize_firewall(), tables={})

    def of_port(self, device: Device, placement: Placement, filtered: bool) -> tuple[Flow, ...]:
        if not filtered:
            return self._record(lambda writer: writer.write_unfiltered(placement))
        flows = self._record(lambda writer: writer.write_filtered(device, placement))
        return tuple(map(outcomes.told_apart, flows))

    def direct(self, *arguments: Any) -> tuple[Flow, ...]:
        return self._record(lambda writer: writer.install_accepted_egress_direct_flow(*arguments))

    def _record(
        self, write: Callable[["_Writer"], None], tables: dict[int, int] = layout.STOCK_RULE_TABLES
    ) -> tuple[Flow, ...]:
        writer = _Writer(self._bridge)
        write(writer)
        return tuple(sorted({ofctl.translate(flow, tables) for flow in writer.flows}))


class _Writer(stock.OVSFirewallDriver):
    def __init__(self, bridge: Any) -> None:
        self.flows: list[dict[str, Any]] = []
        recorder = types.SimpleNamespace(
            add_flow=lambda **flow: self.flows.append(flow),
            get_port_ofport=bridge.get_port_ofport,
            is_hw_offload_enabled=bridge.is_hw_offload_enabled,
        )
        self.int_br = types.SimpleNamespace(br=recorder)
        self.permitted_ethertypes = neutron_utils.parse_permitted_ethertypes(
            cfg.CONF.SECURITYGROUP.permitted_ethertypes
        )
        self.sg_port_map = stock.SGPortMap()
        self._update_cookie = None
        self._deferred = False

    def write_filtered(self, device: Device, placement: Placement) -> None:
        on_vlan = placement.network_type == constants.TYPE_VLAN
        port = stock.OFPort(
            device,
            _vif(placement),
            placement.vlan,
            placement.segmentation_id if on_vlan else None,
            placement.network_type,
            placement.physical_network,
        )
        port.update(device)
        self._initialize_tracked_egress(port)
        self._initialize_tracked_ingress(port)
        # Of stock's connection-state flows we keep those that pass replies and related packets.
        self.flows[:] = [flow for flow in self.flows if "ct_zone" in flow]
        self.initialize_port_flows(port)

    def write_unfiltered(self, placement: Placement) -> None:
        self._placement = placement
        self._initialize_egress_no_port_security("port", ovs_ports={"port": _vif(placement)})

    def _get_port_vlan_tag(self, _port_name: str) -> int:
        return self._placement.vlan

    def _get_port_network_type(self, _port_name: str) -> str | None:
        return self._placement.network_type

    def _get_port_physical_network(self, _port_name: str) -> str | None:
        return self._placement.physical_network


def _vif(placement: Placement) -> Any:
    return types.SimpleNamespace(ofport=placement.ofport, vif_mac=placement.mac, port_name="")
