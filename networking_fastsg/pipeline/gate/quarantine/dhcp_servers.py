"""Finds a network's DHCP servers for a sealed port, which may not broadcast.

The flows are among the member flows of the network's set, so they come and go with its entries.
A lookup finds one flow, and a request is for every server. So each server has a path in a tree,
by the last digits of its MAC, and a request takes every path that is there.
"""

from collections.abc import Iterator

from networking_fastsg.model.addresses import Member
from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.sets import id_of
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.registers import REMOTE_XXREG, SERVER_TREE_NODE
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.pipeline.openflow import Flow

_TABLE = TABLES[Direction.EGRESS].member
_DIGITS, _BASE = 3, 16
_ROOT = 1


def _visit(node: int) -> bytes:
    return SERVER_TREE_NODE.load(node) + of.resubmit(_TABLE)


# This action and the next need the network's id in the register for a remote set.
COPY_TO_EACH = _visit(_ROOT)
# This action gives an ARP request the MAC of the server that it asks for, if it asks for one.
RESOLVE = of.resubmit(_TABLE)


def flows(direction: Direction, set_name: str, member: Member) -> Iterator[Flow]:
    """Yields the flows that a DHCP server has besides its member flow. Other members have none."""
    if direction is Direction.INGRESS or not member.is_server or member.mac is None:
        return
    network = of.xxreg_equals(REMOTE_XXREG, as_128_bits(id_of(set_name)))
    to_server, node = of.set_field(of.ETH_DST, member.mac), _ROOT
    for digit in member.mac.hex()[-_DIGITS:]:
        children = (_visit(node * _BASE + it) for it in range(_BASE))
        yield of.acting(_TABLE, 10, [*network, SERVER_TREE_NODE.equals(node)], *children)
        node = node * _BASE + int(digit, _BASE)
    send = of.on_a_copy(SERVER_TREE_NODE.load(0), to_server, of.resubmit(tables.ACCEPT_OR_INGRESS))
    yield of.acting(_TABLE, 10, [*network, SERVER_TREE_NODE.equals(node)], send)
    if member.prefix.version == 4:
        asked = [of.IS_ARP, of.ARP_TPA.equals(member.prefix.packed)]
        yield of.acting(_TABLE, 10, [*network, *asked], to_server)
