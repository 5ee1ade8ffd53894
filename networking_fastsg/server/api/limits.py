"""Refuses requests that would pass a limit, where a count or two can tell.

Nothing is locked, so concurrent requests can overshoot a little: hosts have the last word.
What is already past a limit can always shrink.
"""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api

from networking_fastsg.model import limits
from networking_fastsg.server.api import errors, new_ports, spelling
from networking_fastsg.server.api.definition import GROUPS, RULES
from networking_fastsg.server.compat import core_plugin
from networking_fastsg.server.compat.models import (
    AddressAssociation,
    AddressGroup,
    SecurityGroup,
    SecurityGroupPortBinding,
    SecurityGroupRule,
)

# A rule has at most one of the two.
REMOTE_SET = sa.func.coalesce(
    SecurityGroupRule.remote_group_id, SecurityGroupRule.remote_address_group_id
)


def register() -> None:
    registry.subscribe(_check_rule, resources.SECURITY_GROUP_RULE, events.BEFORE_CREATE)
    for event in (events.BEFORE_CREATE, events.BEFORE_UPDATE):
        registry.subscribe(_check_port_request, resources.PORT, event)
    for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_UPDATE):
        registry.subscribe(_check_joined_groups, resources.PORT, event)
    _precede("create_security_group_rule_bulk", _check_rule_bulk)
    _precede("create_address_group", _check_new_address_group)
    _precede("add_addresses", _check_added_addresses)


def _precede(method: str, check: Callable[..., None]) -> None:
    """Run a check before a public method of the core plugin, with the same arguments.

    No event shows these requests whole. Item by item, Neutron would work for many minutes before
    reaching the limit, and would keep the addresses that it had added by then.
    """

    def checked(original: core_plugin.Method, *args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return original(*args, **kwargs)

    core_plugin.wrap(method, checked)


def _require(subject: str, count: int, things: str, limit: int) -> None:
    if count > limit:
        raise errors.SecurityGroupLimitExceeded(
            subject=subject, count=count, things=things, limit=limit
        )


def _count(context: Any, condition: Any) -> int:
    with db_api.CONTEXT_READER.using(context) as session:
        return int(session.scalar(sa.select(sa.func.count()).where(condition)))


def _require_room_for_rules(context: Any, group_id: str, added: int) -> None:
    count = added + _count(context, SecurityGroupRule.security_group_id == group_id)
    _require(f"Security group {group_id}", count, "rules", limits.MAX_RULES_PER_GROUP)


def _check_rule(resource: str, event: str, trigger: object, payload: Any) -> None:
    rule = payload.latest_state
    group_id = rule["security_group_id"]
    _require_room_for_rules(payload.context, group_id, 1)
    remote = rule["remote_group_id"] or rule["remote_address_group_id"]
    if not remote:
        return
    named = sa.func.count(sa.case((REMOTE_SET.in_([str(remote)]), 1)))
    query = sa.select(sa.func.count(REMOTE_SET.distinct()), named)
    with db_api.CONTEXT_READER.using(payload.context) as session:
        in_use, already_named = session.execute(
            query.where(SecurityGroupRule.security_group_id == group_id)
        ).one()
    if not already_named:
        things = "distinct remote groups and address groups"
        limit = limits.MAX_REMOTE_SETS_PER_GROUP
        _require(f"Security group {group_id}", in_use + 1, things, limit)


def _check_rule_bulk(context: Any, security_group_rules: Mapping[str, Any]) -> None:
    added = collections.Counter(
        item["security_group_rule"]["security_group_id"] for item in security_group_rules[RULES]
    )
    for group_id, count in added.items():
        # The size of a group that the caller cannot see is not theirs to learn.
        if spelling.visible_id(context, SecurityGroup, group_id):
            _require_room_for_rules(context, group_id, count)


def _distinct(request: object, key: str) -> set[str]:
    """The items of a list in a request. Malformed requests are left for Neutron to refuse."""
    items = request.get(key) if isinstance(request, Mapping) else None
    return set(map(str, items)) if isinstance(items, list | set | tuple) else set()


def _check_new_address_group(context: Any, address_group: Mapping[str, Any]) -> None:
    count = len(_distinct(address_group["address_group"], "addresses"))
    _require("The address group", count, "addresses", limits.MAX_MEMBERS)


def _check_added_addresses(context: Any, address_group_id: str, addresses: object) -> None:
    added = len(_distinct(addresses, "addresses"))
    if added and spelling.visible_id(context, AddressGroup, address_group_id):
        count = added + _count(context, AddressAssociation.address_group_id == address_group_id)
        _require(f"Address group {address_group_id}", count, "addresses", limits.MAX_MEMBERS)


def _check_port_request(resource: str, event: str, trigger: object, payload: Any) -> None:
    """Early, because Neutron goes on to load every rule of every group."""
    wanted = _distinct(payload.latest_state, GROUPS)
    held = _distinct(payload.states[0], GROUPS) if event == events.BEFORE_UPDATE else set()
    if wanted - held:
        _require("The port", len(wanted), "security groups", limits.MAX_GROUPS_PER_PORT)


def _check_joined_groups(resource: str, event: str, trigger: object, payload: Any) -> None:
    """Late, when the default group has been filled in and the rest of a bulk can be counted."""
    if event == events.PRECOMMIT_CREATE:
        groups = joined = _distinct(new_ports.described(payload), GROUPS)
    else:
        groups = _distinct(payload.desired_state, GROUPS)
        joined = groups - _distinct(payload.states[0], GROUPS)
    if joined:
        _require_members_fit(payload.context.session, joined)
        _require_lookups_fit(payload.context.session, groups)


def _require_members_fit(session: Any, groups: set[str]) -> None:
    group = SecurityGroupPortBinding.security_group_id
    query = sa.select(group, sa.func.count()).where(group.in_(groups)).group_by(group)
    for group_id, count in session.execute(query).all():
        _require(f"Security group {group_id}", count, "member ports", limits.MAX_MEMBERS)


def _require_lookups_fit(session: Any, groups: set[str]) -> None:
    dearest = limits.group_lookups(limits.MAX_REMOTE_SETS_PER_GROUP)
    if len(groups) * dearest <= limits.MAX_LOOKUPS_PER_PORT:
        return  # Most ports: too few groups to need a query.
    # By the group's own id: its rules may spell it otherwise.
    group, direction = SecurityGroup.id, SecurityGroupRule.direction
    query = sa.select(group, direction, sa.func.count(REMOTE_SET.distinct())).join_from(
        SecurityGroup, SecurityGroupRule, SecurityGroupRule.security_group_id == group
    )
    rows = session.execute(query.where(group.in_(groups)).group_by(group, direction))
    remote_sets = {(group_id, way): count for group_id, way, count in rows}
    for way in ("ingress", "egress"):
        lookups = sum(limits.group_lookups(remote_sets.get((g, way), 0)) for g in groups)
        things = f"{way} lookups (they grow with its groups and their remote groups)"
        _require("The port", lookups, things, limits.MAX_LOOKUPS_PER_PORT)
