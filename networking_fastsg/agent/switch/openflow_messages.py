"""Builds and parses the OpenFlow 1.3 messages with which flows are written and read."""

import struct
from collections.abc import Iterator

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto.ofproto_common import ONF_EXPERIMENTER_ID

from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.tables import GRANT_TABLES

_HEADER = struct.Struct("!BBHI")
_FLOW_MOD = struct.Struct("!QQBBHHHIIIH2x")
_BUNDLE = struct.Struct("!IIIHH")
_STATS_REQUEST = struct.Struct("!HH4xB3xII4xQQ")
# This reads a dumped flow's length, table, priority and cookie, and the length of its match.
_STATS_ENTRY = struct.Struct("!HB9xH10xQ18xH")
_STATS_PACKETS = struct.Struct("!H30xQ")
_METER, _BAND = struct.Struct("!HHI"), struct.Struct("!HHII4x")
# This reads a packet-in's cookie, and the length of its match.
_PACKET_IN = struct.Struct("!16xQ2xH")
_MULTIPART_HEAD = 16
_BUNDLE_FLAGS = ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED
# With every bit of the mask set, OVS looks through all flows with the cookie for each deletion.
_COOKIE_MASK = (1 << 64) - 2


def barrier(xid: int) -> bytes:
    return _message(ofp.OFPT_BARRIER_REQUEST, xid, b"")


def bundle_control(xid: int, request: int) -> bytes:
    """A bundle's id is the xid that all its messages share."""
    body = _BUNDLE.pack(ONF_EXPERIMENTER_ID, ofp.ONF_ET_BUNDLE_CONTROL, xid, request, _BUNDLE_FLAGS)
    return _message(ofp.OFPT_EXPERIMENTER, xid, body)


def bundled_add(xid: int, cookie: int, key: bytes, instructions: bytes) -> bytes:
    # Rules and members are in order as they are, and sorting would slow a large load.
    fields = of.match_of(key) if of.table_of(key) in GRANT_TABLES else _in_order(key)
    return _bundled(xid, ofp.OFPFC_ADD, cookie, 0, key, _match(fields) + instructions)


def bundled_delete(xid: int, cookie: int, key: bytes) -> bytes:
    return _bundled(xid, ofp.OFPFC_DELETE_STRICT, cookie, _COOKIE_MASK, key, _match(_in_order(key)))


def dump_request(xid: int, table: int, match: bytes = b"", kind: int = ofp.OFPMP_FLOW) -> bytes:
    """Asks for the flows that match at least what `match` does."""
    body = _STATS_REQUEST.pack(kind, 0, table, ofp.OFPP_ANY, ofp.OFPG_ANY, 0, 0)
    return _message(ofp.OFPT_MULTIPART_REQUEST, xid, body + _match(match))


def count_request(xid: int, table: int, match: bytes) -> bytes:
    return dump_request(xid, table, match, ofp.OFPMP_AGGREGATE)


def counted_flows(reply: bytes) -> int:
    count: int = struct.unpack_from(ofp.OFP_AGGREGATE_STATS_REPLY_PACK_STR, reply, _MULTIPART_HEAD)[
        2
    ]
    return count


