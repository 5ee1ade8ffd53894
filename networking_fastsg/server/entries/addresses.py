"""Respells MACs and prefixes, which Neutron stores for an address pair as they were typed.

Text that netaddr cannot read comes back as it is, so that a host reports it.
"""

import re
import socket

import netaddr

_SEPARATORS = re.compile(r"[:.-]")
_MAC_DIGITS = 12


def canonical_prefix(text: object) -> str:
    """Gives a prefix a length and no host bits, so that equal values are equal text."""
    try:
        return str(netaddr.IPNetwork(str(text)).cidr)
    except (netaddr.AddrFormatError, ValueError):
        return str(text)


def canonical_mac(text: object) -> str:
    try:
        return str(netaddr.EUI(str(text), version=48, dialect=netaddr.mac_unix_expanded))
    except (netaddr.AddrFormatError, ValueError):
        return str(text)


def published_prefix(text: str) -> str:
    """Respells a prefix only if an agent of 0.2 could not read it.

    A host takes a respelled entry for a removal and an addition, and may drop packets in between.
    """
    address, slash, length = text.partition("/")
    try:
        socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
    except (OSError, ValueError):
        return canonical_prefix(text)
    is_plain = not slash or (length.isascii() and length.isdecimal())
    return text if is_plain else canonical_prefix(text)


def published_mac(text: str) -> str:
    """Respells a MAC only if an agent of 0.2 could not read it, since that needs every digit."""
    return text if len(_SEPARATORS.sub("", text)) == _MAC_DIGITS else canonical_mac(text)


def published_member(address: str, mac: str | None) -> tuple[str, str | None]:
    """A host reads a member's MAC only if its prefix has the length 0."""
    prefix = published_prefix(address)
    length = prefix.partition("/")[2]
    return prefix, published_mac(mac) if mac and length and not length.strip("0") else mac
