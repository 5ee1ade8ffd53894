"""Marks the groups that the client of version 0.2 makes for its quarantines.

That client sends no mark, and a server of 0.2 stores none. A group is judged by its looks only
until it has a mark, or an admin has said that it has none.
"""

from typing import Any

import sqlalchemy as sa
from neutron_lib import context as contexts
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from sqlalchemy import orm

from networking_fastsg.model.ranks import Action, Mode
from networking_fastsg.server.api.definitions.provider_quarantine import QUARANTINE
from networking_fastsg.server.api.definitions.provider_scope import LISTED, NONE
from networking_fastsg.server.compat import core_plugin
from networking_fastsg.server.compat.models import SecurityGroup
from networking_fastsg.server.db.groups import HAS_LIST, SCOPE, GroupSettings

_IS_MADE_BY_IT: Any = StandardAttribute.description == "Kept by `openstack port quarantine`"
_IS_USED_BY_IT = sa.and_(
    SecurityGroup.name == "quarantine",
    GroupSettings.provider_priority == 0,
    GroupSettings.provider_mode == Mode.ENFORCE.value,
    HAS_LIST,
)
_UNMARKED = (
    sa.select(GroupSettings.security_group_id)
    .join(SecurityGroup, SecurityGroup.id == GroupSettings.security_group_id)
    .join(StandardAttribute, StandardAttribute.id == SecurityGroup.standard_attr_id)
    .where(
        GroupSettings.quarantine_action.is_(None),
        GroupSettings.provider_action == Action.DENY.value,
        SCOPE.in_([LISTED, NONE]),
        _IS_MADE_BY_IT | _IS_USED_BY_IT,
    )
)


def register() -> None:
    core_plugin.wrap("get_security_groups", _list_groups)


def add_missing(session: orm.Session, group_id: str | None = None) -> None:
    query = _UNMARKED if group_id is None else _UNMARKED.where(SecurityGroup.id == group_id)
    for found in session.scalars(query).all():
        session.get_one(GroupSettings, found).quarantine_action = Action.DENY.value
    session.flush()


@db_api.retry_db_errors
def catch_up() -> None:
    """Marks the groups that older servers have stored since the migration."""
    with db_api.CONTEXT_WRITER.using(contexts.get_admin_context()) as session:
        add_missing(session)


def _list_groups(original: core_plugin.Method, context: Any, *args: Any, **kwargs: Any) -> Any:
    if context.is_admin and QUARANTINE in (kwargs.get("filters") or ()):
        catch_up()
    return original(context, *args, **kwargs)
