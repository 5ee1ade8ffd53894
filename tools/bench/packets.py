"""One-way UDP probes from the physical network to a VM's device, timed by the kernel.

Frames are made here, so that any address can send and no second agent shares the cores. Each has
a new source port and gets no answer, so each is the first packet of a connection.
"""

import contextlib
import itertools
import select
import socket
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine.fabric import PHYSNET
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench.plan import PATIENCE

_IP, _ARP = 0x0800, 0x0806
_SO_TIMESTAMPNS = 35
_SENDER_MAC = bytes.fromhex("020000000099")
_GROUP_MAC, _GROUP = bytes.fromhex("01005e000001"), socket.inet_aton("239.0.0.1")
_PAYLOAD = struct.Struct("!8sQ2x")
_MAGIC = b"fastsg-b"
_PAYLOAD_OFFSET = 14 + 20 + 8
_serials = itertools.count(1)

# Of the probes, every so many is followed by one that must pass.
_CONTROL_EVERY = 10
_CONTROLS_OF_SILENCE = 5


class Knock(NamedTuple):
    source: str
    port: int = 8080


def to_monotonic(wall_time: float) -> float:
    return wall_time - time.time() + time.monotonic()


def _with_checksum(header: bytes) -> bytes:
    checksum = -sum(struct.unpack("!10H", header)) % 0xFFFF
    return header[:10] + checksum.to_bytes(2) + header[12:]


class Line:
    """The way to one VM that has not booted, so its device is still in the host's namespace."""

    def __init__(self, sender: socket.socket, receiver: socket.socket, vm: VM) -> None:
        self._sender = sender
        self._receiver = receiver
        self._mac = bytes.fromhex(vm.mac.replace(":", ""))
        self._address = socket.inet_aton(vm.address())

    def announce(self) -> None:
        """Sends a gratuitous ARP, without which a learning switch would flood every probe."""
        arp = struct.pack("!HHHBBH", _ARP, 1, _IP, 6, 4, 1)
        addresses = self._mac + self._address + bytes(6) + self._address
        self._receiver.send(b"\xff" * 6 + self._mac + arp + addresses)

    def send(self, knock: Knock) -> int:
        serial = next(_serials)
        return self._send(serial, knock, 1024 + serial % 64_000, self._mac, self._address)

    def send_multicast(self, knock: Knock) -> int:
        """Sends to every port of the network. These frames are all of one connection."""
        return self._send(next(_serials), knock, knock.port, _GROUP_MAC, _GROUP)

    def _send(self, serial: int, knock: Knock, source_port: int, mac: bytes, address: bytes) -> int:
        length = 8 + _PAYLOAD.size
        udp = struct.pack("!4H", source_port, knock.port, length, 0)
        header = struct.pack("!BxH4xBB2x", 0x45, 20 + length, 64, socket.IPPROTO_UDP)
        ip = _with_checksum(header + socket.inet_aton(knock.source) + address)
        ethernet = mac + _SENDER_MAC + _IP.to_bytes(2)
        self._sender.send(ethernet + ip + udp + _PAYLOAD.pack(_MAGIC, serial))
        return serial

    def arrivals(self) -> dict[int, float]:
        """Returns when each probe came, of those not asked about yet."""
        found = {}
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, ancillary, _, _ = self._receiver.recvmsg(128, 64)
                if frame.startswith(_MAGIC, _PAYLOAD_OFFSET):
                    seconds, nanoseconds = struct.unpack("ll", ancillary[0][2])
                    serial = _PAYLOAD.unpack_from(frame, _PAYLOAD_OFFSET)[1]
                    found[serial] = to_monotonic(seconds + nanoseconds / 1e9)
        return found

    def wait_filtering(self, allowed: Knock, forbidden: Knock, timeout: float = 120) -> float:
        """Returns when a probe first came although the forbidden one just ahead of it did not."""
        return wait_all_filtering([self], allowed, forbidden, timeout)

    def fileno(self) -> int:
        return self._receiver.fileno()


