"""The map of every register, and of every bit in one, that our flows use.

reg0       the flags below
reg1       scratch space, which each stage of the gate uses in its own way; after a lookup, the
           tag of the rule that matched
reg5       the ofport of the port whose verdict is being worked out, as in Neutron's flows
reg6       the local VLAN of that port's network, which is also its conntrack zone
reg7       the tag by which Neutron's logging finds the remote rule that allowed a packet
xxreg2     the id of the group that is being looked up
xxreg3     the id of the remote set that is being looked up; after a deny, that of its group
metadata   the ports that have admitted the packet, on their way into conntrack's label
"""

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.openflow import Bits

FLAGS_REG, SPARE_REG = of.REG[0], of.REG[1]
PORT_REG, NETWORK_REG, LOG_TAG_REG = of.REG[5], of.REG[6], of.REG[7]
GROUP_XXREG, REMOTE_XXREG = 2, 3
DENIER_XXREG = REMOTE_XXREG

# reg0, bits 0 to 15. They hold for one port, and are cleared when its verdict begins.
PORT_FLAGS = Bits(FLAGS_REG, 0, 16)
# A rule has matched.
ALLOWED = Bits(FLAGS_REG, 0)
# A ranked group has denied the packet.
DENIED = Bits(FLAGS_REG, 1)
# Bits 2 to 11 must not be needed after an outcome, since `megaflow_bits` sets one of them to 0.
CLEARED_BY_OUTCOMES = range(2, 12)
# Each of a port's first four audit groups keeps its `HAS_COUNTED` in one of these.
HAVE_COUNTED = [Bits(FLAGS_REG, bit) for bit in range(2, 6)]
# The group that is being looked up is a deny, in either mode.
IN_DENY = Bits(FLAGS_REG, 6)
# The audit group that is being looked up has counted this packet already.
HAS_COUNTED = Bits(FLAGS_REG, 7)
# Before conntrack, bit 8 says that the packet is a fragment. After it, the bit says that an audit
# group has matched an ICMP error that was turned round.
WAS_FRAGMENT = AUDITED = Bits(FLAGS_REG, 8)
# The port has no port security. This lasts until conntrack.
UNFILTERED = Bits(FLAGS_REG, 9)
# These say what an ICMP error is being looked up for: see `priorities.ErrorLookup`.
ERROR_LOOKUP = Bits(FLAGS_REG, 10, 2)
# A packet that goes by its connection has been looked up by its own headers too.
HEADERS_CHECKED = Bits(FLAGS_REG, 12)
# This is the copy of a fragment that goes the way of refused packets.
IS_COPY = Bits(FLAGS_REG, 13)
# Conntrack's label says that this port has admitted the connection.
ADMITTED = Bits(FLAGS_REG, 14)
# The lookup is in the port's stateless groups, and not in its others.
STATELESS = Bits(FLAGS_REG, 15)

# reg0, bits 16 to 31. They hold for the packet's whole way through the host.
# The connection has to be committed.
TO_COMMIT = Bits(FLAGS_REG, 16)
# A port of this host has sent the packet, and has had it tracked.
FROM_HERE = Bits(FLAGS_REG, 17)
# The frame is not IP.
NOT_IP = Bits(FLAGS_REG, 18)
# The switch cannot see the packet's ports.
PORTLESS = Bits(FLAGS_REG, 19)
# The ranked groups have counted the packet.
COUNTED = Bits(FLAGS_REG, 20)
# A ranked group has decided, so the later ones are skipped.
DECIDED = Bits(FLAGS_REG, 21)
# A rule that cannot be enforced could have matched.
UNSURE = Bits(FLAGS_REG, 22)
# The ranked groups are being looked up by the connection, and not by the headers.
BY_CONNECTION = Bits(FLAGS_REG, 23)
# This keeps `WITH_MEMBERS` while the ranked groups are looked up.
HAD_MEMBERS = Bits(FLAGS_REG, 24)
# These hold the action of the ranked group at hand. The low bit is set for a deny and a pass.
ACTION, BLOCKS = Bits(FLAGS_REG, 25, 2), Bits(FLAGS_REG, 25)
# The sending port, or the receiving one, has ranked groups.
HAS_RANKED = {Direction.EGRESS: Bits(FLAGS_REG, 27), Direction.INGRESS: Bits(FLAGS_REG, 28)}
# These hold the stage of a frame that needs no rule: see `gate.dhcp_nd`.
RULELESS_STAGE = Bits(FLAGS_REG, 29, 2)
# The frame has come in by one of our flows. No other driver sets this.
ENTERED = Bits(FLAGS_REG, 31)
ALL_BUT_ENTERED = Bits(FLAGS_REG, 0, 31)

# reg1 before a frame has entered.
# DVR has routed the frame on another host, and given it the MAC of this host's own router port.
ROUTED = Bits(SPARE_REG, 0)
# It did so on a physical network, so the frame still has the VLAN tag that it had on the wire.
ROUTED_PHYSICAL = Bits(SPARE_REG, 1)
# The packet is for a metadata proxy in a namespace of this host, and comes from another host.
METADATA_FROM_UPLINK = Bits(SPARE_REG, 2)

# reg1 on the way into or out of a port. Its low bits hold the frame's class: see `gate.classes`.
# These hold the step that a frame of a sealed port has reached: see `gate.quarantine.sealing`.
SEALING_STEP = Bits(SPARE_REG, 16, 4)

# reg1 during forwarding. Its low 17 bits say where the destination MAC was learned.
# An unfiltered port of this host has that MAC too, and gets the frame.
ALSO_HERE = Bits(SPARE_REG, 17)

# reg7 during flooding, when no lookup needs it. These say which ports get a copy.
FLOOD_RECEIVERS, FLOOD_BUCKET = Bits(LOG_TAG_REG, 0), Bits(LOG_TAG_REG, 1, 4)

# reg7 of the copy of a packet that is recorded: see `recording`.
RECORD_IS_INGRESS, RECORD_IS_DENIED = Bits(LOG_TAG_REG, 0), Bits(LOG_TAG_REG, 1)
RECORD_CAUSE = Bits(LOG_TAG_REG, 2, 2)

# The metadata before conntrack is a node in the tree of DHCP servers: see `dhcp_servers`.
SERVER_TREE_NODE = Bits.all_of(of.METADATA)

# The metadata after conntrack holds a *hop*: the numbers of the sending and the receiving port,
# and for each a bit that says whether a remote rule allowed the packet there. The commit copies
# the hop to the same bits of conntrack's label.
ID_BITS = 30
HOP_PORT_BITS, HOP_BITS = 2 * ID_BITS, 2 * ID_BITS + 2
ID_AT = {Direction.EGRESS: 0, Direction.INGRESS: ID_BITS}
BY_MEMBER_AT = {Direction.EGRESS: HOP_PORT_BITS, Direction.INGRESS: HOP_PORT_BITS + 1}
# While groups in audit mode are looked up, this says that it is for their ingress rules.
AUDIT_IS_INGRESS = Bits(of.METADATA, 62)
# Unless this is set, a lookup by connection leaves the remote rules out.
WITH_MEMBERS = Bits(of.METADATA, 63)
# From this bit on, the label keeps the ports of the hop before. A router can send a packet through
# this host twice.
EARLIER_HOP_AT = 64
