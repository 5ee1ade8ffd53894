"""The flows that look a packet up in a port's groups.

Every flow is a pure function of one object, so it is the same after a restart. A lookup passes:

    PORT     for each group of the port: GROUP
    GROUP    RULE for the plain rules, and RULE again for each remote set
    RULE     a plain rule allows; a remote rule goes on to MEMBER
    MEMBER   the peer is in the set: allow

The first three exist in two forms. One goes by the packet's own headers. The other goes by the
connection that the packet belongs to, and serves replies, ICMP errors and fragments: it takes the
service from conntrack, and the peer from where a reply has it.

All flows that can overlap within a table have the same effect, so nothing needs merging.
`connections.py` decides which lookups a packet gets, and acts on the outcome.
"""

import functools
import hashlib
from collections.abc import Iterable, Iterator

from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.rules import ECHO_REQUEST, SCTP, Direction, Rule
from networking_fastsg.model.sets import id_of
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import recording
from networking_fastsg.pipeline.flows.registers import (
    ALLOWED,
    FLAGS_REG,
    GROUP_XXREG,
    IN_DENY,
    LOG_TAG_REG,
    NETWORK_REG,
    PORT_REG,
    REMOTE_XXREG,
    SPARE_REG,
    STATELESS,
    WITH_MEMBERS,
)
from networking_fastsg.pipeline.flows.tables import (
    GRANT_TABLES,
    GROUP_TABLES,
    OWNER_TABLE,
    RULE_TABLES,
    TABLES,
    By,
)
from networking_fastsg.pipeline.openflow import Flow

COOKIE = 0xFA57_5600_0000_0001

HAS_CONNECTION = of.ct_state("+trk-inv")
OPPOSITE = {Direction.INGRESS: Direction.EGRESS, Direction.EGRESS: Direction.INGRESS}

_PEER_IP = {Direction.INGRESS: of.IP_SRC, Direction.EGRESS: of.IP_DST}
_PEER_MAC = {Direction.INGRESS: of.ETH_SRC, Direction.EGRESS: of.ETH_DST}
_NX_PEER_IP = {Direction.INGRESS: of.NX_IP_SRC, Direction.EGRESS: of.NX_IP_DST}
_NX_PEER_MAC = {Direction.INGRESS: of.NX_ETH_SRC, Direction.EGRESS: of.NX_ETH_DST}
_NO_REMOTE = bytes(16)
_PRIORITY = 10
_GRANT_HEADS = [of.key(table, _PRIORITY, ()) for table in GRANT_TABLES]
_OWNER_LENGTH = len(of.key(0, 0, of.xxreg_equals(0, _NO_REMOTE)))

IS_ALLOWED = ALLOWED.equals(1)
_IS_IN_DENY = IN_DENY.equals(1)
_ALLOW = ALLOWED.load(1)
_ALLOW_MEMBER = of.apply(ALLOWED.load(1), of.copy(SPARE_REG, LOG_TAG_REG))


def log_tag(group_id: str, remote_id: str) -> int:
    """The tag is never 0, which is what a packet carries that a plain rule allowed."""
    pair = f"{group_id} {remote_id}".encode()
    return int.from_bytes(hashlib.blake2b(pair, digest_size=4).digest()) | 1


def static_flows() -> Iterator[Flow]:
    # An allowed packet is looked at no further: every field looked at narrows the datapath's flow.
    for table in sorted(GROUP_TABLES | RULE_TABLES):
        yield of.flow(table, 20, [IS_ALLOWED], b"")


def learning_cookie(*owner: object) -> int:
    """Returns the cookie of the flows that the switch learns for `owner`, and deletes with it."""
    return int.from_bytes(hashlib.blake2b(repr(owner).encode(), digest_size=7).digest())


def owner_flow(port_id: str, ofport: int, vlan: int, fingerprint: int = 0) -> Flow:
    """This flow's action never runs. It stores the fingerprint of what the port was wired from."""
    fields = [PORT_REG.equals(ofport), NETWORK_REG.equals(vlan)]
    fields += of.xxreg_equals(GROUP_XXREG, as_128_bits(port_id))
    return of.flow(OWNER_TABLE, _PRIORITY, fields, of.apply(of.load(FLAGS_REG, fingerprint)))


