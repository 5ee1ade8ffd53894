"""Refuses what would take a port past its lookups, where a few bounded queries can tell.

A tenant's ports never stand in the way of a provider group or of another project's group: the
host leaves out what does not fit, and the status of those groups says so.
"""

import collections
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy import orm

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import Direction
from networking_fastsg.server.api import errors
from networking_fastsg.server.api.definitions.provider_class import PROVIDER
from networking_fastsg.server.api.definitions.provider_scope import (
    CLOUD,
    EXEMPT_PROJECTS,
    PROJECT,
    PROVIDER_SCOPE,
)
from networking_fastsg.server.compat.models import (
    Port,
    SecurityGroup,
    SecurityGroupPortBinding,
    SecurityGroupRule,
)
from networking_fastsg.server.db import scopes
from networking_fastsg.server.db.groups import ExemptProject, GroupSettings

# A rule has at most one of these two columns set.
REMOTE_SET = sa.func.coalesce(
    SecurityGroupRule.remote_group_id, SecurityGroupRule.remote_address_group_id
)

# A new rule is checked against at most this many of its group's ports, and of their memberships.
_MOST_PORTS = 1_000
_MOST_MEMBERSHIPS = 20_000
_DEAREST_GROUP = limits.group_lookups(limits.MAX_REMOTE_SETS_PER_GROUP)
_IN_SCOPE = "A port in the scope"

_GROUP = sa.select(
    SecurityGroup.id,
    SecurityGroup.project_id,
    GroupSettings.provider_class,
    GroupSettings.provider_scope,
).outerjoin(GroupSettings, GroupSettings.security_group_id == SecurityGroup.id)


def require_port_fits(session: orm.Session, project: str, groups: set[str]) -> None:
    scoped = scopes.plain_by_project(session, [project])[project]
    _require_fit(session, "The port", [{*map(folded, groups), *scoped}])


def require_rules_fit(session: orm.Session, group_id: str, added: Mapping[str, int]) -> None:
    """`added` has, by direction, how many remote sets the group would name for the first time."""
    group = session.execute(_GROUP.where(SecurityGroup.id == group_id)).first()
    if group is None:
        return
    if group.provider_class != PROVIDER:
        subject, ports = f"A port of security group {group.id}", _members(session, group)
    else:
        in_scope = _scoped(session, group.provider_scope, group.project_id).values()
        subject, ports = _IN_SCOPE, [set(groups) for groups in in_scope if group.id in groups]
    _require_fit(session, subject, ports, added)


def require_new_scope_fits(session: orm.Session, request: Mapping[str, Any]) -> None:
    scope, exempt = request[PROVIDER_SCOPE], request.get(EXEMPT_PROJECTS, ())
    _require_scope_fits(session, "", request["project_id"], scope, exempt)


def require_changed_scope_fits(
    session: orm.Session, group_id: str, request: Mapping[str, Any]
) -> None:
    group = session.execute(_GROUP.where(SecurityGroup.id == group_id)).first()
    if group is None:
        return
    stored = sa.select(ExemptProject.project_id).filter_by(security_group_id=group.id)
    was_exempt = session.scalars(stored).all()
    scope = request.get(PROVIDER_SCOPE, group.provider_scope)
    exempt = request.get(EXEMPT_PROJECTS, was_exempt)
    _require_scope_fits(session, group.id, group.project_id, scope, exempt, was_exempt)


def _require_scope_fits(
    session: orm.Session,
    group_id: str,
    owner: str,
    scope: str | None,
    exempt: Iterable[str],
    was_exempt: Iterable[str] = (),
) -> None:
    """Checks only where the group would newly apply, so that a scope can always be narrowed."""
    left_out = set(map(folded, exempt))
    ports = [
        {*groups, group_id}
        for project, groups in _scoped(session, scope, owner, was_exempt).items()
        if group_id not in groups and folded(project) not in left_out
    ]
    _require_fit(session, _IN_SCOPE, ports)


def _scoped(
    session: orm.Session, scope: str | None, owner: str | None, also: Iterable[str] = ()
) -> dict[str, list[str]]:
    """Returns the scoped groups of the projects within a scope that may have the most of them."""
    if scope not in (PROJECT, CLOUD):
        return {}
    projects = {owner or ""}
    if scope == CLOUD:
        owners = _GROUP.with_only_columns(SecurityGroup.project_id).distinct()
        with_own = session.scalars(owners.where(GroupSettings.provider_scope == PROJECT))
        projects = {scopes.ANY_PROJECT, *filter(None, with_own), *also}
    return scopes.plain_by_project(session, projects)


def _members(session: orm.Session, group: Any) -> list[set[str]]:
    """Returns all the groups of each port that the group's own project has in it."""
    member = SecurityGroupPortBinding
    ports = (
        sa.select(member.port_id)
        .join(Port, Port.id == member.port_id)
        .where(member.security_group_id == group.id, Port.project_id == group.project_id)
        .limit(_MOST_PORTS)
        .subquery()
    )
    query = sa.select(member.port_id, member.security_group_id).join(
        ports, ports.c.port_id == member.port_id
    )
    own = collections.defaultdict(set)
    for port_id, group_id in session.execute(query.limit(_MOST_MEMBERSHIPS)):
        own[folded(port_id)].add(folded(group_id))
    if not own:
        return []
    scoped = scopes.plain_by_project(session, [group.project_id])[group.project_id]
    return [groups.union(scoped, [group.id]) for groups in own.values()]


def _require_fit(
    session: orm.Session,
    subject: str,
    ports: Iterable[Collection[str]],
    added: Mapping[str, int] | None = None,
) -> None:
    """Each port is given by its groups."""
    # Most ports have too few groups to need a query.
    large = {
        frozenset(it) for it in ports if len(it) * _DEAREST_GROUP > limits.MAX_LOOKUPS_PER_PORT
    }
    if not large:
        return
    # The count goes by the group's own id, because its rules may spell that otherwise.
    group, direction = SecurityGroup.id, SecurityGroupRule.direction
    query = sa.select(group, direction, sa.func.count(REMOTE_SET.distinct())).join_from(
        SecurityGroup, SecurityGroupRule, SecurityGroupRule.security_group_id == group
    )
    query = query.where(group.in_(set[str]().union(*large))).group_by(group, direction)
    remote_sets = {(group_id, way): count for group_id, way, count in session.execute(query)}
    for way, more in (added or dict.fromkeys(map(str, Direction), 0)).items():
        present = max(
            sum(limits.group_lookups(remote_sets.get((it, way), 0)) for it in groups)
            for groups in large
        )
        lookups = present + limits.group_lookups(more) - limits.group_lookups(0)
        things = f"{way} lookups (they grow with its groups and their remote groups)"
        errors.require_within(subject, lookups, things, limits.MAX_LOOKUPS_PER_PORT)
