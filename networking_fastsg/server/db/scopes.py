"""Reads the stored scopes. What they mean for a port is for `Scopes` alone to say.

Each statement gives the columns of a `StoredScope`. Its conditions only spare rows that cannot
matter to the question. The statements are built once: that costs more than a run.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import orm

from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.scope_views import Scopes
from networking_fastsg.model.scopes import StoredScope, Target
from networking_fastsg.server.compat import models
from networking_fastsg.server.db.groups import (
    HAS_LIST,
    IS_QUARANTINE,
    IS_RANKED,
    SCOPE,
    ExemptProject,
    GroupSettings,
    ScopedPort,
    ScopedServer,
)

Database = orm.Session | sa.Connection

# This stands for the projects that have no scoped group of their own and no exemption.
ANY_PROJECT = "*"

_groups, _ports = models.SecurityGroup.__table__, models.Port.__table__
_trunks, _subports = models.Trunk.__table__, models.SubPort.__table__
_settings, _exempt = GroupSettings.__table__, ExemptProject.__table__
_listed, _servers = ScopedPort.__table__, ScopedServer.__table__
_IDS, _PROJECTS, _DEVICES = (
    sa.bindparam(name, type_=sa.String(), expanding=True) for name in ("ids", "projects", "devices")
)
_OWNED = _settings.join(_groups, _groups.c.id == _settings.c.security_group_id)
_RANK = _settings.c.provider_action, _settings.c.provider_priority, _settings.c.provider_mode
_PLAIN_RANK = sa.literal(Action.ALLOW.value), sa.null(), sa.literal(Mode.ENFORCE.value)

HAS_ENTRIES = (SCOPE != "none") | IS_RANKED


def _select(scope: Any = SCOPE, rank: Any = _RANK, mark: Any = IS_QUARANTINE) -> Any:
    return sa.select(_groups.c.id, _groups.c.project_id, scope, *rank, mark).select_from(_OWNED)


def _with_exemptions(groups: Any, which: Any) -> Any:
    is_its = _exempt.c.security_group_id == _groups.c.id
    rows = groups.add_columns(_exempt.c.project_id, sa.null(), sa.null())
    return rows.outerjoin(_exempt, is_its & which)


def _by_project(scope: Any = SCOPE, rank: Any = _RANK, mark: Any = IS_QUARANTINE) -> list[Any]:
    """Selects the cloud's groups and the projects' own. Each part has an index to go by."""
    rows = _with_exemptions(_select(scope, rank, mark), _exempt.c.project_id.in_(_PROJECTS))
    columns = [_settings.c.provider_scope, _settings.c.ranked_scope] if scope is SCOPE else [scope]
    # No index serves an expression, so the database starts from the projects' groups.
    is_own = (sa.func.coalesce(scope, "") == "project") & _groups.c.project_id.in_(_PROJECTS)
    return [*(rows.where(column == "cloud") for column in columns), rows.where(is_own)]


def _by_list(which: Any, mark: Any = IS_QUARANTINE) -> list[Any]:
    """Selects the ports on a list, and their trunks' subports. An exception opens no subport."""
    rows = (
        _select(mark=mark)
        .add_columns(sa.null(), _ports.c.id, sa.null())
        .join(_listed, _listed.c.security_group_id == _groups.c.id)
        .where(HAS_LIST, which)
    )
    return [
        rows.join(_ports, _ports.c.id == _listed.c.port_id),
        rows.join(_trunks, _trunks.c.port_id == _listed.c.port_id)
        .join(_subports, _subports.c.trunk_id == _trunks.c.id)
        .join(_ports, _ports.c.id == _subports.c.port_id)
        .where(~(mark & (_settings.c.provider_action == Action.ALLOW.value))),
    ]


_SERVERS = (
    _select()
    .join(_servers, _servers.c.security_group_id == _groups.c.id)
    .where(HAS_LIST, IS_QUARANTINE)
)
_BY_SERVER = _SERVERS.add_columns(sa.null(), sa.null(), _servers.c.server_id)
_BY_SERVERS_PORT = _SERVERS.add_columns(sa.null(), _ports.c.id, _servers.c.server_id).join(
    _ports, _ports.c.device_id == _servers.c.server_id
)


