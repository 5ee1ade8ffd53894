"""Our tables and registers, and the flows of each kind of object.

Every flow is a pure function of one object, so it is the same after a restart. After conntrack
a packet passes, in its direction's tables:

    STATE    replies pass, invalid packets drop, the rest go on
    PORT     for each group of the port: GROUP; then VERDICT
    GROUP    RULE for the plain rules, and RULE again for each remote set
    RULE     a plain rule allows; a remote rule goes on to MEMBER
    MEMBER   the peer is in the set: allow
    VERDICT  accept or drop, and mark or revive the connection

All flows that can overlap within a table have the same actions, so nothing needs merging.
"""

import functools
import hashlib
import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.rules import Direction, Rule
from networking_fastsg.model.sets import id_of
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline import outcomes
from networking_fastsg.pipeline.openflow import Flow

COOKIE = 0xFA57_5600_0000_0001


class Tables(NamedTuple):
    state: int
    port: int
    group: int
    rule: int
    member: int
    verdict: int


TABLES = {Direction.EGRESS: Tables(*range(100, 106)), Direction.INGRESS: Tables(*range(110, 116))}
# No packet comes here. It tells a restarted agent which port each ofport was wired for.
OWNER_TABLE = 119
OWN_TABLES = frozenset({OWNER_TABLE}.union(*TABLES.values()))
# Adding a flow to these can only let more through.
GRANT_TABLES = frozenset(table for t in TABLES.values() for table in (t.rule, t.member))

# Neutron's tables that hold a port's plumbing, or the flows that all ports share.
PLUMBING_TABLES = frozenset({60, 71, 72, 73, 81, 82, 91, 92, 93, 94})
ALL_TABLES = OWN_TABLES | PLUMBING_TABLES
# The plumbing leads to our tables where stock leads to its rule tables. As the two then write
# the same keys, either driver takes a port over from the other in one step.
STOCK_RULE_TABLES = {72: TABLES[Direction.EGRESS].state, 82: TABLES[Direction.INGRESS].state}
_ACCEPT_OR_INGRESS, _ACCEPTED_INGRESS, _DROPPED = 73, 92, 93

PORT_REG, NETWORK_REG = of.REG[5], of.REG[6]
GROUP_XXREG, REMOTE_XXREG = 2, 3
_VERDICT_REG = of.REG[0]
_ALLOWED_BIT, _PENDING_BIT = 0, 1
# Security-group logging finds the remote rule that allowed a packet in reg7.
_CANDIDATE_TAG_REG, _LOG_TAG_REG = of.REG[1], of.REG[7]
# One bit each, since two ports of a host share a connection. Stock also revokes with bit 0.
_REVOKED_BIT = {Direction.INGRESS: 0, Direction.EGRESS: 1}

_PEER_IP = {Direction.INGRESS: of.IP_SRC, Direction.EGRESS: of.IP_DST}
_PEER_MAC = {Direction.INGRESS: of.ETH_SRC, Direction.EGRESS: of.ETH_DST}
_IP_VERSION = {version: of.ETH_TYPE.equals(number) for version, number in of.ETH_TYPES.items()}
_NO_REMOTE = bytes(16)
_PRIORITY = 10
_GRANT_HEADS = [of.key(table, _PRIORITY, ()) for table in GRANT_TABLES]
_OWNER_LENGTH = len(of.key(0, 0, of.xxreg_equals(0, _NO_REMOTE)))

_SET_ALLOWED = of.load(_VERDICT_REG, 1, _ALLOWED_BIT, 1)
IS_ALLOWED = _VERDICT_REG.masked(1 << _ALLOWED_BIT, 1 << _ALLOWED_BIT)
_ALLOW = of.apply(_SET_ALLOWED)
_ALLOW_MEMBER = of.apply(_SET_ALLOWED, of.move(_CANDIDATE_TAG_REG, _LOG_TAG_REG))


def register_value(object_id: str) -> bytes:
    """A Neutron id as the 128 bits that stand for it in a register."""
    try:
        return uuid.UUID(object_id).bytes
    except ValueError:
        return hashlib.blake2b(object_id.encode(), digest_size=16).digest()


