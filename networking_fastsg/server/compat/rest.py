"""The parts of Neutron's REST layer that neutron-lib does not offer."""

from neutron import policy
from neutron.api import api_common
from neutron.api.extensions import append_api_extensions_path
from neutron.common.utils import get_dhcp_agent_device_id as dhcp_device_id
from neutron.extensions.securitygroup import SecurityGroupConflict, SecurityGroupNotFound

__all__ = [
    "SecurityGroupConflict",
    "SecurityGroupNotFound",
    "api_common",
    "append_api_extensions_path",
    "dhcp_device_id",
    "policy",
]
