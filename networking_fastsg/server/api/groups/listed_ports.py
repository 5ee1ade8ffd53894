"""Has a group's list published again when one of its ports is deleted, or its trunk changes.

The request that does so may have begun before the port was listed, so its snapshot is not enough.
"""

from typing import Any

import sqlalchemy as sa
from neutron_lib import exceptions
from neutron_lib.callbacks import events, priority_group, registry, resources
from oslo_db import exception as db_exc
from sqlalchemy import orm

from networking_fastsg.server.api import change_log, guard_locks
from networking_fastsg.server.compat import rest
from networking_fastsg.server.compat.models import Port, SubPort, Trunk
from networking_fastsg.server.db.groups import ScopedPort
from networking_fastsg.server.db.listening import listen_once
from networking_fastsg.server.publishing import capture

# The port's row is locked first, so that no list gains it afterwards. Its deletion would take the
# same locks in the next statement.
_LISTING_PORT_OR_PARENT = (
    sa.select(ScopedPort.security_group_id, ScopedPort.port_id == Port.id)
    .select_from(Port)
    .outerjoin(SubPort, SubPort.port_id == Port.id)
    .outerjoin(Trunk, Trunk.id == SubPort.trunk_id)
    .outerjoin(ScopedPort, ScopedPort.port_id.in_([Port.id, Trunk.port_id]))
    .where(Port.id == sa.bindparam("id"))
    .with_for_update()
)
_BEFORE_THE_GUARDS = priority_group.PRIORITY_DEFAULT - 1


def register() -> None:
    listen_once(Port, "before_delete", _note_deletion)
    for resource in (resources.TRUNK, resources.SUBPORTS):
        for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_DELETE):
            registry.subscribe(_note_trunk, resource, event, _BEFORE_THE_GUARDS)


def lock_new(session: orm.Session, port_ids: set[str]) -> None:
    """Makes sure that the ports exist, and keeps them and their trunks as they are."""
    if not port_ids:
        return
    query = sa.select(Port.id).where(Port.id.in_(port_ids)).with_for_update(read=True)
    if missing := port_ids.difference(session.scalars(query)):
        raise exceptions.PortNotFound(port_id=min(missing))
    guard_locks.watch_trunks(session, port_ids)


def _note_deletion(_mapper: orm.Mapper[Any], db: sa.Connection, port: Any) -> None:
    """The database takes the port off every list, which no event shows."""
    session = sa.inspect(port).session
    for group_id, is_listed in db.execute(_LISTING_PORT_OR_PARENT, {"id": port.id}):
        if group_id:
            capture.note_scope(session, group_id)
        if is_listed:
            change_log.note_unlisted_port(session, group_id, port.id)


def _note_trunk(resource: str, event: str, trigger: object, payload: Any) -> None:
    """A list reaches the subports of its ports."""
    session, as_typed = payload.context.session, payload.latest_state.port_id
    parent_id = session.scalar(sa.select(Port.id).filter_by(id=as_typed)) or as_typed
    was_ever_listed = guard_locks.claim(session, parent_id)
    listing = sa.select(ScopedPort.security_group_id).filter_by(port_id=parent_id)
    group_ids = set(session.scalars(listing))
    if was_ever_listed and group_ids != set(session.scalars(listing.with_for_update(read=True))):
        # The quarantine's guard reads the snapshot too.
        reason = f"other requests keep changing the lists that have port {parent_id}"
        raise db_exc.RetryRequest(rest.SecurityGroupConflict(reason=reason))
    for group_id in group_ids:
        capture.note_scope(session, group_id)
