"""Real packets, sent from sockets inside a namespace. Times are from `time.monotonic`."""

import contextlib
import selectors
import socket
import struct
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Literal, Self

from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.waiting import wait_until

Protocol = Literal["tcp", "udp", "icmp"]

# A probe is an ICMP echo header and a serial number. TCP and UDP carry the same bytes as data.
_MESSAGE = struct.Struct("!B7xQ")


@dataclass(frozen=True)
class Path:
    """The way from a namespace to an echo server, or to any address for ICMP."""

    namespace: Namespace
    address: str
    protocol: Protocol
    port: int = 0
    source: str = ""
    source_port: int = 0

    def __str__(self) -> str:
        return f"{self.protocol} from {self.namespace.name} to {self.address} port {self.port}"

    def open(self) -> socket.socket:
        """Returns a non-blocking socket that has started to connect."""
        family, icmp = socket.AF_INET, socket.IPPROTO_ICMP
        if ":" in self.address:
            family, icmp = socket.AF_INET6, socket.IPPROTO_ICMPV6
        kind = socket.SOCK_STREAM if self.protocol == "tcp" else socket.SOCK_DGRAM
        sock = self.namespace.socket(family, kind, icmp if self.protocol == "icmp" else 0)
        sock.setblocking(False)
        if self.protocol == "tcp":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Close with a reset, so that nothing is retransmitted after a probe has ended.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if self.source or self.source_port:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind((self.source, self.source_port))
        with contextlib.suppress(BlockingIOError):
            sock.connect((self.address, self.port))
        return sock

    def message(self, serial: int) -> bytes:
        return _MESSAGE.pack(128 if ":" in self.address else 8, serial)

    def passes(self, timeout: float = 1) -> bool:
        """True if a new connection is answered. Only "no" takes the whole timeout."""
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            # It tries several times, since the first may be spent on resolving a neighbour or a
            # tunnel.
            retry_at = time.monotonic() + min(left, 0.25)
            with Connection(self) as connection:
                if connection.works(min(left, 0.25)):
                    return True
            time.sleep(max(0, retry_at - time.monotonic()))
        return False

    def connect(self, timeout: float = 10) -> "Connection":
        """Returns an established connection to hold on to."""
        connection = Connection(self)
        if not connection.works(timeout):
            connection.close()
            raise SandboxError(f"no connection: {self}")
        return connection

    def traffic(
        self, interval: float = 0.01, established: bool = False, patience: float | None = None
    ) -> "Traffic":
        """Sends a probe every `interval`, each on a new connection or all on an established one.

        Only UDP and ICMP, which repeat nothing, can be given more `patience` with late answers.
        """
        traffic = Traffic(self, interval, self.connect() if established else None)
        traffic.patience = patience or traffic.patience
        return traffic


class Connection:
    def __init__(self, path: Path) -> None:
        self.socket = path.open()
        self._path = path
        self._serial = 0
        self._received = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def send(self, serial: int) -> None:
        self.socket.sendall(self._path.message(serial))

    def receive(self) -> list[int]:
        """Returns the serial numbers that have come back."""
        if not (data := self.socket.recv(65536)):
            raise ConnectionResetError
        data = self._received + data
        whole = len(data) - len(data) % _MESSAGE.size
        self._received = data[whole:]
        return [serial for _, serial in _MESSAGE.iter_unpack(data[:whole])]

    def works(self, timeout: float = 1) -> bool:
        """True if a message sent now comes back. After a cut, allow for TCP's back-off."""
        self._serial += 1
        deadline = time.monotonic() + timeout
        with contextlib.suppress(OSError):
            self.socket.settimeout(timeout)
            self.send(self._serial)
            while (left := deadline - time.monotonic()) > 0:
                self.socket.settimeout(left)
                if self._serial in self.receive():
                    return True
        return False


@dataclass
class Probe:
    sent: float
    answered: float | None = None


