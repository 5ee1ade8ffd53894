"""What the released cloud holds, and the changes by which each step of its upgrade is tried."""

import contextlib
import itertools
import secrets
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import netaddr

from networking_fastsg.sandbox import VM, Cloud, Compute, Resource, wait_until
from networking_fastsg.sandbox.computes.probes import Path
from tests.fixtures import dhcp
from tests.fixtures.rest import Caller
from tests.system.behaviour.harness import frames
from tests.system.end_to_end.observing import has_group, wait_shut
from tests.system.upgrade.multicast import Multicast
from tests.system.upgrade.stored import Stored
from tests.system.upgrade.versions import Version
from tools.soak.scene import pin_neighbours

# Longer than Neutron's agent waits for a call that a restarting server has lost.
PATIENCE = 150
_IPV6_ETHERTYPE = 0x86DD

# UDP ports, by who is admitted to them.
MEMBERS, OFFICE, FRIENDS, NOBODY, SCOPED, DENIED, MULTICAST = range(7000, 7007)
# The release's agents read all of these, though only the first is spelled as netaddr would.
_PAIRS = [
    {"ip_address": "198.51.100.9/30"},
    {"ip_address": "2001:0DB8:1:0::9", "mac_address": "FA-16-3E-01-02-03"},
    {"ip_address": "198.51.100.99", "mac_address": "fa:16:3e:1:2:3"},
]


def wait_open(*paths: Path) -> None:
    for path in paths:
        assert path.passes(PATIENCE), f"{path} is shut"


def wait_all_shut(*paths: Path) -> None:
    """Side by side, since each takes a second of silence."""
    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(wait_shut, paths))


