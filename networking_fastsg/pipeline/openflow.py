"""Encodes flows as OpenFlow 1.3 bytes, in the form in which Open vSwitch dumps them.

A flow that is already bytes costs nothing to send, hash or compare with a dump. os-ken's objects
take seconds for a large group in each of those steps. ovs-fields(7) and ovs-actions(7) describe the
fields and actions.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_OXM, _NXM, _NXM_0 = 0x8000, 0x0001, 0x0000
_NICIRA = 0x2320
_KEY_HEAD = struct.Struct("!BH")
_APPLY_ACTIONS = 4
_NO_TABLE = 0xFF
_COMMIT, _FORCE = 1, 2
_DELETE_LEARNED = 2
_SAME_IN_PORT = 0xFFF8

NORMAL_PORT, CONTROLLER_PORT = 0xFFFFFFFA, 0xFFFFFFFD
# This stands for the port that the packet came in by.
BACK_PORT = 0xFFFFFFF8
# The switch waits this long between two attempts to reach the agent. It takes no lower value.
MAX_BACKOFF_MS = 1_000
VLAN_PRESENT = 0x1000
ETH_TYPES = {4: 0x0800, 6: 0x86DD}
ARP = 0x0806
CT_STATES = {"new": 0x01, "est": 0x02, "rel": 0x04, "rpl": 0x08, "inv": 0x10, "trk": 0x20}


class Flow(NamedTuple):
    # The key identifies a flow in a switch. It has the table, the priority and the sorted match.
    key: bytes
    instructions: bytes


class Field:
    def __init__(self, oxm_class: int, number: int, size: int) -> None:
        self.size = size
        self.header = struct.pack("!HBB", oxm_class, number << 1, size)
        self._masked_header = struct.pack("!HBB", oxm_class, number << 1 | 1, 2 * size)
        self._exact = b"\xff" * size

    def equals(self, value: int | bytes) -> bytes:
        return self.header + self._pack(value)

    def masked(self, value: int | bytes, mask: int | bytes) -> bytes:
        """Returns no bytes, and so no match at all, if the mask is 0."""
        mask = self._pack(mask)
        if mask == self._exact:
            return self.equals(value)
        return self._masked_header + self._pack(value) + mask if any(mask) else b""

    def _pack(self, value: int | bytes) -> bytes:
        return value.to_bytes(self.size) if isinstance(value, int) else value


IN_PORT = Field(_OXM, 0, 4)
METADATA = Field(_OXM, 2, 8)
ETH_DST = Field(_OXM, 3, 6)
ETH_SRC = Field(_OXM, 4, 6)
ETH_TYPE = Field(_OXM, 5, 2)
VLAN_VID = Field(_OXM, 6, 2)
IP_PROTO = Field(_OXM, 10, 1)
IP_SRC = {4: Field(_OXM, 11, 4), 6: Field(_OXM, 26, 16)}
IP_DST = {4: Field(_OXM, 12, 4), 6: Field(_OXM, 27, 16)}
# These two are keyed by IP protocol.
PORT_SRC = {6: Field(_OXM, 13, 2), 17: Field(_OXM, 15, 2), 132: Field(_OXM, 17, 2)}
PORT_DST = {6: Field(_OXM, 14, 2), 17: Field(_OXM, 16, 2), 132: Field(_OXM, 18, 2)}
ICMP_TYPE = {4: Field(_OXM, 19, 1), 6: Field(_OXM, 29, 1)}
ICMP_CODE = {4: Field(_OXM, 20, 1), 6: Field(_OXM, 30, 1)}
ARP_OP = Field(_OXM, 21, 2)
ARP_SPA = Field(_OXM, 22, 4)
ARP_TPA = Field(_OXM, 23, 4)
ARP_SHA = Field(_OXM, 24, 6)
IPV6_LABEL = Field(_OXM, 28, 4)
ND_TARGET = Field(_OXM, 31, 16)
ND_SLL = Field(_OXM, 32, 6)
ND_TLL = Field(_OXM, 33, 6)
REG = tuple(Field(_NXM, number, 4) for number in range(16))
XXREG = tuple(Field(_NXM, 111 + number, 16) for number in range(4))
CT_STATE = Field(_NXM, 105, 4)
CT_ZONE = Field(_NXM, 106, 2)
CT_MARK = Field(_NXM, 107, 4)
CT_LABEL = Field(_NXM, 108, 16)
# These fields describe the packet that opened the connection. ICMP's ports are its type and code.
CT_PROTO = Field(_NXM, 119, 1)
CT_IP_SRC = {4: Field(_NXM, 120, 4), 6: Field(_NXM, 122, 16)}
CT_IP_DST = {4: Field(_NXM, 121, 4), 6: Field(_NXM, 123, 16)}
CT_PORT_SRC = Field(_NXM, 124, 2)
CT_PORT_DST = Field(_NXM, 125, 2)
IP_FRAG = Field(_NXM, 26, 1)
IS_FRAGMENT = IP_FRAG.masked(1, 1)
IS_FIRST_FRAGMENT, IS_LATER_FRAGMENT = IP_FRAG.equals(1), IP_FRAG.equals(3)
IP_TTL = Field(_NXM, 29, 1)
# A dump has TCP's flags as the ONF's extension, with a value and a mask.
_TCP_FLAGS = struct.pack("!HBBI", 0xFFFF, 42 << 1 | 1, 8, 0x4F4E4600)
_SYN, _ACK = 0x02, 0x10
IS_BARE_SYN = _TCP_FLAGS + struct.pack("!HH", _SYN, _SYN | _ACK)
IS_NOT_SYN = _TCP_FLAGS + struct.pack("!HH", 0, _SYN)
IS_IP = {version: ETH_TYPE.equals(number) for version, number in ETH_TYPES.items()}
IS_ARP = ETH_TYPE.equals(ARP)
IS_TAGGED = VLAN_VID.masked(VLAN_PRESENT, VLAN_PRESENT)
# This matches broadcast too.
IS_MULTICAST = ETH_DST.masked(1 << 40, 1 << 40)
# Nicira's actions come back in a dump with Nicira's names for these fields.
NX_IN_PORT = Field(_NXM_0, 0, 2)
NX_ETH_DST = Field(_NXM_0, 1, 6)
NX_ETH_SRC = Field(_NXM_0, 2, 6)
NX_IP_SRC = {4: Field(_NXM_0, 7, 4), 6: Field(_NXM, 19, 16)}
NX_IP_DST = {4: Field(_NXM_0, 8, 4), 6: Field(_NXM, 20, 16)}
NX_ARP_SPA, NX_ARP_TPA = Field(_NXM_0, 16, 4), Field(_NXM_0, 17, 4)
NX_ARP_SHA, NX_ARP_THA = Field(_NXM, 17, 6), Field(_NXM, 18, 6)
NX_ND_TARGET, NX_ND_SLL = Field(_NXM, 23, 16), Field(_NXM, 24, 6)


class Bits(NamedTuple):
    """Part of a field."""

    field: Field
    offset: int
    width: int = 1

    @classmethod
    def all_of(cls, field: Field) -> "Bits":
        return cls(field, 0, 8 * field.size)

    def equals(self, value: int) -> bytes:
        return bits_equal({self: value})

    def load(self, value: int) -> bytes:
        return load(self.field, value, self.offset, self.width)

    def copy_to(self, target: "Bits") -> bytes:
        places = struct.pack("!HHH", self.width, self.offset, target.offset)
        return _nicira(6, places + self.field.header + target.field.header)


def bits_equal(values: Mapping[Bits, int]) -> bytes:
    """A match has each field once, so all its parts go together."""
    [field] = {bits.field for bits in values}
    value = sum(value << bits.offset for bits, value in values.items())
    return field.masked(value, sum((1 << bits.width) - 1 << bits.offset for bits in values))


def flow(table: int, priority: int, fields: Iterable[bytes], instructions: bytes) -> Flow:
    return Flow(key(table, priority, fields), instructions)


def acting(table: int, priority: int, fields: Iterable[bytes], *actions: bytes) -> Flow:
    return flow(table, priority, fields, apply(*actions))


def key(table: int, priority: int, fields: Iterable[bytes]) -> bytes:
    return _KEY_HEAD.pack(table, priority) + b"".join(sorted(fields))


def table_of(flow_key: bytes) -> int:
    return flow_key[0]


def priority_of(flow_key: bytes) -> int:
    return int.from_bytes(flow_key[1:3])


def match_of(flow_key: bytes) -> bytes:
    return flow_key[_KEY_HEAD.size :]


def split_match(match: bytes) -> list[bytes]:
    fields, start, size = [], 0, len(match)
    while start < size:
        end = start + 4 + match[start + 3]
        fields.append(match[start:end])
        start = end
    return fields


def without_mask(field: bytes) -> tuple[bytes, bytes]:
    """Returns the header that a field of a match has when it is exact, and its value."""
    size = field[3] >> (field[2] & 1)
    return field[:2] + bytes([field[2] & ~1, size]), field[4 : 4 + size]


def exact_values(flow_key: bytes) -> dict[bytes, bytes]:
    """Returns the values of a flow's match, by field header."""
    return {field[:4]: field[4:] for field in split_match(match_of(flow_key))}


