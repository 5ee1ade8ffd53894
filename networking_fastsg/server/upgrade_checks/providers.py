"""Reads the provider groups, of which there are none before our tables exist.

Any release's tables will do: an upgrade is checked before its migration has run.
"""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.server.api.definitions.provider_class import PROVIDER
from networking_fastsg.server.db import coverage, scopes
from networking_fastsg.server.db.groups import (
    HAS_LIST,
    HAS_RANKED_SCOPE,
    IS_RANKED,
    ExemptProject,
    GroupSettings,
    ScopedPort,
    ScopedServer,
)


def all_ids(db: sa.Connection) -> set[str]:
    if not _have_tables(db):
        return set()
    query = sa.select(GroupSettings.security_group_id).filter_by(provider_class=PROVIDER)
    return set(db.scalars(query))


def ranks(db: sa.Connection) -> dict[str, Rank]:
    """Returns the rank of each group that has a priority and a scope."""
    if not sa.inspect(db).has_table(ScopedPort.__tablename__):
        return {}
    priority = GroupSettings.provider_priority
    columns = GroupSettings.provider_action, priority, GroupSettings.provider_mode
    query = sa.select(GroupSettings.security_group_id, *columns)
    query = query.where(priority.is_not(None), HAS_RANKED_SCOPE)
    return {
        group_id: Rank(Action(action), number, Mode(mode))
        for group_id, action, number, mode in db.execute(query)
    }


def scoped_ids(db: sa.Connection) -> set[str]:
    """Returns the ids of the scoped groups that count like a port's own groups."""
    if not _have_tables(db):
        return set()
    is_scoped = GroupSettings.provider_scope != "none"
    if sa.inspect(db).has_table(ScopedPort.__tablename__):
        is_scoped |= HAS_LIST & ~IS_RANKED
    query = sa.select(GroupSettings.security_group_id).where(is_scoped)
    return set(db.scalars(query))


def by_scope(db: sa.Connection, projects: Collection[str]) -> dict[str, list[str]]:
    if not _have_tables(db):
        return {project: [] for project in projects}
    return scopes.plain_by_project(db, projects)


def covering(db: sa.Connection, ports: Sequence[coverage.Port]) -> list[coverage.Coverage]:
    """Returns, for each of these filtered ports, the groups that apply to it by their scope."""
    if sa.inspect(db).has_table(ScopedServer.__tablename__):
        return coverage.of_ports(db, ports)
    if sa.inspect(db).has_table(ScopedPort.__tablename__):
        return coverage.of_ports(db, ports, scopes.UNMARKED_FOR_PORTS)
    plain = by_scope(db, {port["project_id"] or "" for port in ports})
    return [coverage.Coverage(plain[port["project_id"] or ""], {}) for port in ports]


def _have_tables(db: sa.Connection) -> bool:
    database = sa.inspect(db)
    return all(database.has_table(m.__tablename__) for m in (GroupSettings, ExemptProject))
