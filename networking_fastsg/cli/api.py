"""Calls the part of the REST API that the SDK does not know."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qs, urlsplit

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions

CLASSES = ("tenant", "provider")
SCOPES = ("none", "project", "cloud", "ports")
# These are in the order in which they are evaluated at one priority.
ACTIONS = ("deny", "pass", "allow")
MODES = ("audit", "enforce")

SCOPE_EXTENSION = "security-group-provider-scope"
PRIORITY_EXTENSION = "security-group-provider-priority"
QUARANTINE_EXTENSION = "security-group-provider-quarantine"
DIAGNOSIS_EXTENSION = "security-group-diagnosis"
STATUS_EXTENSION = "security-group-status"

_IDS_IN_ONE_URL = 50


def connect(app: Any, alias: str) -> Any:
    """Returns the SDK's network client, provided that the cloud has this extension."""
    network = app.client_manager.network
    if network.find_extension(alias) is None:
        raise exceptions.CommandError(
            f"This cloud's Neutron lacks the {alias} extension: it does not run fastsg, "
            "or runs an older release than this client."
        )
    return network


def get(network: Any, path: str, **query: object) -> dict[str, Any]:
    return _body(network.get(path, params=query))


def create(network: Any, path: str, **body: object) -> dict[str, Any]:
    return _body(network.post(path, json=body))


def update_group(network: Any, group_id: str, **attributes: object) -> dict[str, Any]:
    reply = network.put(f"/security-groups/{group_id}", json={"security_group": attributes})
    return dict(_body(reply)["security_group"])


def groups(network: Any, **query: object) -> Iterator[dict[str, Any]]:
    return listing(network, "security_groups", **query)


def with_ids(network: Any, collection: str, ids: Sequence[str]) -> Iterator[dict[str, Any]]:
    for start in range(0, len(ids), _IDS_IN_ONE_URL):
        yield from listing(network, collection, id=ids[start : start + _IDS_IN_ONE_URL])


def listing(network: Any, collection: str, **query: object) -> Iterator[dict[str, Any]]:
    while True:
        page = get(network, f"/{collection.replace('_', '-')}", **query)
        yield from page[collection]
        links = {link["rel"]: link["href"] for link in page.get(f"{collection}_links", ())}
        if "next" not in links:
            return
        # Only the link's query is used. Behind a proxy, it may name a host that we cannot reach.
        query = dict(parse_qs(urlsplit(links["next"]).query))


def _body(response: Any) -> dict[str, Any]:
    sdk_exceptions.raise_from_response(response)
    return dict(response.json())