def _whole(which: Any) -> Any:
    settings = _with_exemptions(_select(), sa.true()).where(HAS_ENTRIES, which)
    return sa.union_all(settings, *_by_list(which), _BY_SERVER.where(which))


_RANKED = _select().where(IS_RANKED)
ALL = _whole(sa.true())
OF_GROUPS = _whole(_groups.c.id.in_(_IDS))
_FOR_PORTS = sa.union_all(
    *_by_project(),
    *_by_list(_ports.c.id.in_(_IDS)),
    _BY_SERVER.where(_servers.c.server_id.in_(_DEVICES)),
)
_FOR_OWNER = sa.union_all(
    *_by_project(),
    *_by_list(_ports.c.project_id.in_(_PROJECTS)),
    _BY_SERVERS_PORT.where(_ports.c.project_id.in_(_PROJECTS)),
)
# An upgrade is checked before its migration has run. These two read only the older columns.
_PLAIN_FOR_PROJECTS = sa.union_all(
    *_by_project(_settings.c.provider_scope, _PLAIN_RANK, sa.false())
)
UNMARKED_FOR_PORTS = sa.union_all(
    *_by_project(mark=sa.false()), *_by_list(_ports.c.id.in_(_IDS), mark=sa.false())
)


def stored(rows: Iterable[Any]) -> Iterator[StoredScope]:
    for group_id, owner, scope, action, priority, mode, mark, *named in rows:
        rank = Rank(Action(action), priority, Mode(mode), bool(mark))
        yield StoredScope(group_id, owner or "", scope, rank, *named)


def ranks(db: Database) -> dict[str, Rank]:
    return {it.group_id: it.rank for it in stored(db.execute(_RANKED))}


def for_ports(db: Database, targets: Collection[Target], statement: Any = None) -> Scopes:
    """Returns all the scopes that can reach these targets, in one query."""
    asked = {
        "projects": list({it.project_id for it in targets}),
        "ids": [it.port_id for it in targets],
        "devices": list({it.device_id for it in targets if it.device_id}),
    }
    return Scopes.of(stored(db.execute(_FOR_PORTS if statement is None else statement, asked)))


def plain_by_project(db: Database, projects: Collection[str]) -> dict[str, list[str]]:
    """Returns the groups without a rank that apply to all of each project's filtered ports."""
    scopes = for_ports(db, [Target(it or "") for it in projects], _PLAIN_FOR_PROJECTS)
    return {it: sorted(scopes.plain_for(Target(it or ""))) for it in projects}


def enforced_in(db: Database, project: str) -> list[str]:
    """Returns the groups that are enforced on any port that the project has or may create."""
    rows = list(stored(db.execute(_FOR_OWNER, {"projects": [project]})))
    scopes, found = Scopes.of(rows), set[str]()
    for target in {Target(project, it.port_id or "", False, it.server_id or "") for it in rows}:
        found.update(scopes.plain_for(target), scopes.ranked_for(target))
    return sorted(it for it in found if scopes.ranks.get(it, Rank()).enforces)


class Reach(NamedTuple):
    """Conditions on the table of ports. Each is None if no port meets it."""

    by_project: Any
    by_list: Any


def reach_of(db: Database, group_id: str) -> Reach:
    rows = list(stored(db.execute(OF_GROUPS, {"ids": [group_id]})))
    scopes = Scopes.of(rows)

    def is_reached(project: str) -> bool:
        return bool(scopes.plain_for(Target(project)) or scopes.ranked_for(Target(project)))

    # All the projects that the group does not name are alike to it.
    named = {name for it in rows for name in (it.owner, it.exempt) if name is not None}
    reached = set(filter(is_reached, named))
    if is_reached(ANY_PROJECT):
        by_project = _ports.c.project_id.not_in(named - reached)
    else:
        by_project = _ports.c.project_id.in_(reached) if reached else None
    ports, servers = {it.port_id for it in rows} - {None}, {it.server_id for it in rows} - {None}
    by_list = _ports.c.id.in_(ports) | _ports.c.device_id.in_(servers)
    return Reach(by_project, by_list if ports or servers else None)
