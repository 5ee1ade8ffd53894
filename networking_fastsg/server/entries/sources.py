"""Reads Neutron's tables as entries of sets.

A column that refers to an object may spell its id in any way that the collation takes as equal.
So every id in an entry, in a set's name or in a source comes from the object's own table.
"""

import collections
import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib import constants

from networking_fastsg.model.addresses import member_entry, server_entry
from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import provider_entry, rule_entry, stateless_entry
from networking_fastsg.model.scopes import SCOPE_SETS
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.server.compat import models
from networking_fastsg.server.compat.rest import dhcp_device_id
from networking_fastsg.server.db import scopes
from networking_fastsg.server.entries import link_locals, queries
from networking_fastsg.server.entries.addresses import (
    published_mac,
    published_member,
    published_prefix,
)

# A row is the name of a set and one of its entries.
Row = tuple[str, str]
# This kind of source is one address. Every other kind is named after the sets that it feeds.
ADDRESS = "address"

_USUAL_ID = re.compile(r"[0-9a-f-]{36}")
_groups = models.SecurityGroup.__table__
# This selects each group that is a provider, and each that is stateless.
_TRAITS = sa.union_all(
    queries.PROVIDERS.add_columns(sa.literal(True)),
    sa.select(_groups.c.id, sa.literal(False)).where(
        _groups.c.id.in_(sa.bindparam("ids", expanding=True)), ~_groups.c.stateful
    ),
)


class Source(NamedTuple):
    """The smallest thing that can change: a rule, a port, a group's settings or an address."""

    kind: str
    id: str
    # For the kind `ADDRESS`, this is the address.
    detail: str = ""

    def __str__(self) -> str:
        return " ".join(self).strip()


def source_of_row(row: Row) -> Source:
    name, entry = row
    source, _, value = entry.partition(" ")
    kind = kind_of(name)
    return Source(ADDRESS, source, value) if kind is SetKind.ADDRESSES else Source(kind, source)


def as_stored(db: sa.Connection, typed: Iterable[Source]) -> dict[Source, Source]:
    """Returns each source as its object's own table spells it."""
    typed, own_ids = set(typed), {}
    for object_id in {source.id for source in typed if not _USUAL_ID.fullmatch(source.id)}:
        own_ids[object_id] = folded(db.scalar(queries.OWN_ID, {"id": object_id}) or object_id)
    return {it: Source(it.kind, own_ids.get(it.id, it.id), it.detail.lower()) for it in typed}


def addresses_by_group(sources: Iterable[Source]) -> dict[str, list[str]]:
    grouped = collections.defaultdict(list)
    for source in sources:
        if source.kind == ADDRESS:
            grouped[source.id].append(source.detail)
    return grouped


def rows_of_sets(
    db: sa.Connection, names: Collection[str], has_providers: bool = True
) -> Iterator[Row]:
    """Without `has_providers`, members are read from Neutron's own tables alone."""
    ids = {kind: _ids_of(kind, names) for kind in SetKind}
    yield from map(_rule_row, _run(db, queries.RULES_OF_GROUPS, ids[SetKind.RULES]))
    yield from map(_trait_row, _run(db, _TRAITS, ids[SetKind.RULES]))
    yield from _member_rows(_run(db, queries.MEMBERS_OF_GROUPS, ids[SetKind.MEMBERS]))
    yield from link_locals.of_groups(db, ids[SetKind.MEMBERS] if has_providers else ())
    yield from map(_address_row, _run(db, queries.ADDRESSES, ids[SetKind.ADDRESSES]))
    if not SCOPE_SETS.isdisjoint(names):
        yield from (row for row in _scope_rows(db.execute(scopes.ALL)) if row[0] in names)


def rows_from_sources(db: sa.Connection, sources: Collection[Source]) -> Iterator[Row]:
    """Yields what these sources put into any set."""
    ids = {kind: [source.id for source in sources if source.kind == kind] for kind in SetKind}
    yield from map(_rule_row, _run(db, queries.RULES_BY_ID, ids[SetKind.RULES]))
    yield from map(_trait_row, _run(db, _TRAITS, ids[SetKind.RULES]))
    yield from _member_rows(_run(db, queries.MEMBERS_FROM_PORTS, ids[SetKind.MEMBERS]))
    yield from link_locals.of_ports(db, ids[SetKind.MEMBERS])
    yield from _scope_rows(_run(db, scopes.OF_GROUPS, ids[SetKind.SCOPES]))
    for group_id, addresses in addresses_by_group(sources).items():
        asked = {"ids": [group_id], "addresses": addresses}
        yield from map(_address_row, db.execute(queries.SOME_ADDRESSES, asked))


def of_set(db: sa.Connection, name: str, after: str, most: int) -> tuple[list[Source], str]:
    """Returns the next sources of a set, and where to go on. That is empty after the last."""
    kind, owner = kind_of(name), id_of(name)
    keys = db.scalars(queries.SOURCES[kind], {"id": owner, "after": after, "most": most}).all()
    if kind is SetKind.ADDRESSES:
        found = [Source(ADDRESS, owner, key) for key in keys]
    else:
        found = [Source(kind, key) for key in keys]
    if kind is SetKind.RULES and not after and _run(db, _TRAITS, [owner]):
        found.append(Source(kind, owner))
    if kind is SetKind.MEMBERS and not (after or keys):
        found += [Source(kind, it) for it in db.scalars(queries.DHCP_PORTS, {"id": owner})]
    return list(as_stored(db, found).values()), keys[-1] if len(keys) == most else ""


