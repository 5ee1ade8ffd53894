"""Packets with another header inside: ICMP errors, and IPv6 with an extension header."""

import dataclasses
import struct

from tests.system.behaviour.harness.frames import ICMP, ICMPV6, TAG_LENGTH, Packet, _summed

HOP_BY_HOP, ROUTING, FRAGMENT, AH, OPTIONS = 0, 43, 44, 51, 60
# Type and code, by IP version.
UNREACHABLE, TOO_BIG = {4: (3, 3), 6: (1, 4)}, {4: (3, 4), 6: (2, 0)}
_ETHERNET, _MTU = 14, 1280
# Each without its first byte, which names the next header.
_PADDING = bytes([0, 1, 4, 0, 0, 0, 0])
_EXTENSIONS = {
    HOP_BY_HOP: _PADDING,
    OPTIONS: _PADDING,
    ROUTING: bytes([0, 253, 0, 0, 0, 0, 0]),
    FRAGMENT: bytes([0, 0, 0, 0, 0, 0, 1]),
    AH: struct.pack("!B2x2I12x", 4, 256, 1),
}


@dataclasses.dataclass(frozen=True)
class _Extended(Packet):
    extension: int = AH

    def _network(self, body, *fragment):
        outer = Packet(self.extension, 0, self.source, self.destination, "", "")
        return outer._network(
            bytes([self.protocol]) + _EXTENSIONS[self.extension] + body, *fragment
        )


@dataclasses.dataclass(frozen=True)
class _Error(Packet):
    code: int = 0
    quoted: Packet | None = None

    def _transport(self, tag, source_port):
        [frame] = self.quoted.frames(bytes(TAG_LENGTH), 1)
        message = struct.pack("!2B4xH", self.port, self.code, _MTU) + frame[_ETHERNET:] + tag
        return _summed(message, 2) if self.version == 4 else self._summed_with_addresses(message, 2)


def behind(extension, probe):
    return probe._replace(packet=_Extended(**vars(probe.packet), extension=extension))


def error(kind, about, **fields):
    """It goes back to the sender of the probe `about`, from its receiver or from `source`."""
    back, version = about.reply(), about.packet.version
    icmp_type, code = kind[version]
    own = {"protocol": ICMP if version == 4 else ICMPV6, "port": icmp_type, "source_port": 0}
    packet = _Error(**vars(back.packet) | own | fields, code=code, quoted=about.packet)
    return back._replace(packet=packet)
