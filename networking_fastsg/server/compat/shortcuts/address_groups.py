"""Changes or shows an address group, and tells the agents, with no object for each address.

The reply and Neutron's message still list every address, so each is still read.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import netaddr
import sqlalchemy as sa
from neutron.db.address_group_db import AddressGroupDbMixin
from neutron.db.models.address_group import AddressAssociation, AddressGroup
from neutron.objects import address_group as objects
from neutron.plugins.ml2 import ovo_rpc
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.exceptions.address_group import AddressGroupNotFound

from networking_fastsg.server.compat.shortcuts import Original, rows

Request = Mapping[str, Collection[str]]

_DATA = "versioned_object.data"
_associations = AddressAssociation.__table__


def _load(context: Any, id: str) -> tuple[Any, list[str]]:
    """Returns the group's object with at most one address, or None; and all its addresses."""
    with db_api.CONTEXT_READER.using(context) as session:
        row = rows.visible(context, AddressGroup, id, AddressGroup.addresses)
        if row is None:
            return None, []
        query = sa.select(_associations.c.address).filter_by(address_group_id=row.id)
        addresses = list(session.scalars(query))
        first = [{"address": it, "address_group_id": row.id} for it in addresses[:1]]
        group = objects.AddressGroup._load_object(context, rows.RowOverlay(row, addresses=first))
    return group, addresses


def _described(plugin: Any, context: Any, id: str, fields: Any = None) -> dict[str, Any]:
    group, addresses = _load(context, id)
    if group is None:
        raise AddressGroupNotFound(address_group_id=id)
    reply: dict[str, Any] = plugin._make_address_group_dict(group, fields)
    return reply | {"addresses": addresses} if "addresses" in reply else reply


def _show(original: Original, plugin: Any, context: Any, id: str, fields: Any = None) -> Any:
    return _described(plugin, context, id, fields)


def _add(
    original: Original, plugin: Any, context: Any, address_group_id: str, addresses: Request
) -> Any:
    before, wanted = _described(plugin, context, address_group_id), _networks(addresses)
    if not wanted or not wanted.isdisjoint(before["addresses"]):
        return original(plugin, context, address_group_id, addresses)
    for it in map(netaddr.IPNetwork, wanted):
        objects.AddressAssociation(context, address_group_id=address_group_id, address=it).create()
    return _announce(plugin, context, address_group_id, before)


def _remove(
    original: Original, plugin: Any, context: Any, address_group_id: str, addresses: Request
) -> Any:
    before, unwanted = _described(plugin, context, address_group_id), _networks(addresses)
    if not unwanted or not unwanted.issubset(before["addresses"]):
        return original(plugin, context, address_group_id, addresses)
    for it in unwanted:
        objects.AddressAssociation.delete_objects(
            context, address_group_id=address_group_id, address=it
        )
    return _announce(plugin, context, address_group_id, before)


def _networks(request: Request) -> set[str]:
    return {str(netaddr.IPNetwork(it).cidr) for it in request["addresses"]}


def _announce(plugin: Any, context: Any, id: str, before: dict[str, Any]) -> dict[str, Any]:
    after = _described(plugin, context, id)
    payload = events.DBEventPayload(context, resource_id=id, states=(before, after))
    registry.publish(resources.ADDRESS_GROUP, events.AFTER_UPDATE, plugin, payload)
    return {"address_group": after}


class _ForAgents:
    """Passes for the class of the object that Neutron's handler loads and sends."""

    __call__ = objects.AddressGroup

    @staticmethod
    def get_object(context: Any, id: str) -> Any:
        group, addresses = _load(context, id)
        if not addresses:
            return group
        with_one_address = group.obj_to_primitive

        def with_all(*args: Any, **kwargs: Any) -> Any:
            message = with_one_address(*args, **kwargs)
            [one] = message[_DATA]["addresses"]
            message[_DATA]["addresses"] = [
                {**one, _DATA: {**one[_DATA], "address": it}} for it in addresses
            ]
            return message

        group.obj_to_primitive = with_all
        return group


def _tell_agents(original: Original, handler: Any, *args: Any) -> None:
    if handler._obj_class is objects.AddressGroup:
        handler = copy.copy(handler)
        handler._obj_class = _ForAgents()
    original(handler, *args)


REPLACED = [
    (AddressGroupDbMixin, "get_address_group", _show),
    (AddressGroupDbMixin, "add_addresses", _add),
    (AddressGroupDbMixin, "remove_addresses", _remove),
    (ovo_rpc._ObjectChangeHandler, "dispatch_event", _tell_agents),
]
# Neutron reaches from an address to its group to raise the revision number.
LEFT_UNREAD = {AddressGroup: [AddressGroup.addresses]}