def xxreg_equals(number: int, value: bytes) -> tuple[bytes, ...]:
    """Matches a 128-bit register as four 32-bit ones, which is how it comes back in a dump."""
    return tuple(REG[4 * number + i].equals(value[4 * i : 4 * i + 4]) for i in range(4))


def xxreg_value(values: dict[bytes, bytes], number: int) -> bytes:
    return b"".join(values.get(REG[4 * number + i].header, b"") for i in range(4))


def ct_state(flags: str) -> bytes:
    """Matches conntrack's state, given in the usual spelling such as ``+new-est``."""
    value = mask = 0
    for start in range(0, len(flags), 4):
        bit = CT_STATES[flags[start + 1 : start + 4]]
        mask |= bit
        value |= bit if flags[start] == "+" else 0
    return CT_STATE.masked(value, mask)


def port_masks(low: int, high: int) -> Iterator[tuple[int, int]]:
    """Yields the fewest (value, mask) pairs that cover exactly the ports from low to high."""
    while low <= high:
        size = 1 << ((high - low + 1).bit_length() - 1)
        if low:
            size = min(size, low & -low)
        yield low, 0x10000 - size
        low += size


def apply(*actions: bytes) -> bytes:
    """Returns the instructions that run these actions. With no action, the packet is dropped."""
    body = b"".join(actions)
    return struct.pack("!HH4x", _APPLY_ACTIONS, 8 + len(body)) + body if body else b""