class Scene:
    """A server on each compute, in one tenant group, and a visitor that is not in it.

    An allow and a deny reach every port by scope, but for those of one exempt project. Each
    project has a port without port security, and one port is in quarantine and keeps renewing its
    lease. The network is a VLAN: the userspace datapath may drop a tunnelled packet whenever a
    device comes or goes.
    """

    def __init__(self, cloud: Cloud, released: Version) -> None:
        self.cloud = cloud
        self.admin = Caller(cloud.api.port, cloud.api.secret)
        self.tenant = tenant = self.admin.as_project("tenant")
        self._free_ports = itertools.count(8000)
        self.network = self.admin.create_network(
            "10.0.0.0/24", "fd00::/64", type="vlan", shared=True, project_id=tenant.project
        )
        self.app, self.friends, self.outside = map(tenant.create_group, ("app", "friends", "out"))
        self.office = tenant.create("address_group", addresses=["192.0.2.0/25", "2001:db8::/64"])
        for protocol in ("udp", "tcp"):
            tenant.create_rule(self.app, protocol, MEMBERS, remote_group_id=self.app["id"])
        tenant.create_rule(self.app, "udp", FRIENDS, remote_group_id=self.friends["id"])
        tenant.create_rule(self.app, "udp", OFFICE, remote_address_group_id=self.office["id"])
        for port in (DENIED, MULTICAST):
            tenant.create_rule(self.app, "udp", port)
        tenant.create_port(self.network, [self.friends], allowed_address_pairs=_PAIRS)
        stateless = tenant.create_group("stateless", stateful=False)
        tenant.create_rule(stateless, "udp", MEMBERS, remote_group_id=self.app["id"])
        self.baseline = self.admin.create_provider_group(provider_scope="cloud")
        self.admin.create_rule(self.baseline, "udp", SCOPED)

        home, away = cloud.computes
        other, unsecured = self.admin.as_project("exempt"), {"port_security_enabled": False}
        as_server = dhcp.as_server(cloud, self.network, home)
        first, exempt, ranked, quarantined, dhcp_server = at_home = home.plug_many(
            [
                tenant.create_port(self.network, [self.app]),
                other.create_port(self.network, []),
                tenant.create_port(self.network, [], **unsecured),
                tenant.create_port(self.network, [self.app]),
                self.admin.create_port(self.network, [], **unsecured, **as_server),
            ],
            wait=False,
        )
        second, visitor, plain, untracked = elsewhere = away.plug_many(
            [
                tenant.create_port(self.network, [self.app]),
                tenant.create_port(self.network, [self.outside]),
                self.admin.create_port(self.network, [], project_id=other.project, **unsecured),
                tenant.create_port(self.network, [stateless]),
            ]
        )
        home.wait_active(at_home)
        self.servers, self.visitor = [first, second], visitor
        tenant.change_addresses("add", self.office, f"{first.address()}/32")
        for one, another in itertools.combinations([*at_home, *elsewhere], 2):
            pin_neighbours(one, another)

        self._quarantined, self._listeners = quarantined, {"server": dhcp_server, "vm": ranked}
        self.held = second.to(first, "tcp", MEMBERS)
        self.allowed = [
            second.to(first, "udp", MEMBERS),
            first.to(second, "udp", OFFICE),
            visitor.to(first, "udp", SCOPED),
            visitor.to(ranked, "udp", NOBODY),
            first.to(plain, "udp", DENIED),
            first.to(untracked, "udp", MEMBERS),
            quarantined.to(dhcp_server, "udp", 67, source_port=68),
        ]
        # One receiver is on the sender's host, and one is not.
        self.multicast = [
            Multicast(visitor, server, f"239.0.0.{number}", MULTICAST)
            for number, server in enumerate(self.servers, start=1)
        ]
        self.forbidden = [
            visitor.to(first, "udp", MEMBERS),
            first.to(second, "udp", NOBODY),
            visitor.to(exempt, "udp", SCOPED),
            first.to(second, "udp", DENIED),
            visitor.to(ranked, "udp", DENIED),
            second.to(quarantined, "udp", MEMBERS),
            quarantined.to(plain, "udp", NOBODY),
        ]
        self._shut_the_forbidden_paths(released, quarantined)
        self.stored = Stored(self.admin, tenant)

    def _shut_the_forbidden_paths(self, released: Version, quarantined: VM) -> None:
        """They are open first, so that their silence can only be the firewall's doing."""
        admin, rule = self.admin, self.tenant.create_rule(self.app, "udp")
        wait_open(self.held, *self.allowed, *self.forbidden)
        self.tenant.delete("security_group_rule", rule["id"])
        exempting = {"provider_exempt_projects": ["exempt", "absent"]}
        admin.update("security_group", self.baseline["id"], **exempting)
        self.deny = admin.create_provider_group(
            provider_action="deny", provider_priority=10, provider_scope="cloud", **exempting
        )
        admin.create_rule(self.deny, "udp", DENIED)
        released.openstack(admin, f"port quarantine {quarantined.id}")
        [quarantine] = admin.find("security_group", name="quarantine")
        changed = {"name": "renamed", "provider_priority": 1}
        self.quarantine = admin.update("security_group", quarantine["id"], **changed)
        self.wait_applied(self.app, self.baseline, self.deny, quarantine)
        wait_all_shut(*self.forbidden)

    def hearing_the_quarantined(self) -> set[str]:
        """Who gets its multicast DHCP request: the "server", another "vm", or both."""
        sender, tag, heard = self._quarantined, secrets.token_bytes(frames.TAG_LENGTH), []
        request = frames.Packet(
            frames.UDP,
            547,
            source_port=546,
            source=str(netaddr.EUI(sender.mac).ipv6_link_local()),
            destination="ff02::1:2",
            source_mac=sender.mac,
            destination_mac="33:33:00:01:00:02",
        )
        with contextlib.ExitStack() as stack:

            def tap(vm: VM) -> socket.socket:
                sock = stack.enter_context(vm.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW))
                sock.bind(("eth0", _IPV6_ETHERTYPE))
                sock.setblocking(False)
                return sock

            sending, taps = tap(sender), {name: tap(vm) for name, vm in self._listeners.items()}

            def has_server_heard_twice() -> bool:
                """By then all the copies of the first request have arrived."""
                sending.send(*request.frames(tag, 546))
                for name, sock in taps.items():
                    with contextlib.suppress(BlockingIOError):
                        if tag in sock.recv(2048):
                            heard.append(name)
                return heard.count("server") > 1

            wait_until(has_server_heard_twice, "the DHCP server to hear", PATIENCE, 0.1)
        return set(heard)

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
        wait_all_shut(*paths)
        self.wait_applied(self.app, self.baseline, self.deny)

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
