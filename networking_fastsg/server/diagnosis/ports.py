"""Reads what decides on one packet at one port. Of members it reads only those with the peer."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from networking_fastsg.model.ids import folded
from networking_fastsg.model.packet import Packet
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.explain import stored_views
from networking_fastsg.pipeline.explain.views import PortView
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import coverage
from networking_fastsg.server.diagnosis import peers
from networking_fastsg.server.entries import sources, store

_groups, _bindings = models.SecurityGroup.__table__, models.SecurityGroupPortBinding.__table__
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
        is_filtered = coverage.is_filtered(port)
        return stored_views.view_of(
            stored_views.StoredPort(
                is_filtered, attached, covered.plain, ranked, rules, entries[servers]
            ),
            packet.direction,
            lambda remotes: _by_set(peers.rows(db, remotes, packet)),
        )


def _by_set(rows: Iterator[sources.Row]) -> dict[str, list[str]]:
    entries = collections.defaultdict(list)
    for name, entry in rows:
        entries[name].append(entry)
    return entries