class Traffic:
    """Probes sent by a thread for the length of a `with` block.

    TCP retransmits, which hides loss on an established connection: count loss with UDP.
    """

    # This is below the 1 s after which TCP would repeat a SYN and pass for the original.
    PATIENCE = 0.9

    def __init__(self, path: Path, interval: float, held: Connection | None) -> None:
        self.probes: list[Probe] = []
        self.patience = self.PATIENCE
        self._path = path
        self._interval = interval
        self._held = held
        self._open: deque[tuple[Probe, Connection]] = deque()
        self._selector = selectors.EpollSelector()
        self._stopping = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="traffic", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(30)
        self._check()

    def _check(self) -> None:
        if self._error:
            raise SandboxError(f"could not send {self._path}") from self._error

    @property
    def passed(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.answered]

    @property
    def lost(self) -> list[Probe]:
        """Returns the probes that got no answer in time. After the block, none is still in time."""
        cutoff = time.monotonic() - (self.patience if self._thread.is_alive() else 0)
        return [probe for probe in self.probes if not probe.answered and probe.sent < cutoff]

    def first_passed(self, after: float = 0, timeout: float = 60) -> float:
        """Wait for an answer that comes after `after`, and return when it came."""

        def first() -> float | None:
            self._check()
            times = (probe.answered for probe in self.probes)
            return min((when for when in times if when and when > after), default=None)

        return wait_until(first, f"{self._path} to pass", timeout)

    def last_passed(self, silence: float = 1, timeout: float = 60) -> float:
        """Wait until answers have ceased for `silence`, and return when the last one came."""

        def last() -> float | None:
            self._check()
            when = max((probe.answered or 0 for probe in self.probes), default=0)
            return when if when and self.probes[-1].sent - when > silence else None

        return wait_until(last, f"{self._path} to pass and then stop", timeout)

    def _run(self) -> None:
        try:
            if self._held:
                self._held.socket.setblocking(False)
                self._selector.register(self._held.socket, selectors.EVENT_READ, (self._held, None))
            due = time.monotonic()
            while not self._stopping.is_set():
                self._send()
                due = max(due + self._interval, time.monotonic())
                self._collect(due)
                self._expire(time.monotonic() - self.patience)
            deadline = time.monotonic() + self.patience
            while time.monotonic() < deadline and self._awaits_answers():
                self._collect(time.monotonic() + 0.01)
        except Exception as error:  # Raised again on the caller's thread.
            self._error = error
        finally:
            self._expire(float("inf"))
            self._selector.close()
            if self._held:
                self._held.close()

    def _awaits_answers(self) -> bool:
        cutoff = time.monotonic() - self.patience
        return any(not probe.answered and probe.sent > cutoff for probe in self.probes)

    def _send(self) -> None:
        probe = Probe(time.monotonic())
        connection = self._held or Connection(self._path)
        self.probes.append(probe)
        # A new TCP connection has passed once its handshake is done.
        handshake = self._path.protocol == "tcp" and not self._held
        if not handshake:
            with contextlib.suppress(OSError):  # Unreachable: the probe is lost.
                connection.send(len(self.probes) - 1)
        if not self._held:
            event = selectors.EVENT_WRITE if handshake else selectors.EVENT_READ
            self._selector.register(connection.socket, event, (connection, probe))
            self._open.append((probe, connection))

    def _collect(self, until: float) -> None:
        while True:
            # epoll rounds up to whole milliseconds, which would stretch a 1 ms interval.
            left = until - time.monotonic()
            for key, _ in self._selector.select(max(0, left - 0.0005)):
                self._on_event(*key.data)
            if until - time.monotonic() < 0.0005:
                return

    def _on_event(self, connection: Connection, probe: Probe | None) -> None:
        now = time.monotonic()
        if probe:
            if not connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                probe.answered = now
            self._drop(connection)
            return
        try:
            for serial in connection.receive():
                self.probes[serial].answered = now
        except OSError:
            if self._path.protocol == "tcp":  # Reset: every later probe is lost.
                self._selector.unregister(connection.socket)

    def _expire(self, sent_before: float) -> None:
        while self._open and self._open[0][0].sent < sent_before:
            self._drop(self._open.popleft()[1])

    def _drop(self, connection: Connection) -> None:
        if connection.socket.fileno() != -1:
            self._selector.unregister(connection.socket)
            connection.close()
