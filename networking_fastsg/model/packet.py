"""The packet that an operator asks about: the first of a new connection, at one port."""

import ipaddress
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from networking_fastsg.model.addresses import Prefix, link_local_of, parse_mac
from networking_fastsg.model.rules import ECHO_REQUEST, ICMP, ICMPV6, SCTP, TCP, UDP, Direction

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_T = TypeVar("_T")

PARAMETERS = frozenset(
    {"direction", "peer", "protocol", "port", "icmp_type", "icmp_code"}
    | {"address", "mac", "peer_mac", "source_port"}
)

ICMP_OF_VERSION = {4: ICMP, 6: ICMPV6}
# These are the source and the destination port, by IP version.
DHCP_REQUEST = {4: (68, 67), 6: (546, 547)}
DHCP_REPLY = {4: (67, 68), 6: (547, 546)}
DHCP_OF = {Direction.EGRESS: DHCP_REQUEST, Direction.INGRESS: DHCP_REPLY}
IGMP = 2
ROUTER_SOLICITATION, ROUTER_ADVERTISEMENT = 133, 134
NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT = 135, 136
# These ICMPv6 types need no rule.
DISCOVERY = {Direction.INGRESS: (134, 135, 136), Direction.EGRESS: (133, 135, 136)}
MLD, MLD_REPORTS = (130, 131, 132, 143), (131, 143)
DISCOVERY_HOP_LIMIT = 255
MULTICAST = {4: Prefix.parse("224.0.0.0/4"), 6: Prefix.parse("ff00::/8")}
BROADCAST, LINK_MULTICAST = Prefix.parse("255.255.255.255"), Prefix.parse("ff02::/16")
LINK_LOCAL = Prefix.parse("fe80::/10")

_WITH_PORTS = {"tcp": TCP, "udp": UDP, "sctp": SCTP}
_UNSPECIFIED = {4: "0.0.0.0", 6: "::"}
_EPHEMERAL_PORT = 49152
# This MAC belongs to no port, so that a trace ends before another port's rules have a say.
_NOBODYS_MAC = "02:00:00:00:00:00"


