"""Keeps the traffic that needs no rule from being a way round a deny.

DHCP, neighbour discovery and frames that are not IP come here before they pass. At a port with
ranked groups, what cannot leave the link goes on, as does DHCP with the network's servers. The
rest goes on unless a ranked group denies it.
"""

import enum
from collections.abc import Iterator

from networking_fastsg.model.addresses import Prefix
from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.packet import (
    BROADCAST,
    LINK_LOCAL,
    LINK_MULTICAST,
    NEIGHBOUR_ADVERTISEMENT,
)
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import (
    megaflow_bits,
    priorities,
    recording,
    tables,
)
from networking_fastsg.pipeline.flows.registers import (
    ALLOWED,
    COUNTED,
    DENIED,
    HAS_RANKED,
    NOT_IP,
    PORT_REG,
    PORTLESS,
    REMOTE_XXREG,
    RULELESS_STAGE,
)
from networking_fastsg.pipeline.flows.tables import TABLES, By
from networking_fastsg.pipeline.gate import classes
from networking_fastsg.pipeline.openflow import Bits, Flow

_GO_ON = {
    Direction.EGRESS: of.resubmit(tables.ACCEPT_OR_INGRESS),
    Direction.INGRESS: of.output_to(PORT_REG),
}


class _Stage(enum.IntEnum):
    DHCP = 0
    DISCOVERY = 1
    NOT_IP = 2
    JUDGED = 3


def to(prefix: Prefix) -> list[bytes]:
    return [of.IS_IP[prefix.version], of.IP_DST[prefix.version].masked(prefix.packed, prefix.mask)]


# No router forwards a packet that matches one of these.
DISCOVERY_ON_LINK = (
    to(LINK_MULTICAST),
    to(LINK_LOCAL),
    [of.IS_IP[6], of.IP_SRC[6].masked(LINK_LOCAL.packed, LINK_LOCAL.mask)],
)
# This action gives a packet a link-local source address, so that no router forwards it.
FROM_LINK_LOCAL = Bits(of.NX_IP_SRC[6], 64, 64).load(int.from_bytes(LINK_LOCAL.packed[:8]))


def prepare(direction: Direction, ranked_network: str | None) -> bytes:
    """Returns a port's first actions.

    `ranked_network` is its network's id if it has ranked groups.
    """
    if ranked_network is None:
        return HAS_RANKED[direction].load(0)
    # The members of a network are its DHCP servers.
    servers = of.set_field(of.XXREG[REMOTE_XXREG], as_128_bits(ranked_network))
    return HAS_RANKED[direction].load(1) + COUNTED.load(0) + servers


def dhcp(direction: Direction) -> bytes:
    ask_for_server = ALLOWED.load(0) + of.resubmit(TABLES[direction].member)
    return ask_for_server + _enter(direction, _Stage.DHCP)


def discovery() -> bytes:
    """This is for egress only.

    On the way in, the hop limit shows that a message comes from the link.
    """
    return _enter(Direction.EGRESS, _Stage.DISCOVERY)


def not_ip(direction: Direction, may_hide_ip: bool = False) -> bytes:
    return PORTLESS.load(may_hide_ip) + _enter(direction, _Stage.NOT_IP)


def static_flows() -> Iterator[Flow]:
    for direction in Direction:
        yield from _flows(direction)
    table, go_on = tables.RULELESS[Direction.EGRESS], _GO_ON[Direction.EGRESS]
    passed = megaflow_bits.RULELESS_PASSED[Direction.EGRESS] + go_on
    for fields in DISCOVERY_ON_LINK:
        yield of.acting(table, 10, [RULELESS_STAGE.equals(_Stage.DISCOVERY), *fields], passed)
    # A neighbour that may open connections needs this answer.
    denied = of.bits_equal({RULELESS_STAGE: _Stage.JUDGED, DENIED: 1})
    answer = [denied, *classes.icmpv6(NEIGHBOUR_ADVERTISEMENT)]
    yield of.acting(table, 20, answer, FROM_LINK_LOCAL, go_on)


def _flows(direction: Direction) -> Iterator[Flow]:
    table, go_on = tables.RULELESS[direction], _GO_ON[direction]
    passed = megaflow_bits.RULELESS_PASSED[direction] + go_on
    hold = ALLOWED.load(0) + DENIED.load(0) + priorities.look_up(direction, By.HEADERS)
    hold += _enter(direction, _Stage.JUDGED)
    yield of.acting(table, 30, [HAS_RANKED[direction].equals(0)], go_on)
    yield of.acting(table, 20, [of.bits_equal({RULELESS_STAGE: _Stage.DHCP, ALLOWED: 1})], passed)
    for prefix in (BROADCAST, LINK_MULTICAST):
        yield of.acting(table, 10, [RULELESS_STAGE.equals(_Stage.DHCP), *to(prefix)], passed)
    yield of.acting(table, 5, [RULELESS_STAGE.equals(_Stage.NOT_IP)], NOT_IP.load(1), hold)
    yield of.acting(table, 0, [], hold)

    denied = of.bits_equal({RULELESS_STAGE: _Stage.JUDGED, DENIED: 1})
    drop = megaflow_bits.RULELESS_DROPPED[direction] + recording.drop(direction)
    yield of.acting(table, 10, [denied], drop)
    yield of.acting(table, 5, [RULELESS_STAGE.equals(_Stage.JUDGED)], passed)


def _enter(direction: Direction, stage: _Stage) -> bytes:
    return RULELESS_STAGE.load(stage) + of.resubmit(tables.RULELESS[direction])
