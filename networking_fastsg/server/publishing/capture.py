"""Leaves a marker for every changed object, inside the transaction that changed it.

ML2's precommit hooks miss changes, and so does ``before_flush`` (orphans are found later).
Mapper events see every row that the ORM writes.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from neutron_lib.constants import AGENT_TYPE_DHCP, DEVICE_OWNER_DHCP
from oslo_context import context as oslo_context
from sqlalchemy import orm

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import groups
from networking_fastsg.server.db.listening import listen_once
from networking_fastsg.server.entries import link_locals, queries
from networking_fastsg.server.entries.sources import ADDRESS, Source
from networking_fastsg.server.publishing import publisher
from networking_fastsg.server.publishing.markers import backlog

_CHANGED = "fastsg_changed"
_MARKED = "fastsg_marked"
_WRITES = ("after_insert", "after_update", "after_delete")

# For each model, this has the column that names a row's source, and the kinds of that source.
_ON_ANY_WRITE: dict[Any, tuple[str, list[str]]] = {
    models.IPAllocation: ("port_id", [SetKind.MEMBERS]),
    models.AllowedAddressPair: ("port_id", [SetKind.MEMBERS]),
    models.SecurityGroupPortBinding: ("port_id", [SetKind.MEMBERS]),
    models.SecurityGroupRule: ("id", [SetKind.RULES]),
    groups.GroupSettings: ("security_group_id", [SetKind.RULES, SetKind.SCOPES]),
    groups.ExemptProject: ("security_group_id", [SetKind.SCOPES]),
    groups.ScopedPort: ("security_group_id", [SetKind.SCOPES]),
    groups.ScopedServer: ("security_group_id", [SetKind.SCOPES]),
    models.AddressAssociation: ("address_group_id", [ADDRESS]),
}
# The database cascades these deletions to rows that the ORM may never have loaded.
_ON_DELETE: dict[Any, tuple[str, list[str]]] = {
    models.Port: ("id", [SetKind.MEMBERS]),
    models.SecurityGroup: ("id", [SetKind.RULES, SetKind.SCOPES]),
    models.AddressGroup: ("id", [SetKind.ADDRESSES]),
}
_SOURCES = _ON_ANY_WRITE | _ON_DELETE


def register() -> None:
    listeners: list[tuple[Any, str, Any]] = [
        (orm.Session, "before_commit", _insert_markers),
        (orm.Session, "after_commit", _wake_publisher),
        (orm.Session, "after_transaction_end", _forget),
        *((model, "after_delete", _note_row) for model in _SOURCES),
        *((model, "after_insert", _note_new_row) for model in _ON_ANY_WRITE),
        *((model, "after_update", _note_row) for model in _ON_ANY_WRITE),
        (models.SecurityGroup, "after_update", _note_statefulness),
        (models.Port, "after_update", _note_dhcp_server),
        (models.Port, "after_update", _note_mac),
        *((groups.GroupSettings, event, _note_class) for event in ("after_insert", "after_update")),
        *((models.PortBinding, event, _note_dhcp_host) for event in _WRITES),
        *((models.NetworkDhcpAgentBinding, event, _note_dhcp_schedule) for event in _WRITES),
        (models.Agent, "after_delete", _note_dhcp_agent),
    ]
    for listener in listeners:
        listen_once(*listener)


def note_addresses(
    session: orm.Session, group_id: str, addresses: Iterable[str], are_removed: bool
) -> None:
    """Notes addresses that were written past the ORM."""
    changed = session.info.setdefault(_CHANGED, {})
    changed.update((Source(ADDRESS, group_id, it), are_removed) for it in addresses)


def note_scope(session: orm.Session, group_id: str) -> None:
    """Notes a group whose scope reaches other ports now, though the ORM wrote none of its rows."""
    session.info.setdefault(_CHANGED, {})[Source(SetKind.SCOPES, group_id)] = True


def _note_new_row(mapper: orm.Mapper[Any], _connection: sa.Connection, row: Any) -> None:
    # What a provider group's settings gain may take an entry away.
    is_providers = mapper.class_.__module__ == groups.__name__
    _note(mapper, row, urgent=is_providers)


def _note_row(mapper: orm.Mapper[Any], _connection: sa.Connection, row: Any) -> None:
    _note(mapper, row, urgent=True)


def _note_statefulness(mapper: orm.Mapper[Any], _connection: sa.Connection, group: Any) -> None:
    if sa.inspect(group).attrs.stateful.history.has_changes():
        _note(mapper, group, urgent=True)


def _note_dhcp_server(mapper: orm.Mapper[Any], _connection: sa.Connection, port: Any) -> None:
    attrs = sa.inspect(port).attrs
    facts = [attrs[it].history for it in ("device_owner", "device_id", "mac_address")]
    if DEVICE_OWNER_DHCP in facts[0].sum() and any(it.has_changes() for it in facts):
        _note(mapper, port, urgent=True)


def _note_mac(mapper: orm.Mapper[Any], _connection: sa.Connection, port: Any) -> None:
    if sa.inspect(port).attrs.mac_address.history.has_changes():
        _note(mapper, port, urgent=True)


def _note_class(_mapper: orm.Mapper[Any], connection: sa.Connection, settings: Any) -> None:
    """Only a provider group's set has its members' link-local addresses."""
    state = sa.inspect(settings)
    if state.attrs.provider_class.history.has_changes():
        changed = state.session.info.setdefault(_CHANGED, {})
        for port_id in link_locals.ports_of(connection, settings.security_group_id):
            changed[Source(SetKind.MEMBERS, port_id)] = True


def _note_dhcp_host(_mapper: orm.Mapper[Any], _connection: sa.Connection, binding: Any) -> None:
    # ML2 has loaded the port whose binding it writes, so this takes no query.
    key = orm.util.identity_key(models.Port, binding.port_id)
    port = sa.inspect(binding).session.identity_map.get(key)
    if port is None or sa.inspect(port).dict.get("device_owner") in (DEVICE_OWNER_DHCP, None):
        _note_ports(binding, [binding.port_id])


def _note_dhcp_schedule(_mapper: orm.Mapper[Any], connection: sa.Connection, row: Any) -> None:
    _note_ports(row, connection.scalars(queries.DHCP_PORTS, {"id": row.network_id}))


def _note_dhcp_agent(_mapper: orm.Mapper[Any], connection: sa.Connection, agent: Any) -> None:
    """The database takes a deleted agent's networks from it, which no event shows."""
    if agent.agent_type == AGENT_TYPE_DHCP:
        _note_ports(agent, connection.scalars(queries.DHCP_PORTS_OF_HOST, {"id": agent.host}))


