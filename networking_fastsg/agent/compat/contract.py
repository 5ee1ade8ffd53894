"""Lists the private Neutron names that this package relies on, and checks them at start-up."""

from typing import Any

from networking_fastsg import contract
from networking_fastsg.agent.startup import refuse

_AGENT = "neutron.plugins.ml2.drivers.openvswitch.agent.ovs_neutron_agent:OVSNeutronAgent"
_FIREWALL = "neutron.agent.linux.openvswitch_firewall.firewall:OVSFirewallDriver"
_BRIDGE = (
    "neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native.br_int:OVSIntegrationBridge"
)
_CACHE = "neutron.agent.resource_cache:RemoteResourceCache"
_SHIM = "neutron.api.rpc.handlers.securitygroups_rpc:SecurityGroupServerAPIShim"

# For each class, these are the methods that we call, wrap or override, with their parameters.
METHODS = {
    _AGENT: {
        "_bind_devices": "need_binding_ports",
        "_set_port_vlan": "port vlan",
        "check_ovs_status": "",
        "cleanup_stale_flows": "",
        "daemon_loop": "",
        "loop_count_and_wait": "start_time port_stats",
        "port_dead": "port log_errors",
        "process_network_ports": "port_info provisioning_needed",
        "process_ports_events": "events registered_ports ancillary_ports old_ports_not_ready "
        "failed_devices failed_ancillary_devices updated_ports",
        "rpc_loop": "polling_manager",
        "treat_devices_removed": "devices",
        "treat_devices_added_or_updated": "devices provisioning_needed re_added",
    },
    _FIREWALL: {"install_accepted_egress_direct_flow": "mac vlan_tag dst_port tunnel_direct_info"},
    _BRIDGE: {"dump_flows": "table_id"},
    "neutron.agent.linux.openvswitch_firewall.firewall:ConjIdMap": {
        "get_conj_id": "sg_id remote_id direction ethertype"
    },
    _CACHE: {
        "_get_query_ids": "rtype filters",
        "_type_cache": "rtype",
        "get_resources": "rtype filters",
        "record_resource_remove": "rtype resource_id",
        "record_resource_update": "context rtype resource agent_restarted",
    },
    "neutron.agent.resource_cache:RemoteResourceWatcher": {
        "resource_change_handler": "context rtype resources event_type"
    },
    "neutron.agent.rpc:PluginApi": {
        "update_device_down": "context device agent_id host",
        "update_device_list": "context devices_up devices_down agent_id host refresh_tunnels",
    },
    "neutron.agent.rpc:CacheBackedPluginApi": {
        "get_devices_details_list_and_failed_devices": "context devices agent_id host "
        "agent_restarted"
    },
    _SHIM: {
        "_handle_sg_member_delete": "rtype event trigger payload",
        "_handle_sg_member_update": "rtype event trigger payload",
    },
    "neutron.agent.securitygroups_rpc:SecurityGroupAgentRpc": {
        "setup_port_filters": "new_devices updated_devices"
    },
    "neutron.agent.linux.utils": {"execute": "cmd ..."},
    "neutron.agent.common.async_process:AsyncProcess": {"_read": "stream queue"},
}

AGENT_ATTRIBUTES = (
    "agent_id",
    "context",
    "fullsync",
    "int_br._app",
    "int_br.of_tables",
    "plugin_rpc.remote_resource_cache._deleted_ids_by_type",
    "plugin_rpc.remote_resource_cache._puller.client",
    "plugin_rpc.remote_resource_cache._satisfied_server_queries",
    "plugin_rpc.remote_resource_cache._watcher._connection",
    "polling_interval",
    "run_daemon_loop",
    "sg_agent.firewall.engine",
    "sg_plugin_rpc",
    "updated_ports",
    "vifname_to_ofport_map",
    "vlan_manager",
)


def require_classes() -> None:
    _refuse_if(contract.missing_methods(METHODS))


def require_agent(agent: Any) -> None:
    _refuse_if(contract.missing_attributes(agent, "agent", AGENT_ATTRIBUTES))


def _refuse_if(missing: list[str]) -> None:
    if missing:
        refuse(contract.complaint(missing))
