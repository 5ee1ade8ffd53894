"""Reads a packet that the switch has sent for the records, with the registers that it had."""

import ipaddress
import uuid
from typing import Any, NamedTuple

from os_ken.lib.packet import arp, ethernet, icmp, icmpv6, ipv4, ipv6, packet, sctp, tcp, udp

from networking_fastsg.agent.switch import openflow_messages
from networking_fastsg.model.packet import ICMP_OF_VERSION, protocol_name
from networking_fastsg.model.rules import SCTP, TCP, UDP, Direction
from networking_fastsg.model.traffic import NO_PORT
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import recording, registers
from networking_fastsg.pipeline.flows.group_lookup import OPPOSITE
from networking_fastsg.pipeline.flows.recording import Cause, Kind


class Sample(NamedTuple):
    ofport: int
    owner: int
    kind: Kind
    cause: Cause
    is_invalid: bool
    # These four describe the connection, so a reply has the values of the packet that opened it.
    direction: Direction
    peer: str
    protocol: str
    port: int
    group_id: str
    rule_tag: str


class _Headers(NamedTuple):
    source: str
    destination: str
    protocol: str
    port: int = NO_PORT


def parse(message: bytes) -> Sample:
    fields, frame = openflow_messages.packet_in(message)

    def read(part: of.Field | of.Bits) -> int:
        bits = part if isinstance(part, of.Bits) else of.Bits.all_of(part)
        value = int.from_bytes(fields.get(bits.field.header, b""))
        return value >> bits.offset & (1 << bits.width) - 1

    owner, kind = recording.owner_and_kind(read(registers.NETWORK_REG))
    cause = Cause(read(registers.RECORD_CAUSE))
    state = {name for name, bit in of.CT_STATES.items() if read(of.CT_STATE) & bit}
    direction = Direction.INGRESS if read(registers.RECORD_IS_INGRESS) else Direction.EGRESS
    if cause is Cause.AUDIT:
        by_connection = bool(read(registers.BY_CONNECTION))
    elif by_connection := "rpl" in state and "rel" not in state:
        direction = OPPOSITE[direction]
    headers = (by_connection and _of_connection(fields)) or _of_frame(frame)

    xxreg = registers.GROUP_XXREG if cause is Cause.AUDIT else registers.DENIER_XXREG
    group = b"".join(read(of.REG[4 * xxreg + n]).to_bytes(4) for n in range(4))
    has_group = cause is Cause.AUDIT or (kind is Kind.DENIED and cause is Cause.RULES)
    return Sample(
        read(registers.PORT_REG),
        owner,
        kind,
        cause,
        "inv" in state,
        direction,
        headers.source if direction is Direction.INGRESS else headers.destination,
        headers.protocol,
        headers.port,
        str(uuid.UUID(bytes=group)) if has_group and any(group) else "",
        f"{read(registers.SPARE_REG):08x}",
    )


def _of_connection(fields: dict[bytes, bytes]) -> _Headers | None:
    for version in (4, 6):
        ends = [fields.get(it[version].header, b"") for it in (of.CT_IP_SRC, of.CT_IP_DST)]
        if all(ends):
            number = int.from_bytes(fields.get(of.CT_PROTO.header, b""))
            where = dict.fromkeys((TCP, UDP, SCTP), of.CT_PORT_DST)
            field = (where | {ICMP_OF_VERSION[version]: of.CT_PORT_SRC}).get(number)
            port = int.from_bytes(fields.get(field.header, b"")) if field else NO_PORT
            source, destination = (str(ipaddress.ip_address(it)) for it in ends)
            return _Headers(source, destination, _name(number, version), port)
    return None


def _of_frame(frame: bytes) -> _Headers:
    layers = packet.Packet(frame)
    if found := layers.get_protocol(arp.arp):
        return _Headers(found.src_ip, found.dst_ip, "arp")
    if found := layers.get_protocol(ipv4.ipv4):
        name, has_ports = _name(found.proto, 4), not found.offset
    elif found := layers.get_protocol(ipv6.ipv6):
        name = _name(found.ext_hdrs[-1].nxt if found.ext_hdrs else found.nxt, 6)
        has_ports = not any(isinstance(it, ipv6.fragment) and it.offset for it in found.ext_hdrs)
    else:
        return _Headers(
            "", "", f"ethertype {layers.get_protocol(ethernet.ethernet).ethertype:#06x}"
        )
    return _Headers(found.src, found.dst, name, _port(layers) if has_ports else NO_PORT)


def _port(layers: Any) -> int:
    for layer in layers:
        if isinstance(layer, tcp.tcp | udp.udp | sctp.sctp):
            return int(layer.dst_port)
        if isinstance(layer, icmp.icmp | icmpv6.icmpv6):
            return int(layer.type if isinstance(layer, icmp.icmp) else layer.type_)
    return NO_PORT


def _name(protocol: int, version: int) -> str:
    """Spells a protocol as the verdict API takes it."""
    return protocol_name(protocol, version).removeprefix("protocol ")
