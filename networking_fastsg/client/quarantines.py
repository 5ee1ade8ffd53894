"""Cuts ports and servers off, and releases them.

A quarantine is a place on the lists of a marked provider group that denies everything. An exception
is a marked group that allows, and has only the ports and servers of one command.
"""

import logging
import time
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from openstack import exceptions as sdk_exceptions

from networking_fastsg.client import api, statuses
from networking_fastsg.model.limits import MAX_PORTS_PER_SCOPE
from networking_fastsg.model.rules import MATCH_FIELDS

LOG = logging.getLogger(__name__)

Group = dict[str, Any]

_IN_FORCE = {"provider_scope": "ports", "provider_mode": "enforce"}
_MARKED = {"provider_class": "provider", "provider_quarantine": True, "provider_priority": 0}
_EVERYTHING = [
    {"direction": way, "ethertype": ip} for way in ("ingress", "egress") for ip in ("IPv4", "IPv6")
]


class Targets(NamedTuple):
    # These are the ports and servers that the command named.
    ports: set[str]
    servers: set[str]
    # This also has the ports of those servers.
    all_ports: set[str]

    @classmethod
    def of(cls, network: Any, ports: Collection[str], servers: Iterable[str]) -> "Targets":
        """Finds the servers' ports, and changes nothing."""
        targets = cls(set(ports), set(servers), set(ports))
        for server in sorted(targets.servers):
            its = [it["id"] for it in api.listing(network, "ports", device_id=server, fields="id")]
            if not (its or any(server in it["provider_servers"] for it in marked_groups(network))):
                raise api.Error(
                    f"No port has the device ID {server}. Give a server's ID, not a name."
                )
            targets.all_ports.update(its)
        return targets

    def held_by(self, group: Group) -> "Targets":
        ports, servers = set(group["provider_ports"]), set(group["provider_servers"])
        return Targets(self.ports & ports, self.servers & servers, self.all_ports & ports)


def impose(
    network: Any, targets: Targets, ways_in: list[dict[str, Any]], timeout: float | None
) -> None:
    """With a `timeout`, it fails unless the ports' hosts confirm the change by then."""
    in_force = [it for it in marked_groups(network) if it.items() >= _IN_FORCE.items()]
    denies, allows = (_with_action(in_force, it) for it in ("deny", "allow"))
    changed = [_cut_off(network, targets, denies)]
    if ways_in:
        changed.append(_make_exception(network, targets, ways_in, allows))
    for group in allows:
        if group["id"] not in changed and any(targets.held_by(group)):
            LOG.warning("The earlier exception %s stays until the release.", group["id"])
    _wait(network, timeout, changed, targets)


def release(network: Any, targets: Targets, timeout: float | None) -> None:
    holding = [group for group in marked_groups(network) if any(targets.held_by(group))]
    _require_releasable(network, targets, holding)
    # Exceptions go first, so that a release that is cut short leaves none for the next quarantine.
    allows, denies = (_with_action(holding, it) for it in ("allow", "deny"))
    left = [_take_off(network, group, targets.held_by(group)) for group in (*allows, *denies)]
    try:
        _wait(network, timeout, [group["id"] for group in left], targets)
    finally:
        for group in _with_action(left, "allow"):
            if not (group["provider_ports"] or group["provider_servers"]):
                _delete_group(network, group["id"])


def cuts_off(group: Group) -> bool:
    return group.items() >= (_IN_FORCE | {"provider_action": "deny"}).items()


def marked_groups(network: Any) -> list[Group]:
    groups = list(api.groups(network, provider_quarantine=True))
    if any("provider_ports" not in group for group in groups):
        raise api.Error("Only an admin may quarantine or release a port.")
    return groups


def _with_action(groups: Iterable[Group], action: str) -> list[Group]:
    return [group for group in groups if group["provider_action"] == action]


def _cut_off(network: Any, targets: Targets, denies: list[Group]) -> str:
    """Puts the targets on a deny's lists.

    Two first quarantines at once make two groups, and both hold.
    """

    def has_room(group: Group) -> bool:
        ports = targets.ports.union(group["provider_ports"])
        servers = targets.servers.union(group["provider_servers"])
        return max(len(ports), len(servers)) <= MAX_PORTS_PER_SCOPE

    holding_first = sorted(denies, key=lambda it: not any(targets.held_by(it)))
    group = next(filter(has_room, holding_first), None) or _create_group(
        network, "quarantine", "deny", "Kept by `openstack port quarantine`"
    )
    _add_rules(network, group, _EVERYTHING)
    api.update_group(
        network,
        group["id"],
        provider_ports_add=sorted(targets.ports),
        provider_servers_add=sorted(targets.servers),
        provider_priority=0,
    )
    if group["provider_priority"] != 0:
        LOG.warning("Group %s has priority 0 again, so that no allow is ahead of it.", group["id"])
    return str(group["id"])


