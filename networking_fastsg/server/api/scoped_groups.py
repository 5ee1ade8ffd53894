"""Which groups apply to a project's ports by their scope. Nothing is stored per port."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron.db.models.securitygroup import SecurityGroup
from neutron_lib.db import api as db_api

from networking_fastsg.server.api.scope_definition import CLOUD, PROJECT
from networking_fastsg.server.db.groups import ExemptProject, GroupSettings


def by_project(context: Any, projects: Collection[str]) -> dict[str, list[str]]:
    """The sorted ids of the groups for each project, in one query."""
    if not projects:
        return {}
    exempt_here = sa.and_(
        ExemptProject.security_group_id == SecurityGroup.id, ExemptProject.project_id.in_(projects)
    )
    query = (
        sa.select(
            SecurityGroup.id,
            SecurityGroup.project_id,
            GroupSettings.provider_scope,
            ExemptProject.project_id,
        )
        .select_from(GroupSettings)
        .join(SecurityGroup, SecurityGroup.id == GroupSettings.security_group_id)
        .outerjoin(ExemptProject, exempt_here)
        .where(
            sa.or_(
                GroupSettings.provider_scope == CLOUD,
                sa.and_(
                    GroupSettings.provider_scope == PROJECT, SecurityGroup.project_id.in_(projects)
                ),
            )
        )
    )
    with db_api.CONTEXT_READER.using(context) as session:
        rows = session.execute(query).all()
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
