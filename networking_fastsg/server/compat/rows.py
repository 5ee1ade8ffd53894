"""Reads rows as Neutron would find them, but without their large collection."""

from typing import Any

import sqlalchemy as sa
from neutron.db.models.securitygroup import DefaultSecurityGroup
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from sqlalchemy import orm

_defaults = DefaultSecurityGroup.__table__
_DEFAULT_GROUP = sa.select(_defaults.c.security_group_id).filter_by(project_id=sa.bindparam("id"))


@db_api.retry_if_session_inactive()
def default_group_id(context: Any, project_id: str | None) -> Any:
    """Returns the id of any project's default group, whoever asks."""
    with db_api.CONTEXT_READER.using(context) as session:
        return session.scalar(_DEFAULT_GROUP, {"id": project_id})


def visible(context: Any, model: Any, id: str, unread: Any) -> Any:
    """Returns the row, or None if the caller may not see it. Call it in a transaction."""
    query = model_query.get_collection_query(context, model, {"id": [id]})
    return next(iter(query.options(orm.lazyload(unread))), None)


class RowOverlay:
    """Passes for a row, and has other values for some of its attributes. The row is not changed."""

    def __init__(self, row: Any, **values: Any) -> None:
        vars(self).update(values, _row=row)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._row, name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)
