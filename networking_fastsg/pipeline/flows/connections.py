"""Decides which lookups a packet gets after conntrack, and what becomes of it.

    STATE      notes the port, and asks ADMITTED whether the connection was admitted for it
    KIND       looks the opener's packets up as they are, and all others by their connection
    VERDICT    accepts; or tries what else could allow the packet; or drops
    STATELESS  looks the packet up in the port's stateless groups
    FRAGMENT   and REASSEMBLED give a packet's fragments the verdict of the first
    COMMIT     writes the ports that have admitted the connection into its label

So every packet is held against the present rules, and an entry in conntrack allows nothing by
itself. It only says who opened the connection, and which ports have admitted it.
"""

import functools
import hashlib
import itertools
from collections.abc import Collection, Iterator, Sequence

from networking_fastsg.model.rules import ICMP, ICMPV6, TCP, UDP, Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import (
    group_lookup,
    megaflow_bits,
    priorities,
    recording,
    related_icmp,
)
from networking_fastsg.pipeline.flows.group_lookup import OPPOSITE
from networking_fastsg.pipeline.flows.registers import (
    ADMITTED,
    ALLOWED,
    BY_MEMBER_AT,
    DENIED,
    EARLIER_HOP_AT,
    FROM_HERE,
    HAS_RANKED,
    HEADERS_CHECKED,
    HOP_BITS,
    HOP_PORT_BITS,
    ID_AT,
    ID_BITS,
    IS_COPY,
    LOG_TAG_REG,
    NETWORK_REG,
    PORT_FLAGS,
    PORT_REG,
    REMOTE_XXREG,
    STATELESS,
    TO_COMMIT,
    WITH_MEMBERS,
)
from networking_fastsg.pipeline.flows.tables import (
    ACCEPT_OR_INGRESS,
    ACCEPTED_EGRESS,
    ACCEPTED_INGRESS,
    ACCEPTED_NORMAL,
    ADMITTED_TABLE,
    COMMIT_TABLE,
    DROPPED,
    TABLES,
    By,
)
from networking_fastsg.pipeline.openflow import Bits, Flow

# No network has these VLANs, so nothing is ever committed here, and every packet is a first.
_EMPTY_ZONE, _OTHER_EMPTY_ZONE = 4095, 4096

# This number stands for an end that is no filtered port here. An end that writes no label has 0.
_ELSEWHERE = 1

_NEW, _FORWARD = of.ct_state("+trk-inv+new-est"), of.ct_state("+trk-inv+est-rel-rpl")
_REPLY = of.ct_state("+trk-inv+est-rel+rpl")
_ERROR_TO_OPENER = of.ct_state("+trk-inv-new-est+rel+rpl")
_ERROR_FROM_OPENER = of.ct_state("+trk-inv-new-est+rel-rpl")

# Neutron's logging expects a connection's first packet alone. Without conntrack only TCP tells it.
_SYNS = [(ip, of.IP_PROTO.equals(TCP), of.IS_BARE_SYN) for ip in of.IS_IP.values()]

_ID_OF = {direction: Bits(of.METADATA, at, ID_BITS) for direction, at in ID_AT.items()}
SENDER_IS_ELSEWHERE = _ID_OF[Direction.EGRESS].load(_ELSEWHERE)
# These actions are for a packet that its sender has accepted and that goes to no verdict here.
COMMIT_LEAVING = _ID_OF[Direction.INGRESS].load(_ELSEWHERE) + of.resubmit(COMMIT_TABLE)


