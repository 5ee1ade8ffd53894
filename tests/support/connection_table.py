"""A small connection table on a compute, and the traffic that fills it."""

import contextlib
import json

import pytest

from networking_fastsg.pipeline.connection_limits import parse_zones
from networking_fastsg.sandbox import Datapath, wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.behaviour.frames import TAG_LENGTH, UDP
from tests.behaviour.lab import any_traffic, rule

PATIENCE = 120
_MAX = "net.netfilter.nf_conntrack_max"
# Few enough for the switch's buffers.
_BURSTS = {Datapath.USERSPACE: 100, Datapath.KERNEL: 500}


def is_kernel(compute):
    return compute.switch.datapath == Datapath.KERNEL


@contextlib.contextmanager
def table_of_size(compute, size):
    """It is empty at the start and at the end."""
    switch = compute.switch
    if is_kernel(compute) and not switch.emulator:
        pytest.skip("the connection table is this machine's own")

    def resize(to):
        if is_kernel(compute):
            switch.machine.run("sysctl", "-w", f"{_MAX}={to}")
        else:
            switch.appctl("dpctl/ct-set-maxconns", to)
        switch.appctl("dpctl/flush-conntrack")

    if is_kernel(compute):
        usual = int(switch.machine.run("sysctl", "-n", _MAX))
    else:
        usual = int(switch.appctl("dpctl/ct-get-maxconns"))
    resize(size)
    try:
        yield
    finally:
        resize(usual)
    # Until then the limits are those of the small table.
    wait_until(
        lambda: (status(compute)["connections"] or {}).get("table_size") == usual,
        "the agent to see the table's usual size",
        PATIENCE,
        interval=0.5,
    )


def entries(compute):
    if is_kernel(compute):
        return int(compute.switch.machine.run("conntrack", "-C"))
    return int(compute.switch.appctl("dpctl/ct-get-nconns"))


def zones(compute):
    return parse_zones(compute.switch.appctl("dpctl/ct-get-limits"))


def status(compute):
    return json.loads(fastsg_ctl(compute, "status", "--json").stdout)


class Pair:
    """Two ports of a project on the home host. Only conntrack lets the server's replies through."""

    def __init__(self, lab, network):
        group = lab.group(rule("udp", 80), *any_traffic(egress=True))
        self.client, self.server = lab.plug(*[lab.port(network, lab.home, group)] * 2)
        self.zone = self.client.zone
        self._wire = lab.wire
        self._last_port = 60_000
        self._frames = []
        lab.expect([self._request(self._last_port)])
        wait_until(lambda: self.zone in zones(lab.home), "the zone to have a limit", PATIENCE)

    def _request(self, source_port):
        return self.client.to(self.server, UDP, 80, source_port=source_port)

    def flood(self, flows):
        """The same flows each time, so that none expires while a test repeats it."""
        self._frames += [
            self._request(1024 + number).packet.frames(bytes(TAG_LENGTH), 0)[0]
            for number in range(len(self._frames), flows)
        ]
        burst = _BURSTS[self.client.compute.switch.datapath]
        for start in range(0, flows, burst):
            for frame in self._frames[start : min(flows, start + burst)]:
                self.client.socket.send(frame)
            self._wire.passing([self._request(1024)], forget=False)

    def opened_of_ten(self):
        """New connections whose request and reply both arrive."""
        requests = [self._request(self._last_port + number) for number in range(1, 11)]
        self._last_port += 10
        arrived = self._wire.passing(requests, forget=False)
        return len(self._wire.passing([it.reply() for it in arrived], forget=False))
