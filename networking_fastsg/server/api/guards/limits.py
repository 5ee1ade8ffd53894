"""Refuses requests that would pass a limit, where a count or two can tell.

A large request is counted before Neutron validates and authorises it item by item, which takes
minutes. Whatever is malformed at that point is passed over, for Neutron to refuse.

Nothing is locked, so concurrent requests can overshoot a little: hosts have the last word.
What is already past a limit can always shrink.
"""

import collections
import contextvars
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_utils import uuidutils

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import Direction
from networking_fastsg.server.api import canonical_ids
from networking_fastsg.server.api.definitions.provider_class import GROUPS
from networking_fastsg.server.api.definitions.provider_scope import (
    EXEMPT_PROJECTS,
    NONE,
    PROVIDER_SCOPE,
)
from networking_fastsg.server.api.errors import require_within
from networking_fastsg.server.api.groups import lookup_limits, priority_checks
from networking_fastsg.server.api.groups.lookup_limits import REMOTE_SET as REMOTE_SET
from networking_fastsg.server.api.ports import new_ports
from networking_fastsg.server.compat import core_plugin, validation
from networking_fastsg.server.compat.models import (
    AddressAssociation,
    AddressGroup,
    SecurityGroup,
    SecurityGroupPortBinding,
    SecurityGroupRule,
)

Item = Mapping[str, Any]

_COUNTED = "fastsg_counted_groups"
# No Neutron puts more ports than this into one group.
_MOST_JOINS_A_SECOND = 100
_MOST_REMEMBERED = 10_000
_has_room_until: dict[str, float] = {}
_bulk: contextvars.ContextVar[Sequence[Item]] = contextvars.ContextVar("fastsg_rules", default=())


def register() -> None:
    validation.precede(_count_new_items)
    registry.subscribe(_check_rule, resources.SECURITY_GROUP_RULE, events.BEFORE_CREATE)
    for event in (events.BEFORE_CREATE, events.BEFORE_UPDATE):
        registry.subscribe(_check_port_request, resources.PORT, event)
    for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_UPDATE):
        registry.subscribe(_check_joined_groups, resources.PORT, event)
    core_plugin.wrap("create_security_group_rule_bulk", _note_bulk)
    _precede("add_addresses", _check_added_addresses)
    _precede("create_security_group", _check_new_scope)
    _precede("update_security_group", _check_changed_scope)


