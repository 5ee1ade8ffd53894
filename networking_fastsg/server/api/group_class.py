"""Stores, shows and filters by ``provider_class``."""

import weakref
from typing import Any

import sqlalchemy as sa
from neutron.db.models import securitygroup as sg_models
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import model_query, resource_extend
from oslo_utils import uuidutils

from networking_fastsg.server.api import errors
from networking_fastsg.server.api.definition import (
    CLASSES,
    GROUPS,
    PROVIDER,
    PROVIDER_CLASS,
    RULES,
    TENANT,
)
from networking_fastsg.server.db.groups import GroupSettings

# The ids of the provider groups that each request is creating. PRECOMMIT_CREATE carries no
# request body, and the project's default group may be created between it and BEFORE_CREATE.
_being_created: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def register() -> None:
    registry.subscribe(_note_request, resources.SECURITY_GROUP, events.BEFORE_CREATE)
    registry.subscribe(_create, resources.SECURITY_GROUP, events.PRECOMMIT_CREATE)
    registry.subscribe(_update, resources.SECURITY_GROUP, events.PRECOMMIT_UPDATE)
    for collection, model, result_filter in (
        (GROUPS, sg_models.SecurityGroup, _filter_groups),
        (RULES, sg_models.SecurityGroupRule, _filter_rules),
    ):
        resource_extend.register_funcs(collection, [_show])
        model_query.register_hook(
            model, "fastsg_class", query_hook=None, filter_hook=None, result_filters=result_filter
        )


def _class_of(group_or_rule: Any) -> str:
    settings: GroupSettings | None = group_or_rule.fastsg_settings
    return settings.provider_class if settings else TENANT


def _show(reply: dict[str, Any], group_or_rule: Any) -> None:
    reply[PROVIDER_CLASS] = _class_of(group_or_rule)


def _note_request(resource: str, event: str, trigger: object, payload: Any) -> None:
    request = payload.desired_state
    if request.get(PROVIDER_CLASS) == PROVIDER:
        request["id"] = request.get("id") or uuidutils.generate_uuid()
        _being_created.setdefault(payload.context, set()).add(request["id"])


def _create(resource: str, event: str, trigger: object, payload: Any) -> None:
    if payload.resource_id not in _being_created.get(payload.context, ()):
        return
    session = payload.context.session
    group = session.get(sg_models.SecurityGroup, payload.resource_id)
    # The templates normally allow all egress, which would void every tenant's egress rules.
    for rule in group.rules:
        session.delete(rule)
    session.flush()
    session.expire(group, ["rules"])
    payload.latest_state[RULES] = []
    _store(session, group, PROVIDER, payload.latest_state)


def _update(resource: str, event: str, trigger: object, payload: Any) -> None:
    wanted = payload.request_body.get(PROVIDER_CLASS)
    if wanted is None:
        return
    session = payload.context.session
    group = session.get(sg_models.SecurityGroup, payload.resource_id)
    if wanted != _class_of(group):
        _store(session, group, wanted, payload.desired_state)


def _store(session: Any, group: Any, provider_class: str, reply: dict[str, Any]) -> None:
    if provider_class == PROVIDER and group.default_security_group:
        raise errors.DefaultGroupCannotBeProvider(id=group.id)
    if group.fastsg_settings is None:
        group.fastsg_settings = GroupSettings(security_group_id=group.id)
    group.fastsg_settings.provider_class = provider_class
    session.flush()
    # Neutron built the reply before it told us; the revision number has moved too.
    resource_extend.apply_funcs(GROUPS, reply, group)
    for rule in reply[RULES]:
        rule[PROVIDER_CLASS] = provider_class


def _filter_groups(query: Any, filters: dict[str, Any]) -> Any:
    return _filter(query, filters, sg_models.SecurityGroup.id)


def _filter_rules(query: Any, filters: dict[str, Any]) -> Any:
    return _filter(query, filters, sg_models.SecurityGroupRule.security_group_id)


def _filter(query: Any, filters: dict[str, Any], group_id: Any) -> Any:
    wanted = set(filters.get(PROVIDER_CLASS, CLASSES))
    if wanted == set(CLASSES):
        return query
    is_provider = group_id.in_(
        sa.select(GroupSettings.security_group_id).where(GroupSettings.provider_class == PROVIDER)
    )
    return query.filter(is_provider if PROVIDER in wanted else ~is_provider)