def dumped_flows(reply: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yields the cookie, key and instructions of each flow in one part of a dump."""
    start = _MULTIPART_HEAD
    while start < len(reply):
        length, table, priority, cookie, match_length = _STATS_ENTRY.unpack_from(reply, start)
        match_start = start + _STATS_ENTRY.size - 4
        fields = of.split_match(reply[match_start + 4 : match_start + match_length])
        instructions = reply[match_start + match_length + -match_length % 8 : start + length]
        yield cookie, of.key(table, priority, fields), instructions
        start += length


def packet_counts(reply: bytes) -> Iterator[tuple[bytes, int]]:
    """Yields the key of each flow in one part of a dump, and the packets that it has matched."""
    start = _MULTIPART_HEAD
    for _, key, _ in dumped_flows(reply):
        length, packets = _STATS_PACKETS.unpack_from(reply, start)
        yield key, packets
        start += length


def meter_mod(meter: int, rate: int, burst: int, exists: bool) -> bytes:
    command, flags = (
        ofp.OFPMC_MODIFY if exists else ofp.OFPMC_ADD,
        ofp.OFPMF_PKTPS | ofp.OFPMF_BURST,
    )
    band = _BAND.pack(ofp.OFPMBT_DROP, _BAND.size, rate, burst)
    return _message(ofp.OFPT_METER_MOD, 0, _METER.pack(command, flags, meter) + band)


def meter_delete(meter: int) -> bytes:
    return _message(ofp.OFPT_METER_MOD, 0, _METER.pack(ofp.OFPMC_DELETE, 0, meter))


def meters_request(xid: int) -> bytes:
    body = struct.pack("!HH4xI4x", ofp.OFPMP_METER_CONFIG, 0, ofp.OFPM_ALL)
    return _message(ofp.OFPT_MULTIPART_REQUEST, xid, body)


def meter_rates(reply: bytes) -> Iterator[tuple[int, int]]:
    """Yields the id of each meter in one part of a dump, and the rate of its first band."""
    start = _MULTIPART_HEAD
    while start < len(reply):
        length, _, meter = _METER.unpack_from(reply, start)
        if length > _METER.size:
            yield meter, _BAND.unpack_from(reply, start + _METER.size)[2]
        start += length


def with_xid(xid: int, message: bytes) -> bytes:
    return message[:4] + xid.to_bytes(4) + message[_HEADER.size :]


def packet_in_cookie(message: bytes) -> int:
    return int(_PACKET_IN.unpack_from(message)[0])


def packet_in(message: bytes) -> tuple[dict[bytes, bytes], bytes]:
    """Returns the fields that a packet had in the switch, by their headers, and its frame."""
    length = _PACKET_IN.unpack_from(message)[1]
    start = _PACKET_IN.size - 4
    fields = of.split_match(message[start + 4 : start + length])
    return dict(map(of.without_mask, fields)), message[start + length + -length % 8 + 2 :]


def describe_error(reply: bytes) -> str:
    kind, code = struct.unpack_from("!HH", reply, _HEADER.size)
    if kind == ofp.OFPET_EXPERIMENTER:
        return f"experimenter error {code}"
    return str(ofp.ofp_error_code_to_str(kind, code))


def _bundled(xid: int, command: int, cookie: int, mask: int, key: bytes, tail: bytes) -> bytes:
    table, priority = of.table_of(key), of.priority_of(key)
    head = _FLOW_MOD.pack(
        cookie,
        mask,
        table,
        command,
        0,
        0,
        priority,
        ofp.OFP_NO_BUFFER,
        ofp.OFPP_ANY,
        ofp.OFPG_ANY,
        0,
    )
    add = _BUNDLE.pack(ONF_EXPERIMENTER_ID, ofp.ONF_ET_BUNDLE_ADD_MESSAGE, xid, 0, _BUNDLE_FLAGS)
    return _message(ofp.OFPT_EXPERIMENTER, xid, add + _message(ofp.OFPT_FLOW_MOD, xid, head + tail))


def _in_order(key: bytes) -> bytes:
    """A key sorts Nicira's fields first, but some must follow the standard field they need."""
    return b"".join(sorted(of.split_match(of.match_of(key)), key=lambda field: field[0] != 0x80))


def _match(fields: bytes) -> bytes:
    return (
        struct.pack("!HH", ofp.OFPMT_OXM, 4 + len(fields)) + fields + bytes(-(4 + len(fields)) % 8)
    )


def _message(kind: int, xid: int, body: bytes) -> bytes:
    return _HEADER.pack(ofp.OFP_VERSION, kind, _HEADER.size + len(body), xid) + body
