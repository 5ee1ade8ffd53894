"""Just enough of a DHCP client to take a lease."""

import contextlib
import ipaddress
import secrets
import socket
import struct
import time
from dataclasses import dataclass

from networking_fastsg.sandbox import VM, wait_until

_MAGIC = bytes([99, 130, 83, 99])
_DISCOVER, _OFFER, _REQUEST, _ACK = 1, 2, 3, 5
_NETMASK, _DNS, _WANTED_ADDRESS, _TYPE, _SERVER, _PARAMETERS, _END = 1, 6, 50, 53, 54, 55, 255


@dataclass(frozen=True)
class Lease:
    address: str
    prefix_length: int
    dns_servers: list[str]


def _options(packet: bytes) -> dict[int, bytes]:
    options, rest = {}, packet[240:]
    while len(rest := rest.lstrip(b"\0")) > 1 and rest[0] != _END:
        options[rest[0]], rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
    return options


def _exchange(
    sock: socket.socket, mac: str, kind: int, extra: dict[int, bytes], answer: int
) -> bytes | None:
    xid = secrets.token_bytes(4)
    # The broadcast flag lets a plain socket hear the answer before it has an address.
    header = struct.pack("!4B4s2H16x208s", 1, 1, 6, 0, xid, 0, 0x8000, bytes.fromhex(mac))
    options = {_TYPE: bytes([kind]), _PARAMETERS: bytes([_NETMASK, _DNS]), **extra}
    body = b"".join(bytes([code, len(value)]) + value for code, value in options.items())
    sock.sendto(header + _MAGIC + body + bytes([_END]), ("255.255.255.255", 67))
    deadline = time.monotonic() + 0.5
    with contextlib.suppress(TimeoutError):
        while (left := deadline - time.monotonic()) > 0:
            sock.settimeout(left)
            packet = sock.recv(2048)
            if packet[4:8] == xid and _options(packet).get(_TYPE) == bytes([answer]):
                return packet
    return None


def take_lease(vm: VM, timeout: float = 30) -> Lease:
    """Take an IPv4 lease and use it."""
    namespace, mac = vm.namespace, vm.mac.replace(":", "")
    with namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        sock.bind(("", 68))

        def attempt() -> bytes | None:
            if not (offer := _exchange(sock, mac, _DISCOVER, {}, _OFFER)):
                return None
            choice = {_WANTED_ADDRESS: offer[16:20], _SERVER: _options(offer)[_SERVER]}
            return _exchange(sock, mac, _REQUEST, choice, _ACK)

        ack = wait_until(attempt, f"a DHCP lease in {namespace.name}", timeout, interval=0)
    options = _options(ack)
    servers = options.get(_DNS, b"")
    lease = Lease(
        address=str(ipaddress.ip_address(ack[16:20])),
        prefix_length=int.from_bytes(options[_NETMASK]).bit_count(),
        dns_servers=[socket.inet_ntoa(servers[i : i + 4]) for i in range(0, len(servers), 4)],
    )
    namespace.ip(f"address replace {lease.address}/{lease.prefix_length} dev eth0")
    return lease