def actions_of(instructions: bytes) -> bytes:
    return instructions[8:]


def output(port: int) -> bytes:
    return struct.pack("!HHIH6x", 0, 16, port, 0)


def to_controller(most_bytes: int, meter: int) -> bytes:
    """Sends the agent a copy of the packet, if the meter lets it.

    It goes as a table miss, since the switch limits those apart from what Neutron's logging sends.
    """
    max_len, reason, meter_id, no_match = 0, 2, 5, 0
    properties = (max_len, 8, most_bytes, reason, 5, no_match, meter_id, 8, meter)
    return _nicira(37, bytes(6) + struct.pack("!HHH2xHHB3xHHI", *properties))


def output_to(register: Field) -> bytes:
    return _nicira(15, _bits(0, 32) + register.header + bytes(8))


def set_field(field: Field, value: int | bytes) -> bytes:
    body = field.equals(value)
    body += bytes(-(4 + len(body)) % 8)
    return struct.pack("!HH", 25, 4 + len(body)) + body


def load(register: Field, value: int, offset: int = 0, width: int = 32) -> bytes:
    return _nicira(7, _bits(offset, width) + register.header + value.to_bytes(8))


def copy(source: Field, target: Field) -> bytes:
    return Bits.all_of(source).copy_to(Bits.all_of(target))


def keeping(fields: Iterable[Field], actions: bytes) -> bytes:
    """Runs the actions, and then gives these fields their old values again."""
    for field in fields:
        operand = bytes(2) + field.header + (8 * field.size).to_bytes(2) + bytes(6)
        actions = _nicira(27, operand) + actions + _nicira(28, operand)
    return actions


def swap(first: Field, second: Field, spare: Field) -> bytes:
    saved = Bits(spare, 0, 8 * first.size)
    return (
        Bits.all_of(first).copy_to(saved) + copy(second, first) + saved.copy_to(Bits.all_of(second))
    )


def on_a_copy(*actions: bytes) -> bytes:
    return _nicira(42, bytes(6) + b"".join(actions))


def resubmit(table: int) -> bytes:
    return _nicira(14, struct.pack("!HB3x", _SAME_IN_PORT, table))


def conntrack(
    zone: Field | int,
    commit: bool = False,
    table: int | None = None,
    run: bytes = b"",
    force: bool = False,
) -> bytes:
    """The zone is a number, or the low 16 bits of a register.

    `force` replaces an entry that was opened from the other end.
    """
    flags = commit * _COMMIT | force * _FORCE
    where = zone.to_bytes(6) if isinstance(zone, int) else zone.header + _bits(0, 16)
    recirculate = struct.pack("!B5x", _NO_TABLE if table is None else table)
    return _nicira(35, flags.to_bytes(2) + where + recirculate + run)


def learn(
    table: int,
    cookie: int,
    match: Mapping[Field, bytes | Field],
    loads: Mapping[Field, bytes | Field],
    lifetime: int = 0,
) -> bytes:
    """Makes the switch add a flow, which goes again with the last action that has its cookie.

    A field as a value stands for its value in the present packet. With a `lifetime`, the flow also
    goes when it has not been learned again for that many seconds.
    """
    immediate, load_it = 1 << 13, 1 << 11
    body = struct.pack("!2xHHQHB5x", lifetime, 1, cookie, _DELETE_LEARNED, table)
    for kind, values in ((0, match), (load_it, loads)):
        for field, value in values.items():
            if isinstance(value, Field):
                body += (kind | 8 * field.size).to_bytes(2) + value.header + bytes(2)
            else:
                body += (kind | immediate | 8 * field.size).to_bytes(2) + value
            body += field.header + bytes(2)
    return _nicira(16, body + bytes(-(10 + len(body)) % 8))


def _bits(offset: int, width: int) -> bytes:
    return (offset << 6 | width - 1).to_bytes(2)


def _nicira(subtype: int, body: bytes) -> bytes:
    return struct.pack("!HHIH", 0xFFFF, 10 + len(body), _NICIRA, subtype) + body


CT_CLEAR = _nicira(43, bytes(6))
PUSH_VLAN = struct.pack("!HHH2x", 17, 8, 0x8100)
POP_VLAN = struct.pack("!HH4x", 18, 8)
