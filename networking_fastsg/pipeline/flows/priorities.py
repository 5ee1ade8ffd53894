"""The flows that hold a packet against a port's ranked groups, before its other groups.

    RANKED   one flow for the port: STEP for each group in order, with the group's action
    STEP     unless a group has decided: the group's own tables, EXTRA and JUDGE
    EXTRA    what a group matches besides its rules: frames that are not IP, and whatever a rule
             that cannot be enforced could match
    JUDGE    turns a match into the action, and has COUNT count it

Rule and member flows are those of any group. They only say "match", so a change of action,
priority or mode touches none of them.
"""

import enum
import itertools
from collections.abc import Iterable, Iterator

from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import SCTP, TCP, Direction, Rule
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup, recording
from networking_fastsg.pipeline.flows.registers import (
    ACTION,
    ALLOWED,
    AUDIT_IS_INGRESS,
    AUDITED,
    BLOCKS,
    BY_CONNECTION,
    COUNTED,
    DECIDED,
    DENIED,
    DENIER_XXREG,
    ERROR_LOOKUP,
    GROUP_XXREG,
    HAD_MEMBERS,
    HAS_COUNTED,
    HAVE_COUNTED,
    IN_DENY,
    LOG_TAG_REG,
    NOT_IP,
    PORT_REG,
    PORTLESS,
    UNSURE,
    WITH_MEMBERS,
)
from networking_fastsg.pipeline.flows.tables import COUNT_TABLE, JUDGE_TABLE, TABLES, By, Tables
from networking_fastsg.pipeline.openflow import Bits, Flow

_AUDIT = 2
_CODES = {Action.ALLOW: 0, Action.DENY: 1, Action.PASS: 3}
# Each step in a port's flow starts with one of these actions, which tells the rank of its group.
RANKS_BY_ACTION = {ACTION.load(code): Rank(action, 0) for action, code in _CODES.items()} | {
    ACTION.load(_AUDIT): Rank(mode=Mode.AUDIT)
}


class ErrorLookup(enum.IntEnum):
    """Says what `related_icmp` is looking an ICMP error up for."""

    TURNED = 1
    AS_SENT = 2
    # The error is looked up as it was sent, and passes whatever is found.
    FOR_AUDIT = 3


def look_up(direction: Direction, by: By) -> bytes:
    """Afterwards DENIED or ALLOWED is set if a group has decided so."""
    return BY_CONNECTION.load(by is By.CONNECTION) + of.resubmit(TABLES[direction].ranked)


def static_flows() -> Iterator[Flow]:
    yield from _judging_flows()
    for direction in Direction:
        yield from _step_flows(direction)


def port_flow(
    direction: Direction, ofport: int, groups: Iterable[tuple[str, Rank]], denies_rest: bool = False
) -> Flow:
    """With `denies_rest`, whatever these groups leave undecided is dropped."""
    tables = TABLES[direction]
    # Unlike an allow, a deny cannot try the plain rules first and the members if those fail.
    actions = [DENIED.copy_to(DECIDED), WITH_MEMBERS.copy_to(HAD_MEMBERS), WITH_MEMBERS.load(1)]
    have_counted = itertools.cycle(HAVE_COUNTED)
    for group_id, rank in groups:
        step = ACTION.load(_code(rank)) + _step(as_128_bits(group_id), tables)
        if rank.action == Action.DENY:
            step = IN_DENY.load(1) + step + IN_DENY.load(0)
        if not rank.enforces:
            kept = next(have_counted)
            step = kept.copy_to(HAS_COUNTED) + step + HAS_COUNTED.copy_to(kept)
            if direction is Direction.INGRESS:
                step = AUDIT_IS_INGRESS.load(1) + step + AUDIT_IS_INGRESS.load(0)
        actions.append(step)
    if denies_rest:
        actions += [ACTION.load(_CODES[Action.DENY]), PORTLESS.load(1), _step(bytes(16), tables)]
    actions += [HAD_MEMBERS.copy_to(WITH_MEMBERS), NOT_IP.load(0), PORTLESS.load(0)]
    return of.acting(tables.ranked, 10, [PORT_REG.equals(ofport)], *actions, COUNTED.load(1))


def count_flow(group_id: str, rank: Rank) -> Flow:
    """The switch's counter of this flow is the group's. Each action and mode has its own.

    A port that still has the group with its earlier action or mode is not counted.
    """
    due = of.bits_equal({COUNTED: 0, ACTION: _code(rank)})
    fields, record = (
        [*group_lookup.is_group(group_id), due],
        b"" if rank.enforces else recording.AUDIT,
    )
    return of.acting(COUNT_TABLE, 10 + _CODES[rank.action], fields, record)


