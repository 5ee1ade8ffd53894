"""Finds the ports that are likely to rely on multicast reaching them without a rule.

Ports of one network that share an address pair usually elect its holder by VRRP. If one of them
no longer hears the others, it takes the address too.
"""

import collections
import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import netaddr
import sqlalchemy as sa
from neutron_lib.utils import net

from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action
from networking_fastsg.model.rules import Direction, Rule
from networking_fastsg.model.sets import id_of
from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.upgrade_checks import agents, providers

_VRRP = 112
_MOST_PORTS_NAMED = 10

_ports, _pairs = models.Port.__table__, models.AllowedAddressPair.__table__
_groups, _bindings = models.SecurityGroup.__table__, models.SecurityGroupPortBinding.__table__
_fixed_ips, _port_security = models.IPAllocation.__table__, models.PortSecurityBinding.__table__
_HAS_PAIRS = sa.exists().where(_pairs.c.port_id == _ports.c.id)


class _Sender(NamedTuple):
    address: Prefix
    mac: bytes


class _Policy(NamedTuple):
    """The groups that decide for a port. Many ports have the same."""

    # These are in the order of evaluation.
    ranked: tuple[tuple[str, Action], ...]
    plain: frozenset[str]


class _VrrpRules:
    """The ingress rules that cover VRRP, and the members of the sets that those name."""

    def __init__(self, db: sa.Connection, group_ids: Collection[str]) -> None:
        self._rules: dict[str, list[Rule]] = collections.defaultdict(list)
        self._members: dict[str, set[Member]] = collections.defaultdict(set)
        # What cannot be read allows nothing.
        for name, entry in sources.all_rules(db):
            if id_of(name) in group_ids:
                with contextlib.suppress(ValueError):
                    rule = Rule.parse(entry)
                    if rule.direction is Direction.INGRESS and rule.protocol in (None, _VRRP):
                        self._rules[id_of(name)].append(rule)
        remotes = {rule.remote for rules in self._rules.values() for rule in rules if rule.remote}
        for name, entry in sources.rows_of_sets(db, remotes, bool(providers.all_ids(db))):
            with contextlib.suppress(ValueError):
                self._members[name].add(Member.parse(entry)._replace(source=""))

    def admit(self, policy: _Policy, sender: _Sender) -> bool:
        prefixes = set(_prefixes_with(sender.address))
        as_member = {Member("", it, mac) for it in prefixes for mac in (None, sender.mac)}
        as_denied = {*as_member, Member("", sender.address, None, denies_only=True)}

        def matches(group_id: str, action: Action = Action.ALLOW) -> bool:
            known_as = as_denied if action is Action.DENY else as_member
            return any(
                rule.version == sender.address.version
                and (not rule.prefix or rule.prefix in prefixes)
                and not (rule.remote and known_as.isdisjoint(self._members[rule.remote]))
                for rule in self._rules[group_id]
            )

        first = next((action for it, action in policy.ranked if matches(it, action)), Action.PASS)
        return any(map(matches, policy.plain)) if first is Action.PASS else first is Action.ALLOW


def ports_without_vrrp() -> Iterator[str]:
    """Yields such ports until every agent filters multicast.

    Single addresses come before ranges.
    """
    with store.transaction() as db:
        shared = _shared_pairs(db) if agents.any_before(db, (0, 3)) else {}
        if not shared:
            return
        ports = {port["id"]: port for sharing in shared.values() for port in sharing}
        policies, fixed_ips = _policies(db, list(ports.values())), _fixed_addresses(db)
        in_use = {g for it in policies.values() for g in (*dict(it.ranked), *it.plain)}
        rules = _VrrpRules(db, in_use)
    for network_id, cidr in sorted(shared, key=lambda it: (it[1].size, it)):
        senders = {
            port["id"]: _senders(port["mac_address"], fixed_ips[port["id"]], cidr.version)
            for port in shared[network_id, cidr]
        }
        if deaf := _missing_a_peer(senders, policies, rules):
            rest = len(deaf) - _MOST_PORTS_NAMED
            named = ", ".join(deaf[:_MOST_PORTS_NAMED]) + (f" and {rest} more" if rest > 0 else "")
            yield f"ports that share {cidr} on network {network_id} admit no VRRP: {named}"


