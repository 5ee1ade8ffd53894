"""Turns a request for a neighbour's MAC into its answer, so that no frame has to cross a port.

The switch cannot make a frame, or cut one short on its way to an uplink. But whatever else a
request carries does no harm if it goes back to its sender. The answer is the MAC that the request
has been given as its destination.
"""

from networking_fastsg.model.packet import NEIGHBOUR_SOLICITATION
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.registers import GROUP_XXREG
from networking_fastsg.pipeline.gate import classes

_REQUEST, _REPLY = 1, 2
_SPARE = of.XXREG[GROUP_XXREG]
# Any flow label would do. Neighbour discovery has none.
_ANSWER_LABEL = 0xFA575

IS_ARP_REQUEST = [of.IS_ARP, of.ARP_OP.equals(_REQUEST)]
IS_SOLICITATION = classes.icmpv6(NEIGHBOUR_SOLICITATION)
# Two switches would pass one of these to and fro for ever, if it had a forged source.
IS_ANSWER = [*IS_SOLICITATION, of.IPV6_LABEL.equals(_ANSWER_LABEL)]

TO_ARP = (
    of.set_field(of.ARP_OP, _REPLY)
    + of.swap(of.NX_ARP_SPA, of.NX_ARP_TPA, _SPARE)
    + of.copy(of.NX_ARP_SHA, of.NX_ARP_THA)
    + of.copy(of.NX_ETH_DST, of.NX_ARP_SHA)
    + of.copy(of.NX_ETH_DST, of.NX_ETH_SRC)
    + of.copy(of.NX_ARP_THA, of.NX_ETH_DST)
)
# The kernel datapath cannot make an advertisement of it. So the answer is the solicitation that the
# neighbour would send, which tells its MAC as well (RFC 4861, section 7.2.3).
TO_SOLICITATION = (
    of.set_field(of.IPV6_LABEL, _ANSWER_LABEL)
    + of.copy(of.NX_IP_SRC[6], of.NX_IP_DST[6])
    + of.swap(of.NX_IP_SRC[6], of.NX_ND_TARGET, _SPARE)
    + of.copy(of.NX_ETH_DST, of.NX_ND_SLL)
    + of.swap(of.NX_ETH_SRC, of.NX_ETH_DST, _SPARE)
)
