"""The first packet of a connection, as bytes."""

import dataclasses
import ipaddress
import struct

from os_ken.lib.packet import packet_utils, sctp

ICMP, TCP, UDP, DCCP, GRE, ICMPV6, VRRP, SCTP, UDPLITE = 1, 6, 17, 33, 47, 58, 112, 132, 136
ARP = "arp"
ECHO = {4: (ICMP, 8), 6: (ICMPV6, 128)}
ROUTER_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT = 134, 135, 136
TAG_LENGTH = 14


@dataclasses.dataclass(frozen=True)
class Packet:
    protocol: int | str
    # The destination port, or the ICMP type.
    port: int
    source: str
    destination: str
    source_mac: str
    destination_mac: str
    # Without one, each packet gets its own.
    source_port: int = 0

    @property
    def version(self):
        return 6 if ":" in self.source else 4

    def frame(self, tag, source_port):
        """The frame carries `tag`, by which the receiver knows it."""
        macs = _mac(self.destination_mac) + _mac(self.source_mac)
        source, destination = _ip(self.source), _ip(self.destination)
        if self.protocol == ARP:
            request = struct.pack("!3H2BH", 0x806, 1, 0x800, 6, 4, 1)
            return macs + request + macs[6:] + source + bytes(6) + destination + tag
        body = self._transport(tag, self.source_port or source_port)
        if self.version == 6:
            header = struct.pack("!HIH2B", 0x86DD, 6 << 28, len(body), self.protocol, 255)
            return macs + header + source + destination + body
        header = struct.pack("!2BH4x2B2x", 0x45, 0, 20 + len(body), 64, self.protocol)
        return macs + b"\x08\x00" + _summed(header + source + destination, 10) + body

    def _transport(self, tag, source_port):
        ports = struct.pack("!2H", source_port, self.port)
        if self.protocol == TCP:
            syn = struct.pack("!2I2BH4x", 1, 0, 5 << 4, 2, 1024)
            return self._summed_with_addresses(ports + syn + tag, 16)
        if self.protocol == UDP:
            return self._summed_with_addresses(ports + struct.pack("!H2x", 8 + len(tag)) + tag, 6)
        if self.protocol == UDPLITE:
            # Linux's conntrack sums it as if it were UDP, and so calls a right checksum invalid.
            as_udp = dataclasses.replace(self, protocol=UDP)
            return as_udp._summed_with_addresses(ports + bytes(4) + tag, 6)
        if self.protocol == DCCP:
            request = struct.pack("!B3xB11x", 5, 1)
            return self._summed_with_addresses(ports + request + tag, 6)
        if self.protocol == GRE:
            return struct.pack("!2xH", 0x88B5) + tag
        if self.protocol == SCTP:
            named = [sctp.param_host_addr(tag + bytes(2))]
            body = sctp.chunk_init(init_tag=1, a_rwnd=1500, os=1, mis=1, params=named).serialize()
            return ports + bytes(4) + _crc32c(ports + bytes(8) + body) + body
        if self.protocol == ICMP:
            return _summed(struct.pack("!B3xH2x", self.port, source_port) + tag, 2)
        if self.protocol == ICMPV6:
            header = struct.pack("!B3xH2x", self.port, source_port)
            if self.port in (NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT):
                target = self.source if self.port == NEIGHBOUR_ADVERTISEMENT else self.destination
                header += _ip(target) + bytes([253, 2])  # The tag is an experimental option.
            return self._summed_with_addresses(header + tag, 2)
        return ports + bytes(8) + tag

    def _summed_with_addresses(self, data, offset):
        addresses = _ip(self.source) + _ip(self.destination)
        return _summed(data, offset, addresses + struct.pack("!2H", self.protocol, len(data)))


def _summed(data, offset, pseudo_header=b""):
    checksum = packet_utils.checksum(pseudo_header + data) or 0xFFFF
    return data[:offset] + checksum.to_bytes(2) + data[offset + 2 :]


def _crc32c(data):
    """os_ken's own is of the bytes' printed form."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return (crc ^ 0xFFFFFFFF).to_bytes(4, "little")


def _mac(text):
    return bytes.fromhex(text.replace(":", ""))


def _ip(text):
    return ipaddress.ip_address(text).packed
