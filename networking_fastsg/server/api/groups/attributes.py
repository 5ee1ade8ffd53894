"""Stores, shows and filters by a group's provider attributes."""

import weakref
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.callbacks import exceptions as callback_errors
from neutron_lib.db import model_query, resource_extend
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy import orm

from networking_fastsg.server.api import errors, guard_locks
from networking_fastsg.server.api.definitions.provider_class import (
    GROUPS,
    PROVIDER,
    PROVIDER_CLASS,
    RULES,
    TENANT,
)
from networking_fastsg.server.api.definitions.provider_priority import ACTION, MODE
from networking_fastsg.server.api.definitions.provider_quarantine import QUARANTINE
from networking_fastsg.server.api.definitions.provider_scope import PROVIDER_SCOPE
from networking_fastsg.server.api.definitions.settings import WRITABLE, Settings
from networking_fastsg.server.api.groups import listed_ports, priority_checks
from networking_fastsg.server.api.quarantine import marks, servers
from networking_fastsg.server.compat import core_plugin, rest
from networking_fastsg.server.compat.models import SecurityGroup, SecurityGroupRule
from networking_fastsg.server.db.groups import (
    IS_QUARANTINE,
    SCOPE,
    ExemptProject,
    GroupSettings,
    ScopedPort,
    ScopedServer,
)

_FILTERED: dict[str, Any] = {
    PROVIDER_CLASS: GroupSettings.provider_class,
    PROVIDER_SCOPE: SCOPE,
    ACTION: GroupSettings.provider_action,
    MODE: GroupSettings.provider_mode,
    QUARANTINE: IS_QUARANTINE.self_group(),
}

# This has the provider groups that each request is creating, by id. PRECOMMIT_CREATE carries no
# request body, and the project's default group may be created between it and BEFORE_CREATE.
_being_created: weakref.WeakKeyDictionary[Any, dict[str, Settings]] = weakref.WeakKeyDictionary()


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
    reply.update(Settings.of(group.fastsg_settings).attributes)


def _show_rule(reply: dict[str, Any], rule: Any) -> None:
    reply[PROVIDER_CLASS] = rule.fastsg_settings.provider_class if rule.fastsg_settings else TENANT


def _note_request(resource: str, event: str, trigger: object, payload: Any) -> None:
    request = payload.desired_state
    group_id = request.get("id") or uuidutils.generate_uuid()
    wanted = Settings().after(request, group_id)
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
    if WRITABLE.isdisjoint(payload.request_body):
        return
    session = payload.context.session
    if not guard_locks.lock_group(session, payload.resource_id):
        raise rest.SecurityGroupNotFound(id=payload.resource_id)
    group = session.get(SecurityGroup, payload.resource_id)
    stored = Settings.of(group.fastsg_settings)
    if stored != _latest(session, group.id):
        # The reply is read from the snapshot, so only a new snapshot can give a true reply.
        reason = f"other requests keep changing security group {group.id}"
        raise db_exc.RetryRequest(rest.SecurityGroupConflict(reason=reason))
    wanted = stored.after(payload.request_body, group.id)
    if wanted.provider_class == PROVIDER and stored.provider_class != PROVIDER:
        guard_locks.watch_group(session, group.id)
    if wanted != stored:
        _store(payload.context, group, wanted, payload.desired_state)


def _latest(session: orm.Session, group_id: str) -> Settings:
    """Reads the settings past the snapshot. Otherwise a demotion and a new scope could both win."""

    def read(*columns: Any) -> Any:
        query = sa.select(*columns).filter_by(security_group_id=group_id)
        return session.execute(query.with_for_update())

    row = read(GroupSettings.__table__).first()
    if row is None:
        return Settings()
    lists = ExemptProject.project_id, ScopedPort.port_id, ScopedServer.server_id
    return Settings.of_columns(row, *(list(read(it).scalars()) for it in lists))


def _store(context: Any, group: Any, wanted: Settings, reply: dict[str, Any]) -> None:
    if wanted.provider_class == PROVIDER and group.default_security_group:
        raise errors.DefaultGroupCannotBeProvider(id=group.id)
    session, stored = context.session, Settings.of(group.fastsg_settings)
    wanted = servers.with_their_ports(session, stored, wanted)
    listed_ports.lock_new(session, set(wanted.ports).difference(stored.ports))
    if group.fastsg_settings is None:
        group.fastsg_settings = GroupSettings(security_group_id=group.id)
    row = group.fastsg_settings
    row.provider_class = wanted.provider_class
    row.store_scope(wanted.scope, wanted.rank)
    action, row.provider_priority, mode, _ = wanted.rank
    row.quarantine_action = wanted.quarantine_action
    row.provider_action, row.provider_mode = action.value, mode.value
    _store_list(session, row, "exempt_projects", ExemptProject.project_id, wanted.exempt)
    _store_list(session, row, "ports", ScopedPort.port_id, wanted.ports)
    _store_list(session, row, "servers", ScopedServer.server_id, wanted.servers)
    session.flush()
    if wanted.quarantine_action is None and wanted.rank.blocks:
        marks.add_missing(session, group.id)
    priority_checks.of_change(session, group.id, stored, wanted)
    # Neutron built the reply before it told us; the revision number has moved too.
    resource_extend.apply_funcs(GROUPS, reply, group)
    for rule in reply[RULES]:
        rule[PROVIDER_CLASS] = wanted.provider_class


def _store_list(
    session: orm.Session, row: GroupSettings, name: str, column: Any, wanted: tuple[str, ...]
) -> None:
    """Reads the list from `row` at each step, because a flush may expire it."""
    held = {getattr(item, column.key): item for item in getattr(row, name)}
    if dropped := held.keys() - set(wanted):
        for value in dropped:
            getattr(row, name).remove(held[value])
            session.delete(held[value])  # An orphan would not be seen before the flush.
        session.flush()  # It inserts first, and to the database two spellings are one key.
    owner = {"security_group_id": row.security_group_id}
    added = [column.class_(**owner, **{column.key: it}) for it in wanted if it not in held]
    getattr(row, name).extend(added)


def _filter_groups(query: Any, filters: Mapping[str, Any]) -> Any:
    for name in _FILTERED:
        query = _filter(query, filters, SecurityGroup.id, name)
    return query


def _filter_rules(query: Any, filters: Mapping[str, Any]) -> Any:
    return _filter(query, filters, SecurityGroupRule.security_group_id, PROVIDER_CLASS)


def _filter(query: Any, filters: Mapping[str, Any], group_id: Any, name: str) -> Any:
    if name not in filters:
        return query
    matches = _FILTERED[name].in_(filters[name])
    groups = sa.select(GroupSettings.security_group_id)
    if Settings().attributes[name] in filters[name]:  # Groups without a row match too.
        return query.filter(group_id.not_in(groups.where(~matches)))
    return query.filter(group_id.in_(groups.where(matches)))
