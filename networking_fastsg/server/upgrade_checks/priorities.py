"""Finds what an upgrade or a roll-back would change of denies, and ports out of their reach."""

import collections
from collections.abc import Iterator

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.utils import net

from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action
from networking_fastsg.model.rules import TOO_BIG, Direction, Rule, remote_of, traits
from networking_fastsg.model.sets import SetKind, id_of
from networking_fastsg.server.api.definitions.provider_scope import NONE
from networking_fastsg.server.compat import models
from networking_fastsg.server.compat.rest import dhcp_device_id
from networking_fastsg.server.db.groups import (
    HAS_RANKED_SCOPE,
    IS_RANKED,
    SCOPE,
    GroupSettings,
    ScopedPort,
)
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.upgrade_checks import agents, providers

_ports, _bindings = models.Port.__table__, models.PortBinding.__table__
_agents, _router_ports = models.Agent.__table__, models.RouterPort.__table__


def lost_by_a_roll_back() -> Iterator[str]:
    query = sa.select(GroupSettings.security_group_id, SCOPE, IS_RANKED)
    query = query.where(IS_RANKED | HAS_RANKED_SCOPE)
    with store.transaction() as db:
        is_migrated = sa.inspect(db).has_table(ScopedPort.__tablename__)
        rows = db.execute(query.order_by(GroupSettings.security_group_id)) if is_migrated else ()
        for group_id, scope, is_ranked in rows:
            effects = [f"ignore its scope '{scope}'"] if scope != NONE else []
            effects += ["let it be attached as an allow"] if is_ranked else []
            yield f"group {group_id}: stock would {' and '.join(effects)}"


def denying_errors() -> Iterator[str]:
    """Yields the denies that may stop path MTU discovery, while some agent lets all errors pass."""
    with store.transaction() as db:
        ranks = providers.ranks(db) if agents.any_before(db, (0, 3)) else {}
        denies = [it for it, rank in ranks.items() if rank.enforces and rank.action == Action.DENY]
        rows = list(sources.rows_of_sets(db, [*map(SetKind.RULES.of, denies)]))
    matching = collections.defaultdict(set)
    for name, entry in rows:
        if not (remote_of(entry) or entry in traits(id_of(name))):
            for rule in filter(_matches_too_big, Rule.widest(entry)):
                matching[rule.version, rule.direction].add(id_of(name))
    for version in TOO_BIG:
        by_direction = [matching[version, way] for way in Direction]
        for group_id in sorted(set.union(*by_direction)) if all(by_direction) else ():
            yield f"group {group_id} may drop the ICMP errors of IPv{version} path MTU discovery"


def _matches_too_big(rule: Rule) -> bool:
    """True if the rule matches that error from any address. One that names its peers means them."""
    icmp_type, code = TOO_BIG[rule.version]
    is_of_icmp = rule.is_icmp and rule.low in (None, icmp_type) and rule.high in (None, code)
    return (rule.protocol is None or is_of_icmp) and not (rule.prefix and rule.prefix.length)


def false_owners() -> Iterator[str]:
    """Yields the bound ports with a ``network:`` owner that no DHCP or L3 agent accounts for."""
    is_a_routers = sa.exists().where(_router_ports.c.port_id == _ports.c.id)
    query = (
        sa.select(_ports, _bindings.c.host, is_a_routers.label("is_a_routers"))
        .join_from(_ports, _bindings, _bindings.c.port_id == _ports.c.id)
        .where(_ports.c.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX))
        .where(_bindings.c.host != "")
    )
    with store.transaction() as db:
        ports = db.execute(query.order_by(_ports.c.id)).all()
        listed = db.execute(sa.select(_agents.c.host, _agents.c.agent_type, _agents.c.id)).all()
    running = {(folded(host), kind): agent_id for host, kind, agent_id in listed}
    for port in ports:
        if port.device_owner == constants.DEVICE_OWNER_DHCP:
            own_ids = (
                dhcp_device_id(port.network_id, port.host),
                constants.DEVICE_ID_RESERVED_DHCP_PORT,
            )
            is_real = (folded(port.host), constants.AGENT_TYPE_DHCP) in running
            is_real &= port.device_id in own_ids
        else:
            l3_agent = running.get((folded(port.host), constants.AGENT_TYPE_L3))
            is_real = l3_agent is not None and (port.is_a_routers or port.device_id == l3_agent)
        if not is_real and net.is_port_trusted({"device_owner": port.device_owner}):
            yield f"port {port.id} on {port.host} is unfiltered as {port.device_owner}"
