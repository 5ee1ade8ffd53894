"""Refuses what an admin could not trust a ranked group to do.

Each check runs with the group locked, and reads past the transaction's snapshot where the other
side of a race is another group's.
"""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy import orm

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action, Mode
from networking_fastsg.model.rules import Direction, Rule
from networking_fastsg.server.api import errors, guard_locks
from networking_fastsg.server.api.definitions.provider_class import PROVIDER
from networking_fastsg.server.api.definitions.provider_scope import CLOUD, LISTED, NONE, PROJECT
from networking_fastsg.server.api.definitions.settings import Settings
from networking_fastsg.server.api.groups import agent_support
from networking_fastsg.server.api.groups.lookup_limits import REMOTE_SET
from networking_fastsg.server.compat.models import (
    SecurityGroup,
    SecurityGroupPortBinding,
    SecurityGroupRule,
)
from networking_fastsg.server.db.groups import (
    HAS_RANKED_SCOPE,
    IS_RANKED,
    SCOPE,
    GroupSettings,
    ScopedPort,
    ScopedServer,
)
from networking_fastsg.server.entries import sources

_OWNS_RULE = GroupSettings.security_group_id == SecurityGroupRule.security_group_id
_HAS_PRIORITY = GroupSettings.provider_priority.is_not(None)
PRIORITISED_RULES = (
    sa.select(SecurityGroupRule.id).join(GroupSettings, _OWNS_RULE).where(_HAS_PRIORITY)
)


def of_change(session: orm.Session, group_id: str, old: Settings, new: Settings) -> None:
    """Checks a change of a group's settings. Call it once the new settings are written."""
    if old.provider_class == PROVIDER and new.provider_class != PROVIDER:
        _require_unnamed(session, group_id)
    if old.rank.is_plain and not new.rank.is_plain:
        _require_no_members(session, group_id)
    if new.rank.priority is not None and new.rank != old.rank:
        own = sa.select(SecurityGroupRule.__table__).filter_by(security_group_id=group_id)
        rules = session.execute(own.with_for_update(read=True)).all()
        # A rule that an earlier release accepted must not keep an admin from lifting the deny.
        if new.rank != old.rank._replace(mode=Mode.AUDIT):
            _require_enforceable(rules, new.rank.action, are_stored=True)
        _require_provider_remotes(session, rules)
    reaches_more = new.reaches_beyond(old)
    if not new.rank.is_plain and new.scope != NONE and (reaches_more or old.rank.is_plain):
        _require_lookups_fit(session)
    if not new.is_enforced:
        return
    if new.is_plain_scope:
        if new.scope != old.scope or not (old.is_plain_scope and old.is_enforced):
            agent_support.require_for_scope(session)
    elif reaches_more or new.rank != old.rank or old.is_plain_scope:
        is_same = new.rank == old.rank and old.scope == LISTED
        ports = set(new.ports).difference(old.ports if is_same else ())
        agent_support.require_for_rank(session, ports if new.scope == LISTED else None)


def of_new_rule(session: orm.Session, rule: Any) -> None:
    """Checks a new rule of a provider group, before it is written."""
    query = sa.select(GroupSettings.__table__).filter_by(security_group_id=rule.security_group_id)
    row = session.execute(query.with_for_update(read=True)).one()
    settings = Settings.of_columns(row, [], [])
    if settings.rank.priority is not None:
        _require_enforceable([rule], settings.rank.action, are_stored=False)
        _require_provider_remotes(session, [rule])
    remote = rule.remote_group_id or rule.remote_address_group_id
    if remote and not settings.rank.is_plain and settings.scope != NONE:
        _require_lookups_fit(session, [(row.security_group_id, rule.direction, remote)])
    if settings.is_enforced and not settings.is_plain_scope:
        _require_agents(session, {row.security_group_id: settings.scope})


def of_new_addresses(session: orm.Session, address_group_id: str) -> None:
    naming = (
        sa.select(GroupSettings.security_group_id, SCOPE)
        .distinct()
        .join(SecurityGroupRule, _OWNS_RULE)
        .where(SecurityGroupRule.remote_address_group_id == address_group_id)
        .where(HAS_RANKED_SCOPE, GroupSettings.provider_mode == Mode.ENFORCE)
    )
    if scopes := dict(session.execute(naming).all()):
        _require_agents(session, scopes)


