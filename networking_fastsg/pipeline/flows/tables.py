"""The gate's tables, and the bits of registers that it uses."""

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of

# Neutron's tables. Stock has flows with the same keys as ours in TRANSIENT and ACCEPT_OR_INGRESS,
# so that either driver takes a port over from the other in one step.
FIRST, DVR_TUNNELLED, DVR_PHYSICAL, TRANSIENT = 0, 1, 2, 60
ACCEPT_OR_INGRESS, ACCEPTED_EGRESS, ACCEPTED_INGRESS, DROPPED, ACCEPTED_NORMAL = 73, 91, 92, 93, 94

OWN = (*range(146, 167), 168)
FROM_UPLINK, SOURCE, EGRESS, LINK_ADDRESS, TARGET, REACH, INGRESS, INGRESS_CLASS = OWN[:8]
FORWARD, UNICAST, TO_UPLINK, FLOOD, FLOOD_STEP, BUCKET, COPY = OWN[8:15]
CLASSIFY = dict(zip(Direction, OWN[15:17], strict=True))
CLASSIFY_CONTROL = dict(zip(Direction, OWN[17:19], strict=True))
SCREEN = dict(zip(Direction, OWN[19:21], strict=True))
SEALED = OWN[21]
# The switch writes these itself, so they are not among those that we compare.
LEARNED_MACS, LEARNED_PEERS = LEARNED = 167, 169

# The frame has come in by one of our flows. No other driver sets this.
ENTERED = of.Bits(of.REG[0], 31)
# These two last until conntrack has seen the packet.
WAS_FRAGMENT, UNFILTERED = of.Bits(of.REG[0], 8), of.Bits(of.REG[0], 9)
