"""The first packet of a connection, or the answer to one, as bytes."""

import dataclasses
import ipaddress
import struct

from os_ken.lib.packet import packet_utils, sctp

ICMP, TCP, UDP, DCCP, GRE, ICMPV6, VRRP, SCTP, UDPLITE = 1, 6, 17, 33, 47, 58, 112, 132, 136
IGMP = 2
ARP, NOT_IP, OTHER_ETHERTYPE = "arp", "not IP", "other ethertype"
RARP, ARP_REPLY = "rarp", 2
ECHO = {4: (ICMP, 8), 6: (ICMPV6, 128)}
ROUTER_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT = 134, 135, 136
ROUTER_SOLICITATION, MLD_QUERY, MLD_REPORT = 133, 130, 143
IGMP_QUERY, IGMP_REPORT = 0x11, 0x16
BROADCAST = "ff:ff:ff:ff:ff:ff"
ECHO_REPLY = {8: 0, 128: 129}
TAG_LENGTH = 14
# One for experiments, which the agents of these tests let through.
PERMITTED_ETHERTYPE = 0x88B5
# The userspace datapath reassembles none under 1,200 bytes, but for the last.
_FRAGMENT = 1280


@dataclasses.dataclass(frozen=True)
class Packet:
    protocol: int | str
    # The destination port, the ICMP type, or ARP_REPLY.
    port: int
    source: str
    destination: str
    source_mac: str
    destination_mac: str
    # Without one, each packet gets its own.
    source_port: int = 0
    # Bytes of payload, for a packet that goes in fragments.
    size: int = 0
    # Priority tags, which name no VLAN.
    tags: int = 0
    # A tag that does name one.
    vlan: int = 0
    # The hop limit, if it is not the usual one for such a packet.
    hops: int = 0
    # What ARP or neighbour discovery announces, if it is not the source.
    announced_mac: str = ""
    announced_address: str = ""

    @property
    def version(self):
        return 6 if ":" in self.source else 4

    @property
    def is_icmp(self):
        return self.protocol in (ICMP, ICMPV6)

    @property
    def is_membership(self):
        is_mld = self.protocol == ICMPV6 and self.port in (MLD_QUERY, MLD_REPORT)
        return is_mld or self.protocol == IGMP

    @property
    def hop_limit(self):
        return self.hops or (1 if self.is_membership else {4: 64, 6: 255}[self.version])

    def reply(self):
        """To a UDP datagram or an echo request; or the request for an echo reply."""
        ends = self.destination, self.source, self.destination_mac, self.source_mac
        port, source_port = self.source_port, self.port
        if self.is_icmp:
            types = ECHO_REPLY | {reply: request for request, reply in ECHO_REPLY.items()}
            port, source_port = types[self.port], self.source_port
        return Packet(self.protocol, port, *ends, source_port, self.size)

    def frames(self, tag, source_port):
        """Each carries `tag`, by which the receiver knows it."""
        macs = _mac(self.destination_mac) + _mac(self.source_mac)
        if self.vlan:
            macs += struct.pack("!2H", 0x8100, self.vlan)
        if self.protocol in (ARP, RARP):
            kind, operation = (0x806, 1) if self.protocol == ARP else (0x8035, 3)
            operation += self.port == ARP_REPLY
            request = struct.pack("!3H2BH", kind, 1, 0x800, 6, 4, operation) + self._announced_mac
            return [macs + request + _ip(self.source) + bytes(6) + _ip(self.destination) + tag]
        if self.protocol in (NOT_IP, OTHER_ETHERTYPE):
            return [macs + (PERMITTED_ETHERTYPE + (self.protocol != NOT_IP)).to_bytes(2) + tag]
        body = self._transport(tag * (self.size // len(tag) or 1), self.source_port or source_port)
        starts = range(0, len(body), _FRAGMENT)
        return [
            macs
            + b"\x81\x00\x00\x00" * self.tags
            + self._network(body[at : at + _FRAGMENT], source_port, at, at != starts[-1])
            for at in starts
        ]

    def _network(self, body, identification, offset, more):
        addresses, protocol = _ip(self.source) + _ip(self.destination), self.protocol
        if self.version == 4:
            lengths = 20 + len(body), identification, more << 13 | offset // 8
            header = struct.pack("!2B3H2B2x", 0x45, 0, *lengths, self.hop_limit, protocol)
            return b"\x08\x00" + _summed(header + addresses, 10) + body
        if offset or more:
            body = struct.pack("!BxHI", protocol, offset | more, identification) + body
            protocol = 44
        elif self.is_membership:
            router_alert = bytes([protocol, 0, 5, 2, 0, 0, 1, 0])
            body, protocol = router_alert + body, 0
        header = struct.pack("!HIH2B", 0x86DD, 6 << 28, len(body), protocol, self.hop_limit)
        return header + addresses + body

    @property
    def _announced_mac(self):
        return _mac(self.announced_mac or self.source_mac)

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
        if self.protocol == IGMP:
            return _summed(bytes([self.port, 0, 0, 0]) + _ip(self.destination) + tag, 2)
        if self.protocol == ICMP:
            return _summed(struct.pack("!B3xH2x", self.port, source_port) + tag, 2)
        if self.protocol == ICMPV6:
            header = struct.pack("!B3xH2x", self.port, source_port)
            if self.port in (NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT):
                advertises = self.port == NEIGHBOUR_ADVERTISEMENT
                target = self.announced_address or self.source if advertises else self.destination
                header += _ip(target) + bytes([1 + advertises, 1]) + self._announced_mac
                header += bytes([253, 2])  # The tag is an experimental option.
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
