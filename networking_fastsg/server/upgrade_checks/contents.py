"""Finds what, in Neutron's tables, a fastsg host would not enforce in full."""

import collections
from collections.abc import Iterator

import sqlalchemy as sa

from networking_fastsg.model import limits
from networking_fastsg.model.rules import Direction, Rule, failure_of
from networking_fastsg.model.sets import id_of
from networking_fastsg.server.api.guards.limits import REMOTE_SET
from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.upgrade_checks import agents, providers

_groups = models.SecurityGroup.__table__
_rules = models.SecurityGroupRule.__table__
_bindings = models.SecurityGroupPortBinding.__table__
_addresses = models.AddressAssociation.__table__
_ports = models.Port.__table__
_port_hosts = models.PortBinding.__table__

_COUNTED = (
    ("group", _rules.c.security_group_id, _rules.c.id, "rules", limits.MAX_RULES_PER_GROUP),
    (
        "group",
        _rules.c.security_group_id,
        REMOTE_SET,
        "remotes",
        limits.MAX_REMOTE_SETS_PER_GROUP,
    ),
    ("group", _bindings.c.security_group_id, _bindings.c.port_id, "members", limits.MAX_MEMBERS),
    (
        "address group",
        _addresses.c.address_group_id,
        _addresses.c.address,
        "addresses",
        limits.MAX_MEMBERS,
    ),
    (
        "port",
        _bindings.c.port_id,
        _bindings.c.security_group_id,
        "groups",
        limits.MAX_GROUPS_PER_PORT,
    ),
    ("host", _port_hosts.c.host, _port_hosts.c.port_id, "ports", limits.MAX_PORTS_PER_HOST),
)


def unenforceable_rules() -> Iterator[str]:
    with store.transaction() as db:
        blocking = {it for it, rank in providers.ranks(db).items() if rank.blocks}
        for name, entry in sources.all_rules(db):
            try:
                Rule.parse(entry)
            except ValueError as error:
                text = failure_of(entry, id_of(name), error, id_of(name) in blocking)
                yield text[0].lower() + text[1:]


def stateless_groups() -> Iterator[str]:
    """Yields the stateless groups in use, while some agent may still treat them as stateful."""
    is_attached = sa.exists().where(_bindings.c.security_group_id == _groups.c.id)
    query = sa.select(_groups.c.id, _groups.c.project_id, is_attached).where(~_groups.c.stateful)
    with store.transaction() as db:
        if not agents.any_before(db, (0, 3)):
            return
        rows, scoped = db.execute(query.order_by(_groups.c.id)).all(), providers.scoped_ids(db)
    for group_id, project_id, attached in rows:
        if attached or group_id in scoped:
            yield f"group {group_id} of project {project_id} will need rules for replies"


def past_limits() -> Iterator[str]:
    with store.transaction() as db:
        for kind, owner, counted, things, limit in _COUNTED:
            count = sa.func.count(counted.distinct())
            query = sa.select(owner, count).where(owner != "").group_by(owner).having(count > limit)
            for name, found in db.execute(query).all():
                yield f"{kind} {name} has {found} {things} (limit {limit})"
        yield from _past_lookups(db)


def _past_lookups(db: sa.Connection) -> Iterator[str]:
    """Counts scoped groups and later rules too, neither of which the API's own check sees."""
    by = (_groups.c.id, _rules.c.direction)
    counts = (
        sa.select(*by, sa.func.count(REMOTE_SET.distinct()))
        .join_from(_rules, _groups, _groups.c.id == _rules.c.security_group_id)
        .group_by(*by)
    )
    remotes = {(group_id, direction): count for group_id, direction, count in db.execute(counts)}

    groups_by_port = collections.defaultdict(set)
    attached = sa.select(_ports.c.id, _ports.c.project_id, _bindings.c.security_group_id)
    for port_id, project_id, group_id in db.execute(attached.join_from(_bindings, _ports)):
        groups_by_port[port_id, project_id or ""].add(group_id)
    scoped = providers.by_scope(db, {project_id for _, project_id in groups_by_port})
    limit = limits.MAX_LOOKUPS_PER_PORT
    for (port_id, project_id), own in groups_by_port.items():
        groups = own.union(scoped[project_id])
        for direction in Direction:
            lookups = sum(limits.group_lookups(remotes.get((g, direction), 0)) for g in groups)
            if lookups > limit:
                yield f"port {port_id} needs {lookups} {direction} lookups (limit {limit})"
