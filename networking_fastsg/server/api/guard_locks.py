"""Makes a tenant's change conflict with the admin's change that would have it refused.

A locking read is not enough. At READ COMMITTED it locks no absent row, and Galera's nodes learn
only of each other's writes. So both sides write one row: on one node the second waits, and on two
it is rolled back and retried. Either way it then sees the first.

A group's own changes all write its revision number. Changes to what a rule names write a *claim*.
Ports draw one of many slots, so that they seldom meet each other, and the admin writes all slots.
Changes to a trunk write the claim of its parent port.
"""

import random
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_db import exception as db_exc
from sqlalchemy import orm

from networking_fastsg.server.compat.models import SecurityGroup, SecurityGroupRule
from networking_fastsg.server.db.locks import claims

# Servers that run side by side must agree on this number.
_SLOTS = 128
_PORT_SLOT = "fastsg_port_slot"
_WATCH = claims.update().values(writes=claims.c.writes + 1, watched=True)


def lock_group(session: orm.Session, group_id: str) -> bool:
    """Locks the row with a group's revision number. Returns False if the group is gone.

    It leaves the group's own row alone, on which every port that is joining has a shared lock.
    """
    own = sa.select(SecurityGroup.standard_attr_id).filter_by(id=group_id).scalar_subquery()
    query: sa.Select[Any] = sa.select(StandardAttribute.id).where(StandardAttribute.id == own)
    return session.scalar(query.with_for_update()) is not None


def claim(session: orm.Session, object_id: str, for_port: bool = False) -> bool:
    """Writes the tenant's side of a race. Returns True if the guard must read past its snapshot."""
    slot = session.info.setdefault(_PORT_SLOT, random.randrange(_SLOTS)) if for_port else 0
    is_it = (claims.c.object_id == object_id) & (claims.c.slot == slot)
    watched = sa.select(claims.c.watched).where(is_it)
    # To update an absent row would lock the gap, and with it other objects' claims.
    if session.scalar(watched) is None:
        _insert(session, [(object_id, slot)], watched=False)
        return False
    session.execute(claims.update().where(is_it).values(writes=claims.c.writes + 1))
    return bool(session.scalar(watched))


def watch_remote(session: orm.Session, rule: Any) -> None:
    """Writes the admin's side for the set that a provider group's new rule names."""
    if rule.remote_group_id:
        watch_members(session, rule.remote_group_id)
    elif rule.remote_address_group_id:
        _watch(session, rule.remote_address_group_id, slots=1)


def watch_members(session: orm.Session, group_id: str) -> None:
    """Writes the admin's side for a change after which a tenant's port may not join the group."""
    _watch(session, group_id, _SLOTS)


def watch_group(session: orm.Session, group_id: str) -> None:
    """Writes the admin's side for a group that becomes a provider group.

    The group must be locked.
    """
    # A change of the group's sharing leaves the revision number alone, but has a claim.
    _watch(session, group_id, slots=1)
    remotes = sa.select(
        SecurityGroupRule.remote_group_id, SecurityGroupRule.remote_address_group_id
    ).filter_by(security_group_id=group_id)
    for rule in sorted(set(session.execute(remotes.with_for_update(read=True))), key=str):
        watch_remote(session, rule)


def watch_trunks(session: orm.Session, port_ids: Collection[str]) -> None:
    """Writes the admin's side for ports that join a list, whether or not they have a trunk yet.

    The ids must be spelled as in the table of ports.
    """
    owner = claims.c.object_id
    if present := set(session.scalars(sa.select(owner).where(owner.in_(port_ids)))):
        session.execute(_WATCH.where(owner.in_(present)))
    if absent := [(port_id, 0) for port_id in sorted(port_ids) if port_id not in present]:
        _insert(session, absent, watched=True)


def _watch(session: orm.Session, object_id: str, slots: int) -> None:
    is_its = claims.c.object_id == object_id
    present = set(session.scalars(sa.select(claims.c.slot).where(is_its)))
    if present:
        session.execute(_WATCH.where(is_its, claims.c.slot.in_(present)))
    if absent := [(object_id, slot) for slot in range(slots) if slot not in present]:
        _insert(session, absent, watched=True)


def _insert(session: orm.Session, keys: Collection[tuple[str, int]], watched: bool) -> None:
    rows = [{"object_id": it, "slot": slot, "writes": 0, "watched": watched} for it, slot in keys]
    # Neutron would take the duplicate for one of the object that it is creating.
    with db_api.exc_to_retry(db_exc.DBDuplicateEntry):
        session.execute(claims.insert(), rows)
