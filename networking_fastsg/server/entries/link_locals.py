"""Reads the link-local addresses of a provider group's members, which count for a deny alone.

A deny can name no other kind of group, so a tenant group's set has none.
"""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.addresses import link_local_entry, parse_mac
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import groups

_groups, _bindings = models.SecurityGroup.__table__, models.SecurityGroupPortBinding.__table__
_ports, _pairs = models.Port.__table__, models.AllowedAddressPair.__table__
_settings = groups.GroupSettings.__table__

_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_MEMBERS = (
    _settings.join(_groups, _groups.c.id == _settings.c.security_group_id)
    .join(_bindings, _bindings.c.security_group_id == _groups.c.id)
    .join(_ports, _ports.c.id == _bindings.c.port_id)
    .outerjoin(_pairs, _pairs.c.port_id == _ports.c.id)
)
_MACS = (
    sa.select(_groups.c.id, _ports.c.id, _ports.c.mac_address, _pairs.c.mac_address)
    .select_from(_MEMBERS)
    .where(_settings.c.provider_class == "provider")
)
_OF_GROUPS, _OF_PORTS = _MACS.where(_groups.c.id.in_(_IDS)), _MACS.where(_ports.c.id.in_(_IDS))
_USUAL_MAC = "^([0-9a-f]{2}:){5}[0-9a-f]{2}$"


def of_groups(db: sa.Connection, ids: Collection[str]) -> Iterator[tuple[str, str]]:
    return _rows(db, _OF_GROUPS, ids)


def of_ports(db: sa.Connection, ids: Collection[str]) -> Iterator[tuple[str, str]]:
    return _rows(db, _OF_PORTS, ids)


def with_mac(db: sa.Connection, ids: Collection[str], mac: bytes) -> Iterator[tuple[str, str]]:
    """Yields at least those of the groups' members that have this MAC, however it is spelled."""
    stored = [sa.func.lower(table.c.mac_address) for table in (_ports, _pairs)]
    may_have_it = ((it == mac.hex(":")) | ~it.regexp_match(_USUAL_MAC) for it in stored)
    return _rows(db, _OF_GROUPS.where(sa.or_(*may_have_it)), ids)


def ports_of(db: sa.Connection, group_id: str) -> list[str]:
    """Reads past the snapshot: a port that has just joined may have been published for the old
    class.
    """
    query = sa.select(_bindings.c.port_id).where(_bindings.c.security_group_id == group_id)
    return list(db.scalars(query.with_for_update(read=True)))


def _rows(db: sa.Connection, query: Any, ids: Collection[str]) -> Iterator[tuple[str, str]]:
    found: dict[tuple[str, str], None] = {}
    for group_id, port_id, *macs in db.execute(query, {"ids": list(ids)}) if ids else ():
        for mac in filter(None, macs):
            # No host lets a port send from a MAC that cannot be read.
            with contextlib.suppress(ValueError):
                found[SetKind.MEMBERS.of(group_id), link_local_entry(port_id, parse_mac(mac))] = (
                    None
                )
    return iter(found)
