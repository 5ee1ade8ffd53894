"""Lets a project read the groups that apply to its ports by scope, and their rules.

Only the API's reads are widened. To everything else the group stays another project's, so a
tenant can neither join it nor name it in a rule, and it is in no listing that did not ask for it.
"""

import contextvars
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron.db.models.securitygroup import SecurityGroup
from neutron.extensions import securitygroup
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query

from networking_fastsg.server.api import core_plugin, scoped_groups
from networking_fastsg.server.api.definition import PROVIDER_CLASS
from networking_fastsg.server.api.scope_definition import PROVIDER_SCOPE

_ASKING_FILTERS = frozenset({"id", PROVIDER_CLASS, PROVIDER_SCOPE})

_also_listed: contextvars.ContextVar[Collection[str]] = contextvars.ContextVar(
    "fastsg_also_listed", default=()
)


def register() -> None:
    core_plugin.wrap("get_security_group", _show_group)
    core_plugin.wrap("get_security_groups", _list_groups)
    core_plugin.wrap("get_security_group_rules", _list_rules)
    model_query.register_hook(SecurityGroup, "fastsg_reading", query_hook=None, filter_hook=_widen)


def _applying_to(context: Any) -> list[str]:
    if context.is_admin or not context.project_id:
        return []
    return scoped_groups.by_project(context, [context.project_id])[context.project_id]


def _let_policy_show(group: dict[str, Any], context: Any) -> dict[str, Any]:
    """Neutron's policy shows another project's group only if it says that it is shared."""
    if group.get("project_id") != context.project_id:
        group["shared"] = True
    return group


def _show_group(
    original: core_plugin.Method, context: Any, id: str, *args: Any, **kwargs: Any
) -> Any:
    try:
        return original(context, id, *args, **kwargs)
    except securitygroup.SecurityGroupNotFound:
        if not (core_plugin.is_api_read(kwargs) and id in _applying_to(context)):
            raise
    return _let_policy_show(original(context.elevated(), id, *args, **kwargs), context)


def _list_groups(original: core_plugin.Method, context: Any, *args: Any, **kwargs: Any) -> Any:
    asked = not _ASKING_FILTERS.isdisjoint(kwargs.get("filters") or ())
    applying = _applying_to(context) if asked and core_plugin.is_api_read(kwargs) else []
    if not applying:
        return original(context, *args, **kwargs)
    fields = kwargs["fields"]
    if adds_id := fields and "id" not in fields:
        kwargs["fields"] = [*fields, "id"]
    token = _also_listed.set(applying)
    try:
        groups = original(context, *args, **kwargs)
    finally:
        _also_listed.reset(token)
    for group in groups:
        if (group.pop("id") if adds_id else group["id"]) in applying:
            _let_policy_show(group, context)
    return groups


def _widen(context: Any, model: Any, condition: Any) -> Any:
    also_listed = _also_listed.get()
    if condition is None or not also_listed:
        return condition
    return sa.or_(condition, model.id.in_(also_listed))


def _list_rules(original: core_plugin.Method, context: Any, *args: Any, **kwargs: Any) -> Any:
    """Neutron fetches the rules of any group, and its policy keeps those of the caller's own.

    The policy takes the group's owner from the rule if it is there, and the API then drops it.
    """
    rules = original(context, *args, **kwargs)
    group_ids = (kwargs.get("filters") or {}).get("security_group_id")
    if not (rules and group_ids and core_plugin.is_api_read(kwargs)):
        return rules
    readable = set(group_ids).intersection(_applying_to(context))
    if not readable:
        return rules
    with db_api.CONTEXT_READER.using(context) as session:
        query = sa.select(SecurityGroup.id, SecurityGroup.project_id)
        owners = dict(session.execute(query.where(SecurityGroup.id.in_(group_ids))).all())
    owners |= dict.fromkeys(readable, context.project_id)
    # Every rule gets the keys, because the API drops only those that the first one has.
    for rule in rules:
        owner = owners.get(rule.get("security_group_id"))
        rule["security_group:project_id"] = rule["security_group:tenant_id"] = owner
    return rules
