"""Parses iP prefixes, and the entries of member and address sets."""

from typing import NamedTuple, Self

import netaddr

from networking_fastsg.model.previous_release import LINK_LOCAL

_SERVER = "server"
_LINK_LOCAL_START, _EUI64_MIDDLE = b"\xfe\x80" + bytes(6), b"\xff\xfe"


class Prefix(NamedTuple):
    """An IP prefix without host bits. A tuple takes less memory than a library's object."""

    packed: bytes
    length: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Takes every spelling that Neutron does, since it stores some as they were typed."""
        try:
            network = netaddr.IPNetwork(text)
        except (netaddr.AddrFormatError, ValueError):
            raise ValueError(f"{text!r} is not an IP address with a valid prefix length") from None
        return cls(network.first.to_bytes(4 if network.version == 4 else 16), network.prefixlen)

    @property
    def version(self) -> int:
        return 4 if len(self.packed) == 4 else 6

    @property
    def mask(self) -> bytes:
        bits = 8 * len(self.packed)
        return ((1 << bits) - (1 << (bits - self.length))).to_bytes(len(self.packed))


def parse_mac(text: str) -> bytes:
    if not netaddr.valid_mac(text):
        raise ValueError(f"{text!r} is not a MAC address")
    return int(netaddr.EUI(text, version=48)).to_bytes(6)


def link_local_of(mac: bytes) -> Prefix:
    eui64 = bytes([mac[0] ^ 2]) + mac[1:3] + _EUI64_MIDDLE + mac[3:]
    return Prefix(_LINK_LOCAL_START + eui64, 128)


def mac_behind(address: bytes) -> bytes | None:
    """Returns the MAC that has this link-local address."""
    if address[:8] != _LINK_LOCAL_START or address[11:13] != _EUI64_MIDDLE:
        return None
    return bytes([address[8] ^ 2]) + address[9:11] + address[13:]


class Member(NamedTuple):
    """One address of a port in a security group, or one prefix of an address group."""

    source: str
    prefix: Prefix
    # Only a DHCP server has a MAC here, and a /0 address pair, which would otherwise admit
    # everyone.
    mac: bytes | None
    is_server: bool = False
    # This is true of the link-local address of a MAC, which no rule of Neutron's admits.
    denies_only: bool = False

    @classmethod
    def parse(cls, entry: str) -> Self:
        source, address, *mac = entry.split(" ")
        if LINK_LOCAL in entry:
            return cls(source, link_local_of(parse_mac(mac[-1])), None, denies_only=True)
        prefix = Prefix.parse(address)
        keeps_mac = mac and (_SERVER in mac or not prefix.length)
        return cls(source, prefix, parse_mac(mac[0]) if keeps_mac else None, _SERVER in mac)


def member_entry(source: str, address: str, mac: str | None = None) -> str:
    return (f"{source} {address} {mac}" if mac else f"{source} {address}").lower()


def link_local_entry(port_id: str, mac: bytes) -> str:
    return f"{port_id} {LINK_LOCAL} {mac.hex(':')}".lower()


def server_entry(port_id: str, address: str, mac: str) -> str:
    """Returns a DHCP server's entry.

    The servers are the members of a set named after their network.
    """
    return f"{member_entry(port_id, address, mac)} {_SERVER}"
