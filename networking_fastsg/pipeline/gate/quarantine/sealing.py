"""Stops the traffic that needs no rule at a port that is quarantined, or closed.

Other hosts know nothing of it, so a sealed port sends no frame that they would flood:

    ARP, neighbour discovery   never cross the port. The switch answers both sides
    DHCP                       is with the network's servers, as unicast (`dhcp_servers`)
    IP                         gets its verdict. Only a reply leaves, and it goes to the MAC from
                               which its peer's packets came (`exception_peers`)
    router advertisements      come in from such a MAC

A port's flows stand above the shared ones, so no other port's frames take another lookup.
"""

import enum
import itertools
from collections.abc import Iterator, Sequence

from networking_fastsg.model.addresses import Prefix
from networking_fastsg.model.packet import (
    BROADCAST,
    LINK_MULTICAST,
    ROUTER_ADVERTISEMENT,
    PortAddresses,
)
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup, megaflow_bits, recording, tables
from networking_fastsg.pipeline.flows.registers import (
    ALLOWED,
    DECIDED,
    ENTERED,
    FLAGS_REG,
    NETWORK_REG,
    PORT_REG,
    SEALING_STEP,
    SPARE_REG,
    WAS_FRAGMENT,
)
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.pipeline.gate import classes, dhcp_nd
from networking_fastsg.pipeline.gate.classes import Class, is_class
from networking_fastsg.pipeline.gate.forwarding import unicast
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.gate.quarantine import (
    dhcp_servers,
    exception_peers,
    neighbour_replies,
)
from networking_fastsg.pipeline.openflow import Bits, Flow

_OUT, _IN = Direction.EGRESS, Direction.INGRESS
_DROP = {way: recording.drop(way, recording.Cause.SEALING) for way in Direction}
# As a destination MAC, this says that the switch knows of no way to the peer.
_NOWHERE = 0


class _Step(enum.IntEnum):
    SENT = 1
    ANSWER_THE_PORT = 2
    ANSWER_FOR_THE_PORT = 3
    TO_SERVER = 4
    FROM_SERVER = 5
    DELIVER = 6


def ways_in(ranked: Sequence[tuple[str, Rank]]) -> list[str]:
    """Returns the groups that can let a packet past the quarantine. `ranked` is in order."""
    ahead = itertools.takewhile(lambda it: not it[1].isolates, ranked)
    return [group_id for group_id, rank in ahead if rank.enforces and rank.action != Action.DENY]


def port_flows(
    place: Placement,
    addresses: PortAddresses,
    ranked: Sequence[tuple[str, Rank]],
    is_closed: bool,
    is_migrating_in: bool,
) -> Iterator[Flow]:
    """Yields no flow unless the port is closed, or one of its ranked groups is a quarantine."""
    if not (is_closed or any(rank.isolates for _, rank in ranked)):
        return
    yield from _sending_flows(place, addresses)
    yield from _receiving_flows(place)
    # An answer would draw the traffic of a VM that may still run on another host.
    if not (is_closed or is_migrating_in):
        yield from _answering_flows(place, addresses)
    if groups := ways_in(ranked):
        yield from _noting_flows(place, groups)


def static_flows() -> Iterator[Flow]:
    yield from _sent_flows()
    yield from _answer_flows()
    for step, go_on in (
        (_Step.TO_SERVER, of.resubmit(tables.ACCEPT_OR_INGRESS)),
        (_Step.FROM_SERVER, of.output_to(PORT_REG)),
    ):
        yield of.acting(
            tables.SEALED, 10, [SEALING_STEP.equals(step), group_lookup.IS_ALLOWED], go_on
        )
    yield of.acting(tables.SEALED, 10, [SEALING_STEP.equals(_Step.DELIVER)], of.output_to(PORT_REG))
    for step in (_Step.SENT, _Step.TO_SERVER):
        yield of.acting(tables.SEALED, 1, [SEALING_STEP.equals(step)], _DROP[_OUT])
    yield of.acting(tables.SEALED, 0, [], _DROP[_IN])


def _sending_flows(place: Placement, addresses: PortAddresses) -> Iterator[Flow]:
    port, sealed = PORT_REG.equals(place.ofport), megaflow_bits.SEALED[_OUT]
    # No bridge learns another port's MAC from it.
    own_mac = of.set_field(of.ETH_SRC, addresses.mac)
    yield of.acting(tables.EGRESS, 100, [port], sealed, own_mac, _go_to(_Step.SENT))
    # A guest would take an answer for a sign that its address is in use.
    for address in addresses.own:
        yield of.acting(tables.EGRESS, 110, [port, *_asks_for(address)], sealed)
    for field in (of.ct_state("-rpl"), of.ETH_DST.equals(_NOWHERE)):
        fields = [port, group_lookup.IS_ALLOWED, field]
        yield of.acting(TABLES[_OUT].verdict, 100, fields, megaflow_bits.DROPPED[_OUT], _DROP[_OUT])
    yield from unicast.without_flooding(place)


def _receiving_flows(place: Placement) -> Iterator[Flow]:
    table, port, sealed = (
        tables.INGRESS_CLASS,
        PORT_REG.equals(place.ofport),
        megaflow_bits.SEALED[_IN],
    )
    # Copies of IP packets come to the other table.
    yield of.acting(tables.COPY, 12, [port], sealed)
    for kind in Class:
        actions = _ask_for_server(_IN, _Step.FROM_SERVER) if kind is Class.DHCP else b""
        yield of.acting(table, 100, [port, is_class(kind)], sealed, actions)
    advertisement = [port, is_class(Class.DISCOVERY), *classes.icmpv6(ROUTER_ADVERTISEMENT)]
    if_known = of.on_a_copy(exception_peers.MARK_IF_KNOWN, of.resubmit(tables.SEALED))
    yield of.acting(table, 110, advertisement, sealed, if_known)


