"""Which provider groups of any kind apply to a port by their scope."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib.utils import net
from sqlalchemy import orm

from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.server.api import scoped_groups
from networking_fastsg.server.api.scope_definition import CLOUD, PROJECT
from networking_fastsg.server.compat import models
from networking_fastsg.server.db.groups import LISTED_PORTS, SCOPE, ExemptProject, GroupSettings

Port = Mapping[str, Any]

_groups, _ports = models.SecurityGroup.__table__, models.Port.__table__
_settings, _exempt = GroupSettings.__table__, ExemptProject.__table__
_PROJECTS, _PORTS, _OWNERS = (
    sa.bindparam(name, type_=sa.String(), expanding=True)
    for name in ("projects", "ports", "owners")
)
_GROUP = (
    _groups.c.id,
    _groups.c.project_id,
    SCOPE.label("scope"),
    _settings.c.provider_action,
    _settings.c.provider_priority,
    _settings.c.provider_mode,
)
_OWNED = _settings.join(_groups, _groups.c.id == _settings.c.security_group_id)
_IS_EXEMPT = (_exempt.c.security_group_id == _groups.c.id) & _exempt.c.project_id.in_(_PROJECTS)
# One statement, built once and without the ORM: every request about ports runs it.
_APPLYING = sa.union_all(
    sa.select(*_GROUP, _exempt.c.project_id.label("exempt"), sa.null().label("port_id"))
    .select_from(_OWNED.outerjoin(_exempt, _IS_EXEMPT))
    .where((SCOPE == CLOUD) | ((SCOPE == PROJECT) & _groups.c.project_id.in_(_PROJECTS))),
    sa.select(*_GROUP, sa.null(), _ports.c.id)
    .select_from(_OWNED)
    .join(LISTED_PORTS, LISTED_PORTS.c.group_id == _groups.c.id)
    .join(_ports, _ports.c.id == LISTED_PORTS.c.port_id)
    .where(_ports.c.id.in_(_PORTS) | _ports.c.project_id.in_(_OWNERS)),
)


class Coverage(NamedTuple):
    # These count like the port's own groups.
    plain: list[str]
    # In the order of evaluation.
    ranked: dict[str, Rank]

    @property
    def enforcing(self) -> list[str]:
        return [group_id for group_id, rank in self.ranked.items() if rank.enforces]


def of_ports(db: orm.Session | sa.Connection, ports: Sequence[Port]) -> list[Coverage]:
    projects = {port["project_id"] or "" for port in ports}
    rows = _read(db, projects, [port["id"] for port in ports])
    by_project = {project: _of_project(rows, folded(project)) for project in projects}
    listing: dict[str, dict[str, Rank]] = {}
    for row in rows:
        if row.port_id:
            listing.setdefault(row.port_id, {})[row.id] = _rank(row)

    def coverage(port: Port) -> Coverage:
        in_scope = {} if net.is_port_trusted(port) else by_project[port["project_id"] or ""]
        ranks = in_scope | listing.get(port["id"], {})
        ordered = sorted(ranks, key=lambda it: (ranks[it].place, it))
        is_filtered = scoped_groups.apply_to(port)
        return Coverage(
            [it for it in ordered if ranks[it].is_plain and is_filtered],
            {it: ranks[it] for it in ordered if not ranks[it].is_plain},
        )

    return [coverage(port) for port in ports]


def enforced_in(db: orm.Session, project: str) -> list[str]:
    """On any port that the project has or may create."""
    rows = _read(db, [project], (), owners=[project])
    ranks = _of_project(rows, folded(project)) | {it.id: _rank(it) for it in rows if it.port_id}
    return sorted(group_id for group_id, rank in ranks.items() if rank.enforces)


def _read(
    db: orm.Session | sa.Connection,
    projects: Collection[str],
    port_ids: Collection[str],
    owners: Collection[str] = (),
) -> Sequence[Any]:
    asked = {"projects": list(projects), "ports": list(port_ids), "owners": list(owners)}
    return db.execute(_APPLYING, asked).all()


def _of_project(rows: Sequence[Any], project: str) -> dict[str, Rank]:
    exempting = {row.id for row in rows if row.exempt and folded(row.exempt) == project}
    return {
        row.id: _rank(row)
        for row in rows
        if row.id not in exempting
        and (
            row.scope == CLOUD or (row.scope == PROJECT and folded(row.project_id or "") == project)
        )
    }


def _rank(row: Any) -> Rank:
    return Rank(Action(row.provider_action), row.provider_priority, Mode(row.provider_mode))
