"""Sends what is addressed to an address pair's MAC to the port that last used it.

Several ports of a host may hold one MAC, as VRRP's routers do, and a flow can name only one of
them. So the switch notes each port that sends from the MAC, as a bridge would.
"""

from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.registers import NETWORK_REG, PORT_REG, SPARE_REG
from networking_fastsg.pipeline.flows.tables import LEARNED_SENDERS, MAC_HOLDER_TABLE
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.openflow import Flow

# These actions choose the port that last sent from the destination MAC, if any has.
CHOOSE_LAST_SENDER = (
    of.load(SPARE_REG, 0) + of.resubmit(LEARNED_SENDERS) + of.resubmit(MAC_HOLDER_TABLE)
)


def note_sender(place: Placement, mac: bytes) -> bytes:
    where = {NETWORK_REG: place.vlan.to_bytes(4), of.NX_ETH_DST: mac}
    cookie = group_lookup.learning_cookie(mac, place.ofport, place.vlan)
    return of.learn(LEARNED_SENDERS, cookie, where, {SPARE_REG: place.ofport.to_bytes(4)})


def holder_flow(place: Placement, mac: bytes) -> Flow:
    """What the switch has noted counts only while that port holds the MAC."""
    holds = [SPARE_REG.equals(place.ofport), NETWORK_REG.equals(place.vlan), of.ETH_DST.equals(mac)]
    return of.acting(MAC_HOLDER_TABLE, 10, holds, of.load(PORT_REG, place.ofport))
