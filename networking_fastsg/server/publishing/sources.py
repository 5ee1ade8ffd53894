"""Reads Neutron's tables as entries of sets."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import address_group, allowed_address_pair, securitygroup
from neutron_lib import constants
from neutron_lib.db import standard_attr

from networking_fastsg.model import scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.rules import provider_entry, rule_entry
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.server.db import groups

# The name of a set and one of its entries.
Row = tuple[str, str]

_rules = securitygroup.SecurityGroupRule.__table__
_bindings = securitygroup.SecurityGroupPortBinding.__table__
_fixed_ips = models_v2.IPAllocation.__table__
_pairs = allowed_address_pair.AllowedAddressPair.__table__
_addresses = address_group.AddressAssociation.__table__
_settings = groups.GroupSettings.__table__
_exempt = groups.ExemptProject.__table__
_groups = securitygroup.SecurityGroup.__table__
_ports = models_v2.Port.__table__
_attributes = standard_attr.StandardAttribute.__table__

# A rule has at most one of the two.
REMOTE_SET = sa.func.coalesce(_rules.c.remote_group_id, _rules.c.remote_address_group_id)

# Statements are built once: building one costs more than running it.
_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)


def _members_by(column: sa.ColumnElement[str]) -> sa.Executable:
    def select(table: sa.Table, mac: sa.ColumnElement[Any]) -> sa.Select[Any, Any, Any, Any]:
        return (
            sa.select(_bindings.c.security_group_id, _bindings.c.port_id, table.c.ip_address, mac)
            .join_from(_bindings, table, table.c.port_id == _bindings.c.port_id)
            .where(column.in_(_IDS))
        )

    return sa.union_all(select(_fixed_ips, sa.null()), select(_pairs, _pairs.c.mac_address))


_MEMBERS_OF_GROUPS = _members_by(_bindings.c.security_group_id)
_MEMBERS_FROM_PORTS = _members_by(_bindings.c.port_id)
_RULES = sa.select(
    _rules.c.security_group_id,
    _rules.c.id,
    _rules.c.direction,
    _rules.c.ethertype,
    _rules.c.protocol,
    _rules.c.port_range_min,
    _rules.c.port_range_max,
    _rules.c.remote_ip_prefix,
    _rules.c.remote_group_id,
    _rules.c.remote_address_group_id,
)
_RULES_OF_GROUPS = _RULES.where(_rules.c.security_group_id.in_(_IDS))
_RULES_BY_ID = _RULES.where(_rules.c.id.in_(_IDS))
_PROVIDERS = sa.select(_settings.c.security_group_id).where(
    _settings.c.security_group_id.in_(_IDS), _settings.c.provider_class == "provider"
)
_ADDRESSES = sa.select(_addresses.c.address_group_id, _addresses.c.address).where(
    _addresses.c.address_group_id.in_(_IDS)
)
_ALL_SCOPES = (
    sa.select(_groups.c.id, _groups.c.project_id, _settings.c.provider_scope, _exempt.c.project_id)
    .join_from(_settings, _groups, _groups.c.id == _settings.c.security_group_id)
    .outerjoin(_exempt, _exempt.c.security_group_id == _groups.c.id)
    .where(_settings.c.provider_class == "provider", _settings.c.provider_scope != "none")
)
_SCOPES_OF_GROUPS = _ALL_SCOPES.where(_groups.c.id.in_(_IDS))
_REMOTES = (
    sa.select(
        _rules.c.security_group_id, _rules.c.remote_group_id, _rules.c.remote_address_group_id
    )
    .where(_rules.c.security_group_id.in_(_IDS))
    .distinct()
)
_SIZES = {
    kind: sa.select(column, sa.func.count()).where(column.in_(_IDS)).group_by(column)
    for kind, column in (
        (SetKind.RULES, _rules.c.security_group_id),
        (SetKind.MEMBERS, _bindings.c.security_group_id),
        (SetKind.ADDRESSES, _addresses.c.address_group_id),
    )
}
_PORT_REVISIONS = (
    sa.select(_ports.c.id, _attributes.c.revision_number)
    .join_from(_ports, _attributes, _ports.c.standard_attr_id == _attributes.c.id)
    .where(_ports.c.id.in_(_IDS))
)


def rows_of_sets(db: sa.Connection, names: Collection[str]) -> Iterator[Row]:
    for kind, read, statement in _READ_SETS:
        yield from read(db, statement, _ids_of(kind, names))


def rows_from_sources(db: sa.Connection, changed: Collection[tuple[str, str]]) -> Iterator[Row]:
    """What the objects named by (kind of set, source) put into any set."""
    for kind, read, statement in _READ_SOURCES:
        yield from read(db, statement, [source for of, source in changed if of == kind])


def all_rules(db: sa.Connection) -> Iterator[Row]:
    return map(_rule_row, db.execute(_RULES))


def provider_sets(db: sa.Connection, names: Collection[str]) -> set[str]:
    rows = _run(db, _PROVIDERS, _ids_of(SetKind.RULES, names))
    return {SetKind.RULES.of(group_id) for (group_id,) in rows}


def remote_sets(db: sa.Connection, names: Collection[str]) -> dict[str, set[str]]:
    """For each set, the sets that its rules admit."""
    remotes: dict[str, set[str]] = {name: set() for name in names}
    for group_id, *remote_ids in _run(db, _REMOTES, _ids_of(SetKind.RULES, names)):
        if remote := _remote(*remote_ids):
            remotes[SetKind.RULES.of(group_id)].add(remote)
    return remotes


def sizes(db: sa.Connection, names: Collection[str]) -> dict[str, int]:
    """About how many entries each set has."""
    counted = dict.fromkeys(names, 0)
    for kind, statement in _SIZES.items():
        for object_id, count in _run(db, statement, _ids_of(kind, names)):
            counted[kind.of(object_id)] = count
    return counted


def port_revisions(db: sa.Connection, port_ids: Collection[str]) -> dict[str, int]:
    return dict(_run(db, _PORT_REVISIONS, list(port_ids)))


def _ids_of(kind: SetKind, names: Collection[str]) -> list[str]:
    return [id_of(name) for name in names if kind_of(name) is kind]


def _run(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> list[Any]:
    return list(db.execute(statement, {"ids": ids}).all()) if ids else []


def _remote(group_id: str | None, address_group_id: str | None) -> str | None:
    if group_id:
        return SetKind.MEMBERS.of(group_id)
    return SetKind.ADDRESSES.of(address_group_id) if address_group_id else None


def _protocol(stored: str | None) -> int | str | None:
    if stored is None or stored.lower() == "any":
        return None
    number: int | str = constants.IP_PROTOCOL_MAP.get(stored.lower(), stored)
    return number


def _rule_row(row: Any) -> Row:
    group_id, rule_id, direction, ethertype, protocol, low, high, prefix, *remote_ids = row
    entry = rule_entry(
        rule_id, direction, ethertype, _protocol(protocol), low, high, prefix, _remote(*remote_ids)
    )
    return SetKind.RULES.of(group_id), entry


def _rule_rows(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> Iterator[Row]:
    return map(_rule_row, _run(db, statement, ids))


def _class_rows(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> Iterator[Row]:
    for (group_id,) in _run(db, statement, ids):
        yield SetKind.RULES.of(group_id), provider_entry(group_id)


def _member_rows(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> Iterator[Row]:
    for group_id, port_id, address, mac in _run(db, statement, ids):
        yield SetKind.MEMBERS.of(group_id), member_entry(port_id, address, mac)


def _address_rows(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> Iterator[Row]:
    for group_id, address in _run(db, statement, ids):
        yield SetKind.ADDRESSES.of(group_id), member_entry(group_id, address)


def _scope_rows(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> Iterator[Row]:
    for group_id, project_id, scope, exempt_project_id in _run(db, statement, ids):
        if scope == "cloud":
            yield scopes.SCOPES, scopes.cloud_entry(group_id)
        else:
            yield scopes.SCOPES, scopes.project_entry(group_id, project_id or "")
        if exempt_project_id is not None:
            yield scopes.SCOPES, scopes.exempt_entry(group_id, exempt_project_id)


_Reader = tuple[
    SetKind, Callable[[sa.Connection, sa.Executable, list[str]], Iterator[Row]], sa.Executable
]
_READ_SETS: tuple[_Reader, ...] = (
    (SetKind.RULES, _rule_rows, _RULES_OF_GROUPS),
    (SetKind.RULES, _class_rows, _PROVIDERS),
    (SetKind.MEMBERS, _member_rows, _MEMBERS_OF_GROUPS),
    (SetKind.ADDRESSES, _address_rows, _ADDRESSES),
    (SetKind.SCOPES, _scope_rows, _ALL_SCOPES),
)
_READ_SOURCES: tuple[_Reader, ...] = (
    (SetKind.RULES, _rule_rows, _RULES_BY_ID),
    (SetKind.RULES, _class_rows, _PROVIDERS),
    (SetKind.MEMBERS, _member_rows, _MEMBERS_FROM_PORTS),
    (SetKind.ADDRESSES, _address_rows, _ADDRESSES),
    (SetKind.SCOPES, _scope_rows, _SCOPES_OF_GROUPS),
)
