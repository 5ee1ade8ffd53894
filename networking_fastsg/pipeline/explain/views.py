"""Copies of what a host holds for one port, from which `explain` works its answer out."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from networking_fastsg.model import limits
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.sets import SetKind, id_of
from networking_fastsg.pipeline.groups.flow_set import FlowSetKey, Stage
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports import dispatch, states
from networking_fastsg.pipeline.ports.port import Wiring


class Reason(enum.StrEnum):
    RULE = "rule"
    DENY = "deny"
    UNFILTERED = "unfiltered"
    BUILT_IN = "built-in"
    ANTI_SPOOFING = "anti-spoofing"
    PENDING = "pending"
    LOOKUP_LIMIT = "lookup-limit"
    BUDGET = "budget"
    CONNECTION_LIMIT = "connection-limit"
    NO_RULE = "no-rule"
    INHERITED = "inherited"
    EXTENSION_HEADER = "extension-header"


class GroupKind(enum.StrEnum):
    RANKED = "ranked provider"
    SCOPED = "scoped provider"
    PROVIDER = "provider"
    TENANT = "tenant"
    # The port has left this group, which stays in force until its replacements are here.
    OUTGOING = "outgoing"


class SetView(NamedTuple):
    entries: Iterable[str]
    # These three say why the switch has none of the set, or lacks some of its entries.
    missing: Reason | None = None
    waiting: frozenset[str] = frozenset()
    over_budget: frozenset[str] = frozenset()
    # True if the host has not kept all the entries that are past the budget.
    is_partial: bool = False

    @classmethod
    def of(cls, host: Host, key: FlowSetKey, with_entries: bool = True) -> Self:
        held, flow_set = host.replica.sets.get(key.name), host.set_loader.flow_sets.get(key)
        entries = tuple(held.entries) if held and with_entries else ()
        if flow_set is None:
            return cls(entries)
        missing = {Stage.ON: None, Stage.REFUSED: Reason.BUDGET}.get(flow_set.stage, Reason.PENDING)
        if not with_entries:
            return cls(entries, missing, is_partial=flow_set.is_partial)
        # An entry that has left the set counts for as long as it has its flows.
        entries += tuple(flow_set.to_remove)
        waiting, over_budget = frozenset(flow_set.to_add), frozenset(flow_set.over_budget)
        return cls(entries, missing, waiting, over_budget, flow_set.is_partial)

    def why_not(self, entry: str) -> Reason | None:
        if entry in self.over_budget:
            return Reason.BUDGET
        return self.missing or (Reason.PENDING if entry in self.waiting else None)


class GroupView(NamedTuple):
    id: str
    kind: GroupKind
    rules: SetView
    # True if the group fits within the port's lookups.
    looked_up: bool
    stateless: bool
    # The group's rules name these sets, but its own flow does not look them up. Each has the
    # reason.
    left_out: Mapping[str, Reason]


class RankedView(NamedTuple):
    group: GroupView
    rank: Rank
    # The switch cannot have these remote sets.
    lost: frozenset[str]
    # True if the group may still drop all that a deleted or a repaired rule could have matched.
    is_held: bool = False

    @classmethod
    def of(cls, host: Host, group_id: str, rank: Rank, direction: Direction) -> Self:
        rules = SetView.of(host, FlowSetKey(SetKind.RULES.of(group_id)))
        lost = (it.name for it in host.groups.lost_remotes(group_id) if it.direction is direction)
        left_out = _left_out(host, group_id, direction)
        group = GroupView(
            group_id, GroupKind.RANKED, rules, looked_up=True, stateless=False, left_out=left_out
        )
        return cls(group, rank, frozenset(lost), rank.blocks and group_id in host.groups.held)


class PortView(NamedTuple):
    """A copy of all that decides on one direction of a port, to be read off the agent's loop."""

    filtered: bool
    groups: Sequence[GroupView]
    members: Mapping[str, SetView]
    pending: Sequence[str]
    knows_scopes: bool
    # True if flows from before the agent started still decide: for the port, or for a plain group.
    inherited_port: bool
    inherited_group: bool
    # These are in the order of evaluation.
    ranked: Sequence[RankedView]
    denies_rest: bool
    closed: bool
    dhcp_servers: SetView
    # The port's flows name these ranked groups, in this order. Some may not be in the switch.
    listed: Sequence[tuple[str, Rank]] = ()

    @classmethod
    def of(cls, host: Host, wiring: Wiring, direction: Direction, members: bool = True) -> Self:
        """Without `members`, the remote sets come with no entries."""
        looked_up = dispatch.plain(wiring, host.groups, direction)
        groups = [
            GroupView(
                group,
                _kind(host, wiring, group),
                SetView.of(host, FlowSetKey(SetKind.RULES.of(group))),
                group in looked_up,
                host.groups.is_stateless(group),
                _left_out(host, group, direction),
            )
            for group in sorted(host.ports.current_lookups(wiring).plain)
            if group in host.groups.installed
        ]
        order = dispatch.steps(wiring, host.groups, direction)
        deciding = [group_id for group_id, rank in order.steps if rank.enforces]
        installed = (step for step in order.steps if step[0] in host.groups.installed)
        ranked = [RankedView.of(host, *step, direction) for step in installed]
        every = (*groups, *(view.group for view in ranked))
        flow_sets = [
            host.set_loader.flow_sets[FlowSetKey(SetKind.RULES.of(group.id))] for group in every
        ]
        remotes = {
            key for flow_set in flow_sets for key in flow_set.remotes if key.direction is direction
        }
        pending = sorted(host.ports.pending(wiring) + host.ports.pending_ranked(wiring))
        return cls(
            wiring.port.is_filtered,
            groups,
            {
                k.name: SetView.of(host, k, members)
                for k in remotes
                if k in host.set_loader.flow_sets
            },
            pending,
            wiring.knows_scopes,
            wiring.state in states.UNTOUCHED or _have_older_flows(host, deciding, direction),
            _have_older_flows(host, looked_up, direction),
            ranked,
            order.denies_rest,
            wiring.closed,
            SetView.of(host, FlowSetKey(SetKind.MEMBERS.of(wiring.port.network_id), direction)),
            wiring.in_force.steps,
        )