def _make_exception(
    network: Any, targets: Targets, rules: list[dict[str, Any]], allows: list[Group]
) -> str:
    """Finds or makes the exception.

    No existing group gains a port or a rule, which could open more.
    """
    for group in allows:
        held = targets.held_by(group)
        is_theirs = (held.ports, held.servers) == (targets.ports, targets.servers)
        if is_theirs and not any(_missing(group, rules)):
            return str(group["id"])
    lists = {"provider_ports": sorted(targets.ports), "provider_servers": sorted(targets.servers)}
    try:
        description = "Kept by `openstack port quarantine --allow-from`"
        group = _create_group(network, "quarantine-exception", "allow", description, **lists)
        _add_rules(network, group, rules)
    except sdk_exceptions.HttpException as error:
        raise api.Error(f"The quarantine is stored, but its exception is not: {error}") from None
    return str(group["id"])


def _require_releasable(network: Any, targets: Targets, holding: list[Group]) -> None:
    """Raises unless each target is quarantined.

    An exception alone counts, so that none is left over.
    """
    ports = {it for group in holding for it in group["provider_ports"]}
    servers = {it for group in holding for it in group["provider_servers"]}
    denied = {it for group in _with_action(holding, "deny") for it in group["provider_servers"]}
    for port_id in sorted(targets.ports):
        if port_id not in ports:
            raise api.Error(
                f"Port {port_id} has no quarantine of its own. A subport has its parent's."
            )
        server = api.get(network, f"/ports/{port_id}")["port"]["device_id"].lower()
        if server in denied - targets.servers:
            raise api.Error(
                f"Port {port_id} is quarantined with its server: release the server {server}."
            )
    for server in sorted(targets.servers - servers):
        if ports.isdisjoint(it["id"] for it in api.listing(network, "ports", device_id=server)):
            raise api.Error(f"Server {server} has no quarantine.")


def _take_off(network: Any, group: Group, held: Targets) -> Group:
    ports = sorted(held.all_ports)
    for start in range(0, len(ports) or 1, MAX_PORTS_PER_SCOPE):
        group = api.update_group(
            network,
            group["id"],
            provider_ports_remove=ports[start : start + MAX_PORTS_PER_SCOPE],
            provider_servers_remove=sorted(held.servers),
        )
    return group


def _create_group(network: Any, name: str, action: str, description: str, **lists: Any) -> Group:
    group: Group = {"name": name, "description": description, "provider_action": action}
    return api.create_group(network, **group | _MARKED | _IN_FORCE | lists)


def _delete_group(network: Any, group_id: str) -> None:
    api.update_group(network, group_id, provider_scope="none")
    network.delete_security_group(group_id)


def _missing(group: Group, rules: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    present = [[rule.get(key) for key in MATCH_FIELDS] for rule in group["security_group_rules"]]
    return (rule for rule in rules if [rule.get(key) for key in MATCH_FIELDS] not in present)


def _add_rules(network: Any, group: Group, rules: list[dict[str, Any]]) -> None:
    """Adds the rules that the group lacks, also if somebody has deleted one."""
    for rule in _missing(group, rules):
        body = rule | {"security_group_id": group["id"]}
        try:
            api.create(network, "/security-group-rules", security_group_rule=body)
        except sdk_exceptions.ConflictException as error:
            # Another quarantine has just added it.
            if "already exists" not in str(error):
                raise


def _wait(network: Any, timeout: float | None, group_ids: list[str], targets: Targets) -> None:
    if timeout is None:
        return
    deadline = time.monotonic() + timeout
    hosts = {host for port_id in targets.all_ports for host in _hosts_of(network, port_id)}
    for group_id in group_ids:
        _await_hosts(network, group_id, hosts, deadline)


def _hosts_of(network: Any, port_id: str) -> set[str]:
    """Returns the hosts that a port is bound to. A port that is migrating has two."""
    bindings = api.get(network, f"/ports/{port_id}/bindings")["bindings"]
    return {binding["host"].lower() for binding in bindings if binding["host"]}


def _await_hosts(network: Any, group_id: str, hosts: set[str], deadline: float) -> None:
    def lagging(found: dict[str, Any]) -> list[str]:
        return [
            f"{host} is {state}"
            for state, names in found["hosts"].items()
            for host in names
            if state != "applied" and host.lower() in hosts
        ] + ["the change is not published yet"] * found["unpublished"]

    found = statuses.poll(
        network, group_id, deadline - time.monotonic(), lambda it: not lagging(it)
    )
    if reasons := lagging(found):
        causes = "; ".join([*reasons, *found["causes"]])
        raise api.Error(f"The change is stored, but not confirmed: {causes}.")
