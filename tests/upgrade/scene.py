"""What the released cloud holds, and the changes by which each step of its upgrade is tried."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from networking_fastsg.sandbox import VM, Cloud, Compute, Resource, wait_until
from networking_fastsg.sandbox.probes import Path
from networking_fastsg.sandbox.soak.scene import pin_neighbours
from tests.end_to_end.observing import has_group, wait_shut
from tests.server.rest import Caller

# Longer than Neutron's agent waits for a call that a restarting server has lost.
PATIENCE = 150

# UDP ports, by who is admitted to them.
MEMBERS, OFFICE, FRIENDS, MISSPELT, NOBODY, SCOPED = range(7000, 7006)
_LATER_ATTRIBUTES = tuple(
    f"provider_{name}" for name in ("action", "priority", "mode", "ports", "priority_groups")
)


def wait_open(*paths: Path) -> None:
    for path in paths:
        assert path.passes(PATIENCE), f"{path} is shut"


class Scene:
    """A server on each compute, in one tenant group, and a visitor that is not in it.

    A provider group reaches every port by scope, but for those of one exempt project. The network
    is a VLAN: the userspace datapath may drop a tunnelled packet whenever a device comes or goes.
    """

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.admin = Caller(cloud.api.port, cloud.api.secret)
        self.tenant = tenant = self.admin.as_project("tenant")
        self._free_ports = itertools.count(8000)
        self.network = self.admin.create_network(
            "10.0.0.0/24", "fd00::/64", type="vlan", shared=True
        )
        self.app, self.friends, self.outside = map(tenant.create_group, ("app", "friends", "out"))
        self.office = tenant.create("address_group", addresses=["192.0.2.0/25", "2001:db8::/64"])
        for protocol in ("udp", "tcp"):
            tenant.create_rule(self.app, protocol, MEMBERS, remote_group_id=self.app["id"])
        tenant.create_rule(self.app, "udp", FRIENDS, remote_group_id=self.friends["id"])
        tenant.create_rule(self.app, "udp", OFFICE, remote_address_group_id=self.office["id"])
        self.baseline = self.admin.create_provider_group(provider_scope="cloud")
        self.admin.create_rule(self.baseline, "udp", SCOPED)

        home, away = cloud.computes
        self.servers = [c.plug(tenant.create_port(self.network, [self.app])) for c in (home, away)]
        self.visitor = away.plug(tenant.create_port(self.network, [self.outside]))
        exempt = home.plug(self.admin.as_project("exempt").create_port(self.network, []))
        first, second = self.servers
        tenant.change_addresses("add", self.office, f"{first.address()}/32")
        for one, other in itertools.combinations([*self.servers, self.visitor, exempt], 2):
            pin_neighbours(one, other)

        self.held = second.to(first, "tcp", MEMBERS)
        self.allowed = [
            second.to(first, "udp", MEMBERS),
            first.to(second, "udp", OFFICE),
            self.visitor.to(first, "udp", SCOPED),
        ]
        self.forbidden = [
            self.visitor.to(first, "udp", MEMBERS),
            first.to(second, "udp", NOBODY),
            self.visitor.to(exempt, "udp", SCOPED),
        ]
        self._shut_the_forbidden_paths()
        self.misspelt = tenant.create_rule({"id": self.app["id"].upper()}, "udp", MISSPELT)
        self._stored = {
            kind: [found["id"] for found in self.admin.find(kind)]
            for kind in ("security_group", "security_group_rule", "address_group", "port")
        }

    def _shut_the_forbidden_paths(self) -> None:
        """They are open first, so that their silence can only be the firewall's doing."""
        rule = self.tenant.create_rule(self.app, "udp")
        wait_open(self.held, *self.allowed, *self.forbidden)
        self.tenant.delete("security_group_rule", rule["id"])
        exemptions = ["exempt", "absent"]
        self.admin.update(
            "security_group", self.baseline["id"], provider_exempt_projects=exemptions
        )
        for path in self.forbidden:
            wait_shut(path)
        self.wait_applied(self.app, self.baseline)

    def visits(self, port: int | None = None) -> list[Path]:
        """From the visitor to a UDP port of each server; by default to one that no rule names."""
        port = port or next(self._free_ports)
        return [self.visitor.to(server, "udp", port) for server in self.servers]

    def grant_and_revoke(self) -> None:
        """A rule, a member and an address come and go, and both hosts follow."""
        tenant, address = self.tenant, f"{self.visitor.address()}/32"
        by_rule = self.visits()
        paths = [*by_rule, *self.visits(FRIENDS), *self.visits(OFFICE)]
        rule = tenant.create_rule(self.app, "udp", by_rule[0].port)
        tenant.set_groups(self.visitor.port, [self.outside, self.friends])
        tenant.change_addresses("add", self.office, address)
        wait_open(*paths)
        tenant.delete("security_group_rule", rule["id"])
        tenant.set_groups(self.visitor.port, [self.outside])
        tenant.change_addresses("remove", self.office, address)
        for path in paths:
            wait_shut(path)
        self.wait_applied(self.app, self.baseline)

    @contextlib.contextmanager
    def newcomer(self, compute: Compute) -> Iterator[VM]:
        """An ACTIVE port that is filtered by a group which no host had before."""
        tenant, port = self.tenant, next(self._free_ports)
        group = tenant.create_group()
        tenant.create_rule(group, "udp", port, remote_group_id=self.outside["id"])
        vm = compute.plug(tenant.create_port(self.network, [group]), wait=False)
        try:
            compute.wait_active([vm], PATIENCE)
            wait_open(self.visitor.to(vm, "udp", port), self.visitor.to(vm, "udp", SCOPED))
            assert not self.servers[0].to(vm, "udp", port).passes()
            self.wait_applied(group)
            yield vm
        finally:
            compute.unplug(vm)
            self.admin.delete("port", vm.id)
            tenant.delete("security_group", group["id"])
        wait_until(lambda: not has_group(compute, group), "the group to leave", PATIENCE, 0.2)

    def wait_applied(self, *groups: Resource) -> None:
        def is_applied(group: Resource) -> bool:
            status = self.admin.status(group)
            # A group that no host is counted for is "applied" too.
            return status["status"] == "applied" and status["counts"]["applied"] > 0

        wait_until(lambda: all(map(is_applied, groups)), "the groups to be applied", PATIENCE, 0.2)

    def replies(self, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """What the API tells an admin and the tenant of all that the release stored."""
        without += _LATER_ATTRIBUTES
        return {
            f"{kind} {found['id']} for {caller.project}": _comparable(found, without)
            for caller in (self.admin, self.tenant)
            for kind, ids in self._stored.items()
            for found in caller.find(kind, id=ids)
        }


def _comparable(value: Any, without: tuple[str, ...]) -> Any:
    """Neutron's lists have no order."""
    if isinstance(value, dict):
        return {k: _comparable(v, without) for k, v in sorted(value.items()) if k not in without}
    if isinstance(value, list):
        return sorted((_comparable(item, without) for item in value), key=json.dumps)
    return value
