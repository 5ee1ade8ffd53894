"""Lists the private Neutron names that the server side relies on, and checks them at start-up.

A class or a module that is gone needs no entry: importing this package fails, and names it.
"""

from neutron_lib import context
from neutron_lib.db import api as db_api
from sqlalchemy import orm

from networking_fastsg import contract
from networking_fastsg.server.compat import core_plugin, models, sessions

# For each module or class, this is what we call or wrap, with its parameters.
METHODS = {
    "neutron.api.api_common": {
        "get_limit_and_marker": "request",
        "get_page_reverse": "request",
        "get_pagination_links": "request items limit marker page_reverse key",
    },
    "neutron.api.extensions": {
        "ResourceExtension": "collection controller parent path_prefix collection_actions "
        "member_actions attr_map collection_methods",
        "append_api_extensions_path": "paths",
    },
    "neutron.api.rpc.handlers.resources_rpc": {
        "ResourcesPullRpcCallback.bulk_pull": "...",
        "ResourcesPushRpcApi._prepare_object_fanout_context": "obj resource_version rpc_version",
    },
    "neutron.api.v2.base:Controller": {
        "_item": "request id do_authz field_list ...",
        "prepare_request_body": "context body is_create resource ...",
    },
    "neutron.api.v2.resource": {"Resource": "controller faults ..."},
    "neutron.common.utils": {"get_dhcp_agent_device_id": "network_id host ..."},
    "neutron.pecan_wsgi.controllers.utils": {
        "PecanResourceExtension": "collection controller plugin"
    },
    "neutron.plugins.ml2.ovo_rpc:_ObjectChangeHandler": {"dispatch_event": "resource_id ..."},
    "neutron.plugins.ml2.plugin:Ml2Plugin": {
        **core_plugin.WRAPPED,
        "get_agents": "context filters ...",
    },
    "neutron.policy": {
        "check": "context action target ...",
        "enforce": "context action target ...",
    },
    "neutron.quota:QuotaEngine": {"quota_limit_check": "context project_id deltas"},
    "neutron.worker": {"PeriodicWorker": "check_func interval initial_delay ..."},
}

# For each class in ``models``, these are the columns and relationships that we read.
COLUMNS = {
    "AddressAssociation": "address address_group_id",
    "AddressGroup": "addresses id project_id",
    "Agent": "agent_type configurations heartbeat_timestamp host id",
    "AllowedAddressPair": "ip_address mac_address port_id",
    "DistributedPortBinding": "host port_id",
    "ExtraDhcpOpt": "ip_version opt_name port_id",
    "IPAllocation": "ip_address port_id subnet_id",
    "NetworkDhcpAgentBinding": "dhcp_agent_id network_id",
    "Port": "device_id device_owner id mac_address network_id project_id standard_attr_id status",
    "PortBinding": "host port_id profile status vif_type",
    "PortSecurityBinding": "port_id port_security_enabled",
    "RouterL3AgentBinding": "l3_agent_id router_id",
    "RouterPort": "port_id",
    "SecurityGroup": "default_security_group id name project_id rules standard_attr_id stateful",
    "SecurityGroupPortBinding": "port_id security_group_id",
    "SecurityGroupRBAC": "object_id",
    "SecurityGroupRule": "direction ethertype id port_range_max port_range_min protocol "
    "remote_address_group_id remote_group_id remote_ip_prefix security_group_id",
    "SubPort": "port_id trunk_id",
    "Trunk": "id port_id",
}


def missing() -> list[str]:
    orm.configure_mappers()  # Until then a class lacks the relationships that others give it.
    lacking = contract.missing_methods(METHODS)
    for name, columns in COLUMNS.items():
        lacking += contract.missing_attributes(getattr(models, name), name, columns.split())
    if not _sessions_name_their_context():
        lacking.append(f"session.info[{sessions.CONTEXT_KEY!r}]")
    return lacking


def _sessions_name_their_context() -> bool:
    """The guards rely on this. Without it they would see no caller, and refuse nobody."""
    caller = context.get_admin_context()
    with db_api.CONTEXT_READER.using(caller) as session:
        return sessions.context_of(session) is caller
