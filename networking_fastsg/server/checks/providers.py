"""The provider groups, of which there are none before our tables exist.

Any release's tables will do: an upgrade is checked before its migration has run.
"""

from collections.abc import Collection

import sqlalchemy as sa

from networking_fastsg.server.api import scoped_groups
from networking_fastsg.server.api.definition import PROVIDER
from networking_fastsg.server.db.groups import ExemptProject, GroupSettings


def all_ids(db: sa.Connection) -> set[str]:
    if not _have_tables(db):
        return set()
    query = sa.select(GroupSettings.security_group_id).filter_by(provider_class=PROVIDER)
    return set(db.scalars(query))


def scoped_ids(db: sa.Connection) -> set[str]:
    if not _have_tables(db):
        return set()
    query = sa.select(GroupSettings.security_group_id).where(GroupSettings.provider_scope != "none")
    return set(db.scalars(query))


def by_scope(db: sa.Connection, projects: Collection[str]) -> dict[str, list[str]]:
    if not _have_tables(db):
        return {project: [] for project in projects}
    return scoped_groups.read(db, projects)


def _have_tables(db: sa.Connection) -> bool:
    database = sa.inspect(db)
    return all(database.has_table(m.__tablename__) for m in (GroupSettings, ExemptProject))
