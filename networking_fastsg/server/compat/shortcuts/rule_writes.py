"""Adds or deletes a rule without loading the group's other rules.

The database finds the few that could equal a new one, and Neutron's own comparison decides.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron.common import _constants as private
from neutron.db.models.securitygroup import SecurityGroup, SecurityGroupRule
from neutron.db.securitygroups_db import SecurityGroupDbMixin
from neutron.extensions import securitygroup as errors
from neutron_lib import constants
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from sqlalchemy import orm

from networking_fastsg.server.compat import rows
from networking_fastsg.server.compat.shortcuts import Original

Rule = Mapping[str, Any]

_rules = SecurityGroupRule.__table__
# Two rules are equal in these columns only if they are spelled alike.
_LITERAL = (
    "direction",
    "ethertype",
    "port_range_min",
    "port_range_max",
    "remote_group_id",
    "remote_address_group_id",
)
_PROTOCOLS = {
    *constants.IP_PROTOCOL_MAP,
    *constants.IP_PROTOCOL_NUM_TO_NAME_MAP,
    *private.IPV6_ICMP_LEGACY_PROTO_LIST,
    *filter(None, private.SG_RULE_PROTO_ANY),
}
_COMPARED = (*_LITERAL, "protocol", "remote_ip_prefix")
# A NULL always passes this statement, since few rules can differ in nothing but their NULLs.
_SIMILAR = sa.select(*_rules.c["id", "security_group_id", *_COMPARED]).where(
    _rules.c.security_group_id == sa.bindparam("group_id"),
    *(it.is_(None) | it.in_(sa.bindparam(it.name, expanding=True)) for it in _rules.c[_COMPARED]),
)


def _refuse_duplicates(
    original: Callable[..., None], plugin: Any, context: Any, group_id: str, items: Sequence[Rule]
) -> None:
    rules = [item["security_group_rule"] for item in items]
    keys: set[str] = set()
    for item, rule in zip(items, rules, strict=True):
        if (key := plugin._rule_to_key(rule)) in keys:
            raise errors.DuplicateSecurityGroupRuleInPost(rule=item)
        keys.add(key)
    with db_api.CONTEXT_WRITER.using(context) as session:
        _wait_for_turn(session, group_id)
        plugin._check_security_group(context, group_id)
        similar = session.execute(_SIMILAR, {"group_id": group_id, **_spellings(plugin, rules)})
        for stored in similar.mappings().all():
            if plugin._rule_to_key(stored) in keys:
                raise errors.SecurityGroupRuleExists(rule_id=stored["id"])


def _wait_for_turn(session: orm.Session, group_id: str) -> None:
    """Of two requests for one rule, the second must see the first.

    Both reads lock, so the transaction's snapshot is taken only after them. Every new rule writes
    the row with the group's revision number, so this also holds across the nodes of a cluster.
    """
    own = sa.select(SecurityGroup.standard_attr_id).filter_by(id=group_id)
    standard_id = session.scalar(own.with_for_update(read=True))
    session.execute(sa.select(StandardAttribute.id).filter_by(id=standard_id).with_for_update())


def _spellings(plugin: Any, rules: Sequence[Rule]) -> dict[str, list[Any]]:
    """Returns, for each column, every value that Neutron takes as equal to that of some rule."""

    def given(column: str) -> Iterable[Any]:
        return {rule.get(column) for rule in rules} - {None}

    protocols = {
        spelling
        for protocol in given("protocol")
        for ethertype in (constants.IPv4, constants.IPv6)
        for spelling in _same_protocol(plugin, str(protocol), ethertype)
    }
    prefixes = [*map(str, given("remote_ip_prefix")), constants.IPv4_ANY, constants.IPv6_ANY]
    literal = {column: list(given(column)) for column in _LITERAL}
    return literal | {"protocol": list(protocols), "remote_ip_prefix": prefixes}


@functools.lru_cache(maxsize=1024)
def _same_protocol(plugin: Any, protocol: str, ethertype: str) -> list[str]:
    meaning = functools.partial(plugin._get_ip_proto_name_and_num, ethertype=ethertype)
    return [it for it in {protocol, *_PROTOCOLS} if meaning(it) == meaning(protocol)]


def _default_group(original: Original, plugin: Any, context: Any, project_id: str) -> Any:
    """The API asks before each new rule, for its policy."""
    if not context.is_admin:
        return original(plugin, context, project_id)
    return rows.default_group_id(context, project_id)


REPLACED = [
    (SecurityGroupDbMixin, "_check_for_duplicate_rules", _refuse_duplicates),
    (SecurityGroupDbMixin, "get_default_security_group", _default_group),
]
# Neutron reaches from a rule to its group to raise the revision number.
LEFT_UNREAD = {SecurityGroup: [SecurityGroup.rules]}