def static_flows() -> Iterator[Flow]:
    for module in (group_lookup, priorities, recording):
        yield from module.static_flows()
    yield from _commit_flows()
    for direction, tables in TABLES.items():
        yield of.flow(tables.state, 0, [], of.apply(of.resubmit(DROPPED)))
        # A connection from before an upgrade is any port's until its opener next sends.
        unlabelled = Bits(of.CT_LABEL, ID_AT[direction], ID_BITS).equals(0)
        for state in (_REPLY, _ERROR_TO_OPENER, _ERROR_FROM_OPENER):
            yield of.acting(ADMITTED_TABLE, 5, [state, unlabelled], ADMITTED.load(1))
        yield from _kind_flows(direction)
        yield from related_icmp.static_flows(direction)
        yield from _accepting_flows(direction)
        yield from _refusing_flows(direction)
        yield from _stateless_flows(direction)
        yield from _fragment_flows(direction)


def port_flows(port_id: str, ofport: int) -> Iterator[Flow]:
    port, number = PORT_REG.equals(ofport), _number(port_id)
    for direction, tables in TABLES.items():
        begin = PORT_FLAGS.load(0) + of.load(LOG_TAG_REG, 0) + _ID_OF[direction].load(number)
        go_on = of.resubmit(ADMITTED_TABLE) + of.resubmit(tables.kind)
        yield of.acting(tables.state, 100, [port], begin, go_on)
        for hop in (0, EARLIER_HOP_AT):
            named = Bits(of.CT_LABEL, hop + ID_AT[direction], ID_BITS).equals(number)
            yield of.acting(ADMITTED_TABLE, 10, [port, named], ADMITTED.load(1))


def dispatch(
    direction: Direction,
    ofport: int,
    group_ids: Sequence[str],
    stateless: Collection[str] = (),
) -> Iterator[Flow]:
    """Yields the flows that name a port's groups.

    `stateless` says which of the groups are stateless.
    """
    stateful = [it for it in group_ids if it not in stateless]
    for by in By:
        port_flow = functools.partial(group_lookup.port_flow, direction, ofport, by=by)
        yield port_flow(stateful)
        if stateless:
            yield port_flow(sorted(stateless), stateless=True)
    if stateless:
        yield stateless_turn(direction, ofport)


def stateless_turn(direction: Direction, ofport: int) -> Flow:
    """Returns the flow that has a refused packet looked up once more, in the stateless groups."""
    tables = TABLES[direction]
    fields = [PORT_REG.equals(ofport), of.bits_equal({ALLOWED: 0, STATELESS: 0})]
    return of.acting(tables.verdict, 30, fields, STATELESS.load(1), of.resubmit(tables.stateless))


def look_up(direction: Direction, by: By) -> bytes:
    """Returns the actions that look a packet up in the port's ranked groups, and then in its
    others.
    """
    others = of.resubmit(TABLES[direction].lookup(by).port)
    return priorities.look_up(direction, by) + others + recording.NOTE_USE