def sets_fed_by(db: sa.Connection, sources: Collection[Source]) -> dict[Source, set[str]]:
    """Finds each source's sets by the references alone, which can be read where entries cannot."""
    fed: dict[Source, set[str]] = {source: set() for source in sources}
    for source in sources:
        if source.kind == SetKind.SCOPES:
            fed[source].add(SetKind.RULES.of(source.id))
        elif source.kind in (ADDRESS, SetKind.ADDRESSES):
            fed[source].add(SetKind.ADDRESSES.of(source.id))
    for kind, statement in queries.GROUPS_OF_SOURCES.items():
        for source_id, group_id in _run(db, statement, [s.id for s in sources if s.kind == kind]):
            fed[Source(kind, source_id.lower())].add(kind.of(group_id))
    return fed


def all_rules(db: sa.Connection) -> Iterator[Row]:
    return map(_rule_row, db.execute(queries.RULES))


def entry_of_rule(rule: Any) -> str:
    """Returns the entry of a rule that may not be stored yet, without its remote set."""
    service = protocol_of(rule.protocol), rule.port_range_min, rule.port_range_max
    return rule_entry("new", rule.direction, rule.ethertype, *service, rule.remote_ip_prefix)


def provider_sets(db: sa.Connection, names: Collection[str]) -> set[str]:
    rows = _run(db, queries.PROVIDERS, _ids_of(SetKind.RULES, names))
    return {SetKind.RULES.of(group_id) for (group_id,) in rows}


def remote_sets(db: sa.Connection, names: Collection[str]) -> dict[str, set[str]]:
    """Returns, for each set of rules, the sets that those rules name."""
    remotes: dict[str, set[str]] = {name: set() for name in names}
    for group_id, *remote_ids in _run(db, queries.REMOTES, _ids_of(SetKind.RULES, names)):
        if remote := _remote(*remote_ids):
            remotes[SetKind.RULES.of(group_id)].add(remote)
    return remotes


class Size(NamedTuple):
    """These are lower bounds. A member port counts once, however many addresses it has."""

    entries: int = 0
    characters: int = 0


def sizes(db: sa.Connection, names: Collection[str]) -> dict[str, Size]:
    counted = dict.fromkeys(names, Size())
    for kind, statement in queries.SIZES.items():
        for object_id, count, characters in _run(db, statement, _ids_of(kind, names)):
            counted[kind.of(object_id)] = Size(count, int(characters))
    return counted


def port_revisions(db: sa.Connection, port_ids: Collection[str]) -> dict[str, int]:
    return dict(_run(db, queries.PORT_REVISIONS, list(port_ids)))


def _ids_of(kind: SetKind, names: Collection[str]) -> list[str]:
    return [id_of(name) for name in names if kind_of(name) is kind]


def _run(db: sa.Connection, statement: sa.Executable, ids: list[str]) -> list[Any]:
    return list(db.execute(statement, {"ids": ids}).all()) if ids else []


def _remote(group_id: str | None, address_group_id: str | None) -> str | None:
    if group_id:
        return SetKind.MEMBERS.of(group_id)
    return SetKind.ADDRESSES.of(address_group_id) if address_group_id else None


def protocol_of(stored: str | None) -> int | str | None:
    if stored is None or stored.lower() == "any":
        return None
    # Neutron keeps a number as it was typed, in any form that Python reads.
    with contextlib.suppress(ValueError):
        return int(stored)
    number: int | str = constants.IP_PROTOCOL_MAP.get(stored.lower(), stored)
    return number


def _rule_row(row: Any) -> Row:
    group_id, rule_id, direction, ethertype, protocol, low, high, prefix, *remote_ids = row
    prefix = prefix and published_prefix(prefix)
    entry = rule_entry(
        rule_id,
        direction,
        ethertype,
        protocol_of(protocol),
        low,
        high,
        prefix,
        _remote(*remote_ids),
    )
    return SetKind.RULES.of(group_id), entry


def _trait_row(row: Any) -> Row:
    group_id, is_class = row
    return SetKind.RULES.of(group_id), (provider_entry if is_class else stateless_entry)(group_id)


def _member_rows(rows: Iterable[Any]) -> Iterator[Row]:
    # Two spellings of a port's address pair may give one entry.
    found: dict[Row, None] = {}
    for owner, port_id, address, mac, host, device_id in rows:
        if host is None:
            entry = member_entry(port_id, *published_member(address, mac))
            found[SetKind.MEMBERS.of(owner), entry] = None
        # On a routed network the segment's number follows.
        elif device_id.startswith(dhcp_device_id(folded(owner), host)):
            # DHCPv6 is answered from a link-local address.
            for it in (address, "fe80::/10") if ":" in address else (address,):
                entry = server_entry(port_id, it, published_mac(mac))
                found[SetKind.MEMBERS.of(folded(owner)), entry] = None
    return iter(found)


def _address_row(row: Any) -> Row:
    group_id, address = row
    return SetKind.ADDRESSES.of(group_id), member_entry(group_id, address)


def _scope_rows(rows: Iterable[Any]) -> set[Row]:
    return {(it.set_name, entry) for it in scopes.stored(rows) for entry in it.entries()}
