"""Lets a project read the groups that apply to its ports by scope, and their rules.

Only the API's reads are widened. To everything else the group stays another project's, so a
tenant can neither join it nor name it in a rule, and it is in no listing that did not ask for it.
"""

import contextvars
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query

from networking_fastsg.model.ids import folded
from networking_fastsg.server.api import canonical_ids
from networking_fastsg.server.api.definitions.provider_class import PROVIDER_CLASS
from networking_fastsg.server.api.definitions.provider_priority import ACTION, MODE
from networking_fastsg.server.api.definitions.provider_quarantine import QUARANTINE
from networking_fastsg.server.api.definitions.provider_scope import PROVIDER_SCOPE
from networking_fastsg.server.compat import core_plugin, rest
from networking_fastsg.server.compat.models import SecurityGroup, SecurityGroupRule
from networking_fastsg.server.db import scopes

_ASKING_FILTERS = frozenset({"id", PROVIDER_CLASS, PROVIDER_SCOPE, ACTION, MODE, QUARANTINE})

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
    with db_api.CONTEXT_READER.using(context) as session:
        return scopes.enforced_in(session, context.project_id)


def _let_policy_show(group: dict[str, Any], context: Any) -> dict[str, Any]:
    """Neutron's policy shows another project's group only if it says that it is shared."""
    if group.get("project_id") != context.project_id:
        group["shared"] = True
    return group


def _show_group(
    original: core_plugin.Method, context: Any, id: str, *args: Any, **kwargs: Any
) -> Any:
    if not core_plugin.is_api_read(kwargs):
        return original(context, id, *args, **kwargs)
    try:
        group = original(context, id, *args, **kwargs)
    except rest.SecurityGroupNotFound:
        if not _applies(context, id):
            raise
        return _let_policy_show(original(context.elevated(), id, *args, **kwargs), context)
    if _is_own_but_for_spelling(group, context) and _applies(context, id):
        return _let_policy_show(group, context)
    return group


def _applies(context: Any, typed_id: str) -> bool:
    applying = _applying_to(context)
    if not applying:
        return False
    return canonical_ids.visible_id(context.elevated(), SecurityGroup, typed_id) in applying


def _is_own_but_for_spelling(group: dict[str, Any], context: Any) -> bool:
    """True if the database takes the group for the caller's, while the policy takes it for
    another's.
    """
    owner, caller = group.get("project_id") or "", context.project_id or ""
    return owner != caller and folded(owner) == folded(caller)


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
    applying = _applying_to(context)
    if not applying:
        return rules
    spelled = SecurityGroupRule.security_group_id
    query = (
        # DISTINCT would keep only one of the ways in which the rules spell a group.
        sa.select(spelled, SecurityGroup.id, SecurityGroup.project_id)
        .join_from(SecurityGroupRule, SecurityGroup, SecurityGroup.id == spelled)
        .where(SecurityGroup.id.in_(group_ids))
    )
    with db_api.CONTEXT_READER.using(context) as session:
        owners = {
            as_spelled: context.project_id if group_id in applying else project_id
            for as_spelled, group_id, project_id in session.execute(query)
        }
    # Every rule gets the keys, because the API drops only those that the first one has.
    for rule in rules:
        owner = owners.get(rule.get("security_group_id"))
        rule["security_group:project_id"] = rule["security_group:tenant_id"] = owner
    return rules
