"""The parts of Neutron's REST layer that neutron-lib does not offer."""

from neutron import policy
from neutron.api.extensions import ResourceExtension, append_api_extensions_path
from neutron.api.v2.resource import Resource
from neutron.extensions.securitygroup import SecurityGroupConflict, SecurityGroupNotFound

__all__ = [
    "Resource",
    "ResourceExtension",
    "SecurityGroupConflict",
    "SecurityGroupNotFound",
    "append_api_extensions_path",
    "policy",
]