def _named_sets(host: Host, group_id: str, direction: Direction) -> list[FlowSetKey]:
    rules = host.set_loader.flow_sets[FlowSetKey(SetKind.RULES.of(group_id))]
    return sorted(key for key in rules.remotes if key.direction is direction)


def _left_out(host: Host, group_id: str, direction: Direction) -> dict[str, Reason]:
    looked_up = set(host.groups.remotes(group_id, direction))
    return {
        key.name: Reason.PENDING if at < limits.MAX_REMOTE_SETS_PER_GROUP else Reason.LOOKUP_LIMIT
        for at, key in enumerate(_named_sets(host, group_id, direction))
        if id_of(key.name) not in looked_up
    }


def _have_older_flows(host: Host, group_ids: Iterable[str], direction: Direction) -> bool:
    """True if a lookup in these groups meets flows that the held sets do not account for."""
    for group_id in group_ids:
        if host.inherited_flows.flows_of(group_id):
            return True
        if group_id in host.groups.installed:
            keys = [FlowSetKey(SetKind.RULES.of(group_id)), *_named_sets(host, group_id, direction)]
            flow_sets = (it for it in map(host.set_loader.flow_sets.get, keys) if it and it.is_live)
            if any(it.inherited if it.stage is Stage.ON else it.flows for it in flow_sets):
                return True
    return False


def _kind(host: Host, wiring: Wiring, group: str) -> GroupKind:
    if group not in wiring.groups:
        return GroupKind.OUTGOING
    if group not in (wiring.port.groups or ()):
        return GroupKind.SCOPED
    return GroupKind.PROVIDER if host.groups.is_provider(group) else GroupKind.TENANT