def wait_all_filtering(
    lines: Sequence[Line], allowed: Knock, forbidden: Knock, timeout: float
) -> float:
    """Returns when the last line was found filtering.

    Probes for a port that is not wired are flooded to all others, so it probes one line at first,
    and twice as many after each round that brought news.
    """
    pairs: dict[Line, list[tuple[int, int]]] = {line: [] for line in lines}
    arrived: dict[int, float] = {}
    width, last = 1, 0.0

    def all_filter() -> bool:
        nonlocal width, last
        probed, waiting = list(pairs)[:width], len(pairs)
        for line in probed:
            pairs[line].append((line.send(forbidden), line.send(allowed)))
        answered = select.select(probed, [], [], 0.02)[0]
        for line in answered:
            arrived.update(line.arrivals())
            times = [arrived[a] for f, a in pairs[line] if a in arrived and f not in arrived]
            if times:
                last = max(last, times[0])
                del pairs[line]
        if len(pairs) < waiting:
            width = min(2 * width, len(lines))
        else:
            width = max(1, width // 2)
            time.sleep(0.02 if answered else 0)  # An open port answers at once.
        return not pairs

    wait_until(all_filter, f"{allowed} to pass and {forbidden} not to", timeout, 0)
    return last


@dataclass(frozen=True)
class Wire:
    """The link between the controller's namespace and the first host."""

    outside: Namespace
    host: Namespace

    @contextlib.contextmanager
    def lines(self, vms: Sequence[VM]) -> Iterator[list[Line]]:
        self.host.ip(*(f"link set dev {vm.device('nic')} up" for vm in vms))
        with contextlib.ExitStack() as stack:
            sender = stack.enter_context(self.outside.socket(socket.AF_PACKET, socket.SOCK_RAW))
            sender.bind((f"{PHYSNET}1", 0))
            lines = []
            for vm in vms:
                receiver = stack.enter_context(self.host.socket(socket.AF_PACKET, socket.SOCK_RAW))
                receiver.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
                receiver.setblocking(False)
                receiver.bind((vm.device("nic"), _IP))
                lines.append(Line(sender, receiver, vm))
            yield lines


class Edge(NamedTuple):
    """The arrival of the first or last probe to pass, and how far off its dropped neighbour was."""

    when: float
    resolution: float


class Stream:
    """A thread that repeats a probe. The control probes tell a drop from a stalled switch."""

    def __init__(self, line: Line, knock: Knock, control: Knock, interval: float) -> None:
        self._line = line
        self._knock = knock
        self._control = control
        self._interval = interval
        self._sent: list[tuple[int, float]] = []
        self._positions: dict[int, int] = {}
        self._controls: set[int] = set()
        self._passed: list[tuple[int, float]] = []
        # This counts the control probes that have come since the probe itself last did.
        self._silence = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="probes", daemon=True)

    def __enter__(self) -> Self:
        self._line.announce()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(10)

    def confirm(self, passing: bool) -> None:
        """Shows the state before a change, so that an edge can only be the change's."""
        wait_until(lambda: self._passed or self._silence, "a first probe", 20, 0.005)
        if bool(self._passed) != passing:
            raise SandboxError(
                f"{self._knock} {'fails' if passing else 'passes'} before the change"
            )

    def edge(self, opens: bool, timeout: float = PATIENCE) -> Edge:
        if opens:
            wait_until(lambda: self._passed, f"{self._knock} to pass", timeout, 0.02)
            position, when = self._passed[0]
            neighbour = position - 1
        else:
            silent = _CONTROLS_OF_SILENCE
            wait_until(lambda: self._silence >= silent, f"{self._knock} to stop", timeout, 0.02)
            position, when = self._passed[-1]
            neighbour = position + 1
        return Edge(when, abs(self._sent[position][1] - self._sent[neighbour][1]))

    def _run(self) -> None:
        due = time.monotonic()
        while not self._stopping.is_set():
            serial = self._line.send(self._knock)
            self._positions[serial] = len(self._sent)
            self._sent.append((serial, time.monotonic()))
            if len(self._sent) % _CONTROL_EVERY == 1:
                self._controls.add(self._line.send(self._control))
            due = max(due + self._interval, time.monotonic())
            time.sleep(max(0, due - time.monotonic()))
            for serial, when in self._line.arrivals().items():
                if serial in self._positions:
                    self._passed.append((self._positions[serial], when))
                    self._silence = 0
                elif serial in self._controls:
                    self._silence += 1