def port_flow(
    direction: Direction,
    ofport: int,
    group_ids: Iterable[str],
    by: By = By.HEADERS,
    stateless: bool = False,
) -> Flow:
    lookup = TABLES[direction].lookup(by)
    values = map(as_128_bits, group_ids)
    actions = of.apply(*(_look_up(GROUP_XXREG, value, lookup.group) for value in values))
    if stateless:
        return of.flow(lookup.port, 20, [PORT_REG.equals(ofport), STATELESS.equals(1)], actions)
    return of.flow(lookup.port, _PRIORITY, [PORT_REG.equals(ofport)], actions)


def group_flow(
    direction: Direction, group_id: str, remotes: Iterable[str], by: By = By.HEADERS
) -> Flow:
    lookup = TABLES[direction].lookup(by)
    values = [_NO_REMOTE, *(as_128_bits(id_of(remote)) for remote in remotes)]
    actions = of.apply(*(_look_up(REMOTE_XXREG, value, lookup.rule) for value in values))
    return Flow(group_key(direction, group_id, by), actions)


def group_key(direction: Direction, group_id: str, by: By = By.HEADERS) -> bytes:
    return of.key(TABLES[direction].lookup(by).group, _PRIORITY, is_group(group_id))


def stateless_mark(group_id: str) -> Flow:
    """No packet meets this flow. It tells a restarted agent that the group is stateless."""
    return of.flow(
        TABLES[Direction.INGRESS].by_headers.group, 1, _register_match(GROUP_XXREG, group_id), b""
    )


def is_group(group_id: str) -> tuple[bytes, ...]:
    return _register_match(GROUP_XXREG, group_id)


def rule_flows(group_id: str, rule: Rule) -> Iterator[Flow]:
    remote_id = id_of(rule.remote) if rule.remote else None
    named = recording.name_rule(rule.id)
    for by in By:
        whose, actions = [*is_group(group_id), *_register_match(REMOTE_XXREG, remote_id)], _ALLOW
        if remote_id:
            actions = _look_up_member(rule.direction, rule.version, group_id, remote_id, by)
            whose += [WITH_MEMBERS.equals(1)] if by is By.CONNECTION else []
        table = TABLES[rule.direction].lookup(by).rule
        instructions = of.apply(actions, named)
        for fields in rule_matches(rule, by):
            yield of.flow(table, _PRIORITY, whose + fields, instructions)


def rule_matches(rule: Rule, by: By) -> list[list[bytes]]:
    """Returns the matches for all of a rule but its remote set."""
    fields, is_turned = [of.IS_IP[rule.version]], by is By.CONNECTION
    if rule.prefix:
        fields.append(_peer(OPPOSITE[rule.direction] if is_turned else rule.direction, rule.prefix))
    services = _connection_services(rule) if is_turned else _header_services(rule)
    return [fields + service for service in services]


def member_flow(direction: Direction, set_name: str, member: Member) -> Flow:
    fields = [
        of.IS_IP[member.prefix.version],
        _peer(direction, member.prefix),
        *_register_match(REMOTE_XXREG, id_of(set_name)),
    ]
    if member.mac:
        fields.append(_PEER_MAC[direction].equals(member.mac))
    if member.denies_only:
        fields.append(_IS_IN_DENY)
    return of.flow(TABLES[direction].member, _PRIORITY, fields, _ALLOW_MEMBER)


def grant_owner(key: bytes) -> bytes | None:
    """Returns the start that a group's rule flows, or a set's member flows, share in one direction.

    A key's registers sort first, so its start says whose it is. Any other flow gives None.
    """
    head = key[: len(_GRANT_HEADS[0])]
    if head not in _GRANT_HEADS:
        return None
    # The one flag that a member flow may match sorts before them.
    return (head + of.match_of(key).removeprefix(_IS_IN_DENY))[:_OWNER_LENGTH]


def owner_register(table: int) -> of.Field:
    """Returns the first 32 bits of the register that names the owner of a rule or member flow."""
    return of.REG[4 * (GROUP_XXREG if table in RULE_TABLES else REMOTE_XXREG)]


