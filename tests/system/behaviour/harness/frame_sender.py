"""Sends real frames into VM ports, and sees which come out of the receiver's.

A drop is not told by a timeout. An ARP request, which needs no rule, follows
the probes on the same path: once it is through, so is every probe that will ever be. On the
kernel datapath it could pass probes that wait for ovs-vswitchd, so those are waited for first.
No ARP crosses a quarantined or closed port, so use `copies` there, with other ports as fences.
"""

import collections
import contextlib
import dataclasses
import itertools
import secrets
import selectors
import socket
import time
from typing import NamedTuple

from networking_fastsg.sandbox import Datapath, WaitTimeout, wait_until
from tests.system.behaviour.harness.frames import ARP, ECHO, TAG_LENGTH, TCP, UDP, Packet

_ALL_ETHERTYPES = 3
_NO_TAG = bytes(TAG_LENGTH)
# Few enough for the switch's socket buffers.
_BURST = 48
# The userspace datapath holds back what does not fit into its batch of 32 fragments.
_FRAGMENTED_BURST = 6


class Station:
    """A plugged port whose guest is a packet socket: it sends anything and answers nothing."""

    def __init__(self, compute, vm):
        self.compute, self.vm, self.port, self.id = compute, vm, vm.port, vm.id
        self.zone = compute.vlan_tag(vm)
        compute.namespace.ip(f"link set dev {vm.device('nic')} arp off up")
        self.socket = compute.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.bind((vm.device("nic"), _ALL_ETHERTYPES))
        self.socket.setblocking(False)

    def __repr__(self):
        return f"{self.id[:8]}@{self.compute.host}"

    def addresses(self, version=4):
        addresses = (fixed["ip_address"] for fixed in self.port["fixed_ips"])
        return [address for address in addresses if (":" in address) == (version == 6)]

    def to(self, peer, protocol=TCP, port=80, version=4, **fields):
        """A probe between the two ports' own addresses, unless `fields` name others."""
        if ":" in fields.get("source", "") + fields.get("destination", ""):
            version = 6
        own = {
            "source": self.addresses(version)[0],
            "destination": peer.addresses(version)[0],
            "source_mac": self.port["mac_address"],
            "destination_mac": peer.port["mac_address"],
        }
        return Probe(self, peer, Packet(protocol, port, **(own | fields)))


class Probe(NamedTuple):
    sender: Station
    receiver: Station
    packet: Packet

    def reply(self):
        return Probe(self.receiver, self.sender, self.packet.reply())

    def but(self, **fields):
        return self._replace(packet=dataclasses.replace(self.packet, **fields))