def _note_ports(row: Any, port_ids: Iterable[str]) -> None:
    changed = sa.inspect(row).session.info.setdefault(_CHANGED, {})
    changed.update((Source(SetKind.MEMBERS, it), True) for it in port_ids)


def _note(mapper: orm.Mapper[Any], row: Any, urgent: bool) -> None:
    column, kinds = _SOURCES[mapper.class_]
    state = sa.inspect(row)
    changed: dict[Source, bool] = state.session.info.setdefault(_CHANGED, {})

    def old_and_new(name: str) -> list[str]:
        return [str(it) for it in (getattr(row, name), *state.attrs[name].history.deleted) if it]

    details = old_and_new("address") if ADDRESS in kinds else [""]
    for source in map(Source._make, itertools.product(kinds, old_and_new(column), details)):
        changed[source] = urgent or changed.get(source, False)


def _insert_markers(session: orm.Session) -> None:
    if session.in_nested_transaction():
        return
    # The commit's own flush would come after this hook.
    session.flush()
    changed = session.info.pop(_CHANGED, None)
    if not changed:
        return
    caller = oslo_context.get_current()
    project_id, request_id = (getattr(caller, it, "") or "" for it in ("project_id", "request_id"))
    backlog.add(session, changed, project_id, request_id)
    session.info[_MARKED] = True


def _wake_publisher(session: orm.Session) -> None:
    if session.info.pop(_MARKED, False):
        publisher.wake()


def _forget(session: orm.Session, transaction: orm.SessionTransaction) -> None:
    if transaction.parent is None:
        for note in (_CHANGED, _MARKED):
            session.info.pop(note, None)