def _kind_flows(direction: Direction) -> Iterator[Flow]:
    table, back = TABLES[direction].kind, OPPOSITE[direction]
    decide, admitted = of.resubmit(TABLES[direction].verdict), ADMITTED.equals(1)
    by_headers, share = look_up(direction, By.HEADERS), of.resubmit(TABLES[direction].fragment)
    for state in (_NEW, _FORWARD):
        yield of.acting(table, 40, [state], by_headers, decide)
    for version, ip in of.IS_IP.items():
        forward = _by_connection(direction, version, is_reply=False)
        # The switch hides the ports of every fragment from a lookup.
        for state in (_NEW, _FORWARD):
            yield of.acting(table, 50, [ip, state, of.IS_FRAGMENT], forward, decide)
        backward = _by_connection(back, version, is_reply=True)
        for protocol in (TCP, UDP):
            with_ports = [ip, of.IS_FRAGMENT, of.CT_PROTO.equals(protocol)]
            for state in (_NEW, _FORWARD):
                yield of.acting(table, 60, [*with_ports, state], forward, share)
            yield of.acting(table, 60, [*with_ports, _REPLY, admitted], backward, share)
            yield of.acting(table, 55, [*with_ports, _REPLY], decide)
        yield of.acting(table, 40, [ip, _ERROR_FROM_OPENER, admitted], forward, decide)
        yield of.acting(table, 40, [ip, _ERROR_TO_OPENER, admitted], backward, decide)
        # This packet is judged as on a host that has no entry, so a port that migrates here can
        # carry on.
        yield of.acting(table, 20, [ip, _REPLY, of.IP_PROTO.equals(TCP)], by_headers, decide)
        # Conntrack takes a SYN for a reply if the other end has sent one, which can be forged.
        unchecked = of.bits_equal({HAS_RANKED[direction]: 1, HEADERS_CHECKED: 0})
        syn = [ip, _REPLY, unchecked, of.IP_PROTO.equals(TCP), of.IS_BARE_SYN]
        check = (
            priorities.look_up(direction, By.HEADERS) + ALLOWED.load(0) + HEADERS_CHECKED.load(1)
        )
        yield of.acting(table, 70, syn, check, of.resubmit(table))
    # A look at the members makes the datapath cache a flow for this peer alone. So a reply goes
    # without, unless a remote rule admitted its connection.
    reply = look_up(back, By.CONNECTION)
    by_member = Bits(of.CT_LABEL, BY_MEMBER_AT[back]).equals(1)
    yield of.acting(table, 35, [_REPLY, admitted, by_member], WITH_MEMBERS.load(1), reply, decide)
    yield of.acting(table, 30, [_REPLY, admitted], reply, decide)
    yield of.acting(table, 0, [], decide)


def _by_connection(direction: Direction, version: int, is_reply: bool) -> bytes:
    """Lends the packet the addresses of a reply for the time of the lookup."""
    source, destination = of.NX_IP_SRC[version], of.NX_IP_DST[version]
    turn = of.copy(of.CT_IP_DST[version], source) + of.copy(of.CT_IP_SRC[version], destination)
    if not is_reply:
        turn += of.swap(of.NX_ETH_SRC, of.NX_ETH_DST, of.XXREG[REMOTE_XXREG])
    actions = turn + WITH_MEMBERS.load(1) + look_up(direction, By.CONNECTION)
    return of.keeping([source, destination, of.NX_ETH_SRC, of.NX_ETH_DST], actions)


def _accepting_flows(direction: Direction) -> Iterator[Flow]:
    table, accepted = TABLES[direction].verdict, megaflow_bits.ACCEPTED[direction]
    by_member = Bits(LOG_TAG_REG, 0).copy_to(Bits(of.METADATA, BY_MEMBER_AT[direction]))
    if direction is Direction.EGRESS:
        # A port of this host may have yet to admit it, so the commit comes later.
        pass_on = opened = carried_on = FROM_HERE.load(1) + of.resubmit(ACCEPT_OR_INGRESS)
        untracked = FROM_HERE.load(0) + of.CT_CLEAR + of.resubmit(ACCEPT_OR_INGRESS)
    else:
        pass_on = of.output_to(PORT_REG)
        carried_on = of.resubmit(COMMIT_TABLE) + pass_on
        opened = carried_on + of.resubmit(ACCEPTED_INGRESS)
        # The sender may have something to commit.
        untracked = _ID_OF[direction].load(_ELSEWHERE) + carried_on
    stateless = of.bits_equal({ALLOWED: 1, STATELESS: 1})
    yield of.acting(table, 80, [stateless], megaflow_bits.UNTRACKED[direction], untracked)
    for syn in _SYNS if direction is Direction.INGRESS else ():
        log = of.resubmit(ACCEPTED_INGRESS)
        yield of.acting(
            table, 81, [stateless, *syn], megaflow_bits.UNTRACKED[direction], untracked, log
        )
    first_here = of.bits_equal({ALLOWED: 1, ADMITTED: 0})
    for state, accept in ((_NEW, opened), (_FORWARD, carried_on)):
        yield of.acting(
            table, 70, [state, first_here], accepted, by_member, TO_COMMIT.load(1), accept
        )
        yield of.acting(table, 60, [state, group_lookup.IS_ALLOWED], accepted, by_member, accept)
    yield of.acting(table, 50, [group_lookup.IS_ALLOWED], accepted, pass_on)


