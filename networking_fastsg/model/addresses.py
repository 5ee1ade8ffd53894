"""IP prefixes, and the entries of member and address sets."""

import socket
from typing import NamedTuple, Self

_SERVER = "server"


class Prefix(NamedTuple):
    """An IP prefix without host bits. The standard library's type is too slow for large sets."""

    packed: bytes
    length: int

    @classmethod
    def parse(cls, text: str) -> Self:
        address, slash, length_text = text.partition("/")
        try:
            packed = socket.inet_pton(
                socket.AF_INET6 if ":" in address else socket.AF_INET, address
            )
        except OSError:
            raise ValueError(f"{text!r} is not an IP address or prefix") from None
        bits = 8 * len(packed)
        if not slash:
            return cls(packed, bits)
        if not length_text.isdecimal() or int(length_text) > bits:
            raise ValueError(f"{text!r} has no valid prefix length")
        host_bits = bits - int(length_text)
        network = int.from_bytes(packed) >> host_bits << host_bits
        return cls(network.to_bytes(len(packed)), bits - host_bits)

    @property
    def version(self) -> int:
        return 4 if len(self.packed) == 4 else 6

    @property
    def mask(self) -> bytes:
        bits = 8 * len(self.packed)
        return ((1 << bits) - (1 << (bits - self.length))).to_bytes(len(self.packed))


def parse_mac(text: str) -> bytes:
    try:
        packed = bytes.fromhex(text.replace(":", "").replace("-", "").replace(".", ""))
    except ValueError:
        packed = b""
    if len(packed) != 6:
        raise ValueError(f"{text!r} is not a MAC address")
    return packed


class Member(NamedTuple):
    """One address of a port in a security group, or one prefix of an address group."""

    source: str
    prefix: Prefix
    # Of a /0 address pair, which without it would admit everyone, and of a DHCP server.
    mac: bytes | None

    @classmethod
    def parse(cls, entry: str) -> Self:
        source, address, *mac = entry.split(" ")
        prefix = Prefix.parse(address)
        keeps_mac = mac and (_SERVER in mac or not prefix.length)
        return cls(source, prefix, parse_mac(mac[0]) if keeps_mac else None)


def member_entry(source: str, address: str, mac: str | None = None) -> str:
    return (f"{source} {address} {mac}" if mac else f"{source} {address}").lower()


def server_entry(port_id: str, address: str, mac: str) -> str:
    """A DHCP server. These are the members of a network, in a set that is named after it."""
    return f"{member_entry(port_id, address, mac)} {_SERVER}"