class Wire:
    def __init__(self):
        self.stations = []
        # Of the last probes, those of which any fragment arrived.
        self.glimpsed = set()
        self._selector = selectors.EpollSelector()
        self._magic = secrets.token_bytes(TAG_LENGTH - 4)
        self._sent = []
        self._arrived = set()
        # By serial: how many of a probe's frames have yet to arrive.
        self._missing = {}
        self._glimpsed = set()
        # The frames that each station has received of each serial.
        self._received = collections.Counter()

    def add(self, station):
        self.stations.append(station)
        self._selector.register(station.socket, selectors.EVENT_READ, station)

    def remove(self, station):
        self.stations.remove(station)
        self._selector.unregister(station.socket)
        station.socket.close()

    def passing(self, probes, forget=True):
        """Those that reach their receiver, each as the first packet of a new connection.

        Without `forget` conntrack keeps what it has, and they are whatever it takes them for.
        """
        serials = {}
        self._fence(_paths(probes))
        for batch in _without_shared_connections(probes) if forget else [list(probes)]:
            if forget:
                self._forget_connections(batch)
            for burst in _bursts(batch):
                serials |= {self._send(probe): probe for probe in burst}
                self._wait_for_all(_paths(burst))
        self.glimpsed = {probe for serial, probe in serials.items() if serial in self._glimpsed}
        return {probe for serial, probe in serials.items() if serial in self._arrived}

    def copies(self, probes, fences, forget=True):
        """How often each probe arrives at each station, addressed or not: {(probe, station): n}.

        `fences` are pairs of stations that pass ARP, and together cross every host concerned.
        """
        serials = {}
        self._fence(fences)
        for batch in _without_shared_connections(probes) if forget else [list(probes)]:
            if forget:
                self._forget_connections(batch)
            for burst in _bursts(batch):
                serials |= {self._send(probe): probe for probe in burst}
                self._wait_for_all(fences)
        self._receive()
        return {
            (serials[serial], station): frames / len(serials[serial].packet.frames(_NO_TAG, 1))
            for (serial, station), frames in self._received.items()
            if serial in serials
        }

    def _wait_for_all(self, paths):
        # The switch may reorder what it reads at once, so one fence could overtake.
        self._fence(paths)
        senders, receivers = zip(*paths, strict=True)
        if senders[0].compute.switch.datapath == Datapath.KERNEL:
            _wait_for_upcalls(senders)
            self._fence(paths)
            _wait_for_upcalls(receivers)
        self._fence(paths)

    def _forget_connections(self, probes):
        stations = {station for probe in probes for station in (probe.sender, probe.receiver)}
        for compute, zone in {(station.compute, station.zone) for station in stations}:
            compute.switch.appctl("dpctl/flush-conntrack", f"zone={zone}")

    def _send(self, probe):
        serial = len(self._sent)
        self._sent.append(probe)
        tag = self._magic + serial.to_bytes(4)
        frames = probe.packet.frames(tag, 20000 + serial % 40000)
        self._missing[serial] = len(frames)
        for frame in frames:
            probe.sender.socket.send(frame)
        return serial

    def _fence(self, paths, timeout=90):
        paths = set(paths)
        deadline = time.monotonic() + timeout
        serials = {}
        while paths:
            if time.monotonic() > deadline:
                raise WaitTimeout(f"no ARP request gets through {paths}")
            for sender, receiver in itertools.islice(paths, _BURST):
                serials[self._send(sender.to(receiver, ARP))] = sender, receiver
            again = time.monotonic() + 0.3
            while paths and time.monotonic() < again:
                self._receive()
                paths -= {path for serial, path in serials.items() if serial in self._arrived}

    def _receive(self):
        for key, _ in self._selector.select(0.05):
            with contextlib.suppress(BlockingIOError):
                for _ in range(10_000):
                    self._note(key.data, key.fileobj.recv(2048))

    def _note(self, station, frame):
        _, tagged, rest = frame.partition(self._magic)
        if tagged:
            serial = int.from_bytes(rest[:4])
            probe = self._sent[serial]
            networks = {end.port["network_id"] for end in (station, probe.sender)}
            assert len(networks) == 1, f"{probe} reached {station}, on another network"
            self._received[serial, station] += 1
            if station is probe.receiver:
                self._glimpsed.add(serial)
                self._missing[serial] -= 1
                if not self._missing[serial]:
                    self._arrived.add(serial)


def _paths(probes):
    return {(probe.sender, probe.receiver) for probe in probes}


def _bursts(probes):
    for fragmented, most in ((False, _BURST), (True, _FRAGMENTED_BURST)):
        alike = [probe for probe in probes if bool(probe.packet.size) is fragmented]
        yield from (alike[start : start + most] for start in range(0, len(alike), most))


def _wait_for_upcalls(stations):
    """Until every packet that missed the kernel's cache has been dealt with."""
    for switch in {station.compute.switch for station in stations}:
        # A thread that has a packet to handle runs, or waits for a lock: it is not in poll.
        threads = f"read pid <{switch.folder}/ovs-vswitchd.pid; cd /proc/$pid/task"
        script = f"{threads}; grep -H '' */comm */wchan"

        def are_idle(switch=switch, script=script):
            seen = dict(
                line.split(":", 1) for line in switch.machine.run("sh", "-c", script).split()
            )
            handlers = [path for path, name in seen.items() if name.startswith("handler")]
            assert handlers
            return all("poll" in seen[path.replace("comm", "wchan")] for path in handlers)

        wait_until(are_idle, f"the switch of {switch.host} to handle its upcalls", 120)


def _without_shared_connections(probes):
    """Splits probes into batches, so that conntrack takes none for the reply to another."""
    batches, seen = collections.defaultdict(list), collections.Counter()
    for probe in sorted(probes, key=lambda probe: (probe.sender.id, probe.receiver.id)):
        packet, batch = probe.packet, 0
        has_own_key = packet.protocol in (TCP, UDP) or packet.protocol == ECHO[packet.version][0]
        if packet.source_port or not has_own_key:
            connection = packet.protocol, frozenset({packet.source, packet.destination})
            batch = seen[connection]
            seen[connection] += 1
        batches[batch].append(probe)
    return batches.values()