def _refusing_flows(direction: Direction) -> Iterator[Flow]:
    tables = TABLES[direction]
    table, afresh = tables.verdict, megaflow_bits.AFRESH[direction]
    drop = megaflow_bits.DROPPED[direction] + recording.drop(direction)
    # Nothing else may allow what is denied. A fragment's copy goes on only to spoil the others.
    yield of.acting(table, 45, [DENIED.equals(1)], drop)
    denied_copy = of.bits_equal({DENIED: 1, IS_COPY: 1})
    yield of.acting(table, 47, [denied_copy, _REPLY])
    yield of.acting(table, 46, [denied_copy], DENIED.load(0), of.resubmit(table))
    for ip in of.IS_IP.values():
        fields = [ip, _REPLY, ADMITTED.equals(1), WITH_MEMBERS.equals(0)]
        again = WITH_MEMBERS.load(1) + of.conntrack(NETWORK_REG, table=tables.state)
        yield of.acting(table, 40, fields, megaflow_bits.RETRIED[direction], again)
        # Priority 30 is for the ports that have stateless groups. What is left of the replies
        # may be the first packet of a connection the other way round, if the protocol has such.
        for protocol in (ICMP, TCP, ICMPV6):
            yield of.acting(table, 20, [ip, _REPLY, of.CT_PROTO.equals(protocol)], drop)
        yield of.acting(table, 25, [ip, _REPLY, of.CT_PROTO.equals(TCP), IS_COPY.equals(1)])
        yield of.acting(table, 10, [ip, _REPLY], afresh, _as_first_packet(direction))
        if direction is Direction.INGRESS:
            # Both ports share the entry, so the sender has to allow it as such too.
            to_sender = Bits.all_of(of.NX_IN_PORT).copy_to(Bits(PORT_REG, 0, 16))
            start_over = to_sender + _as_first_packet(Direction.EGRESS)
            yield of.acting(table, 15, [ip, _REPLY, FROM_HERE.equals(1)], afresh, start_over)
    # The original has been logged, or has passed.
    yield of.acting(table, 5, [IS_COPY.equals(1)])
    yield of.acting(table, 0, [], drop)


def _as_first_packet(direction: Direction) -> bytes:
    return of.conntrack(_EMPTY_ZONE, table=TABLES[direction].state)


def _stateless_flows(direction: Direction) -> Iterator[Flow]:
    """Conntrack's opinion counts only for fragments, whose ports nothing else knows."""
    tables = TABLES[direction]
    table, decide = tables.stateless, of.resubmit(tables.verdict)
    for version, ip in of.IS_IP.items():
        fragment, forward = [ip, of.IS_FRAGMENT], _by_connection(direction, version, is_reply=False)
        for state in (_NEW, _FORWARD):
            yield of.acting(table, 20, [*fragment, state], forward, decide)
            for protocol in (TCP, UDP):
                fields = [*fragment, state, of.CT_PROTO.equals(protocol)]
                yield of.acting(table, 30, fields, forward, of.resubmit(tables.fragment))
        # Another port of this host tracks the connection.
        own_ports = megaflow_bits.AFRESH[direction] + _as_first_packet(direction)
        yield of.acting(table, 20, [*fragment, _REPLY], own_ports)
        yield of.acting(table, 10, fragment, decide)
    yield of.acting(table, 0, [], look_up(direction, By.HEADERS), decide)


