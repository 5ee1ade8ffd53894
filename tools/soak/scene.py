"""A busy host, and the traffic by which a fault is judged."""

import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.computes.probes import Path, Probe, Traffic
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import SandboxError
from tools.soak.comparison import wait_right

IDLE_PORTS = 40
ALLOWED_PORT, FORBIDDEN_PORT = 7000, 7001
# An answer may take this many seconds. A busy machine answers late, which is not loss.
_PATIENCE = 10
# On an overloaded machine, the answer that shows a leak may be later still. `Traffic` ends within
# 30 s.
_OVERLOADED_PATIENCE = 20


def describe_loss(lost: Sequence[Probe]) -> str:
    """Gives the times by the clock of the logs."""
    if not (sent := sorted(probe.sent for probe in lost)):
        return "no allowed packet was lost"
    offset = time.time() - time.monotonic()
    first, last = (datetime.fromtimestamp(when + offset).time() for when in (sent[0], sent[-1]))
    return f"{len(sent)} allowed packets were lost, from {first} to {last}"


@dataclasses.dataclass(frozen=True)
class Watch:
    """Three streams, all of UDP, since TCP would hide a loss by sending again."""

    established: Traffic
    new: Traffic
    forbidden: Traffic

    @property
    def sent(self) -> int:
        return len(self.established.probes) + len(self.new.probes)

    @property
    def lost(self) -> int:
        return len(self.established.lost) + len(self.new.lost)

    def describe_loss(self) -> str:
        return describe_loss(self.established.lost + self.new.lost)

    @property
    def leaked(self) -> int:
        return len(self.forbidden.passed)


def intruding(forbidden: Path, pace: float) -> Traffic:
    return forbidden.traffic(0.02 * pace, patience=_OVERLOADED_PATIENCE if pace > 1 else None)


@contextlib.contextmanager
def watching(allowed: Path, forbidden: Path, pace: float = 1) -> Iterator[Watch]:
    """Sends allowed and forbidden packets during the block.

    Every 10 ms, one goes on an established connection and one on a new one. A forbidden one goes
    every 20 ms. On an overloaded machine they are `pace` times further apart.
    """
    patience = _OVERLOADED_PATIENCE if pace > 1 else _PATIENCE
    with (
        allowed.traffic(0.01 * pace, established=True, patience=patience) as established,
        allowed.traffic(0.01 * pace, patience=patience) as new,
        intruding(forbidden, pace) as intruder,
    ):
        yield Watch(established, new, intruder)


def pin_neighbours(one: VM, other: VM) -> None:
    """The guests' own neighbour probes are not what is being judged."""
    for vm, peer in ((one, other), (other, one)):
        vm.namespace.ip(f"neighbour replace {peer.address()} lladdr {peer.mac} dev eth0")


class Scene:
    """A server and 40 more ports on the first compute, and a client on the second. All are in
    one group, which admits its members to one UDP port.

    Their network is a VLAN: the userspace datapath may drop a tunnelled packet whenever a device
    comes or goes. One more pair is on VXLAN.
    """

    def __init__(self, cloud: Cloud, slowdown: float = 1) -> None:
        self.cloud = cloud
        # Waits are `slowdown` times longer. Rounds are `pace` times longer, with as many probes:
        # the whole factor would leave a run only a few rounds.
        self.slowdown = slowdown
        self.pace = math.sqrt(slowdown)
        self.home, self.away = cloud.computes
        api = cloud.api
        self.network = api.create_network("10.0.0.0/22", type="vlan")
        self.group = api.create_group("watched")
        api.create_rule(self.group, "udp", ALLOWED_PORT, remote_group_id=self.group["id"])
        idle = cloud.bulk.ports(self.network, [self.group], IDLE_PORTS, self.home.host)
        self.server = self.home.plug(api.create_port(self.network, [self.group]))
        self.client = self.away.plug(api.create_port(self.network, [self.group]))
        overlay = api.create_network("10.0.4.0/24")
        near, far = (host.plug(api.create_port(overlay, [self.group])) for host in cloud.computes)
        self.tunnelled = far.to(near, "udp", ALLOWED_PORT)
        self.idle = self.home.plug_many(idle[:2])
        self.home.plug_hollow(idle[2:])
        self.allowed = self.client.to(self.server, "udp", ALLOWED_PORT)
        self.forbidden = self.client.to(self.server, "udp", FORBIDDEN_PORT)

        rule = api.create_rule(self.group, "udp", FORBIDDEN_PORT)
        if not self.forbidden.passes(timeout=60):
            raise SandboxError(f"a rule does not open {self.forbidden}")
        api.delete("security_group_rule", rule["id"])
        wait_right(cloud)
        self.home.wait_quiet()
        pin_neighbours(self.client, self.server)
        pin_neighbours(far, near)

    def unread_frames(self) -> collections.Counter[tuple[str, str]]:
        """These were lost before any flow saw them. They are counted by host and device."""
        return collections.Counter(
            {
                (compute.host, device): count
                for compute in self.cloud.computes
                for device, count in compute.switch.unread_frames().items()
            }
        )

    def watched(self) -> contextlib.AbstractContextManager[Watch]:
        return watching(self.allowed, self.forbidden, self.pace)
