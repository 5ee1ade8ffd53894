"""The packet that an operator asks about: the first of a new connection, at one port."""

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from networking_fastsg.model.addresses import Prefix, parse_mac
from networking_fastsg.model.rules import ECHO_REQUEST, ICMP, ICMPV6, SCTP, TCP, UDP, Direction

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

ICMP_OF_VERSION = {4: ICMP, 6: ICMPV6}
# Source and destination port, by IP version.
DHCP_REQUEST = {4: (68, 67), 6: (546, 547)}
DHCP_REPLY = {4: (67, 68), 6: (547, 546)}
DHCP_OF = {Direction.EGRESS: DHCP_REQUEST, Direction.INGRESS: DHCP_REPLY}
NEIGHBOUR_ADVERTISEMENT = 136
# The ICMPv6 types that Neutron's plumbing passes whatever the rules say.
DISCOVERY = {Direction.INGRESS: (130, 134, 135, 136), Direction.EGRESS: (130, 133, 135, 136)}
BROADCAST, LINK_MULTICAST = Prefix.parse("255.255.255.255"), Prefix.parse("ff02::/16")
LINK_LOCAL = Prefix.parse("fe80::/10")

_WITH_PORTS = {"tcp": TCP, "udp": UDP, "sctp": SCTP}
_UNSPECIFIED = {4: "0.0.0.0", 6: "::"}
_EPHEMERAL_PORT = 49152
# Belongs to no port, so that a trace ends before another port's rules have a say.
_NOBODYS_MAC = "02:00:00:00:00:00"


def contains(prefix: Prefix, address: Address) -> bool:
    host_bits = address.max_prefixlen - prefix.length
    return (
        prefix.version == address.version
        and int(address) >> host_bits == int.from_bytes(prefix.packed) >> host_bits
    )


class PortAddresses(NamedTuple):
    mac: bytes
    # What the port may send from, with its fixed addresses first.
    pairs: Sequence[tuple[bytes, Prefix]]

    @classmethod
    def of(cls, device: Mapping[str, Any]) -> Self:
        """From a port as Neutron's firewall drivers take it."""
        mac = parse_mac(device.get("mac_address", _NOBODYS_MAC))
        pairs = [(mac, Prefix.parse(address)) for address in device.get("fixed_ips", ())]
        pairs += [
            (parse_mac(pair["mac_address"]), Prefix.parse(pair["ip_address"]))
            for pair in device.get("allowed_address_pairs", ())
        ]
        eui64 = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
        return cls(mac, [*pairs, (mac, Prefix(b"\xfe\x80" + bytes(6) + eui64, 128))])

    @property
    def pair_macs(self) -> frozenset[bytes]:
        return frozenset(mac for mac, _ in self.pairs) - {self.mac}

    def macs_for(self, address: Address) -> list[bytes]:
        return [mac for mac, prefix in self.pairs if contains(prefix, address)]

    def first(self, version: int) -> Address:
        own = (prefix.packed for _, prefix in self.pairs if prefix.version == version)
        return ipaddress.ip_address(next(own, _UNSPECIFIED[version]))


