"""Leaves a marker for every changed object, inside the transaction that changed it.

ML2's precommit hooks miss changes, and so does ``before_flush`` (orphans are found later).
Mapper events see every row that the ORM writes.
"""

from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import address_group, allowed_address_pair, securitygroup
from neutron_lib.db import api as db_api
from oslo_context import context as oslo_context
from oslo_utils import timeutils
from sqlalchemy import orm

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.db import groups
from networking_fastsg.server.db import sets as tables
from networking_fastsg.server.publishing import publisher

_CHANGED = "fastsg_changed"
_MARKED = "fastsg_marked"
_NEW_PORT = "fastsg_new_port"

# The column that names a row's source, and the kinds of set that the row feeds.
_ON_ANY_WRITE = {
    models_v2.IPAllocation: ("port_id", [SetKind.MEMBERS]),
    allowed_address_pair.AllowedAddressPair: ("port_id", [SetKind.MEMBERS]),
    securitygroup.SecurityGroupPortBinding: ("port_id", [SetKind.MEMBERS]),
    securitygroup.SecurityGroupRule: ("id", [SetKind.RULES]),
    groups.GroupSettings: ("security_group_id", [SetKind.RULES, SetKind.SCOPES]),
    groups.ExemptProject: ("security_group_id", [SetKind.SCOPES]),
    address_group.AddressAssociation: ("address_group_id", [SetKind.ADDRESSES]),
}
# The database cascades these deletions to rows that the ORM may never have loaded.
_ON_DELETE = {
    models_v2.Port: ("id", [SetKind.MEMBERS]),
    securitygroup.SecurityGroup: ("id", [SetKind.RULES, SetKind.SCOPES]),
    address_group.AddressGroup: ("id", [SetKind.ADDRESSES]),
}
_SOURCES = _ON_ANY_WRITE | _ON_DELETE


def register() -> None:
    listeners: list[tuple[Any, str, Any]] = [
        (orm.Session, "before_commit", _insert_markers),
        (orm.Session, "after_commit", _wake_publisher),
        (orm.Session, "after_transaction_end", _forget),
        (models_v2.Port, "after_insert", _note_new_port),
        *((model, "after_delete", _note_row) for model in _SOURCES),
        *((model, "after_insert", _note_row) for model in _ON_ANY_WRITE),
        *((model, "after_update", _note_row) for model in _ON_ANY_WRITE),
    ]
    for listener in listeners:
        if not sa.event.contains(*listener):
            db_api.sqla_listen(*listener)


def _note_row(mapper: orm.Mapper[Any], _connection: sa.Connection, row: Any) -> None:
    column, kinds = _SOURCES[mapper.class_]
    state = sa.inspect(row)
    changed = state.session.info.setdefault(_CHANGED, set())
    # A row that moves from one source to another changes both.
    for source in (getattr(row, column), *state.attrs[column].history.deleted):
        if source:
            changed.update((kind, source) for kind in kinds)


def _note_new_port(_mapper: orm.Mapper[Any], _connection: sa.Connection, row: Any) -> None:
    sa.inspect(row).session.info[_NEW_PORT] = True


def _insert_markers(session: orm.Session) -> None:
    if session.in_nested_transaction():
        return
    # The commit's own flush would come after this hook.
    session.flush()
    changed = session.info.pop(_CHANGED, None)
    if not changed:
        return
    request_id = getattr(oslo_context.get_current(), "request_id", None) or ""
    common = {
        "request_id": request_id[: tables.REQUEST_ID_LENGTH] or None,
        "created_at": timeutils.utcnow(),
    }
    session.execute(
        tables.markers.insert(),
        [{"kind": kind.value, "source": source, **common} for kind, source in changed],
    )
    session.info[_MARKED] = True


def _wake_publisher(session: orm.Session) -> None:
    if session.info.pop(_MARKED, False):
        # A port that is only being created sends nothing yet.
        publisher.wake(head_start=_NEW_PORT not in session.info)


def _forget(session: orm.Session, transaction: orm.SessionTransaction) -> None:
    if transaction.parent is None:
        for note in (_CHANGED, _MARKED, _NEW_PORT):
            session.info.pop(note, None)