def _fragment_flows(direction: Direction) -> Iterator[Flow]:
    """Only the userspace datapath shows fragments after conntrack, and only the first has ports.

    So all are reassembled once more. If the first was refused, its port has been set to 0 by
    then, and conntrack calls them all invalid. A copy of each goes the way of refused packets,
    and is spoilt likewise if the first was allowed.
    """
    tables = TABLES[direction]
    refuse = ALLOWED.load(0) + IS_COPY.load(1) + of.resubmit(tables.verdict)
    modes: list[tuple[int, of.Field | int, bytes, bytes]] = [
        (0, of.CT_ZONE, megaflow_bits.ACCEPTED[direction], megaflow_bits.DROPPED[direction]),
        (
            1,
            _OTHER_EMPTY_ZONE,
            megaflow_bits.UNTRACKED[direction],
            megaflow_bits.RETRIED[direction],
        ),
    ]
    for (stateless, zone, passed, failed), ip in itertools.product(modes, of.IS_IP.values()):
        accept = ALLOWED.load(1) + of.conntrack(zone, table=tables.reassembled)
        later = [ip, of.IS_LATER_FRAGMENT, STATELESS.equals(stateless)]
        yield of.acting(tables.fragment, 10, later, of.on_a_copy(accept), refuse)
        for protocol in (TCP, UDP):
            spoil = of.set_field(of.PORT_DST[protocol], 0)
            ways = {
                1: passed + of.on_a_copy(accept) + spoil,
                0: failed + of.on_a_copy(spoil, accept),
            }
            for allowed, way in ways.items():
                flags = of.bits_equal({ALLOWED: allowed, STATELESS: stateless})
                first = [ip, of.IS_FIRST_FRAGMENT, of.IP_PROTO.equals(protocol), flags]
                yield of.acting(tables.fragment, 10, first, way, refuse)
    yield of.acting(
        tables.reassembled, 10, [group_lookup.HAS_CONNECTION], of.resubmit(tables.verdict)
    )
    yield of.acting(tables.reassembled, 0, [], recording.drop(direction))


def _commit_flows() -> Iterator[Flow]:
    saved = Bits(of.XXREG[REMOTE_XXREG], 0, HOP_PORT_BITS)
    save = Bits(of.CT_LABEL, 0, HOP_PORT_BITS).copy_to(saved)
    label = Bits(of.METADATA, 0, HOP_BITS).copy_to(Bits(of.CT_LABEL, 0, HOP_BITS))
    label += saved.copy_to(Bits(of.CT_LABEL, EARLIER_HOP_AT, HOP_PORT_BITS))
    commit = of.conntrack(NETWORK_REG, commit=True, force=True, run=label)
    # Linux forces out only an entry that the packet's latest lookup has found.
    turned = [of.CT_ZONE.equals(_EMPTY_ZONE), of.IP_FRAG.equals(0)]
    # A copy of a multicast frame opens no connection.
    yield of.acting(COMMIT_TABLE, 30, [of.IS_MULTICAST, FROM_HERE.equals(0)])
    for ip in of.IS_IP.values():
        due = [ip, TO_COMMIT.equals(1)]
        yield of.acting(COMMIT_TABLE, 10, due, save, commit)
        yield of.acting(COMMIT_TABLE, 20, [*due, *turned], save, of.conntrack(NETWORK_REG), commit)
    # These flows stand below those for the ports of this host, and above the stock driver's commit.
    leave = of.resubmit(ACCEPTED_EGRESS)
    yield of.acting(ACCEPT_OR_INGRESS, 96, [STATELESS.equals(1)], of.resubmit(ACCEPTED_NORMAL))
    for syn in _SYNS:
        yield of.acting(ACCEPT_OR_INGRESS, 97, [STATELESS.equals(1), *syn], leave)
    yield of.acting(ACCEPT_OR_INGRESS, 95, [TO_COMMIT.equals(1)], COMMIT_LEAVING, leave)


def _number(port_id: str) -> int:
    digest = int.from_bytes(hashlib.blake2b(port_id.encode(), digest_size=8).digest())
    return _ELSEWHERE + 1 + digest % ((1 << ID_BITS) - _ELSEWHERE - 1)
