"""Which groups apply to a project's ports by their scope. Nothing is stored per port."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron.db.models.securitygroup import SecurityGroup
from neutron_lib.db import api as db_api

from networking_fastsg.server.api.scope_definition import CLOUD, PROJECT
from networking_fastsg.server.db.groups import ExemptProject, GroupSettings

_groups, _settings, _exempt = (m.__table__ for m in (SecurityGroup, GroupSettings, ExemptProject))
_PROJECTS: sa.BindParameter[Any] = sa.bindparam("projects", expanding=True)
# Built once, and without the ORM: every request about ports runs it.
_IN_SCOPE = (
    sa.select(_groups.c.id, _groups.c.project_id, _settings.c.provider_scope, _exempt.c.project_id)
    .join_from(_settings, _groups, _groups.c.id == _settings.c.security_group_id)
    .outerjoin(
        _exempt, (_exempt.c.security_group_id == _groups.c.id) & _exempt.c.project_id.in_(_PROJECTS)
    )
    .where(
        (_settings.c.provider_scope == CLOUD)
        | ((_settings.c.provider_scope == PROJECT) & _groups.c.project_id.in_(_PROJECTS))
    )
)


def by_project(context: Any, projects: Collection[str]) -> dict[str, list[str]]:
    """The sorted ids of the groups for each project, in one query."""
    if not projects:
        return {}
    with db_api.CONTEXT_READER.using(context) as session:
        rows = session.execute(_IN_SCOPE, {"projects": list(projects)}).all()
    exemptions = {(group_id, project) for group_id, _, _, project in rows}
    groups = sorted({(group_id, owner, scope) for group_id, owner, scope, _ in rows})
    return {
        project: [
            group_id
            for group_id, owner, scope in groups
            if (scope == CLOUD or owner == project) and (group_id, project) not in exemptions
        ]
        for project in projects
    }