def _answering_flows(place: Placement, addresses: PortAddresses) -> Iterator[Flow]:
    port, own_mac = PORT_REG.equals(place.ofport), of.set_field(of.ETH_DST, addresses.mac)
    answer = megaflow_bits.SEALED[_IN] + of.on_a_copy(own_mac, _go_to(_Step.ANSWER_FOR_THE_PORT))
    for address in addresses.own:
        kind = Class.ARP if address.version == 4 else Class.DISCOVERY
        fields = [port, is_class(kind), *_asks_for(address)]
        yield of.acting(tables.INGRESS_CLASS, 110, fields, answer)
        if kind is Class.ARP:
            yield of.acting(tables.COPY, 15, fields, answer)


def _noting_flows(place: Placement, groups: Sequence[str]) -> Iterator[Flow]:
    table, cookie = TABLES[_IN].verdict, group_lookup.learning_cookie(place, *groups)
    let_in = [of.bits_equal({ALLOWED: 1, DECIDED: 1}), of.ct_state("+trk-inv-rel-rpl")]
    for version, ip in of.IS_IP.items():
        note = exception_peers.note(version, cookie, mark=_Step.DELIVER << SEALING_STEP.offset)
        fields = [PORT_REG.equals(place.ofport), ip, *let_in]
        yield of.acting(table, 100, fields, note, DECIDED.load(0), of.resubmit(table))


def _sent_flows() -> Iterator[Flow]:
    def sent(priority: int, kind: Class, fields: list[bytes], *actions: bytes) -> Flow:
        fields = [SPARE_REG.equals(_Step.SENT << SEALING_STEP.offset | kind), *fields]
        return of.acting(tables.SEALED, priority, fields, *actions)

    nowhere = of.set_field(of.ETH_DST, _NOWHERE)
    track = WAS_FRAGMENT.load(1) + of.conntrack(NETWORK_REG, table=TABLES[_OUT].state)
    for version, ip in of.IS_IP.items():
        yield sent(
            10,
            Class.IP,
            [ip],
            nowhere,
            exception_peers.to_peer(version, of.NX_IP_DST[version]),
            track,
        )
    yield sent(10, Class.DHCP, [], _ask_for_server(_OUT, _Step.TO_SERVER))
    for prefix in (BROADCAST, LINK_MULTICAST):
        yield sent(20, Class.DHCP, dhcp_nd.to(prefix), dhcp_servers.COPY_TO_EACH)
    # Nothing says which address is the gateway's. Any answer makes the guest send its reply.
    anyone, answer = nowhere + exception_peers.TO_LATEST, _go_to(_Step.ANSWER_THE_PORT)
    find = exception_peers.to_peer(4, of.NX_ARP_TPA) + dhcp_servers.RESOLVE
    yield sent(10, Class.ARP, neighbour_replies.IS_ARP_REQUEST, anyone, find, answer)
    yield sent(20, Class.ARP, [of.IS_ARP, of.ARP_SPA.equals(0)])
    find = exception_peers.to_peer(6, of.NX_ND_TARGET)
    yield sent(10, Class.DISCOVERY, neighbour_replies.IS_SOLICITATION, anyone, find, answer)


def _answer_flows() -> Iterator[Flow]:
    as_sent_by_the_port = (
        Bits(PORT_REG, 0, 16).copy_to(Bits.all_of(of.NX_IN_PORT))
        + of.load(FLAGS_REG, 0)
        + ENTERED.load(1)
        + of.resubmit(tables.ACCEPT_OR_INGRESS)
    )
    for step, send in (
        (_Step.ANSWER_THE_PORT, of.output(of.BACK_PORT)),
        (_Step.ANSWER_FOR_THE_PORT, as_sent_by_the_port),
    ):
        table, at = tables.SEALED, SEALING_STEP.equals(step)
        yield of.acting(
            table, 10, [at, *neighbour_replies.IS_ARP_REQUEST], neighbour_replies.TO_ARP, send
        )
        yield of.acting(
            table,
            10,
            [at, *neighbour_replies.IS_SOLICITATION],
            neighbour_replies.TO_SOLICITATION,
            send,
        )
        without_address = [*neighbour_replies.IS_SOLICITATION, of.IP_SRC[6].equals(0)]
        for fields in ([of.ETH_DST.equals(_NOWHERE)], without_address, neighbour_replies.IS_ANSWER):
            yield of.acting(table, 20, [at, *fields])


def _asks_for(address: Prefix) -> list[bytes]:
    if address.version == 4:
        return [*neighbour_replies.IS_ARP_REQUEST, of.ARP_TPA.equals(address.packed)]
    return [*neighbour_replies.IS_SOLICITATION, of.ND_TARGET.equals(address.packed)]


def _ask_for_server(direction: Direction, step: _Step) -> bytes:
    return ALLOWED.load(0) + of.resubmit(TABLES[direction].member) + _go_to(step)


def _go_to(step: _Step) -> bytes:
    return SEALING_STEP.load(step) + of.resubmit(tables.SEALED)
