"""Reads, of remote sets, the entries that may have a packet's peer.

Neutron stores an address pair as it was typed, and SQL can only compare text. So the conditions
here only leave out what cannot have the peer, and the caller compares the rest by value.
"""

from collections.abc import Iterator
from typing import Any

import netaddr
import sqlalchemy as sa

from networking_fastsg.model.addresses import mac_behind, member_entry
from networking_fastsg.model.packet import Address, Packet
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import addresses, link_locals, queries, sources

_groups, _bindings = models.SecurityGroup.__table__, models.SecurityGroupPortBinding.__table__
_fixed_ips, _pairs = models.IPAllocation.__table__, models.AllowedAddressPair.__table__
_OWNED_BINDINGS = _bindings.join(_groups, _groups.c.id == _bindings.c.security_group_id)

_ADDRESS, _MAC = sa.func.lower(_pairs.c.ip_address), sa.func.lower(_pairs.c.mac_address)
# Patterns can narrow these spellings down. Every pair that has another spelling is read.
_IS_USUAL_ADDRESS = _ADDRESS.regexp_match("^([0-9.]+|[0-9a-f:]+)(/(0|[1-9][0-9]*))?$")
_IS_USUAL_MAC = _MAC.regexp_match("^([0-9a-f]{2}:){5}[0-9a-f]{2}$")


def rows(db: sa.Connection, names: set[str], packet: Packet) -> Iterator[sources.Row]:
    groups, lists = (
        [id_of(name) for name in names if kind_of(name) is kind]
        for kind in (SetKind.MEMBERS, SetKind.ADDRESSES)
    )
    if lists:
        yield from _listed(db, lists, packet.peer)
    if groups:
        yield from _members(db, groups, packet)
    if mac := mac_behind(packet.peer.packed):
        yield from link_locals.with_mac(db, groups, mac)


def _listed(db: sa.Connection, ids: list[str], peer: Address) -> Iterator[sources.Row]:
    """Neutron stores these as netaddr writes them, without host bits."""
    prefixes = [addresses.canonical_prefix(f"{peer}/{it}") for it in range(peer.max_prefixlen + 1)]
    for owner, address in db.execute(queries.SOME_ADDRESSES, {"ids": ids, "addresses": prefixes}):
        yield SetKind.ADDRESSES.of(owner), member_entry(owner, address)


def _members(db: sa.Connection, ids: list[str], packet: Packet) -> Iterator[sources.Row]:
    fixed = str(netaddr.IPAddress(str(packet.peer)))
    may_have_peer = sa.or_(*map(_ADDRESS.like, _patterns(packet.peer)))
    may_have_mac = ~_IS_USUAL_MAC | (packet.peer_mac.hex(":") == _MAC)
    needs_mac = ~_IS_USUAL_ADDRESS | (_ADDRESS.like("%/0") & may_have_mac)
    searches: list[tuple[sa.Table, Any, list[Any]]] = [
        (_fixed_ips, _fixed_ips.c.ip_address == fixed, []),
        (_pairs, may_have_peer & _IS_USUAL_ADDRESS & ~_ADDRESS.like("%/0"), []),
        (_pairs, needs_mac, [_pairs.c.mac_address]),
    ]
    for table, condition, mac_column in searches:
        # Overlapping networks give many ports one address, and one of them will do.
        query = (
            sa.select(_groups.c.id, sa.func.min(table.c.port_id), table.c.ip_address, *mac_column)
            .select_from(_OWNED_BINDINGS.join(table, table.c.port_id == _bindings.c.port_id))
            .where(_groups.c.id.in_(ids), condition)
            .group_by(_groups.c.id, table.c.ip_address, *mac_column)
        )
        for group_id, port_id, address, *mac in db.execute(query):
            member = addresses.published_member(address, mac[0] if mac else None)
            yield SetKind.MEMBERS.of(group_id), member_entry(port_id, *member)
    # One /0 pair with another MAC shows that the peer's MAC matters.
    others = (
        sa.select(_groups.c.id, sa.func.min(_pairs.c.port_id), _pairs.c.ip_address)
        .add_columns(sa.func.min(_pairs.c.mac_address))
        .select_from(_OWNED_BINDINGS.join(_pairs, _pairs.c.port_id == _bindings.c.port_id))
        .where(_groups.c.id.in_(ids), _ADDRESS.like("%/0"), ~may_have_mac)
        .group_by(_groups.c.id, _pairs.c.ip_address)
    )
    for group_id, port_id, address, other_mac in db.execute(others):
        member = addresses.published_member(address, other_mac)
        yield SetKind.MEMBERS.of(group_id), member_entry(port_id, *member)


def _patterns(peer: Address) -> Iterator[str]:
    """Yields, for each length, what every spelling of a prefix with the peer has in its text."""
    bits = peer.max_prefixlen
    for length in range(1, bits + 1):
        yield f"{_start(peer, length)}/{length}"
    yield _start(peer, bits)


def _start(peer: Address, length: int) -> str:
    if peer.version == 4:
        # Neutron accepts IPv4 in one spelling only.
        octets = str(peer).split(".")[: length // 8]
        return ".".join(octets if length == peer.max_prefixlen else [*octets, "%"])
    # A group of digits may have zeros before it, and one that is zero may be left out.
    groups = [it.lstrip("0") for it in peer.packed.hex(":", 2).split(":")[: length // 16]]
    return "%".join(["", *filter(None, groups), ""])
