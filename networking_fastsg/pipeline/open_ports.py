"""The flows of an unfiltered port to which ranked groups apply.

It is wired like a filtered port that may use any address, and has one stateful and one stateless
group that allow everything. So only a ranked group can drop a packet.
"""

from collections.abc import Iterable, Iterator

from networking_fastsg.model.rules import TCP, Direction
from networking_fastsg.pipeline import connections, layout, outcomes, ranking, screen
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.layout import ALLOWED, NETWORK_REG, PORT_REG, STATELESS, TABLES, By
from networking_fastsg.pipeline.openflow import Flow

_ACCEPT_OR_INGRESS = 73


def plumbing(ofport: int, as_filtered: Iterable[Flow]) -> Iterator[Flow]:
    """`as_filtered` is what Neutron would write if the port were filtered."""
    egress, port = screen.PLUMBING[Direction.EGRESS], PORT_REG.equals(ofport)
    yield from (flow for flow in as_filtered if of.table_of(flow.key) != egress)
    accept = outcomes.HONEST + of.resubmit(_ACCEPT_OR_INGRESS)
    for _, fields in screen.built_in(Direction.EGRESS):
        yield of.acting(egress, 80, [port, *fields], accept)
    track = of.conntrack(NETWORK_REG, table=TABLES[Direction.EGRESS].state)
    for ip in of.IS_IP.values():
        yield of.acting(egress, 65, [port, ip], outcomes.HONEST, track)
    yield of.acting(egress, 10, [port], accept)
    yield of.acting(screen.PLUMBING[Direction.INGRESS], 10, [port], of.output(ofport))
    # Its connections from before the first ranked group have no label that names it.
    reply = of.ct_state("+trk-inv+rpl")
    yield of.acting(layout.ADMITTED_TABLE, 7, [port, reply], connections.ADMITTED.load(1))


def dispatch(direction: Direction, ofport: int) -> Iterator[Flow]:
    tables, port = TABLES[direction], PORT_REG.equals(ofport)
    decide = of.resubmit(tables.verdict)
    for by in By:
        yield of.acting(tables.lookup(by).port, 10, [port], ALLOWED.load(1))
    yield connections.stateless_turn(direction, ofport)
    for ip in of.IS_IP.values():
        look_up = ranking.PORTLESS.load(1) + connections.look_up(direction, By.HEADERS)
        yield of.acting(tables.stateless, 15, [port, ip, of.IS_FRAGMENT], look_up, decide)
        # Conntrack would take the sender for the opener, and the other end's packets for replies.
        midstream = [ip, of.ct_state("+trk+new"), of.IP_PROTO.equals(TCP), of.IS_NOT_SYN]
        tracked = of.bits_equal({ALLOWED: 1, STATELESS: 0})
        yield of.acting(tables.verdict, 75, [port, tracked, *midstream], STATELESS.load(1), decide)
