"""Stores, shows and filters by a group's class, scope and exempt projects."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.callbacks import exceptions as callback_errors
from neutron_lib.db import model_query, resource_extend
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy import orm

from networking_fastsg.server.api import claims, errors, stock_agents
from networking_fastsg.server.api.definition import GROUPS, PROVIDER, PROVIDER_CLASS, RULES, TENANT
from networking_fastsg.server.api.scope_definition import EXEMPT_PROJECTS, NONE, PROVIDER_SCOPE
from networking_fastsg.server.compat import core_plugin, rest
from networking_fastsg.server.compat.models import SecurityGroup, SecurityGroupRule
from networking_fastsg.server.db.groups import ExemptProject, GroupSettings


@dataclass(frozen=True)
class _Settings:
    provider_class: str = TENANT
    scope: str = NONE
    exempt: tuple[str, ...] = ()

    @classmethod
    def of(cls, row: GroupSettings | None) -> "_Settings":
        if row is None:
            return cls()
        exempt = sorted(item.project_id for item in row.exempt_projects)
        return cls(row.provider_class, row.provider_scope, tuple(exempt))

    def after(self, request: Mapping[str, Any], group_id: str) -> "_Settings":
        provider_class = request.get(PROVIDER_CLASS, self.provider_class)
        scope = request.get(PROVIDER_SCOPE, self.scope)
        if provider_class == PROVIDER:
            return _Settings(PROVIDER, scope, tuple(request.get(EXEMPT_PROJECTS, self.exempt)))
        if request.get(PROVIDER_SCOPE, NONE) != NONE:
            raise errors.ScopeNeedsProviderGroup(attribute=f"a {PROVIDER_SCOPE}")
        if request.get(EXEMPT_PROJECTS):
            raise errors.ScopeNeedsProviderGroup(attribute=EXEMPT_PROJECTS)
        if scope != NONE:
            raise errors.ScopedGroupInUse(id=group_id, scope=scope, change="made a tenant group")
        return _Settings()


# The provider groups that each request is creating, by id. PRECOMMIT_CREATE carries no request
# body, and the project's default group may be created between it and BEFORE_CREATE.
_being_created: weakref.WeakKeyDictionary[Any, dict[str, _Settings]] = weakref.WeakKeyDictionary()


def register() -> None:
    registry.subscribe(_note_request, resources.SECURITY_GROUP, events.BEFORE_CREATE)
    registry.subscribe(_create, resources.SECURITY_GROUP, events.PRECOMMIT_CREATE)
    registry.subscribe(_update, resources.SECURITY_GROUP, events.PRECOMMIT_UPDATE)
    for method in ("create_security_group", "update_security_group"):
        core_plugin.wrap(method, _with_plain_errors)
    for collection, model, show, result_filter in (
        (GROUPS, SecurityGroup, _show_group, _filter_groups),
        (RULES, SecurityGroupRule, _show_rule, _filter_rules),
    ):
        resource_extend.register_funcs(collection, [show])
        model_query.register_hook(
            model, "fastsg_class", query_hook=None, filter_hook=None, result_filters=result_filter
        )


def _with_plain_errors(original: core_plugin.Method, *args: Any, **kwargs: Any) -> Any:
    """Neutron makes a 409 of whatever a callback raises: a 400, a 412, or a deadlock to retry."""
    try:
        return original(*args, **kwargs)
    except rest.SecurityGroupConflict as conflict:
        if isinstance(conflict.__context__, callback_errors.CallbackFailure):
            first = conflict.__context__.errors[0]
            if first.callback_id.startswith(f"{__name__}."):
                raise first.error from None
        raise


def _show_group(reply: dict[str, Any], group: Any) -> None:
    settings = _Settings.of(group.fastsg_settings)
    reply[PROVIDER_CLASS] = settings.provider_class
    reply[PROVIDER_SCOPE] = settings.scope
    reply[EXEMPT_PROJECTS] = list(settings.exempt)


def _show_rule(reply: dict[str, Any], rule: Any) -> None:
    reply[PROVIDER_CLASS] = rule.fastsg_settings.provider_class if rule.fastsg_settings else TENANT


def _note_request(resource: str, event: str, trigger: object, payload: Any) -> None:
    request = payload.desired_state
    group_id = request.get("id") or uuidutils.generate_uuid()
    wanted = _Settings().after(request, group_id)
    if wanted.provider_class == PROVIDER:
        request["id"] = group_id
        _being_created.setdefault(payload.context, {})[group_id] = wanted


def _create(resource: str, event: str, trigger: object, payload: Any) -> None:
    wanted = _being_created.get(payload.context, {}).get(payload.resource_id)
    if wanted is None:
        return
    session = payload.context.session
    group = session.get(SecurityGroup, payload.resource_id)
    # The templates normally allow all egress, which would void every tenant's egress rules.
    for rule in group.rules:
        session.delete(rule)
    session.flush()
    session.expire(group, ["rules"])
    payload.latest_state[RULES] = []
    _store(payload.context, group, wanted, payload.latest_state)


def _update(resource: str, event: str, trigger: object, payload: Any) -> None:
    if {PROVIDER_CLASS, PROVIDER_SCOPE, EXEMPT_PROJECTS}.isdisjoint(payload.request_body):
        return
    session = payload.context.session
    if not claims.lock_group(session, payload.resource_id):
        raise rest.SecurityGroupNotFound(id=payload.resource_id)
    group = session.get(SecurityGroup, payload.resource_id)
    stored = _Settings.of(group.fastsg_settings)
    if stored != _latest(session, group.id):
        # The reply is read from the snapshot, so only a new one can give a true reply.
        reason = f"other requests keep changing security group {group.id}"
        raise db_exc.RetryRequest(rest.SecurityGroupConflict(reason=reason))
    wanted = stored.after(payload.request_body, group.id)
    if wanted.provider_class == PROVIDER and stored.provider_class != PROVIDER:
        claims.watch_group(session, group.id)
    if wanted != stored:
        _store(payload.context, group, wanted, payload.desired_state)


def _latest(session: orm.Session, group_id: str) -> _Settings:
    """Past the snapshot, or a demotion and a new scope could each miss the other."""

    def read(*columns: Any) -> Any:
        query = sa.select(*columns).filter_by(security_group_id=group_id)
        return session.execute(query.with_for_update())

    row = read(GroupSettings.provider_class, GroupSettings.provider_scope).first()
    if row is None:
        return _Settings()
    exempt = sorted(read(ExemptProject.project_id).scalars())
    return _Settings(row.provider_class, row.provider_scope, tuple(exempt))


def _store(context: Any, group: Any, wanted: _Settings, reply: dict[str, Any]) -> None:
    if wanted.provider_class == PROVIDER and group.default_security_group:
        raise errors.DefaultGroupCannotBeProvider(id=group.id)
    if wanted.scope not in (NONE, _Settings.of(group.fastsg_settings).scope):
        stock_agents.require_none(context)
    if group.fastsg_settings is None:
        group.fastsg_settings = GroupSettings(security_group_id=group.id)
    row = group.fastsg_settings
    row.provider_class, row.provider_scope = wanted.provider_class, wanted.scope
    _store_exemptions(context.session, row, wanted.exempt)
    context.session.flush()
    # Neutron built the reply before it told us; the revision number has moved too.
    resource_extend.apply_funcs(GROUPS, reply, group)
    for rule in reply[RULES]:
        rule[PROVIDER_CLASS] = wanted.provider_class


def _store_exemptions(session: orm.Session, row: GroupSettings, projects: tuple[str, ...]) -> None:
    held = {item.project_id: item for item in row.exempt_projects}
    if dropped := held.keys() - set(projects):
        for project in dropped:
            row.exempt_projects.remove(held[project])
            session.delete(held[project])  # An orphan would not be seen before the flush.
        session.flush()  # It inserts first, and to the database two spellings are one key.
    row.exempt_projects.extend(
        ExemptProject(security_group_id=row.security_group_id, project_id=project)
        for project in projects
        if project not in held
    )


def _filter_groups(query: Any, filters: Mapping[str, Any]) -> Any:
    group_id = SecurityGroup.id
    query = _filter(query, filters, group_id, PROVIDER_CLASS, TENANT)
    return _filter(query, filters, group_id, PROVIDER_SCOPE, NONE)


def _filter_rules(query: Any, filters: Mapping[str, Any]) -> Any:
    group_id = SecurityGroupRule.security_group_id
    return _filter(query, filters, group_id, PROVIDER_CLASS, TENANT)


def _filter(query: Any, filters: Mapping[str, Any], group_id: Any, name: str, default: str) -> Any:
    if name not in filters:
        return query
    matches = getattr(GroupSettings, name).in_(filters[name])
    groups = sa.select(GroupSettings.security_group_id)
    if default in filters[name]:  # Groups without a row match too.
        return query.filter(group_id.not_in(groups.where(~matches)))
    return query.filter(group_id.in_(groups.where(matches)))
