"""Keeps a log of Neutron's from naming a group whose ports it would miss.

Neutron finds a log's ports by attachment, which a group with a scope does without.
"""

from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from sqlalchemy import orm

from networking_fastsg.server.api import errors
from networking_fastsg.server.compat.models import Log
from networking_fastsg.server.db import scopes
from networking_fastsg.server.db.groups import GroupSettings

_SETTINGS = ("provider_scope", "ranked_scope", "provider_priority", "provider_mode")
_APPLIES_BY_SCOPE = sa.select(GroupSettings.security_group_id).where(scopes.HAS_ENTRIES)


def register() -> None:
    db_api.sqla_listen(Log, "before_insert", _check_log)
    for event in ("after_insert", "after_update"):
        db_api.sqla_listen(GroupSettings, event, _check_group)


def _check_log(_mapper: orm.Mapper[Any], db: sa.Connection, log: Any) -> None:
    """A log that also names a port is about that port alone, which Neutron finds."""
    query = _APPLIES_BY_SCOPE.where(GroupSettings.security_group_id == log.resource_id)
    if log.resource_id and not log.target_id and db.scalar(query.with_for_update(read=True)):
        raise errors.LogWouldMissPorts(group=log.resource_id)


def _check_group(_mapper: orm.Mapper[Any], db: sa.Connection, settings: Any) -> None:
    """A group that had a scope and a log at the upgrade can still be changed."""
    attrs = sa.inspect(settings).attrs
    histories = [attrs[name].history for name in _SETTINGS]
    was_plain = all(it in ("none", "enforce", None) for h in histories for it in h.non_added())
    if was_plain and any(it.has_changes() for it in histories):
        logs = sa.select(Log.id).where(
            Log.resource_id == settings.security_group_id,
            Log.target_id.is_(None),
            Log.resource_id.in_(_APPLIES_BY_SCOPE),
        )
        if log_id := db.scalar(logs.limit(1)):
            raise errors.GroupHasLog(group=settings.security_group_id, log=log_id)
