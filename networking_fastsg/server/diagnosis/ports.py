"""Reads what decides on one packet at one port. Of members it reads only those with the peer."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.ids import folded
from networking_fastsg.model.sets import SetKind, id_of, kind_of
from networking_fastsg.pipeline import stored
from networking_fastsg.pipeline.matching import possible_members
from networking_fastsg.pipeline.packet import Address, Packet
from networking_fastsg.pipeline.views import PortView
from networking_fastsg.server.api import coverage, scoped_groups
from networking_fastsg.server.compat import models
from networking_fastsg.server.publishing import queries, sources, store

_groups, _bindings = models.SecurityGroup.__table__, models.SecurityGroupPortBinding.__table__
_fixed_ips, _pairs = models.IPAllocation.__table__, models.AllowedAddressPair.__table__
_OWNED_BINDINGS = _bindings.join(_groups, _groups.c.id == _bindings.c.security_group_id)


def view_of(port: Mapping[str, Any], packet: Packet, with_audit: bool) -> PortView:
    """`port` is as the API shows it."""
    own = sa.select(_groups.c.id).select_from(_OWNED_BINDINGS)
    with store.transaction() as db:
        attached = db.scalars(own.where(_bindings.c.port_id == port["id"])).all()
        [covered] = coverage.of_ports(db, [port])
        ranked = {it: rank for it, rank in covered.ranked.items() if rank.enforces or with_audit}
        group_ids = {*attached, *covered.plain, *ranked}
        servers = SetKind.MEMBERS.of(folded(port["network_id"]))
        names = [*map(SetKind.RULES.of, group_ids), *([servers] if ranked else [])]
        entries = _by_set(sources.rows_of_sets(db, names))
        rules = {it: entries[SetKind.RULES.of(it)] for it in group_ids}
        is_filtered = scoped_groups.apply_to(port)
        return stored.view_of(
            stored.StoredPort(
                is_filtered, attached, covered.plain, ranked, rules, entries[servers]
            ),
            packet.direction,
            lambda remotes: _by_set(_with_peer(db, remotes, packet)),
        )


def _by_set(rows: Iterator[sources.Row]) -> dict[str, list[str]]:
    entries = collections.defaultdict(list)
    for name, entry in rows:
        entries[name].append(entry)
    return entries


def _with_peer(db: sa.Connection, names: set[str], packet: Packet) -> Iterator[sources.Row]:
    groups, lists = (
        [id_of(name) for name in names if kind_of(name) is kind]
        for kind in (SetKind.MEMBERS, SetKind.ADDRESSES)
    )
    if lists:
        prefixes = possible_members(packet)
        prefixes += [
            f"{it}/{length}" for length in range(96, 129) for it in _dotted(packet, length)
        ]
        for owner, address in db.execute(
            queries.SOME_ADDRESSES, {"ids": lists, "addresses": prefixes}
        ):
            yield SetKind.ADDRESSES.of(owner), member_entry(owner, address)
    if not groups:
        return
    peer, mac = packet.peer, packet.peer_mac.hex(":")
    spellings = [str(peer), *_dotted(packet, peer.max_prefixlen)]
    exact = [*spellings, *(f"{it}/{peer.max_prefixlen}" for it in spellings)]
    address = _pairs.c.ip_address
    in_pair = address.in_(exact) | (address.like("%/%") & sa.or_(*map(address.like, _ranges(peer))))
    in_open_pair = address.like("%/0") & (sa.func.lower(_pairs.c.mac_address) == mac)
    for table, condition in (
        (_fixed_ips, _fixed_ips.c.ip_address.in_(spellings)),
        (_pairs, in_pair | in_open_pair),
    ):
        # Overlapping networks give many ports one address, and one of them will do.
        query = (
            sa.select(_groups.c.id, sa.func.min(table.c.port_id), table.c.ip_address)
            .select_from(_OWNED_BINDINGS.join(table, table.c.port_id == _bindings.c.port_id))
            .where(_groups.c.id.in_(groups), condition)
            .group_by(_groups.c.id, table.c.ip_address)
        )
        for group_id, port_id, text in db.execute(query):
            yield SetKind.MEMBERS.of(group_id), member_entry(port_id, text, mac)


def _dotted(packet: Packet, length: int) -> Sequence[str]:
    """Neutron writes the end of an IPv4-mapped or -compatible address as IPv4, and Python not."""
    if packet.version == 4 or int(packet.peer) >> 32 not in (0, 0xFFFF):
        return ()
    start = "::ffff:" if int(packet.peer) >> 32 else "::"
    last = (int(packet.peer) & 0xFFFFFFFF) >> (128 - length) << (128 - length)
    return [start + ".".join(map(str, last.to_bytes(4)))]


def _ranges(peer: Address) -> Iterator[str]:
    """Patterns for every range that may have it. A pair keeps the host bits that were typed."""
    separator, bits = (".", 8) if peer.version == 4 else (":", 16)
    # Only the parts before a "::" are spelled alike in every address of a range.
    parts = str(peer).partition("::")[0].split(separator)
    if peer.version == 6 and "0" in parts:
        parts = parts[: parts.index("0")]
    for length in range(1, peer.max_prefixlen):
        start = "".join(part + separator for part in parts[: length // bits] if part)
        yield f"{start}%/{length}"
