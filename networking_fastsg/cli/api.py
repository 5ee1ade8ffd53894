"""The part of the REST API that the SDK does not know."""

from typing import Any

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions

CLASSES = ("tenant", "provider")
SCOPES = ("none", "project", "cloud")

SCOPE_EXTENSION = "security-group-provider-scope"
STATUS_EXTENSION = "security-group-status"


def connect(app: Any, alias: str) -> Any:
    """The SDK's network client, provided that the cloud has this extension."""
    network = app.client_manager.network
    if network.find_extension(alias) is None:
        raise exceptions.CommandError(
            f"This cloud's Neutron lacks the {alias} extension: it does not run fastsg."
        )
    return network


def get(network: Any, path: str, **query: object) -> dict[str, Any]:
    response = network.get(path, params=query)
    sdk_exceptions.raise_from_response(response)
    return dict(response.json())
