"""Reads how the agent has set the integration bridge up, and adds our one setting to it."""

from typing import Any

from neutron.common import utils as neutron_utils
from neutron_lib import constants
from neutron_lib.plugins import utils as plugin_utils
from neutron_lib.plugins.ml2 import ovs_constants
from neutron_lib.utils import helpers
from oslo_config import cfg

from networking_fastsg.agent.compat.bridge import Binding
from networking_fastsg.model.addresses import Prefix
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.gate.placement import BridgeSettings, Placement


def settings(bridge: Any) -> BridgeSettings:
    conf, extensions = cfg.CONF, cfg.CONF.agent.extensions
    ethertypes = neutron_utils.parse_permitted_ethertypes(conf.SECURITYGROUP.permitted_ethertypes)
    servers = conf.DNS_FORWARDER.client_dns_server_ports if "dns_forwarder" in extensions else ()
    return BridgeSettings(
        permitted_ethertypes=tuple(int(it, 16) for it in ethertypes),
        explicitly_egress_direct=conf.AGENT.explicitly_egress_direct,
        has_dvr=conf.AGENT.enable_distributed_routing,
        dns_servers=tuple(map(_address_and_port, servers)),
        metadata_uplink=_physical_uplink(bridge, "meta") if "metadata_path" in extensions else 0,
    )


def placement(bridge: Any, binding: Binding) -> Placement:
    uplink, physical_vlan = 0, None
    if binding.network_type in ovs_constants.TUNNEL_NETWORK_TYPES:
        uplink = _ofport(bridge, cfg.CONF.OVS.int_peer_patch_port)
    elif binding.network_type in (constants.TYPE_VLAN, constants.TYPE_FLAT):
        uplink = _physical_uplink(bridge, binding.physical_network)
        physical_vlan = binding.segmentation_id or 0
    return Placement(binding.ofport, binding.vlan, uplink, physical_vlan)


def limit_learned_macs(bridge: Any) -> None:
    """When a table is full, the network that has most MACs in it loses its oldest."""
    ovsdb = bridge.ovsdb
    with ovsdb.transaction(check_error=True) as transaction:
        table = transaction.add(
            ovsdb.db_create(
                "Flow_Table",
                name="fastsg-learned-macs",
                flow_limit=cfg.CONF.OVS.bridge_mac_table_size,
                overflow_policy="evict",
                groups=["NXM_NX_REG6[]"],
            )
        )
        tables_by_number = ("flow_tables", dict.fromkeys(tables.SIZE_LIMITED, table))
        transaction.add(ovsdb.db_set("Bridge", bridge.br_name, tables_by_number))


def _physical_uplink(bridge: Any, physical_network: str | None) -> int:
    # The agent adds this mapping by itself for the metadata_path extension.
    mappings = {"meta": "br-meta"} | helpers.parse_mappings(cfg.CONF.OVS.bridge_mappings)
    prefix = ovs_constants.PEER_INTEGRATION_PREFIX
    return _ofport(
        bridge, plugin_utils.get_interface_name(mappings[physical_network], prefix=prefix)
    )


def _ofport(bridge: Any, name: str) -> int:
    ofport = bridge.db_get_val("Interface", name, "ofport")
    if not isinstance(ofport, int) or ofport <= 0:
        raise ValueError(f"{bridge.br_name} has no working patch port {name}")
    return ofport


def _address_and_port(text: str) -> tuple[Prefix, int]:
    address, _, port = text.rpartition(":")
    return Prefix.parse(address.strip("[]")), int(port)
