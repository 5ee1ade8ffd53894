"""Just enough of a DHCP client to take a lease."""

import contextlib
import ipaddress
import secrets
import socket
import struct
import time
from dataclasses import dataclass

from networking_fastsg.sandbox import VM, ApiError, wait_until
from networking_fastsg.server.compat.rest import dhcp_device_id

_MAGIC = bytes([99, 130, 83, 99])
_DISCOVER, _OFFER, _REQUEST, _ACK = 1, 2, 3, 5
_NETMASK, _DNS, _WANTED_ADDRESS, _TYPE, _SERVER, _PARAMETERS, _END = 1, 6, 50, 53, 54, 55, 255


@dataclass(frozen=True)
class Lease:
    address: str
    prefix_length: int
    dns_servers: list[str]
    server: str


def _options(packet: bytes) -> dict[int, bytes]:
    options, rest = {}, packet[240:]
    while len(rest := rest.lstrip(b"\0")) > 1 and rest[0] != _END:
        options[rest[0]], rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
    return options


def _exchange(
    sock: socket.socket,
    mac: str,
    kind: int,
    extra: dict[int, bytes],
    answer: int,
    held: Lease | None = None,
) -> bytes | None:
    xid = secrets.token_bytes(4)
    # The broadcast flag lets a plain socket hear the answer before it has an address.
    flags, own, server = 0x8000, bytes(4), "255.255.255.255"
    if held:
        flags, own, server = 0, socket.inet_aton(held.address), held.server
    header = struct.pack("!4B4s2H4s12x208s", 1, 1, 6, 0, xid, 0, flags, own, bytes.fromhex(mac))
    options = {_TYPE: bytes([kind]), _PARAMETERS: bytes([_NETMASK, _DNS]), **extra}
    body = b"".join(bytes([code, len(value)]) + value for code, value in options.items())
    sock.sendto(header + _MAGIC + body + bytes([_END]), (server, 67))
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
        server=socket.inet_ntoa(options[_SERVER]),
    )
    namespace.ip(f"address replace {lease.address}/{lease.prefix_length} dev eth0")
    return lease


def renew(vm: VM, lease: Lease, timeout: float = 30) -> None:
    """By unicast."""
    mac = vm.mac.replace(":", "")
    with vm.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind((lease.address, 68))
        wait_until(lambda: _exchange(sock, mac, _REQUEST, {}, _ACK, lease), "a renewal", timeout, 0)


def offered_ipv6(vm: VM, timeout: float = 30) -> str:
    """The address that a DHCPv6 server advertises."""
    client = struct.pack("!4H", 1, 10, 3, 1) + bytes.fromhex(vm.mac.replace(":", ""))
    solicit = b"\x01" + secrets.token_bytes(3) + client + struct.pack("!2HI8x", 3, 12, 1)
    address_option = struct.pack("!2H", 5, 24)
    with vm.namespace.socket(socket.AF_INET6, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        sock.bind(("::", 546))
        sock.settimeout(0.5)

        def attempt() -> bytes:
            sock.sendto(solicit, ("ff02::1:2", 547))
            with contextlib.suppress(TimeoutError):
                return sock.recv(2048).partition(address_option)[2][:16]
            return b""

        return str(ipaddress.ip_address(wait_until(attempt, "a DHCPv6 offer", timeout, 0)))


def as_server(cloud, network, compute) -> dict[str, str]:
    """The fields of the DHCP agent's port, for a network on which the agent makes none itself."""
    [agent] = cloud.api.find("agent", agent_type="DHCP agent", host=compute.host)
    try:
        cloud.api.request(
            "POST", f"agents/{agent['id']}/dhcp-networks", {"network_id": network["id"]}
        )
    except ApiError as error:
        if "already hosted" not in str(error):
            raise
    return {
        "device_owner": "network:dhcp",
        "device_id": dhcp_device_id(network["id"], compute.host),
    }