def log_tag(group_id: str, remote_id: str) -> int:
    """Never 0, which is what a packet that a plain rule allowed carries."""
    pair = f"{group_id} {remote_id}".encode()
    return int.from_bytes(hashlib.blake2b(pair, digest_size=4).digest()) | 1


def static_flows() -> Iterator[Flow]:
    dropped = of.apply(of.resubmit(_DROPPED))
    for direction, tables in TABLES.items():
        yield of.flow(tables.state, 90, [of.ct_state("+trk+inv")], dropped)
        for state in ("+new-est", "+est-rel-rpl"):
            yield of.flow(
                tables.state, 80, [of.ct_state(state)], of.apply(of.resubmit(tables.port))
            )
        yield of.flow(tables.state, 0, [], dropped)
        # Once allowed, look no further: every field looked at narrows the datapath's flow.
        yield of.flow(tables.group, 20, [IS_ALLOWED], b"")
        yield of.flow(tables.rule, 20, [IS_ALLOWED], b"")
        # A group that has no flow here has not arrived yet.
        yield of.flow(tables.group, 0, [], of.apply(of.load(_VERDICT_REG, 1, _PENDING_BIT, 1)))
        yield from _verdict_flows(direction)


def _verdict_flows(direction: Direction) -> Iterator[Flow]:
    table, bit = TABLES[direction].verdict, _REVOKED_BIT[direction]
    new, established = of.ct_state("+new-est"), of.ct_state("+est")
    revoked = of.CT_MARK.masked(1 << bit, 1 << bit)
    refused = _VERDICT_REG.masked(0, 1 << _ALLOWED_BIT | 1 << _PENDING_BIT)

    def mark(value: int) -> bytes:
        return of.conntrack(NETWORK_REG, commit=True, run=of.load(of.CT_MARK, value, bit, 1))

    if direction is Direction.EGRESS:
        # The plumbing commits a new connection, unless a local port has yet to admit it.
        accept = accept_new = of.resubmit(_ACCEPT_OR_INGRESS)
    else:
        accept = of.output_to(PORT_REG)
        accept_new = (
            of.conntrack(NETWORK_REG, commit=True) + accept + of.resubmit(_ACCEPTED_INGRESS)
        )
    accepted, dropped = outcomes.ACCEPTED[direction], outcomes.DROPPED[direction]
    drop = of.resubmit(_DROPPED)
    for ip in _IP_VERSION.values():
        yield of.flow(table, 40, [ip, IS_ALLOWED, new], of.apply(accepted, accept_new))
        yield of.flow(table, 30, [ip, IS_ALLOWED, revoked], of.apply(accepted, mark(0), accept))
        yield of.flow(table, 20, [ip, IS_ALLOWED], of.apply(accepted, accept))
        yield of.flow(table, 10, [ip, refused, established], of.apply(dropped, mark(1), drop))
    yield of.flow(table, 0, [], of.apply(dropped, drop))


def owner_flow(port_id: str, ofport: int, vlan: int, fingerprint: int = 0) -> Flow:
    """Its action is never run: it only stores the fingerprint of what the port was wired from."""
    fields = [PORT_REG.equals(ofport), NETWORK_REG.equals(vlan)]
    fields += of.xxreg_equals(GROUP_XXREG, register_value(port_id))
    return of.flow(OWNER_TABLE, _PRIORITY, fields, of.apply(of.load(_VERDICT_REG, fingerprint)))


def port_flow(direction: Direction, ofport: int, group_ids: Iterable[str]) -> Flow:
    tables = TABLES[direction]
    lookups = [_look_up(GROUP_XXREG, register_value(group), tables.group) for group in group_ids]
    clear = of.load(_VERDICT_REG, 0) + of.load(_LOG_TAG_REG, 0)
    actions = of.apply(clear, *lookups, of.resubmit(tables.verdict))
    return of.flow(tables.port, _PRIORITY, [PORT_REG.equals(ofport)], actions)


