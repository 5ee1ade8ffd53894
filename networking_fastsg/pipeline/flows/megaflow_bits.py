"""Makes the switch delete a cached flow whose verdict changes.

Open vSwitch rewrites a cached flow in place unless its new outcome depends on a bit that the flow
does not match. The userspace datapaths before 2.17.8, 3.0.5, 3.1.3 and 3.2.0 then rewrite any flow
that overlaps it instead, and what was revoked stays open while its packets keep coming. So each
outcome reads a bit that no other does. These bits are always 0, so the cache gets no larger.
"""

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.registers import CLEARED_BY_OUTCOMES, FLAGS_REG


def _read(field: of.Field, bit: int) -> bytes:
    return of.Bits(field, bit).copy_to(of.Bits(FLAGS_REG, max(bit, CLEARED_BY_OUTCOMES.start)))


# Two ports of a host share one cached flow, so each direction has its own.
ACCEPTED = {Direction.INGRESS: _read(of.CT_MARK, 2), Direction.EGRESS: _read(of.CT_MARK, 3)}
DROPPED = {Direction.INGRESS: _read(of.CT_MARK, 4), Direction.EGRESS: _read(of.CT_MARK, 5)}
UNTRACKED = {Direction.INGRESS: _read(of.CT_MARK, 6), Direction.EGRESS: _read(of.CT_MARK, 7)}
RETRIED = {Direction.INGRESS: _read(of.CT_MARK, 8), Direction.EGRESS: _read(of.CT_MARK, 9)}
AFRESH = {Direction.INGRESS: _read(of.CT_MARK, 10), Direction.EGRESS: _read(of.CT_MARK, 11)}
# Before conntrack a packet has no mark, and is neither related nor a reply.
HONEST, SPOOFED = _read(of.CT_STATE, 2), _read(of.CT_STATE, 3)
# Before conntrack a packet is not invalid or established, and an incoming one is not translated.
RULELESS_PASSED = {
    Direction.EGRESS: _read(of.CT_STATE, 1),
    Direction.INGRESS: _read(of.CT_STATE, 6),
}
RULELESS_DROPPED = {
    Direction.EGRESS: _read(of.CT_STATE, 4),
    Direction.INGRESS: _read(of.CT_STATE, 7),
}
# Traffic that needs no rule is neither new nor tracked when it meets a sealed port.
SEALED = {Direction.EGRESS: _read(of.CT_STATE, 0), Direction.INGRESS: _read(of.CT_STATE, 5)}
