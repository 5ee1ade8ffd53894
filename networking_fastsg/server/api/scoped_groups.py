"""Which plain groups apply to a project's ports by their scope, in any release's tables.

Nothing is stored per port.
"""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.api.definitions.port_security import PORTSECURITY
from neutron_lib.utils import net
from sqlalchemy import orm

from networking_fastsg.model.ids import folded
from networking_fastsg.server.api.scope_definition import CLOUD, PROJECT
from networking_fastsg.server.compat.models import SecurityGroup
from networking_fastsg.server.db.groups import ExemptProject, GroupSettings

_groups, _settings, _exempt = (m.__table__ for m in (SecurityGroup, GroupSettings, ExemptProject))
_PROJECTS: sa.BindParameter[Any] = sa.bindparam("projects", expanding=True)
# Built once, and without the ORM: every new port runs it.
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


def apply_to(port: Mapping[str, Any]) -> bool:
    """Whether any group can: the port is filtered."""
    return bool(port.get(PORTSECURITY, True)) and not net.is_port_trusted(port)


def read(db: orm.Session | sa.Connection, projects: Collection[str]) -> dict[str, list[str]]:
    """The sorted ids of the groups for each project, in one query."""
    rows = db.execute(_IN_SCOPE, {"projects": list(projects)}).all()
    exemptions = {(group_id, folded(exempt)) for group_id, _, _, exempt in rows if exempt}
    groups = sorted({(group_id, folded(owner or ""), scope) for group_id, owner, scope, _ in rows})

    def applying_to(project: str) -> list[str]:
        return [
            group_id
            for group_id, owner, scope in groups
            if (scope == CLOUD or owner == project) and (group_id, project) not in exemptions
        ]

    return {project: applying_to(folded(project or "")) for project in projects}