def not_ip_flow(direction: Direction, group_id: str) -> Flow:
    """Returns the flow for a group that matches all of IPv4 and IPv6 in this direction."""
    fields = [*group_lookup.is_group(group_id), NOT_IP.equals(1)]
    return of.acting(
        TABLES[direction].by_headers.extra,
        10,
        fields,
        ALLOWED.load(1),
        recording.name_rule(group_id),
    )


def unsure_flows(group_id: str, widest: Rule) -> Iterator[Flow]:
    """`widest` has all that a rule which cannot be enforced could match."""
    for by in By:
        table = TABLES[widest.direction].lookup(by).extra
        for fields in group_lookup.rule_matches(widest, by):
            yield of.acting(table, 10, [*group_lookup.is_group(group_id), *fields], UNSURE.load(1))


def _code(rank: Rank) -> int:
    return _CODES[rank.action] if rank.enforces else _AUDIT


def _step(group: bytes, tables: Tables) -> bytes:
    return of.set_field(of.XXREG[GROUP_XXREG], group) + of.resubmit(tables.step)


def _step_flows(direction: Direction) -> Iterator[Flow]:
    tables, judge = TABLES[direction], of.resubmit(JUDGE_TABLE)
    yield of.acting(tables.step, 30, [DECIDED.equals(1)])
    unsure = UNSURE.load(1) + judge
    yield of.acting(tables.step, 20, [of.bits_equal({BLOCKS: 1, PORTLESS: 1})], unsure)
    # The userspace datapath shows no ports for these fragments, so a rule with ports would miss.
    hidden = (
        [of.IP_PROTO.equals(SCTP)],
        [of.IP_PROTO.equals(TCP), of.IS_BARE_SYN, of.ct_state("+trk+rpl")],
    )
    for ip, fields in itertools.product(of.IS_IP.values(), hidden):
        yield of.acting(tables.step, 20, [BLOCKS.equals(1), ip, of.IS_FRAGMENT, *fields], unsure)
    for by in By:
        lookup = tables.lookup(by)
        steps = UNSURE.load(0), of.resubmit(lookup.group), of.resubmit(lookup.extra), judge
        yield of.acting(tables.step, 10, [BY_CONNECTION.equals(by is By.CONNECTION)], *steps)
        yield of.acting(lookup.port, 30, [DENIED.equals(1)])


def _judging_flows() -> Iterator[Flow]:
    count, decide, use = of.resubmit(COUNT_TABLE), DECIDED.load(1), recording.NOTE_USE
    forget, no_rule = ALLOWED.load(0) + of.load(LOG_TAG_REG, 0), recording.NAME_NO_RULE
    deny = forget + decide + DENIED.load(1) + of.copy(of.XXREG[GROUP_XXREG], of.XXREG[DENIER_XXREG])
    # Each case has a priority, a match, an outcome, and the lookups of an error that go uncounted.
    always = list(ErrorLookup)
    unless_dropped = [ErrorLookup.TURNED, ErrorLookup.FOR_AUDIT]
    cases = [
        (20, {ALLOWED: 1, ACTION: _CODES[Action.ALLOW]}, use + decide, always),
        (20, {ALLOWED: 1, ACTION: _CODES[Action.PASS]}, use + forget + decide, always),
        (20, {ALLOWED: 1, ACTION: _CODES[Action.DENY]}, use + deny, unless_dropped),
        (10, {UNSURE: 1, BLOCKS: 1}, no_rule + deny, unless_dropped),
    ]

    def flow(priority: int, bits: dict[Bits, int], *actions: bytes) -> Flow:
        return of.acting(JUDGE_TABLE, priority, [of.bits_equal(bits)], *actions)

    for priority, found, outcome, uncounted in cases:
        yield flow(priority, found, count, outcome)
        for lookup in uncounted:
            yield flow(priority + 5, found | {ERROR_LOOKUP: lookup}, outcome)
    for priority, flag, first, outcome in ((20, ALLOWED, use, forget), (10, UNSURE, no_rule, b"")):
        found = {flag: 1, ACTION: _AUDIT}
        yield flow(priority, found, first, count, outcome, HAS_COUNTED.load(1))
        # This spares the lookups that the first meeting has spent on the records.
        yield flow(priority + 2, found | {COUNTED: 1}, outcome, HAS_COUNTED.load(1))
        turned = found | {ERROR_LOOKUP: ErrorLookup.TURNED}
        yield flow(priority + 5, turned, outcome, AUDITED.load(1))
        for lookup in (ErrorLookup.AS_SENT, ErrorLookup.FOR_AUDIT):
            yield flow(priority + 5, found | {ERROR_LOOKUP: lookup, HAS_COUNTED: 1}, outcome)
