"""Calls the part of the REST API that the SDK does not know."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qs, urlsplit

from openstack import exceptions as sdk_exceptions

from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action, Mode, Rank

CLASSES = ("tenant", "provider")
SCOPES = ("none", "project", "cloud", "ports")
# These are in the order in which they are evaluated at one priority.
ACTIONS = ("deny", "pass", "allow")
MODES = ("audit", "enforce")

SCOPE_EXTENSION = "security-group-provider-scope"
PRIORITY_EXTENSION = "security-group-provider-priority"
QUARANTINE_EXTENSION = "security-group-provider-quarantine"
DIAGNOSIS_EXTENSION = "security-group-diagnosis"
EFFECTIVE_EXTENSION = "security-group-effective-rules"
TRAFFIC_EXTENSION = "security-group-traffic"
STATUS_EXTENSION = "security-group-status"

# Neutron takes names and descriptions of this many characters.
LONGEST_TEXT = 255
MOST_EXEMPTIONS = 1_000
_IDS_IN_ONE_URL = 50


class Error(Exception):
    """Says to the user why something cannot be done."""


def connect(app: Any, alias: str) -> Any:
    """Returns the SDK's network client, provided that the cloud has this extension."""
    network = app.client_manager.network
    if network.find_extension(alias) is None:
        raise Error(
            f"This cloud's Neutron lacks the {alias} extension: it does not run fastsg, "
            "or runs an older release than this client."
        )
    return network


def get(network: Any, path: str, **query: object) -> dict[str, Any]:
    return _body(network.get(path, params=query))


def create(network: Any, path: str, **body: object) -> dict[str, Any]:
    return _body(network.post(path, json=body))


def is_admin(network: Any) -> bool:
    reply = network.get("/security-group-publisher")
    return reply.status_code != 403 and bool(_body(reply))


def create_group(network: Any, **attributes: object) -> dict[str, Any]:
    return dict(create(network, "/security-groups", security_group=attributes)["security_group"])


def update_group(network: Any, group_id: str, **attributes: object) -> dict[str, Any]:
    reply = network.put(f"/security-groups/{group_id}", json={"security_group": attributes})
    return dict(_body(reply)["security_group"])


def edit_addresses(network: Any, list_id: str, how: str, addresses: Sequence[str]) -> None:
    """`how` is "add" or "remove"."""
    path = f"/address-groups/{list_id}/{how}_addresses"
    sdk_exceptions.raise_from_response(network.put(path, json={"addresses": addresses}))


def describe_addresses(network: Any, list_id: str, description: str) -> None:
    body = {"address_group": {"description": description}}
    sdk_exceptions.raise_from_response(network.put(f"/address-groups/{list_id}", json=body))


def groups_naming(network: Any, list_id: str) -> set[str]:
    """Returns the ids of the groups whose rules name an address group."""
    query = {"remote_address_group_id": list_id, "fields": "security_group_id"}
    return {
        folded(it["security_group_id"]) for it in listing(network, "security_group_rules", **query)
    }


def find_group(network: Any, name_or_id: str) -> dict[str, Any]:
    """Also finds, by its name, a group that the caller can read only because it applies to them."""
    found = network.find_security_group(name_or_id)
    others = groups(network, name=name_or_id, provider_class="provider")
    ids = [found["id"]] if found else [it["id"] for it in others]
    if len(ids) != 1:
        many = "Several security groups have" if ids else "No security group has"
        raise Error(f"{many} the name or ID {name_or_id!r}.")
    return group(network, ids[0])


def find_port(network: Any, name_or_id: str) -> dict[str, Any]:
    """Unlike the SDK's, this puts no user's text into the path of a request."""
    if found := find_one(network, "ports", name_or_id, ("id", "name")):
        return found
    raise Error(f"No port has the name or ID {name_or_id!r}.")


def find_one(
    network: Any, collection: str, name_or_id: str, keys: Sequence[str], **among: str
) -> dict[str, Any] | None:
    """Tries "id" and "name" in the order of `keys`. `among` narrows the search by name."""
    # Neutron ignores a filter that is empty, as a variable that was not set would be.
    for key in keys if name_or_id else ():
        query = {key: name_or_id, **(among if key == "name" else {})}
        found = list(listing(network, collection, **query))
        if len(found) > 1:
            things = collection.replace("_", " ")
            raise Error(f"Several {things} have the name {name_or_id!r}: give the ID.")
        if found:
            return found[0]
    return None


def group(network: Any, group_id: str) -> dict[str, Any]:
    return dict(get(network, f"/security-groups/{group_id}")["security_group"])


def effective_rules(network: Any, port_id: str) -> dict[str, Any]:
    reply = get(network, "/security-group-effective-rules", port_id=port_id)
    return dict(reply["security_group_effective_rules"])


def traffic(network: Any, **query: object) -> dict[str, Any]:
    return dict(get(network, "/security-group-traffic", **query)["security_group_traffic"])


def usage(network: Any, group_id: str) -> dict[str, Any]:
    return dict(get(network, f"/security-groups/{group_id}/usage")["security_group_usage"])


def groups(network: Any, **query: object) -> Iterator[dict[str, Any]]:
    return listing(network, "security_groups", **query)


def rank_of(it: Mapping[str, Any]) -> Rank:
    action, mode = Action(it["provider_action"]), Mode(it["provider_mode"])
    return Rank(action, it["provider_priority"], mode, it.get("provider_quarantine", False))


def place_of(it: Mapping[str, Any]) -> tuple[object, ...]:
    """Returns a key that sorts groups in the order of evaluation."""
    return rank_of(it).place, it["id"]


def with_ids(
    network: Any, collection: str, ids: Sequence[str], **query: object
) -> Iterator[dict[str, Any]]:
    for start in range(0, len(ids), _IDS_IN_ONE_URL):
        yield from listing(network, collection, id=ids[start : start + _IDS_IN_ONE_URL], **query)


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
