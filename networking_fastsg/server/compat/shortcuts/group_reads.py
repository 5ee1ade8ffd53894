"""Shows and lists groups in a constant number of queries, and makes no object for a rule."""

import collections
import contextvars
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron.db.models.securitygroup import DefaultSecurityGroup, SecurityGroup, SecurityGroupRule
from neutron.db.securitygroups_db import SecurityGroupDbMixin
from neutron.extensions.securitygroup import SecurityGroupNotFound
from neutron.objects import base
from neutron.objects import securitygroup as objects
from neutron_lib.db import api as db_api
from neutron_lib.db import resource_extend
from neutron_lib.db.standard_attr import StandardAttribute
from neutron_lib.utils import helpers
from sqlalchemy import orm

from networking_fastsg.server.compat import rows
from networking_fastsg.server.compat.shortcuts import Original

Fields = Collection[str] | None

_RULES = "security_group_rules"
_DEFAULT = "default_security_group"
_groups, _rules, _standard = (
    it.__table__ for it in (SecurityGroup, SecurityGroupRule, StandardAttribute)
)
_COLUMNS = (
    *_rules.c,
    *_standard.c["description", "revision_number", "created_at", "updated_at"],
)
_NAMES = [str(column.name) for column in _COLUMNS]
# The database pairs a rule with its group, since the rule may spell the id in another way.
_RULES_OF = (
    sa.select(_groups.c.id, *_COLUMNS)
    .join_from(_groups, _rules, _groups.c.id == _rules.c.security_group_id)
    .join(_standard, _standard.c.id == _rules.c.standard_attr_id)
    .where(_groups.c.id.in_(sa.bindparam("ids", expanding=True)))
)
_KNOWN_EXTENSIONS = {
    "networking_fastsg.server.api.groups.attributes",
    "neutron.db.standardattrdescription_db",
    "neutron.services.revisions.revision_plugin",
    "neutron.services.tag.tag_plugin",
    "neutron.services.timestamp.timestamp_db",
}

_listing = contextvars.ContextVar("fastsg_listing_groups", default=False)


class _Rule:
    """Has all that Neutron, and the known extensions, read from a rule's row."""

    # The API cannot tag a rule.
    standard_attr = types.SimpleNamespace(tags=())

    def __init__(self, values: Sequence[Any], settings: Any) -> None:
        vars(self).update(zip(_NAMES, values, strict=True), fastsg_settings=settings)


def _is_extended_by_others() -> bool:
    """Another add-on may want more from a row than `_Rule` has."""
    functions = (*resource_extend.get_funcs(_RULES), *resource_extend.get_funcs("security_groups"))
    modules = {it.__module__ for it in map(helpers.resolve_ref, functions) if it}
    return not modules <= _KNOWN_EXTENSIONS


@db_api.retry_if_session_inactive()
def _show(
    original: Original,
    plugin: Any,
    context: Any,
    id: str,
    fields: Fields = None,
    *project: Any,
    **named_project: Any,
) -> Any:
    if project or named_project or _is_extended_by_others():
        return original(plugin, context, id, fields, *project, **named_project)
    # Neutron shows no rule if any fields are named, unless one of them is synthetic.
    with_rules = not fields or not set(fields).isdisjoint(objects.SecurityGroup.synthetic_fields)
    with db_api.CONTEXT_READER.using(context):
        group = rows.visible(context, SecurityGroup, id, SecurityGroup.rules)
        if group is None:
            raise SecurityGroupNotFound(id=id)
        [shown] = _described(plugin, context, [group], fields, with_rules)
        if rules := shown.get(_RULES):
            is_default = bool(group.default_security_group)
            for rule in rules:
                rule["belongs_to_default_sg"] = is_default
    return shown


@db_api.retry_if_session_inactive()
def _list(
    original: Original,
    plugin: Any,
    context: Any,
    filters: Mapping[str, Any] | None = None,
    fields: Fields = None,
    sorts: Any = None,
    limit: int | None = None,
    marker: str | None = None,
    page_reverse: bool = False,
    default_sg: bool = False,
) -> Any:
    if _is_extended_by_others():
        paging = sorts, limit, marker, page_reverse
        return original(plugin, context, filters, fields, *paging, default_sg)
    filters = filters or {}
    if context.project_id and not default_sg:
        owners = filters.get("project_id") or filters.get("tenant_id") or [context.project_id]
        plugin._ensure_default_security_group(context, owners[0])
    pager = base.Pager(sorts, limit, page_reverse, marker)
    with db_api.CONTEXT_READER.using(context):
        token = _listing.set(True)
        try:
            groups = objects.SecurityGroup.get_objects(
                context, pager, validate_filters=False, return_db_obj=True, **filters
            )
        finally:
            _listing.reset(token)
        return _described(plugin, context, groups, fields, not fields or _RULES in fields)


def _leave_rules_unread(context: Any, model: Any, query: Any) -> Any:
    return query.options(orm.lazyload(SecurityGroup.rules)) if _listing.get() else query


def _described(
    plugin: Any, context: Any, groups: Sequence[Any], fields: Fields, with_rules: bool
) -> list[dict[str, Any]]:
    settings = {group.id: group.fastsg_settings for group in groups}
    rules = collections.defaultdict(list)
    if groups and with_rules:
        for group_id, *values in context.session.execute(_RULES_OF, {"ids": list(settings)}):
            rules[group_id].append(_Rule(values, settings[group_id]))
    return [
        plugin._make_security_group_dict(context, rows.RowOverlay(it, rules=rules[it.id]), fields)
        for it in groups
    ]


def _fill_rule_object(original: Original, rule: Any, row: Any) -> None:
    """Wherever Neutron still makes objects, it asks once for a group whether it is a default."""
    state = sa.inspect(row, raiseerr=False)
    if state is not None and state.persistent and _DEFAULT not in state.dict:
        answers = state.session.info.setdefault("fastsg_default_groups", {})
        if row.security_group_id in answers:
            orm.attributes.set_committed_value(row, _DEFAULT, answers[row.security_group_id])
        elif rule._load_synthetic_fields:
            answers[row.security_group_id] = row.default_security_group
    original(rule, row)


REPLACED = [
    (SecurityGroupDbMixin, "get_security_group", _show),
    (SecurityGroupDbMixin, "get_security_groups", _list),
    (objects.SecurityGroupRule, "from_db_object", _fill_rule_object),
]
LEFT_UNREAD = {
    DefaultSecurityGroup: [
        DefaultSecurityGroup.security_group,
        DefaultSecurityGroup.security_group_rule,
    ]
}
QUERY_HOOKS = {SecurityGroup: _leave_rules_unread}
