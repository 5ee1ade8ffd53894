"""The numbers of all the tables of the integration bridge that we use, Neutron's included."""

import enum
from typing import NamedTuple

from networking_fastsg.model.rules import Direction

# These are Neutron's tables. Stock has flows with the same keys as ours in TRANSIENT and
# ACCEPT_OR_INGRESS, so that either driver takes a port over from the other in one step.
FIRST, DVR_TUNNELLED, DVR_PHYSICAL, TRANSIENT = 0, 1, 2, 60
STOCK_BASE_EGRESS, STOCK_RULES_EGRESS, ACCEPT_OR_INGRESS = 71, 72, 73
STOCK_BASE_INGRESS, STOCK_RULES_INGRESS = 81, 82
ACCEPTED_EGRESS, ACCEPTED_INGRESS, DROPPED, ACCEPTED_NORMAL = 91, 92, 93, 94


class By(enum.Enum):
    """What a packet is looked up by."""

    HEADERS = enum.auto()
    CONNECTION = enum.auto()


class Lookup(NamedTuple):
    """The tables of one kind of lookup in one direction: see `group_lookup`."""

    port: int
    group: int
    rule: int
    extra: int


class Tables(NamedTuple):
    """The tables of one direction after conntrack: see `connections` and `priorities`."""

    state: int
    by_headers: Lookup
    member: int
    by_connection: Lookup
    kind: int
    verdict: int
    stateless: int
    fragment: int
    reassembled: int
    ranked: int
    step: int

    def lookup(self, by: By) -> Lookup:
        return self.by_headers if by is By.HEADERS else self.by_connection


TABLES = {
    Direction.EGRESS: Tables(
        state=100,
        by_headers=Lookup(port=101, group=102, rule=103, extra=128),
        member=104,
        by_connection=Lookup(port=106, group=107, rule=108, extra=129),
        kind=120,
        verdict=121,
        stateless=122,
        fragment=123,
        reassembled=124,
        ranked=126,
        step=127,
    ),
    Direction.INGRESS: Tables(
        state=110,
        by_headers=Lookup(port=111, group=112, rule=113, extra=138),
        member=114,
        by_connection=Lookup(port=116, group=117, rule=118, extra=139),
        kind=130,
        verdict=131,
        stateless=132,
        fragment=133,
        reassembled=134,
        ranked=136,
        step=137,
    ),
}
# No packet comes to this table. It tells a restarted agent which port each ofport was wired for.
OWNER_TABLE = 119
# An agent of 0.2 leaves flows in these tables, which serve its ports until they are taken over.
_OF_PREVIOUS_RELEASE = 125, 135
ADMITTED_TABLE, COMMIT_TABLE, MAC_HOLDER_TABLE = 140, 141, 142
JUDGE_TABLE, COUNT_TABLE = 144, 145

# These are the gate's tables. The modules of `gate` say what each does.
FROM_UPLINK, SOURCE, EGRESS, LINK_ADDRESS, TARGET, REACH = 146, 147, 148, 149, 150, 151
INGRESS, INGRESS_CLASS = 152, 153
FORWARD, UNICAST, TO_UPLINK = 154, 155, 156
FLOOD, FLOOD_STEP, BUCKET, COPY = 157, 158, 159, 160
CLASSIFY = {Direction.INGRESS: 161, Direction.EGRESS: 162}
CLASSIFY_CONTROL = {Direction.INGRESS: 163, Direction.EGRESS: 164}
RULELESS = {Direction.INGRESS: 165, Direction.EGRESS: 166}
SEALED = 168
# See `recording`. The flows of RECORD are no part of the desired ones.
RECORD, USED = 170, 171

# The switch writes these tables itself, so they are not among those that we compare.
LEARNED_SENDERS, LEARNED_MACS, LEARNED_PEERS = 143, 167, 169
# A VM can make the switch learn any number of flows in these, so their size is limited.
SIZE_LIMITED = LEARNED_MACS, LEARNED_PEERS

_LOOKUPS = [tables.lookup(by) for tables in TABLES.values() for by in By]
GROUP_TABLES = frozenset(lookup.group for lookup in _LOOKUPS)
RULE_TABLES = frozenset(lookup.rule for lookup in _LOOKUPS)
# A ranked group has flows in these tables too.
RANKED_GROUP_TABLES = frozenset({COUNT_TABLE, *(lookup.extra for lookup in _LOOKUPS)})
# These hold the flows of rules and members, which can be very many.
GRANT_TABLES = RULE_TABLES.union(tables.member for tables in TABLES.values())

# Any flow in these tables that is not ours is deleted.
OWN_TABLES = frozenset(
    {OWNER_TABLE, ADMITTED_TABLE, COMMIT_TABLE, MAC_HOLDER_TABLE, JUDGE_TABLE, COUNT_TABLE, SEALED}
    | {table for tables in TABLES.values() for table in tables if isinstance(table, int)}
).union(*_LOOKUPS, range(FROM_UPLINK, LEARNED_MACS), _OF_PREVIOUS_RELEASE)
# We, the stock driver or the previous release have flows in these tables, and so has Neutron or
# the switch itself.
SHARED_TABLES = frozenset(
    {FIRST, DVR_TUNNELLED, DVR_PHYSICAL, TRANSIENT, USED}
    | {STOCK_BASE_EGRESS, STOCK_RULES_EGRESS, ACCEPT_OR_INGRESS}
    | {STOCK_BASE_INGRESS, STOCK_RULES_INGRESS}
    | {ACCEPTED_EGRESS, ACCEPTED_INGRESS, DROPPED, ACCEPTED_NORMAL}
)
ALL_TABLES = OWN_TABLES | SHARED_TABLES