def _require_agents(session: orm.Session, scopes: Mapping[str, str]) -> None:
    """`scopes` has the scope of each group that is changing."""
    ports = None
    if set(scopes.values()) == {LISTED}:
        listed = sa.select(ScopedPort.port_id).where(ScopedPort.security_group_id.in_(scopes))
        ports = session.scalars(listed).all()
    agent_support.require_for_rank(session, ports)


def _require_unnamed(session: orm.Session, group_id: str) -> None:
    guard_locks.claim(session, group_id)
    naming = PRIORITISED_RULES.where(SecurityGroupRule.remote_group_id == group_id)
    if rule_id := session.scalar(naming.limit(1).with_for_update(read=True)):
        raise errors.GroupNamedByPriorityRule(id=group_id, rule=rule_id)


def _require_no_members(session: orm.Session, group_id: str) -> None:
    guard_locks.watch_members(session, group_id)
    members = sa.select(SecurityGroupPortBinding.port_id).filter_by(security_group_id=group_id)
    if port_id := session.scalar(members.limit(1).with_for_update(read=True)):
        raise errors.AttachedGroupCannotBeRanked(id=group_id, port=port_id)


def _require_enforceable(rules: Iterable[Any], action: Action, are_stored: bool) -> None:
    for rule in rules if action != Action.ALLOW else ():
        try:
            Rule.parse(sources.entry_of_rule(rule))
        except ValueError as error:
            reason = f"{error}; delete rule {rule.id}" if are_stored else error
            raise errors.RuleCannotBlock(action=action, reason=reason) from None


def _require_provider_remotes(session: orm.Session, rules: Iterable[Any]) -> None:
    remote_groups = {rule.remote_group_id for rule in rules}
    for remote_id in sorted(filter(None, remote_groups)):
        guard_locks.watch_members(session, remote_id)
        its_class = sa.select(GroupSettings.provider_class).filter_by(security_group_id=remote_id)
        if session.scalar(its_class.with_for_update(read=True)) != PROVIDER:
            raise errors.PriorityRuleNeedsProviderRemote(id=remote_id)


def _require_lookups_fit(session: orm.Session, added: Iterable[tuple[str, str, str]] = ()) -> None:
    """Checks the worst port that there could be. Each added set has its group and direction."""
    in_use = IS_RANKED & HAS_RANKED_SCOPE
    groups = sa.select(SecurityGroup.id, SecurityGroup.project_id, SCOPE)
    groups = groups.join(GroupSettings, GroupSettings.security_group_id == SecurityGroup.id)
    rules = sa.select(GroupSettings.security_group_id, SecurityGroupRule.direction, REMOTE_SET)
    rules = rules.distinct().join(SecurityGroupRule, _OWNS_RULE).where(REMOTE_SET.is_not(None))
    named = {(g, way, folded(it)) for g, way, it in (*session.execute(rules.where(in_use)), *added)}
    remote_sets = collections.Counter((group_id, way) for group_id, way, _ in named)

    # The groups are sorted by scope, and then by the project or port to which they apply together.
    together: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    listing = set()
    for group_id, project, scope in session.execute(groups.where(in_use)):
        if scope == LISTED:
            listing.add(group_id)
        else:
            key = folded(project or "") if scope == PROJECT else CLOUD
            together[scope].setdefault(key, []).append(group_id)
    listed = sa.select(ScopedPort.security_group_id, ScopedPort.port_id)
    for group_id, port_id in session.execute(
        listed.where(ScopedPort.security_group_id.in_(listing))
    ):
        together[LISTED].setdefault(port_id, []).append(group_id)
    # A server's ports are on the list of its deny, but not on those of its exceptions.
    excepted = sa.select(ScopedServer.security_group_id, ScopedServer.server_id)
    excepted = excepted.join(GroupSettings).where(GroupSettings.provider_action == Action.ALLOW)
    for group_id, server_id in session.execute(
        excepted.where(ScopedServer.security_group_id.in_(listing))
    ):
        together["servers"].setdefault(server_id, []).append(group_id)
    for way in Direction:
        lookups = sum(
            max(sum(limits.ranked_lookups(remote_sets[g, way]) for g in it) for it in its.values())
            for its in together.values()
        )
        things = f"{way} lookups for its groups with a priority or in audit mode"
        errors.require_within("A port in the scope", lookups, things, limits.MAX_LOOKUPS_PER_PORT)
