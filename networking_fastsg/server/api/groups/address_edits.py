"""Creates an address group, and adds or removes its addresses, in one transaction each.

Neutron commits every address by itself. A long list then takes minutes, and a request that fails
leaves a part of it in force.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import netaddr
import sqlalchemy as sa
from neutron_lib.api import validators
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.exceptions import address_group as refusals
from neutron_lib.plugins import directory
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy import orm

from networking_fastsg.model import limits
from networking_fastsg.server.api import change_log, errors
from networking_fastsg.server.compat import core_plugin, rows
from networking_fastsg.server.compat.models import AddressAssociation, AddressGroup
from networking_fastsg.server.publishing import capture

Described = dict[str, Any]
Write = Callable[[orm.Session, str, Sequence[str]], None]

_ADDRESSES_PER_STATEMENT = 500
_table = AddressAssociation.__table__


def register() -> None:
    core_plugin.wrap("create_address_group", _create)
    core_plugin.wrap("add_addresses", _add)
    core_plugin.wrap("remove_addresses", _remove)


def _create(original: core_plugin.Method, context: Any, address_group: Mapping[str, Any]) -> Any:
    request = address_group["address_group"]
    if not (validators.is_attr_set(request.get("addresses")) and request["addresses"]):
        return original(context, address_group)
    after = _describe(context, _insert_group(context, request, _prefixes(request)))
    empty: Described = after | {"addresses": []}
    # Subscribers know Neutron's order: an empty group is created, and then updated.
    _announce(context, events.AFTER_CREATE, empty)
    _announce(context, events.AFTER_UPDATE, empty, after)
    return after


def _add(_: core_plugin.Method, context: Any, address_group_id: str, addresses: object) -> Any:
    return _edit(context, address_group_id, _prefixes(addresses), _insert)


def _remove(_: core_plugin.Method, context: Any, address_group_id: str, addresses: object) -> Any:
    return _edit(context, address_group_id, _prefixes(addresses), _delete)


def _prefixes(request: object) -> list[str]:
    """Returns a request's addresses as Neutron stores them, without their host bits."""
    given = request.get("addresses") if isinstance(request, Mapping) else None
    if not isinstance(given, list) or not all(isinstance(it, str) for it in given):
        raise errors.BadParameter(name="addresses", reason="it must be a list of strings")
    errors.require_within("The request", len(set(given)), "addresses", limits.MAX_MEMBERS)
    return sorted(set(map(_prefix, set(given))))


def _prefix(text: str) -> str:
    try:
        return str(netaddr.IPNetwork(text).cidr)
    except (netaddr.AddrFormatError, ValueError) as error:
        reason = f"{text[:100]!r} is not an IP address or a CIDR"
        raise errors.BadParameter(name="addresses", reason=reason) from error


def _edit(context: Any, typed_id: str, prefixes: Sequence[str], write: Write) -> Any:
    group_id, revision = _commit(context, typed_id, prefixes, write)
    after = _describe(context, group_id)
    earlier = sorted(set(after["addresses"]).symmetric_difference(prefixes))
    before = after | {"addresses": earlier, "revision_number": revision}
    _announce(context, events.AFTER_UPDATE, before, after)
    return {"address_group": after}


@db_api.retry_if_session_inactive()
def _commit(context: Any, typed_id: str, prefixes: Sequence[str], write: Write) -> tuple[str, int]:
    """Returns the group's id as its own table spells it, and its revision before the change."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        group = rows.visible(context, AddressGroup, typed_id, AddressGroup.addresses)
        if group is None:
            raise refusals.AddressGroupNotFound(address_group_id=typed_id)
        found = group.id, group.revision_number
        if prefixes:
            write(session, group.id, prefixes)
    return found


@db_api.retry_if_session_inactive()
def _insert_group(context: Any, request: Mapping[str, Any], prefixes: Sequence[str]) -> str:
    """Leaves no markers, since no rule can name the group yet."""
    group_id = uuidutils.generate_uuid()
    values = {name: request[name] for name in ("project_id", "name", "description")}
    with db_api.CONTEXT_WRITER.using(context) as session:
        session.add(group := AddressGroup(id=group_id, **values))
        session.flush()
        # At the commit neutron-lib would load all that a new object refers to.
        session.expunge(group)
        _insert_rows(session, group_id, prefixes)
    return str(group_id)


def _insert(session: orm.Session, group_id: str, prefixes: Sequence[str]) -> None:
    """The first address goes through the ORM, whose listeners guard and revise the group."""
    if present := _present(session, group_id, prefixes):
        raise refusals.AddressesAlreadyExist(addresses=sorted(present), address_group_id=group_id)
    first, *others = prefixes
    # A duplicate here is a concurrent request's, and is refused by the next attempt.
    with db_api.exc_to_retry(db_exc.DBDuplicateEntry):
        session.add(AddressAssociation(address_group_id=group_id, address=first))
        session.flush()
        _insert_rows(session, group_id, others)
    capture.note_addresses(session, group_id, others, are_removed=False)
    change_log.note_addresses(session, group_id, "added", others)


def _delete(session: orm.Session, group_id: str, prefixes: Sequence[str]) -> None:
    """The first address goes through the ORM, as in `_insert`."""
    if absent := set(prefixes) - _present(session, group_id, prefixes):
        raise refusals.AddressesNotFound(addresses=sorted(absent), address_group_id=group_id)
    first, *others = prefixes
    its_row = sa.select(AddressAssociation).filter_by(address_group_id=group_id, address=first)
    row = session.scalar(its_row.with_for_update())
    if row is not None:
        session.delete(row)
        session.flush()
    db = session.connection()
    deleted = sum(db.execute(_table.delete().where(it)).rowcount for it in _rows(group_id, others))
    if row is None or deleted != len(others):
        raise db_exc.RetryRequest(LookupError("another request has removed an address"))
    capture.note_addresses(session, group_id, others, are_removed=True)
    change_log.note_addresses(session, group_id, "removed", others)


def _insert_rows(session: orm.Session, group_id: str, prefixes: Sequence[str]) -> None:
    if prefixes:
        values = [{"address_group_id": group_id, "address": it} for it in prefixes]
        session.execute(_table.insert(), values)


def _present(session: orm.Session, group_id: str, prefixes: Sequence[str]) -> set[str]:
    queries = (sa.select(_table.c.address).where(it) for it in _rows(group_id, prefixes))
    return set(itertools.chain.from_iterable(map(session.scalars, queries)))


def _rows(group_id: str, prefixes: Sequence[str]) -> Iterator[sa.ColumnElement[bool]]:
    """Yields conditions that together select these addresses, each few enough to go by the key."""
    for start in range(0, len(prefixes), _ADDRESSES_PER_STATEMENT):
        some = prefixes[start : start + _ADDRESSES_PER_STATEMENT]
        yield (_table.c.address_group_id == group_id) & _table.c.address.in_(some)


def _describe(context: Any, group_id: str) -> Described:
    return dict(directory.get_plugin().get_address_group(context, group_id))


def _announce(context: Any, event: str, *states: Described) -> None:
    payload = events.DBEventPayload(context, resource_id=states[0]["id"], states=states)
    registry.publish(resources.ADDRESS_GROUP, event, directory.get_plugin(), payload)
