"""Sends what is addressed to an address pair's MAC to the port that last used it.

Several ports of a host may hold one MAC, as VRRP's routers do, and the plumbing can name only one
of them. So the switch notes each port that sends from the MAC, as a bridge would.
"""

import hashlib
from collections.abc import Iterable

from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.layout import NETWORK_REG, PORT_REG, SPARE_REG
from networking_fastsg.pipeline.openflow import Flow

_ANTI_SPOOFING_TABLE = 71
_TO_INGRESS = of.resubmit(81)
_ASK = (
    of.load(SPARE_REG, 0) + of.resubmit(layout.LEARNED_TABLE) + of.resubmit(layout.MAC_HOLDER_TABLE)
)


def following(mac: bytes, ofport: int, vlan: int, plumbing: Iterable[Flow]) -> list[Flow]:
    """A port's plumbing, made to follow one of its MACs."""
    holder = repr((mac, ofport, vlan)).encode()
    cookie = int.from_bytes(hashlib.blake2b(holder, digest_size=7).digest())
    where = {NETWORK_REG: vlan.to_bytes(4), of.NX_ETH_DST: mac}
    note = of.learn(layout.LEARNED_TABLE, cookie, where, {SPARE_REG: ofport.to_bytes(4)})
    # What the switch has noted counts only while that port holds the MAC.
    holds = [SPARE_REG.equals(ofport), NETWORK_REG.equals(vlan), of.ETH_DST.equals(mac)]
    flows = [of.flow(layout.MAC_HOLDER_TABLE, 10, holds, of.apply(of.load(PORT_REG, ofport)))]
    sent_from, sent_to = of.ETH_SRC.equals(mac), of.ETH_DST.equals(mac)
    for key, instructions in plumbing:
        actions = of.actions_of(instructions)
        if of.table_of(key) == _ANTI_SPOOFING_TABLE and sent_from in key:
            instructions = of.apply(note, actions)
        elif sent_to in key and actions.endswith(_TO_INGRESS):
            instructions = of.apply(actions.removesuffix(_TO_INGRESS), _ASK, _TO_INGRESS)
        flows.append(Flow(key, instructions))
    return flows
