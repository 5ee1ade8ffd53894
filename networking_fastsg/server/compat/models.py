"""Neutron's ORM classes, under their own names."""

from neutron.db.models.address_group import AddressAssociation, AddressGroup
from neutron.db.models.agent import Agent
from neutron.db.models.allowed_address_pair import AllowedAddressPair
from neutron.db.models.l3 import RouterPort
from neutron.db.models.securitygroup import (
    SecurityGroup,
    SecurityGroupPortBinding,
    SecurityGroupRule,
)
from neutron.db.models_v2 import IPAllocation, Port
from neutron.db.network_dhcp_agent_binding.models import NetworkDhcpAgentBinding
from neutron.db.port_security.models import PortSecurityBinding
from neutron.db.rbac_db_models import SecurityGroupRBAC
from neutron.plugins.ml2.models import PortBinding
from neutron.services.trunk.models import SubPort, Trunk

__all__ = [
    "AddressAssociation",
    "AddressGroup",
    "Agent",
    "AllowedAddressPair",
    "IPAllocation",
    "NetworkDhcpAgentBinding",
    "Port",
    "PortBinding",
    "PortSecurityBinding",
    "RouterPort",
    "SecurityGroup",
    "SecurityGroupPortBinding",
    "SecurityGroupRBAC",
    "SecurityGroupRule",
    "SubPort",
    "Trunk",
]