class Packet(NamedTuple):
    direction: Direction
    address: Address
    mac: bytes
    peer: Address
    peer_mac: bytes
    protocol: int
    # Source and destination port, or ICMP type and code.
    transport: tuple[int, int] | None

    @classmethod
    def parse(cls, asked: Mapping[str, str], port: PortAddresses) -> Self:
        """Fills in what was left out. Raises ValueError, with the reason, for bad input."""
        direction = Direction(asked.get("direction", Direction.INGRESS))
        peer = _address(asked.get("peer", ""))
        address = _address(asked["address"]) if "address" in asked else port.first(peer.version)
        if address.version != peer.version:
            raise ValueError(f"{address} and {peer} are of different IP versions")
        mac = [*port.macs_for(address), port.mac][0]
        if direction is Direction.INGRESS:
            mac = _multicast_mac(address) or mac
        mac = parse_mac(asked["mac"]) if "mac" in asked else mac
        if "mac" in asked and direction is Direction.INGRESS and not _is_multicast(mac):
            raise ValueError("a unicast MAC for the port's own side applies to egress only")
        peer_mac = parse_mac(asked.get("peer_mac", _NOBODYS_MAC))
        protocol = _protocol(asked.get("protocol", ""), peer.version)
        transport = _transport(asked, protocol, peer.version)
        return cls(direction, address, mac, peer, peer_mac, protocol, transport)

    @property
    def version(self) -> int:
        return self.peer.version

    @property
    def is_icmp(self) -> bool:
        return self.protocol == ICMP_OF_VERSION[self.version]

    @property
    def is_flooded(self) -> bool:
        return self.direction is Direction.INGRESS and _is_multicast(self.mac)

    def __str__(self) -> str:
        source, destination = (ip for ip, _ in self._ends())
        text = f"{protocol_name(self.protocol, self.version)} from {source} to {destination}"
        if self.transport is None:
            return text
        first, second = self.transport
        return f"{text} type {first} code {second}" if self.is_icmp else f"{text} port {second}"

    def as_flow(self, ofport: int, vlan: int) -> str:
        """As it enters the integration bridge, in the syntax of ovs-fields(7)."""
        (source, source_mac), (destination, destination_mac) = self._ends()
        family, ip = ("ip", "nw") if self.version == 4 else ("ipv6", "ipv6")
        fields = [
            f"in_port={ofport}" if self.direction is Direction.EGRESS else f"dl_vlan={vlan}",
            f"dl_src={source_mac.hex(':')},dl_dst={destination_mac.hex(':')}",
            f"{family},{ip}_src={source},{ip}_dst={destination},nw_proto={self.protocol},nw_ttl=64",
        ]
        if self.transport and self.is_icmp:
            icmp = "icmp" if self.version == 4 else "icmpv6"
            fields.append(f"{icmp}_type={self.transport[0]},{icmp}_code={self.transport[1]}")
            if self.version == 6 and self.transport == (NEIGHBOUR_ADVERTISEMENT, 0):
                fields.append(f"nd_target={source}")
        elif self.transport:
            name = protocol_name(self.protocol, self.version)
            fields.append(f"{name}_src={self.transport[0]},{name}_dst={self.transport[1]}")
        return ",".join(fields)

    def _ends(self) -> list[tuple[Address, bytes]]:
        ends = [(self.address, self.mac), (self.peer, self.peer_mac)]
        return ends if self.direction is Direction.EGRESS else ends[::-1]


def protocol_name(protocol: int, version: int) -> str:
    names = {number: name for name, number in _named_protocols(version).items()}
    return names.get(protocol, f"protocol {protocol}")


def _is_multicast(mac: bytes) -> bool:
    return bool(mac[0] & 1)


def _multicast_mac(address: Address) -> bytes | None:
    if address.packed == b"\xff" * 4:
        return b"\xff" * 6
    if not address.is_multicast:
        return None
    if address.version == 6:
        return b"\x33\x33" + address.packed[-4:]
    return b"\x01\x00\x5e" + (int(address) & 0x7FFFFF).to_bytes(3)


def _named_protocols(version: int) -> dict[str, int]:
    return {**_WITH_PORTS, "icmp": ICMP_OF_VERSION[version]}


def _address(text: str) -> Address:
    try:
        return ipaddress.ip_address(ipaddress.ip_address(text).packed)
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address") from None


def _protocol(text: str, version: int) -> int:
    return _named_protocols(version).get(text.lower()) or _number(
        text, 255, "tcp, udp, sctp, icmp or a protocol number"
    )


def _number(text: str, most: int, what: str) -> int:
    if not text.isdecimal() or int(text) > most:
        raise ValueError(f"{text!r} is not {what} from 0 to {most}")
    return int(text)


def _transport(asked: Mapping[str, str], protocol: int, version: int) -> tuple[int, int] | None:
    name = protocol_name(protocol, version)
    if name not in _WITH_PORTS and asked.keys() & {"port", "source_port"}:
        raise ValueError(f"{name} has no ports")
    if name == "icmp":
        return (
            _number(asked.get("icmp_type", str(ECHO_REQUEST[version])), 255, "an ICMP type"),
            _number(asked.get("icmp_code", "0"), 255, "an ICMP code"),
        )
    if asked.keys() & {"icmp_type", "icmp_code"}:
        raise ValueError(f"{name} has no ICMP type or code")
    if name not in _WITH_PORTS:
        return None
    if "port" not in asked:
        raise ValueError(f"{name} needs a destination port")
    port = _number(asked["port"], 65535, "a port")
    dhcp = dict([DHCP_REQUEST[version], DHCP_REPLY[version]]) if protocol == UDP else {}
    usual_source = str(dhcp.get(port, _EPHEMERAL_PORT))
    return _number(asked.get("source_port", usual_source), 65535, "a port"), port