def _missing_a_peer(
    senders: Mapping[str, Sequence[_Sender]], policies: Mapping[str, _Policy], rules: _VrrpRules
) -> list[str]:
    def unheard(policy: _Policy) -> set[str]:
        """Returns up to two ports that the policy does not admit.

        One of two is not the port itself.
        """
        found = (
            port_id
            for port_id, its_senders in senders.items()
            if its_senders and not any(rules.admit(policy, it) for it in its_senders)
        )
        return set(itertools.islice(found, 2))

    by_policy = {policy: unheard(policy) for policy in {policies[it] for it in senders}}
    return sorted(it for it in senders if by_policy[policies[it]] - {it})


def _shared_pairs(db: sa.Connection) -> dict[tuple[str, Any], list[Mapping[str, Any]]]:
    """Returns the filtered ports that have each prefix of each network, if they are several."""
    columns = _ports.c["id", "network_id", "project_id", "device_owner", "mac_address"]
    query = (
        sa.select(*columns, _pairs.c.ip_address)
        .join_from(_ports, _pairs, _pairs.c.port_id == _ports.c.id)
        .outerjoin(_port_security, _port_security.c.port_id == _ports.c.id)
        .where(_port_security.c.port_security_enabled.is_not(False))
    )
    found: dict[tuple[str, Any], dict[str, Mapping[str, Any]]] = collections.defaultdict(dict)
    for port in map(dict, db.execute(query).mappings()):
        if not net.is_port_trusted(port):
            with contextlib.suppress(netaddr.AddrFormatError, ValueError):
                cidr = netaddr.IPNetwork(port["ip_address"]).cidr
                found[folded(port["network_id"]), cidr][port["id"]] = port
    return {key: list(ports.values()) for key, ports in found.items() if len(ports) > 1}


def _policies(db: sa.Connection, ports: Sequence[Mapping[str, Any]]) -> dict[str, _Policy]:
    query = (
        sa.select(_ports.c.id, _groups.c.id)
        .join_from(_ports, _bindings, _bindings.c.port_id == _ports.c.id)
        .join(_groups, _groups.c.id == _bindings.c.security_group_id)
    )
    attached = _by_port(db, query)
    return {
        port["id"]: _Policy(
            tuple((it, covered.ranked[it].action) for it in covered.enforcing),
            frozenset({*attached[port["id"]], *covered.plain}.difference(covered.ranked)),
        )
        for port, covered in zip(ports, providers.covering(db, ports), strict=True)
    }


def _fixed_addresses(db: sa.Connection) -> dict[str, list[str]]:
    query = sa.select(_ports.c.id, _fixed_ips.c.ip_address)
    return _by_port(db, query.join_from(_ports, _fixed_ips, _fixed_ips.c.port_id == _ports.c.id))


def _by_port(db: sa.Connection, query: Any) -> dict[str, list[str]]:
    values = collections.defaultdict(list)
    for port_id, value in db.execute(query.where(_HAS_PAIRS)):
        values[port_id].append(value)
    return values


def _senders(mac_text: str, fixed_ips: Sequence[str], version: int) -> list[_Sender]:
    """VRRP for IPv6 is sent from the link-local address, which no remote group admits."""
    mac = netaddr.EUI(mac_text)
    own = fixed_ips if version == 4 else [str(mac.ipv6_link_local())]
    return [_Sender(it, mac.packed) for it in map(Prefix.parse, own) if it.version == version]


def _prefixes_with(address: Prefix) -> Iterator[Prefix]:
    value, size = int.from_bytes(address.packed), len(address.packed)
    for host_bits in range(address.length + 1):
        yield Prefix((value >> host_bits << host_bits).to_bytes(size), address.length - host_bits)
