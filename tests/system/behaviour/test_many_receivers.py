"""A thousand ports of one network, on a switch of the test's own whose ports only count frames.

The core writes the flows, without Neutron, which would take minutes to plug and unplug them.
"""

import os
import random
import re
import socket
import struct
import subprocess

import pytest
from os_ken.ofproto import ofproto_v1_3 as ofp

from networking_fastsg.agent.switch import openflow_messages
from networking_fastsg.model import limits, previous_release, scopes
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import provider_entry, rule_entry
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.machine.processes import run
from tests.pipeline.simulation.host import UPLINK, Rig, make_port, some_id
from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import ARP, BROADCAST, ICMPV6, TAG_LENGTH, UDP, Packet

pytestmark = pytest.mark.long

MDNS, DENIES = some_id("mdns"), [some_id(f"deny {n}") for n in range(10)]


class CountingSwitch:
    def __init__(self, folder):
        self._folder = folder
        self._env = os.environ | {f"OVS_{it}DIR": str(folder) for it in ("RUN", "DB", "LOG")}
        self.daemons = []

    def start(self, ofports):
        database, address = self._folder / "conf.db", self._folder / "db.sock"
        self._run("ovsdb-tool", "create", database)
        self._spawn("ovsdb-server", database, f"--remote=punix:{address}")
        wait_until(address.exists, "the database")
        self._spawn("ovs-vswitchd", "--enable-dummy=override", "--disable-system", "--pidfile")
        ports = "".join(
            f" -- add-port br0 p{it} -- set Interface p{it} type=dummy ofport_request={it}"
            for it in ofports
        )
        self._run("ovs-vsctl", *f"add-br br0 -- set Bridge br0 fail_mode=secure{ports}".split())
        self._run("ovs-ofctl", "add-flow", "br0", "table=0,priority=0,actions=resubmit(,60)")

    def write(self, flows):
        header = struct.Struct("!BBHI")
        messages = [header.pack(ofp.OFP_VERSION, ofp.OFPT_HELLO, header.size, 0)]
        messages.append(openflow_messages.bundle_control(1, ofp.ONF_BCT_OPEN_REQUEST))
        messages += [
            openflow_messages.bundled_add(1, group_lookup.COOKIE, *flow) for flow in flows.items()
        ]
        messages += [
            openflow_messages.bundle_control(1, ofp.ONF_BCT_COMMIT_REQUEST),
            openflow_messages.barrier(2),
        ]
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as stream:
            sock.settimeout(300)
            sock.connect(str(self._folder / "br0.mgmt"))
            sock.sendall(b"".join(messages))
            while (fields := header.unpack(stream.read(header.size)))[1] != ofp.OFPT_BARRIER_REPLY:
                assert fields[1] != ofp.OFPT_ERROR
                stream.read(fields[2] - header.size)

    def send(self, ofport, packet):
        sent = [frame.hex() for frame in packet.frames(bytes(TAG_LENGTH), 5353)]
        self._run("ovs-appctl", "netdev-dummy/receive", f"p{ofport}", *sent)
        return len(sent)

    def frames_out(self):
        text = self._run("ovs-ofctl", "--no-names", "dump-ports", "br0")
        return {int(at): int(n) for at, n in re.findall(r"port +(\d+):.*\n +tx pkts=(\d+)", text)}

    def _run(self, *command):
        return run(*command, env=self._env, timeout=300)

    def _spawn(self, *command):
        # In a network namespace of its own, which has no devices.
        self.daemons.append(
            subprocess.Popen(["unshare", "--net", *command, "-voff"], env=self._env)
        )


@pytest.fixture
def switch(tmp_path):
    made = CountingSwitch(tmp_path)
    yield made
    for daemon in made.daemons:
        daemon.kill()
        daemon.wait()


def test_each_of_a_thousand_ports_gets_one_copy_by_its_own_verdict(switch):
    """Their ofports are as scattered as on an old host, and ten denies apply to each."""
    ofports = random.Random(1).sample(range(1, 32_000), limits.MAX_PORTS_PER_HOST)
    admitting, rig = set(ofports[10:]), Rig()
    sets = {SetKind.RULES.of(MDNS): [rule_entry("mdns", "ingress", "IPv4", UDP, 5353, 5354)]}
    sets[previous_release.RANKS] = []
    for number, group in enumerate(DENIES):
        denied = rule_entry(group, "ingress", "IPv4", UDP, 5354 + number, 5354 + number)
        sets[SetKind.RULES.of(group)] = [provider_entry(group), denied]
        sets[previous_release.RANKS] += [
            scopes.rank_entry(group, Rank(Action.DENY, number)),
            scopes.cloud_entry(group),
        ]
    rig.publish(sets)
    rig.wire(*(make_port(it, it, [MDNS] * (it in admitting)) for it in ofports))
    rig.run()
    switch.start([*ofports, UPLINK])
    switch.write(rig.switch)

    expected = dict.fromkeys([*ofports, UPLINK], 0)

    def deliver(receivers, protocol, port, destination, mac, **fields):
        source = "fe80::1" if ":" in destination else "10.0.0.1"
        packet = Packet(
            protocol, port, source, destination, "02:00:00:00:00:01", mac, vlan=1, **fields
        )
        count = switch.send(UPLINK, packet)
        expected.update({ofport: expected[ofport] + count for ofport in receivers})
        wait_until(lambda: switch.frames_out() == expected, f"one copy each of {packet}", 60)

    to_group = "224.0.0.251", "01:00:5e:00:00:fb"
    deliver([], UDP, 5354, *to_group)
    deliver(admitting, UDP, 5353, *to_group)
    deliver(admitting, UDP, 5353, *to_group, size=3000)
    deliver(ofports, UDP, 68, "255.255.255.255", BROADCAST, source_port=67)
    deliver(ofports, ICMPV6, frames.NEIGHBOUR_SOLICITATION, "ff02::1", "33:33:00:00:00:01")
    deliver(ofports, ARP, 0, "10.0.0.2", BROADCAST)
