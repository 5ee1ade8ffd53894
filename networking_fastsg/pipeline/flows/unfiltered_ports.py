"""The flows of an unfiltered port to which ranked groups apply.

It is wired like a filtered port that may use any address, and has one stateful and one stateless
group that allow everything. So only a ranked group can drop a packet.
"""

from collections.abc import Iterator

from networking_fastsg.model.rules import TCP, Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import connections, recording
from networking_fastsg.pipeline.flows.registers import (
    ADMITTED,
    ALLOWED,
    PORT_REG,
    PORTLESS,
    STATELESS,
)
from networking_fastsg.pipeline.flows.tables import ADMITTED_TABLE, TABLES, By
from networking_fastsg.pipeline.openflow import Flow


def admitted_flow(ofport: int) -> Flow:
    """Admits the port's connections from before its first ranked group, whose labels do not name
    it.
    """
    fields = [PORT_REG.equals(ofport), of.ct_state("+trk-inv+rpl")]
    return of.acting(ADMITTED_TABLE, 7, fields, ADMITTED.load(1))


def dispatch(direction: Direction, ofport: int) -> Iterator[Flow]:
    tables, port = TABLES[direction], PORT_REG.equals(ofport)
    decide = of.resubmit(tables.verdict)
    for by in By:
        yield of.acting(tables.lookup(by).port, 10, [port], ALLOWED.load(1), recording.NAME_NO_RULE)
    yield connections.stateless_turn(direction, ofport)
    for ip in of.IS_IP.values():
        look_up = PORTLESS.load(1) + connections.look_up(direction, By.HEADERS)
        yield of.acting(tables.stateless, 15, [port, ip, of.IS_FRAGMENT], look_up, decide)
        # Conntrack would take the sender for the opener, and the other end's packets for replies.
        midstream = [ip, of.ct_state("+trk+new"), of.IP_PROTO.equals(TCP), of.IS_NOT_SYN]
        tracked = of.bits_equal({ALLOWED: 1, STATELESS: 0})
        yield of.acting(tables.verdict, 75, [port, tracked, *midstream], STATELESS.load(1), decide)
