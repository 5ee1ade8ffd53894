"""The parts of Neutron's REST layer that neutron-lib does not offer."""

from neutron import policy
from neutron.api.extensions import append_api_extensions_path
from neutron.extensions.securitygroup import SecurityGroupConflict, SecurityGroupNotFound

__all__ = [
    "SecurityGroupConflict",
    "SecurityGroupNotFound",
    "append_api_extensions_path",
    "policy",
]
