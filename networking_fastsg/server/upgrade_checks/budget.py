"""Finds the projects whose ports cause more flows on a host than ``project_flow_budget``.

A project pays for the rules of its ports' tenant groups, and for the entries of each set that
those name, once for each direction. It does not pay for a set that a provider group brings to
the host anyway.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterator

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from oslo_config import cfg

from networking_fastsg import options
from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import Rule, rule_entry
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import link_locals, store
from networking_fastsg.server.upgrade_checks import providers

_groups = models.SecurityGroup.__table__
_rules = models.SecurityGroupRule.__table__
_members = models.SecurityGroupPortBinding.__table__
_address_groups = models.AddressGroup.__table__
_addresses = models.AddressAssociation.__table__
_ports = models.Port.__table__
_port_hosts = models.PortBinding.__table__
_port_security = models.PortSecurityBinding.__table__

_NOT_BOUND = (portbindings.VIF_TYPE_UNBOUND, portbindings.VIF_TYPE_BINDING_FAILED)


@dataclasses.dataclass
class _Group:
    rule_flows: int = 0
    # This has the name of each set that the group's rules admit, with the direction.
    remotes: set[tuple[str, str]] = dataclasses.field(default_factory=set)


def past_budget() -> Iterator[str]:
    """Yields the projects that are past the budget, the furthest past it first."""
    options.register()
    budget = cfg.CONF.fastsg.project_flow_budget
    with store.transaction() as db:
        needed = sorted(_flows(db), reverse=True)
    for flows, host, project in needed:
        if flows > budget:
            yield f"project {project} needs {flows} flows on host {host} (budget {budget})"


def _flows(db: sa.Connection) -> Iterator[tuple[int, str, str]]:
    hosts, groups, sizes = _groups_in_use(db), _read_groups(db), _set_sizes(db)
    exempt = providers.all_ids(db)
    scoped = providers.by_scope(db, {project for used in hosts.values() for project in used})

    def remotes_of(group_ids: Collection[str]) -> set[tuple[str, str]]:
        return {remote for group_id in group_ids for remote in groups[group_id].remotes}

    for host, used in hosts.items():
        on_host = {g for project, attached in used.items() for g in (*attached, *scoped[project])}
        free = remotes_of(on_host & exempt)
        for project, attached in used.items():
            own = attached - exempt
            rule_flows = sum(groups[group_id].rule_flows for group_id in own)
            member_flows = sum(sizes[name] for name, _ in remotes_of(own) - free)
            yield rule_flows + member_flows, host, project


def _groups_in_use(db: sa.Connection) -> dict[str, dict[str, set[str]]]:
    """Returns the groups by host and project.

    A filtered port with none counts too, for its scopes.
    """
    query = (
        sa.select(_port_hosts.c.host, _ports.c.project_id, _groups.c.id)
        .distinct()
        .join_from(_port_hosts, _ports)
        .outerjoin(_port_security, _port_security.c.port_id == _ports.c.id)
        .outerjoin(_members, _members.c.port_id == _ports.c.id)
        .outerjoin(_groups, _groups.c.id == _members.c.security_group_id)
        .where(
            _port_hosts.c.vif_type.not_in(_NOT_BOUND),
            _port_security.c.port_security_enabled.is_not(False),
            ~_ports.c.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX),
        )
    )
    hosts: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
    for host, project, group_id in db.execute(query):
        attached = hosts[folded(host)].setdefault(folded(project or ""), set())
        if group_id:
            attached.add(group_id)
    return hosts


def _read_groups(db: sa.Connection) -> dict[str, _Group]:
    # Each id comes from its own table: a rule has them as its request spelled them.
    remote_groups = _groups.alias()
    ids = (_groups.c.id, remote_groups.c.id, _address_groups.c.id)
    names = ("direction", "ethertype", "protocol", "port_range_min", "port_range_max")
    match = [_rules.c[name] for name in names]
    query = (
        sa.select(sa.func.count(), *ids, *match)
        .join_from(_rules, _groups, _groups.c.id == _rules.c.security_group_id)
        .outerjoin(remote_groups, remote_groups.c.id == _rules.c.remote_group_id)
        .outerjoin(_address_groups, _address_groups.c.id == _rules.c.remote_address_group_id)
        .group_by(*ids, *match)
    )
    groups: dict[str, _Group] = collections.defaultdict(_Group)
    for count, group_id, remote_group_id, address_group_id, *fields in db.execute(query):
        try:
            rule = _parse(*fields)
        except ValueError:
            continue  # It allows nothing, and has no flow.
        group = groups[group_id]
        group.rule_flows += count * _flows_of(rule)
        if remote_group_id:
            group.remotes.add((SetKind.MEMBERS.of(remote_group_id), rule.direction))
        elif address_group_id:
            group.remotes.add((SetKind.ADDRESSES.of(address_group_id), rule.direction))
    return groups


def _parse(
    direction: str, ethertype: str, protocol: str | None, low: int | None, high: int | None
) -> Rule:
    name = (protocol or "any").lower()
    number = None if name == "any" else constants.IP_PROTOCOL_MAP.get(name, name)
    return Rule.parse(rule_entry("", direction, ethertype, number, low, high))


def _flows_of(rule: Rule) -> int:
    return len(list(group_lookup.rule_flows("", rule)))


def _set_sizes(db: sa.Connection) -> collections.Counter[str]:
    fixed_ips, pairs = models.IPAllocation.__table__, models.AllowedAddressPair.__table__
    members = _groups.join(_members)
    sizes: collections.Counter[str] = collections.Counter()
    for kind, owner, entries in (
        (SetKind.MEMBERS, _groups.c.id, _with_rows_of_ports(members, fixed_ips)),
        (SetKind.MEMBERS, _groups.c.id, _with_rows_of_ports(members, pairs)),
        (SetKind.ADDRESSES, _address_groups.c.id, _address_groups.join(_addresses)),
    ):
        query = sa.select(owner, sa.func.count()).select_from(entries).group_by(owner)
        for object_id, count in db.execute(query):
            sizes[kind.of(object_id)] += count
    sizes.update(name for name, _ in link_locals.of_groups(db, providers.all_ids(db)))
    return sizes


def _with_rows_of_ports(members: sa.Join, table: sa.Table) -> sa.Join:
    return members.join(table, table.c.port_id == _members.c.port_id)