def _precede(method: str, check: Callable[..., None]) -> None:
    """Runs a check before a public method of the core plugin, with the same arguments.

    No event shows these requests whole, or passes a refusal on as it is.
    """

    def checked(original: core_plugin.Method, *args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return original(*args, **kwargs)

    core_plugin.wrap(method, checked)


def _count_new_items(context: Any, resource: str, items: Sequence[Item]) -> None:
    if resource == resources.ADDRESS_GROUP:
        most = max((len(_distinct(item, "addresses")) for item in items), default=0)
        require_within("The address group", most, "addresses", limits.MAX_MEMBERS)
    elif resource == resources.PORT:
        most = max((len(_distinct(item, GROUPS)) for item in items), default=0)
        require_within("The port", most, "security groups", limits.MAX_GROUPS_PER_PORT)
        if len(items) > 1:
            _count_new_members(context, items)
    elif resource == resources.SECURITY_GROUP_RULE and len(items) > 1:
        _count_new_rules(context, items)


def _count_new_members(context: Any, ports: Iterable[Item]) -> None:
    added = collections.Counter(it for port in ports for it in map(_id, _distinct(port, GROUPS)))
    with db_api.CONTEXT_READER.using(context) as session:
        _require_members_fit(session, {it: added[it] for it in _visible(context, added)})


def _count_new_rules(context: Any, rules: Iterable[Item]) -> None:
    by_group = collections.defaultdict(list)
    for rule in rules:
        by_group[_id(rule.get("security_group_id"))].append(rule)
    most = max(map(len, by_group.values()))
    with db_api.CONTEXT_READER.using(context) as session:
        _require_rules_fit(session, {it: by_group[it] for it in _visible(context, by_group)})
    require_within("A security group", most, "rules", limits.MAX_RULES_PER_GROUP)


def _id(typed: object) -> str:
    """Returns the id that the database would take this for, or "" if there is none."""
    plain = folded(typed) if isinstance(typed, str) else ""
    return plain if plain.isascii() and uuidutils.is_uuid_like(plain) else ""


def _visible(context: Any, group_ids: Collection[str]) -> set[str]:
    """The size of a group that the caller cannot see is not theirs to learn."""
    if not any(group_ids):
        return set()
    return set(model_query.get_values(context, SecurityGroup, "id", {"id": list(group_ids)}))


def _distinct(request: object, key: str) -> set[str]:
    """Returns the items of a list in a request."""
    items = request.get(key) if isinstance(request, Mapping) else None
    return set(map(str, items)) if isinstance(items, list | set | tuple) else set()


def _totals(session: Any, owner: Any, added: Mapping[str, int]) -> dict[str, int]:
    """Returns how many rows would refer to each id, given how many are added."""
    query = sa.select(owner, sa.func.count()).where(owner.in_(added)).group_by(owner)
    totals = dict(added)
    for stored, count in session.execute(query) if added else ():
        # Only the database knows for sure which spellings are one id.
        typed = next(iter(added)) if len(added) == 1 else folded(stored)
        totals[typed] = added.get(typed, 0) + count
    return totals


def _note_bulk(original: core_plugin.Method, context: Any, security_group_rules: Item) -> Any:
    items = security_group_rules["security_group_rules"]
    token = _bulk.set([item["security_group_rule"] for item in items])
    try:
        return original(context, security_group_rules)
    finally:
        _bulk.reset(token)


def _check_rule(resource: str, event: str, trigger: object, payload: Any) -> None:
    """A bulk is counted whole, at its first rule."""
    rule, group_id = payload.latest_state, payload.latest_state["security_group_id"]
    with db_api.CONTEXT_READER.using(payload.context) as session:
        counted = session.info.setdefault(_COUNTED, set()) if _bulk.get() else set()
        if group_id not in counted:
            counted.add(group_id)
            rules = [it for it in _bulk.get() if it["security_group_id"] == group_id]
            _require_rules_fit(session, {group_id: rules or [rule]})


def _require_rules_fit(session: Any, added: Mapping[str, Sequence[Item]]) -> None:
    counts = {group_id: len(rules) for group_id, rules in added.items()}
    for group_id, count in _totals(session, SecurityGroupRule.security_group_id, counts).items():
        require_within(f"Security group {group_id}", count, "rules", limits.MAX_RULES_PER_GROUP)
    for group_id, rules in added.items():
        named = {
            (rule["direction"], remote)
            for rule in rules
            if rule.get("direction") in tuple(Direction)
            and (remote := _id(rule.get("remote_group_id") or rule.get("remote_address_group_id")))
        }
        if named:
            _require_remote_sets_fit(session, group_id, named)


def _require_remote_sets_fit(session: Any, group_id: str, named: set[tuple[str, str]]) -> None:
    """Each set comes with the direction of its rule."""
    query = (
        sa.select(SecurityGroupRule.direction, REMOTE_SET)
        .distinct()
        .where(SecurityGroupRule.security_group_id == group_id, REMOTE_SET.is_not(None))
    )
    in_use = {(way, folded(remote)) for way, remote in session.execute(query)}
    before, after = ({remote for _, remote in it} for it in (in_use, in_use | named))
    if after != before:
        things = "distinct remote groups and address groups"
        limit = limits.MAX_REMOTE_SETS_PER_GROUP
        require_within(f"Security group {group_id}", len(after), things, limit)
    if added := collections.Counter(way for way, _ in named - in_use):
        lookup_limits.require_rules_fit(session, group_id, added)


def _check_added_addresses(context: Any, address_group_id: str, addresses: object) -> None:
    added = len(_distinct(addresses, "addresses"))
    if added and canonical_ids.visible_id(context, AddressGroup, address_group_id):
        with db_api.CONTEXT_READER.using(context) as session:
            owner = AddressAssociation.address_group_id
            [count] = _totals(session, owner, {address_group_id: added}).values()
            priority_checks.of_new_addresses(session, address_group_id)
        require_within(f"Address group {address_group_id}", count, "addresses", limits.MAX_MEMBERS)


def _check_new_scope(context: Any, security_group: Item, default_sg: bool = False) -> None:
    request = security_group["security_group"]
    if request.get(PROVIDER_SCOPE, NONE) != NONE:
        with db_api.CONTEXT_READER.using(context) as session:
            lookup_limits.require_new_scope_fits(session, request)


def _check_changed_scope(context: Any, id: str, security_group: Item) -> None:
    request = security_group["security_group"]
    if PROVIDER_SCOPE in request or EXEMPT_PROJECTS in request:
        with db_api.CONTEXT_READER.using(context) as session:
            lookup_limits.require_changed_scope_fits(session, id, request)


def _check_port_request(resource: str, event: str, trigger: object, payload: Any) -> None:
    """Counts a port's groups early, because Neutron goes on to load every rule of every group."""
    wanted = _distinct(payload.latest_state, GROUPS)
    held = _distinct(payload.states[0], GROUPS) if event == events.BEFORE_UPDATE else set()
    if wanted - held:
        require_within("The port", len(wanted), "security groups", limits.MAX_GROUPS_PER_PORT)


def _check_joined_groups(resource: str, event: str, trigger: object, payload: Any) -> None:
    """Counts late, when the default group has been filled in and a bulk's earlier ports exist."""
    if event == events.PRECOMMIT_CREATE:
        groups = joined = _distinct(new_ports.described(payload), GROUPS)
    else:
        groups = _distinct(payload.desired_state, GROUPS)
        joined = groups - _distinct(payload.states[0], GROUPS)
    if joined:
        session = payload.context.session
        _require_members_fit(session, dict.fromkeys(filter(_may_be_full, joined), 0))
        lookup_limits.require_port_fits(session, payload.states[0]["project_id"], groups)


def _require_members_fit(session: Any, added: Mapping[str, int]) -> None:
    owner = SecurityGroupPortBinding.security_group_id
    for group_id, count in _totals(session, owner, added).items():
        require_within(f"Security group {group_id}", count, "member ports", limits.MAX_MEMBERS)
        if len(_has_room_until) >= _MOST_REMEMBERED:
            _has_room_until.clear()
        seconds = (limits.MAX_MEMBERS - count) // _MOST_JOINS_A_SECOND
        _has_room_until[group_id] = time.monotonic() + seconds


def _may_be_full(group_id: str) -> bool:
    """Counting takes as long as the group is large, so a count serves while its room must last."""
    until = _has_room_until.pop(group_id, 0.0)
    if time.monotonic() >= until:
        return True
    # This leaves room for as many other server processes.
    _has_room_until[group_id] = until - 1
    return False
