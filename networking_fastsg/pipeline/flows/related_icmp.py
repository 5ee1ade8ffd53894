"""Holds an ICMP error against a port's ranked groups by its own headers.

Conntrack relates an error to the connection that it quotes, whoever has sent it. So one that its
connection has let through is looked up again, and dropped if a deny matches.

Path MTU discovery needs "too big" from routers that nobody has listed. So that error is first
looked up as if it went the other way, and is held by its own headers only if that is denied too.
"""

from collections.abc import Iterator

from networking_fastsg.model.packet import ICMP_OF_VERSION
from networking_fastsg.model.rules import TOO_BIG, Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import megaflow_bits, priorities
from networking_fastsg.pipeline.flows.group_lookup import OPPOSITE
from networking_fastsg.pipeline.flows.priorities import ErrorLookup
from networking_fastsg.pipeline.flows.registers import (
    ALLOWED,
    AUDITED,
    COUNTED,
    DENIED,
    ERROR_LOOKUP,
    HAS_RANKED,
    HEADERS_CHECKED,
    LOG_TAG_REG,
    NETWORK_REG,
    PORTLESS,
    REMOTE_XXREG,
)
from networking_fastsg.pipeline.flows.tables import TABLES, By
from networking_fastsg.pipeline.openflow import Flow

_IS_ERROR = of.ct_state("+trk-inv+rel")


def static_flows(direction: Direction) -> Iterator[Flow]:
    for version in of.IS_IP:
        yield from _starting_flows(direction, version)
    yield from _deciding_flows(direction)


def _starting_flows(direction: Direction, version: int) -> Iterator[Flow]:
    tables, error = TABLES[direction], [of.IS_IP[version], _IS_ERROR]
    due = of.bits_equal({ALLOWED: 1, HAS_RANKED[direction]: 1, HEADERS_CHECKED: 0})
    # The switch counts lookups afresh after conntrack, so these take none of the port's.
    again = of.conntrack(NETWORK_REG, table=tables.kind)
    begin = megaflow_bits.RETRIED[direction] + ALLOWED.load(0) + HEADERS_CHECKED.load(1)
    yield of.acting(tables.verdict, 55, [*error, due], begin, again)

    error.append(HEADERS_CHECKED.equals(1))
    as_sent = _as_sent(direction, ErrorLookup.AS_SENT)
    yield of.acting(tables.kind, 80, error, as_sent)
    # The switch hides a fragment's type. No honest error is that large.
    yield of.acting(tables.kind, 84, [*error, of.IS_FRAGMENT], PORTLESS.load(1), as_sent)
    icmp_type, code = TOO_BIG[version]
    error += [of.IP_PROTO.equals(ICMP_OF_VERSION[version]), of.ICMP_TYPE[version].equals(icmp_type)]
    error.append(of.ICMP_CODE[version].equals(code))
    yield of.acting(tables.kind, 82, error, _turned_round(direction, version))


def _deciding_flows(direction: Direction) -> Iterator[Flow]:
    table = TABLES[direction].kind
    decide = ERROR_LOOKUP.load(0) + AUDITED.load(0) + of.resubmit(TABLES[direction].verdict)
    for priority, flag, lookup in (
        (94, DENIED, ErrorLookup.AS_SENT),
        (92, AUDITED, ErrorLookup.FOR_AUDIT),
    ):
        found = of.bits_equal({ERROR_LOOKUP: ErrorLookup.TURNED, flag: 1})
        yield of.acting(table, priority, [found], _as_sent(direction, lookup))
    denied = of.bits_equal({ERROR_LOOKUP: ErrorLookup.AS_SENT, DENIED: 1})
    yield of.acting(table, 94, [denied], of.load(LOG_TAG_REG, 0), decide)
    for lookup in ErrorLookup:
        yield of.acting(
            table, 90, [ERROR_LOOKUP.equals(lookup)], DENIED.load(0), ALLOWED.load(1), decide
        )


def _as_sent(direction: Direction, lookup: ErrorLookup) -> bytes:
    begin = ERROR_LOOKUP.load(lookup) + ALLOWED.load(0) + DENIED.load(0) + COUNTED.load(0)
    look_up = of.keeping([LOG_TAG_REG], priorities.look_up(direction, By.HEADERS))
    return begin + look_up + of.resubmit(TABLES[direction].kind)


def _turned_round(direction: Direction, version: int) -> bytes:
    ends = (of.NX_IP_SRC[version], of.NX_IP_DST[version]), (of.NX_ETH_SRC, of.NX_ETH_DST)
    turn = b"".join(of.swap(*pair, of.XXREG[REMOTE_XXREG]) for pair in ends)
    look_up = turn + priorities.look_up(OPPOSITE[direction], By.HEADERS)
    look_up = of.keeping([*ends[0], *ends[1], LOG_TAG_REG], look_up)
    begin = ERROR_LOOKUP.load(ErrorLookup.TURNED) + AUDITED.load(0) + COUNTED.load(1)
    return begin + look_up + of.resubmit(TABLES[direction].kind)