def group_flow(direction: Direction, group_id: str, remotes: Iterable[str]) -> Flow:
    tables = TABLES[direction]
    values = [_NO_REMOTE, *(register_value(id_of(remote)) for remote in remotes)]
    actions = of.apply(*(_look_up(REMOTE_XXREG, value, tables.rule) for value in values))
    return of.flow(tables.group, _PRIORITY, _register_match(GROUP_XXREG, group_id), actions)


def rule_flows(group_id: str, rule: Rule) -> Iterator[Flow]:
    remote_id = id_of(rule.remote) if rule.remote else None
    fields = [
        _IP_VERSION[rule.version],
        *_register_match(GROUP_XXREG, group_id),
        *_register_match(REMOTE_XXREG, remote_id),
    ]
    if rule.prefix:
        fields.append(_peer(rule.direction, rule.prefix))
    if rule.protocol is not None:
        fields.append(of.IP_PROTO.equals(rule.protocol))
    actions = _look_up_member(rule.direction, group_id, remote_id) if remote_id else _ALLOW
    for transport in _transport_matches(rule):
        yield of.flow(TABLES[rule.direction].rule, _PRIORITY, fields + transport, actions)


def member_flow(direction: Direction, set_name: str, member: Member) -> Flow:
    fields = [
        _IP_VERSION[member.prefix.version],
        _peer(direction, member.prefix),
        *_register_match(REMOTE_XXREG, id_of(set_name)),
    ]
    if member.mac:
        fields.append(_PEER_MAC[direction].equals(member.mac))
    return of.flow(TABLES[direction].member, _PRIORITY, fields, _ALLOW_MEMBER)


def grant_owner(key: bytes) -> bytes | None:
    """The same for all rule flows of a group, or all member flows of a set, in one direction.

    A key's registers sort first, so its start says whose it is. None for any other flow.
    """
    return key[:_OWNER_LENGTH] if key[: len(_GRANT_HEADS[0])] in _GRANT_HEADS else None


def owner_register(table: int) -> of.Field:
    """The first 32 bits of the register that names the owner of a rule or member flow."""
    is_rule_table = any(table == tables.rule for tables in TABLES.values())
    return of.REG[4 * (GROUP_XXREG if is_rule_table else REMOTE_XXREG)]


def owner_number(key: bytes) -> int:
    """A flow's value of `owner_register`."""
    return int.from_bytes(of.exact_values(key)[owner_register(of.table_of(key)).header])


def rules_owner(direction: Direction, group_id: str) -> bytes:
    return of.key(TABLES[direction].rule, _PRIORITY, _register_match(GROUP_XXREG, group_id))


def members_owner(direction: Direction, set_name: str) -> bytes:
    fields = _register_match(REMOTE_XXREG, id_of(set_name))
    return of.key(TABLES[direction].member, _PRIORITY, fields)


def _transport_matches(rule: Rule) -> list[list[bytes]]:
    if rule.low is None:
        return [[]]
    if rule.is_icmp:
        code = [] if rule.high is None else [of.ICMP_CODE[rule.version].equals(rule.high)]
        return [[of.ICMP_TYPE[rule.version].equals(rule.low), *code]]
    field = of.PORT_DST[rule.protocol or 0]
    return [[field.masked(*pair)] for pair in of.port_masks(rule.low, rule.high or rule.low)]


def _peer(direction: Direction, prefix: Prefix) -> bytes:
    return _PEER_IP[direction][prefix.version].masked(prefix.packed, prefix.mask)


def _look_up(xxreg: int, value: bytes, table: int) -> bytes:
    return of.set_field(of.XXREG[xxreg], value) + of.resubmit(table)


@functools.lru_cache(maxsize=1024)
def _look_up_member(direction: Direction, group_id: str, remote_id: str) -> bytes:
    tag = of.load(_CANDIDATE_TAG_REG, log_tag(group_id, remote_id))
    return of.apply(tag, of.resubmit(TABLES[direction].member))


@functools.lru_cache(maxsize=1024)
def _register_match(xxreg: int, object_id: str | None) -> tuple[bytes, ...]:
    return of.xxreg_equals(xxreg, _NO_REMOTE if object_id is None else register_value(object_id))
