"""Shows an address group, and tells the agents, with no object for each address.

The reply and Neutron's message still list every address, so each is still read.
"""

import copy
from typing import Any

import sqlalchemy as sa
from neutron.api.v2.base import Controller
from neutron.db.address_group_db import AddressGroupDbMixin
from neutron.db.models.address_group import AddressAssociation, AddressGroup
from neutron.objects import address_group as objects
from neutron.plugins.ml2 import ovo_rpc
from neutron_lib.callbacks import resources
from neutron_lib.db import api as db_api
from neutron_lib.exceptions.address_group import AddressGroupNotFound

from networking_fastsg.server.compat import rows
from networking_fastsg.server.compat.shortcuts import Original

_DATA = "versioned_object.data"
_associations = AddressAssociation.__table__


def _load(context: Any, id: str, with_addresses: bool = True) -> tuple[Any, list[str]]:
    """Returns the group's object with at most one address, or None; and all its addresses."""
    with db_api.CONTEXT_READER.using(context) as session:
        row = rows.visible(context, AddressGroup, id, AddressGroup.addresses)
        if row is None:
            return None, []
        query = sa.select(_associations.c.address).filter_by(address_group_id=row.id)
        addresses = list(session.scalars(query)) if with_addresses else []
        first = [{"address": it, "address_group_id": row.id} for it in addresses[:1]]
        group = objects.AddressGroup._load_object(context, rows.RowOverlay(row, addresses=first))
    return group, addresses


def _show(original: Original, plugin: Any, context: Any, id: str, fields: Any = None) -> Any:
    group, addresses = _load(context, id, with_addresses=not fields or "addresses" in fields)
    if group is None:
        raise AddressGroupNotFound(address_group_id=id)
    reply: dict[str, Any] = plugin._make_address_group_dict(group, fields)
    return reply | {"addresses": addresses} if "addresses" in reply else reply


def _authorise(original: Original, controller: Any, request: Any, id: str, **arguments: Any) -> Any:
    """Before an action Neutron reads the whole group, only to hold it against the policy."""
    is_for_action = arguments.get("do_authz") and arguments.get("field_list", ()) is None
    if is_for_action and controller._resource == resources.ADDRESS_GROUP:
        arguments["field_list"] = list({*controller._attr_info, "tenant_id"} - {"addresses"})
    return original(controller, request, id, **arguments)


class _ForAgents:
    """Passes for the class of the object that Neutron's handler loads and sends."""

    __call__ = objects.AddressGroup
    obj_name = objects.AddressGroup.obj_name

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
    (Controller, "_item", _authorise),
    (ovo_rpc._ObjectChangeHandler, "dispatch_event", _tell_agents),
]
