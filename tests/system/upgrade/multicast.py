"""A one-way stream to a multicast group. An answer would need a rule of its own."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from networking_fastsg.sandbox import VM
from networking_fastsg.sandbox.computes.probes import Probe


@dataclass
class Arrivals:
    """A probe counts as answered when it has reached the receiver."""

    probes: list[Probe] = field(default_factory=list)


@dataclass(frozen=True)
class Multicast:
    sender: VM
    receiver: VM
    group: str
    port: int

    def __str__(self) -> str:
        return f"multicast from {self.sender} to {self.group} port {self.port} at {self.receiver}"

    @contextlib.contextmanager
    def traffic(self, interval: float) -> Iterator[Arrivals]:
        arrivals, stopping = Arrivals(), threading.Event()
        with (
            self.sender.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as sending,
            self.receiver.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiving,
        ):
            receiving.bind((self.group, self.port))
            membership = socket.inet_aton(self.group) + socket.inet_aton(self.receiver.address())
            receiving.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            receiving.setblocking(False)

            def run() -> None:
                probes = arrivals.probes
                while not stopping.wait(interval):
                    probes.append(Probe(time.monotonic()))
                    sending.sendto((len(probes) - 1).to_bytes(8), (self.group, self.port))
                    with contextlib.suppress(BlockingIOError):
                        for _ in probes:
                            probes[int.from_bytes(receiving.recv(8))].answered = time.monotonic()

            thread = threading.Thread(target=run, name="multicast", daemon=True)
            thread.start()
            try:
                yield arrivals
            finally:
                stopping.set()
                thread.join(30)