class BadParameter(ValueError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.name = name


def contains(prefix: Prefix, address: Address) -> bool:
    host_bits = address.max_prefixlen - prefix.length
    return (
        prefix.version == address.version
        and int(address) >> host_bits == int.from_bytes(prefix.packed) >> host_bits
    )


class PortAddresses(NamedTuple):
    mac: bytes
    # The port may send from these pairs of a MAC and a prefix. Its fixed addresses come first.
    pairs: tuple[tuple[bytes, Prefix], ...]
    # These are the port's fixed addresses and its link-local one.
    own: tuple[Prefix, ...]

    @classmethod
    def of(cls, device: Mapping[str, Any]) -> Self:
        """Reads the addresses of a port in the form that Neutron's firewall drivers take."""
        mac = parse_mac(device.get("mac_address", _NOBODYS_MAC))
        fixed = list(map(Prefix.parse, device.get("fixed_ips", ())))
        pairs = [(mac, address) for address in fixed]
        pairs += [
            (parse_mac(pair["mac_address"]), Prefix.parse(pair["ip_address"]))
            for pair in device.get("allowed_address_pairs", ())
        ]
        link_local = link_local_of(mac)
        pairs.append((mac, link_local))
        return cls(mac, tuple(dict.fromkeys(pairs)), tuple(dict.fromkeys([*fixed, link_local])))

    @property
    def macs(self) -> list[bytes]:
        return list(dict.fromkeys([self.mac, *(mac for mac, _ in self.pairs)]))

    @property
    def ipv6_links(self) -> list[Prefix]:
        """Returns the /64 of each IPv6 address, or the whole of a wider pair."""
        own = (prefix for _, prefix in self.pairs if prefix.version == 6)
        links = (Prefix(it.packed[:8] + bytes(8), min(it.length, 64)) for it in own)
        return list(dict.fromkeys(links))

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
    # These are the source and the destination port, or the ICMP type and code.
    transport: tuple[int, int] | None

    @classmethod
    def parse(cls, asked: Mapping[str, str], port: PortAddresses) -> Self:
        """Fills in what was left out. Raises BadParameter."""
        direction = _read(asked, "direction", _direction, Direction.INGRESS)
        peer = _read(asked, "peer", _address)
        address = _read(asked, "address", _address, str(port.first(peer.version)))
        if address.version != peer.version:
            raise BadParameter("address", f"{address} and {peer} are of different IP versions")
        mac = [*port.macs_for(address), port.mac][0]
        if direction is Direction.INGRESS:
            mac = _multicast_mac(address) or mac
        mac = _read(asked, "mac", parse_mac, mac.hex())
        if "mac" in asked and direction is Direction.INGRESS and not _is_multicast(mac):
            raise BadParameter(
                "mac", "a unicast MAC for the port's own side applies to egress only"
            )
        peer_mac = _read(asked, "peer_mac", parse_mac, _NOBODYS_MAC)
        protocol = _read(asked, "protocol", lambda text: _protocol(text, peer.version))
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
        """True for a port's copy of a multicast or broadcast frame, which opens no connection."""
        return self.direction is Direction.INGRESS and _is_multicast(self.mac)

    @property
    def destination(self) -> Address:
        return self.peer if self.direction is Direction.EGRESS else self.address

    @property
    def icmpv6_type(self) -> int | None:
        return self.transport[0] if self.version == 6 and self.is_icmp and self.transport else None

    @property
    def is_dhcp(self) -> bool:
        """True for a DHCP request on its way out, or a reply on its way in."""
        return (self.protocol, self.transport) == (UDP, DHCP_OF[self.direction][self.version])

    @property
    def is_discovery(self) -> bool:
        well_formed = [(icmp_type, 0) for icmp_type in DISCOVERY[self.direction]]
        return self.icmpv6_type is not None and self.transport in well_formed

    @property
    def is_membership(self) -> bool:
        """True for MLD, and for IGMP on its way in."""
        is_igmp = (self.version, self.protocol, self.direction) == (4, IGMP, Direction.INGRESS)
        return self.destination.is_multicast and (is_igmp or self.icmpv6_type in MLD)

    def __str__(self) -> str:
        source, destination = (ip for ip, _ in self._ends())
        text = f"{protocol_name(self.protocol, self.version)} from {source} to {destination}"
        if self.transport is None:
            return text
        first, second = self.transport
        return f"{text} type {first} code {second}" if self.is_icmp else f"{text} port {second}"

    def as_flow(self, ofport: int, vlan: int) -> str:
        """Writes the packet in the syntax of ovs-fields(7).

        An incoming one goes to this port alone.
        """
        (source, source_mac), (destination, destination_mac) = self._ends()
        family, ip = ("ip", "nw") if self.version == 4 else ("ipv6", "ipv6")
        hops = DISCOVERY_HOP_LIMIT if self.is_discovery else 1 if self.is_membership else 64
        to_port = f"in_port=CONTROLLER,reg5={ofport},reg6={vlan}"
        fields = [
            f"in_port={ofport}" if self.direction is Direction.EGRESS else to_port,
            f"dl_src={source_mac.hex(':')},dl_dst={destination_mac.hex(':')}",
            f"{family},{ip}_src={source},{ip}_dst={destination}",
            f"nw_proto={self.protocol},nw_ttl={hops}",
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


def _read(asked: Mapping[str, str], name: str, parse: Callable[[str], _T], default: str = "") -> _T:
    try:
        return parse(asked.get(name, default))
    except ValueError as error:
        raise BadParameter(name, str(error)) from None


def _direction(text: str) -> Direction:
    if text not in list(Direction):
        raise ValueError(f"{text!r} is not ingress or egress")
    return Direction(text)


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
    def number(parameter: str, most: int, what: str, default: object = "") -> int:
        return _read(asked, parameter, lambda text: _number(text, most, what), str(default))

    name = protocol_name(protocol, version)
    if name not in _WITH_PORTS and (needless := asked.keys() & {"port", "source_port"}):
        raise BadParameter(min(needless), f"{name} has no ports")
    if name == "icmp":
        icmp_type = number("icmp_type", 255, "an ICMP type", ECHO_REQUEST[version])
        return icmp_type, number("icmp_code", 255, "an ICMP code", 0)
    if needless := asked.keys() & {"icmp_type", "icmp_code"}:
        raise BadParameter(max(needless), f"{name} has no ICMP type or code")
    if name not in _WITH_PORTS:
        return None
    if "port" not in asked:
        raise BadParameter("port", f"{name} needs a destination port")
    port = number("port", 65535, "a port")
    dhcp = dict([DHCP_REQUEST[version], DHCP_REPLY[version]]) if protocol == UDP else {}
    return number("source_port", 65535, "a port", dhcp.get(port, _EPHEMERAL_PORT)), port