def owner_number(key: bytes) -> int:
    """Returns a flow's value of `owner_register`."""
    return int.from_bytes(of.exact_values(key)[owner_register(of.table_of(key)).header])


def rules_owners(direction: Direction, group_id: str) -> list[bytes]:
    fields = _register_match(GROUP_XXREG, group_id)
    return [of.key(TABLES[direction].lookup(by).rule, _PRIORITY, fields) for by in By]


def members_owner(direction: Direction, set_name: str) -> bytes:
    fields = _register_match(REMOTE_XXREG, id_of(set_name))
    return of.key(TABLES[direction].member, _PRIORITY, fields)


def _header_services(rule: Rule) -> list[list[bytes]]:
    if rule.protocol is None:
        return [[]]
    protocol = of.IP_PROTO.equals(rule.protocol)
    if rule.is_icmp:
        return [[protocol, *_icmp(rule, of.ICMP_TYPE[rule.version], of.ICMP_CODE[rule.version])]]
    if rule.low is None:
        return [[protocol]]
    return [[protocol, ports] for ports in _ports(rule, of.PORT_DST[rule.protocol])]


def _connection_services(rule: Rule) -> list[list[bytes]]:
    # A dump would leave a match on conntrack's protocol 0 out.
    if not rule.protocol:
        return _header_services(rule)
    protocol = [HAS_CONNECTION, of.CT_PROTO.equals(rule.protocol)]
    if rule.is_icmp:
        # No connection is of type 0. The userspace datapath shows that for the later fragments of
        # any, and in practice only an echo is so large.
        is_echo = rule.low == ECHO_REQUEST[rule.version] and not rule.high
        services = [[*protocol, of.CT_PORT_SRC.equals(0)]] if is_echo else []
        if rule.low != 0:
            services.append([*protocol, *_icmp(rule, of.CT_PORT_SRC, of.CT_PORT_DST)])
        return services
    if rule.low is None:
        return [protocol]
    services = [[*protocol, ports] for ports in _ports(rule, of.CT_PORT_DST)]
    if rule.protocol == SCTP:
        # The userspace conntrack of Open vSwitch before 3.2 does not keep SCTP's ports.
        sctp = of.IP_PROTO.equals(SCTP)
        services += [[sctp, ports] for ports in _ports(rule, of.PORT_SRC[SCTP])]
    return services


def _icmp(rule: Rule, type_field: of.Field, code_field: of.Field) -> list[bytes]:
    values = ((type_field, rule.low), (code_field, rule.high))
    return [field.equals(value) for field, value in values if value is not None]


def _ports(rule: Rule, field: of.Field) -> list[bytes]:
    return [field.masked(*pair) for pair in of.port_masks(rule.low or 0, rule.high or 0)]


def _peer(direction: Direction, prefix: Prefix) -> bytes:
    return _PEER_IP[direction][prefix.version].masked(prefix.packed, prefix.mask)


def _look_up(xxreg: int, value: bytes, table: int) -> bytes:
    return of.set_field(of.XXREG[xxreg], value) + of.resubmit(table)


@functools.lru_cache(maxsize=1024)
def _look_up_member(
    direction: Direction, version: int, group_id: str, remote_id: str, by: By
) -> bytes:
    look_up = of.resubmit(TABLES[direction].member)
    if by is By.CONNECTION:
        # The member flows look for the peer where the opener's packets have it.
        ip, mac, back = (
            _NX_PEER_IP[direction][version],
            _NX_PEER_MAC[direction],
            OPPOSITE[direction],
        )
        turn = of.copy(_NX_PEER_IP[back][version], ip) + of.copy(_NX_PEER_MAC[back], mac)
        look_up = of.keeping([ip, mac], turn + look_up)
    return of.load(SPARE_REG, log_tag(group_id, remote_id)) + look_up


@functools.lru_cache(maxsize=1024)
def _register_match(xxreg: int, object_id: str | None) -> tuple[bytes, ...]:
    return of.xxreg_equals(xxreg, _NO_REMOTE if object_id is None else as_128_bits(object_id))
