"""Neutron's ORM classes, under their own names."""

from neutron.db.extra_dhcp_opt.models import ExtraDhcpOpt
from neutron.db.models.address_group import AddressAssociation, AddressGroup
from neutron.db.models.agent import Agent
from neutron.db.models.allowed_address_pair import AllowedAddressPair
from neutron.db.models.l3 import RouterPort
from neutron.db.models.l3agent import RouterL3AgentBinding
from neutron.db.models.loggingapi import Log
from neutron.db.models.securitygroup import (
    SecurityGroup,
    SecurityGroupPortBinding,
    SecurityGroupRule,
)
from neutron.db.models_v2 import IPAllocation, Port
from neutron.db.network_dhcp_agent_binding.models import NetworkDhcpAgentBinding
from neutron.db.port_security.models import PortSecurityBinding
from neutron.db.rbac_db_models import SecurityGroupRBAC
from neutron.plugins.ml2.models import DistributedPortBinding, PortBinding
from neutron.services.trunk.models import SubPort, Trunk

__all__ = [
    "AddressAssociation",
    "AddressGroup",
    "Agent",
    "AllowedAddressPair",
    "DistributedPortBinding",
    "ExtraDhcpOpt",
    "IPAllocation",
    "Log",
    "NetworkDhcpAgentBinding",
    "Port",
    "PortBinding",
    "PortSecurityBinding",
    "RouterL3AgentBinding",
    "RouterPort",
    "SecurityGroup",
    "SecurityGroupPortBinding",
    "SecurityGroupRBAC",
    "SecurityGroupRule",
    "SubPort",
    "Trunk",
]
