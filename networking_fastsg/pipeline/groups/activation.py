"""Switches each group on once the flow sets that it needs are loaded.

A group is on when its own flow is in the switch. That flow looks up only the remote sets that are
loaded, so a rule that waits for its set matches nothing yet and holds back nothing else.
"""

import collections
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.effects import Role
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import (
    Direction,
    Rule,
    provider_entry,
    remote_of,
    stateless_entry,
)
from networking_fastsg.model.sets import SetKind, id_of
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flow_state import read_back
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.inherited import InheritedFlows
from networking_fastsg.pipeline.flow_state.read_back import Remote
from networking_fastsg.pipeline.flows import group_lookup, priorities
from networking_fastsg.pipeline.flows.tables import COUNT_TABLE, RANKED_GROUP_TABLES, By
from networking_fastsg.pipeline.groups.flow_set import FlowSet, FlowSetKey, Stage
from networking_fastsg.pipeline.groups.loader import Need, SetLoader
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ordering.holds import Holds, Reach
from networking_fastsg.pipeline.problems import Problem, Problems

_DECIDED = (Stage.ON, Stage.REFUSED)
_EXTRA_TABLES = RANKED_GROUP_TABLES - {COUNT_TABLE}


class _GroupFlows(NamedTuple):
    """Describes a group's own flows, which are all but its rule and member flows."""

    remotes: frozenset[Remote] = frozenset()
    stateless: bool = False
    # For a deny or a pass, these drop all that its unenforceable rules could match.
    unsure: frozenset[Flow] = frozenset()
    # These are the other flows that only a ranked group has.
    extra: frozenset[Flow] = frozenset()

    def flows(self, group_id: str) -> list[Flow]:
        flows = [*self.unsure, *self.extra]
        for way in Direction:
            names = sorted(SetKind.MEMBERS.of(it.id) for it in self.remotes if it.direction is way)
            flows += [group_lookup.group_flow(way, group_id, names, by) for by in By]
        return [*flows, group_lookup.stateless_mark(group_id)] if self.stateless else flows


class Groups:
    def __init__(
        self,
        set_loader: SetLoader,
        desired: DesiredFlows,
        inherited_flows: InheritedFlows,
        problems: Problems,
        unavailable: Collection[str],
    ) -> None:
        self.ranks: Mapping[str, Rank] = {}
        # This has the reach of each group that is needed.
        self.reaches: dict[str, Reach] = {}
        # These groups were switched off after an unexpected error.
        self.broken: set[str] = set()
        # The own flows of these groups wait for a narrowing.
        self.held: set[str] = set()
        # These groups still look up a set for a rule of an earlier run.
        self.with_old_remotes: set[str] = set()
        self._whole: set[str] = set()
        self._unavailable = unavailable
        self._set_loader = set_loader
        self._desired = desired
        self._inherited_flows = inherited_flows
        self._problems = problems
        self._installed: dict[str, _GroupFlows] = {}
        self._flows: dict[str, list[Flow]] = {}
        self._named: dict[str, list[FlowSetKey]] = {}
        self._old_reaches: Mapping[str | Remote, Reach] = {}
        self._changed: set[str] = set()

    @property
    def installed(self) -> Collection[str]:
        return self._installed.keys()

    @property
    def awaits_ranked(self) -> bool:
        """True if the switch has yet to get the rules of a ranked group that is needed."""
        return any(it in self.ranks for it in self.reaches.keys() - self._installed.keys())

    def is_loaded(self, group_id: str) -> bool:
        """True if a port may begin to look it up. A ranked group has to be whole for that."""
        if group_id in self.ranks:
            return group_id in self._whole or group_id in self.broken
        return group_id in self._installed

    def has_servers(self, network_id: str) -> bool:
        """True if the network's DHCP servers are in the switch, as far as they can be."""
        flow_sets = (self._set_loader.flow_sets.get(key) for key in servers_of(network_id))
        return all(
            flow_set and (flow_set.stage in _DECIDED or self.is_lost(flow_set))
            for flow_set in flow_sets
        )

    def lost_remotes(self, group_id: str) -> set[FlowSetKey]:
        """Returns the sets that the group's rules name and that the switch cannot have whole."""
        flow_sets = self._set_loader.flow_sets
        usable = {
            key for key in self._named_remotes(group_id) if not self.is_lost(flow_sets.get(key))
        }
        return flow_sets[_rules_key(group_id)].remotes.keys() - usable

    def is_lost(self, flow_set: FlowSet | None) -> bool:
        """True for a set that the switch cannot have whole, and has no older copy of."""
        if flow_set is None or flow_set.key.direction is None:
            return False
        is_missing = (
            not (flow_set.has_set or flow_set.was_on) and flow_set.key.name in self._unavailable
        )
        return is_missing or bool(flow_set.faulty)

    def is_provider(self, group_id: str) -> bool | None:
        """Returns None until the server has said whether the group is a provider group."""
        if group_id in self.ranks:
            return True
        name = SetKind.RULES.of(group_id)
        if held := self._set_loader.replica.sets.get(name):
            return provider_entry(group_id) in held.entries
        outline = self._set_loader.outline(name)
        return outline and outline.provider

    def is_stateless(self, group_id: str) -> bool:
        """True if the group is stateless in the switch's flows."""
        installed = self._installed.get(group_id)
        return installed.stateless if installed else self._inherited_flows.is_stateless(group_id)

    def remotes(self, group_id: str, direction: Direction) -> list[str]:
        """Returns the ids of the sets that the switch looks up for a group."""
        remotes = self._installed.get(group_id, _GroupFlows()).remotes
        return sorted(it.id for it in remotes if it.direction is direction)

    def take_changed(self) -> set[str]:
        """Returns the groups whose lookups or class may have changed."""
        changed, self._changed = self._changed, set()
        return changed

    def keep_flow_sets(self, reaches: dict[str, Reach], networks: Mapping[str, set[str]]) -> None:
        """Keeps the flow sets of these groups, and of the DHCP servers that ports look up."""
        # A port that has not been wired again may rely on any group.
        may_let_go = not self._inherited_flows.has_ports
        self._old_reaches = old = {} if may_let_go else self._inherited_flows.reaches()
        for group_id in self.reaches.keys() - reaches.keys():
            self._switch_off(group_id, leave_flows=not may_let_go)
        self.reaches = {
            it: Reach.union([reach, old[it]]) if it in old else reach
            for it, reach in reaches.items()
        }
        self._named = {group_id: self._named_remotes(group_id) for group_id in reaches}
        needs = self._needs()
        for network_id, projects in networks.items():
            reach = Reach(users=frozenset(projects), role=Role.OPENS)
            needs |= dict.fromkeys(servers_of(network_id), Need(frozenset(projects), False, reach))
        self._set_loader.settle(needs, may_let_go)

    def switch_on(self, for_widening: Holds, for_both: Holds) -> None:
        """Brings each group's own flows in line with its flow sets, as far as the holds allow.

        `for_both` is for a group that both opens and closes, such as a pass ahead of an allow.
        """
        touched = self._set_loader.take_touched()
        for group_id, remotes in self._named.items():
            was = self.is_loaded(group_id), group_id in self.broken
            is_both = self.reaches[group_id].role == Role.OPENS | Role.CLOSES
            self._try_to_switch_on(group_id, remotes, for_both if is_both else for_widening)
            is_same = was == (self.is_loaded(group_id), group_id in self.broken)
            if _rules_key(group_id) in touched or not is_same:
                self._changed.add(group_id)

    def _needs(self) -> dict[FlowSetKey, Need]:
        users = collections.defaultdict(list)
        old_users = collections.defaultdict(list)
        for group_id, remotes in self._named.items():
            for key in (_rules_key(group_id), *remotes):
                users[key].append(group_id)
            if self._inherited_flows.flows_of(group_id) or group_id in self.with_old_remotes:
                for user in (group_id, *read_back.remotes(self._desired.flows.get, group_id)):
                    old_users[user].append(self.reaches[group_id])
        for user, reach in self._old_reaches.items():
            old_users[user].append(reach)
        needs = {}
        for key, groups in users.items():
            reaches = [self.reaches[it] for it in groups]
            old = old_users.get(_remote(key) if key.direction else id_of(key.name), [])
            reach = reaches[0] if len(reaches) == 1 and not old else Reach.union(reaches + old)
            projects = frozenset(map(str, reach.users))
            needs[key] = Need(projects, any(map(self.is_provider, groups)), reach, bool(old))
        return needs

    def _named_remotes(self, group_id: str) -> list[FlowSetKey]:
        """Returns the sets that the group's rules name, up to the limit."""
        rules = self._set_loader.flow_sets.get(_rules_key(group_id))
        if rules is None:
            return []
        named = set(rules.remotes)
        if rules.is_live and self.reaches[group_id].role == Role.OPENS | Role.CLOSES:
            # Such a group's rules change in one step, for which their sets have to be there.
            named.update(rules.coming_remotes())
        fitting = []
        for direction in Direction:
            keys = sorted(key for key in named if key.direction is direction)
            fitting += keys[: limits.MAX_REMOTE_SETS_PER_GROUP]
        return fitting

    def _try_to_switch_on(self, group_id: str, named: list[FlowSetKey], holds: Holds) -> None:
        rules, *flow_sets = (
            self._set_loader.flow_sets[key] for key in (_rules_key(group_id), *named)
        )
        try:
            self._report(group_id, rules, flow_sets)
            self._switch_on(group_id, rules, flow_sets, holds)
        except Exception as error:
            self._switch_off(group_id)
            self.broken.add(group_id)
            effect = "drops everything" if rules.reach.blocks else "allows nothing"
            text = f"Group {group_id} {effect} after an unexpected error: {error!r}"
            cause = f"After an unexpected error on the host the group {effect}"
            self._problems.note(group_id, Problem(text, (group_id,), cause), error)
            return
        self.broken.discard(group_id)
        self._whole.discard(group_id)
        if group_flows := self._installed.get(group_id):
            awaited = (flow_set for flow_set in flow_sets if not self.is_lost(flow_set))
            if all(
                _remote(it.key) in group_flows.remotes and it.stage is Stage.ON for it in awaited
            ):
                self._whole.add(group_id)

    def _switch_on(
        self, group_id: str, rules: FlowSet, flow_sets: list[FlowSet], holds: Holds
    ) -> None:
        reach, old = self.reaches[group_id], self._installed.get(group_id)
        if old is None:
            # A ranked group's rules wait for no other rule's set.
            awaited = [rules] if group_id in self.ranks else [rules, *flow_sets]
            if any(flow_set.stage not in _DECIDED for flow_set in awaited):
                return
            old = self._inherited(group_id)
        new = self._wanted(group_id, rules, flow_sets, old or _GroupFlows())
        if old and holds.stops(reach):
            self.held.add(group_id)
            new, wanted = _narrowed(old, new, reach.role, rules), new
            if new == wanted:
                self.held.remove(group_id)
        else:
            self.held.discard(group_id)
        if new != self._installed.get(group_id):
            flows = new.flows(group_id)
            self._inherited_flows.release_group(group_id)
            self._desired.replace(self._flows.get(group_id, ()), flows)
            self._installed[group_id], self._flows[group_id] = new, flows
            self._changed.add(group_id)

    def _inherited(self, group_id: str) -> _GroupFlows | None:
        """Returns the group's old flows, or None if no port can be looking it up yet."""
        flows = dict(self._inherited_flows.flows_of(group_id))
        if not (flows or group_id in self._old_reaches):
            return None
        not_ip = {priorities.not_ip_flow(way, group_id).key for way in Direction}
        unsure = (key for key in flows if of.table_of(key) in _EXTRA_TABLES and key not in not_ip)
        return _GroupFlows(
            frozenset(read_back.remotes(flows.get, group_id)),
            self._inherited_flows.is_stateless(group_id),
            frozenset(Flow(key, flows[key]) for key in unsure),
        )

    def _wanted(
        self, group_id: str, rules: FlowSet, flow_sets: list[FlowSet], old: _GroupFlows
    ) -> _GroupFlows:
        remotes = {_remote(flow_set.key) for flow_set in flow_sets if flow_set.stage is Stage.ON}
        # The rules of an earlier run keep their sets for as long as they are there themselves.
        kept = (
            old.remotes if rules.inherited else old.remotes & {_remote(it.key) for it in flow_sets}
        )
        (self.with_old_remotes.add if kept - remotes else self.with_old_remotes.discard)(group_id)
        held = self._set_loader.replica.sets.get(rules.key.name)
        stateless = stateless_entry(group_id) in held.entries if held else old.stateless
        group_flows = _GroupFlows(kept | remotes, stateless)
        if group_id not in self.ranks and not rules.reach.blocks:
            return group_flows
        extra = {priorities.count_flow(group_id, self.ranks.get(group_id, Rank()))}
        for way in Direction:
            if rules.catch_alls[way, 4] and rules.catch_alls[way, 6]:
                extra.add(priorities.not_ip_flow(way, group_id))
        unsure = frozenset(self._unsure_flows(group_id, rules))
        return group_flows._replace(unsure=unsure, extra=frozenset(extra))

    def _unsure_flows(self, group_id: str, rules: FlowSet) -> Iterator[Flow]:
        widest = [rule for entry in rules.faulty for rule in Rule.widest(entry)]
        if lost := self.lost_remotes(group_id):
            for entry in {*self._set_loader.replica.sets[rules.key.name].entries, *rules.to_remove}:
                if remote := remote_of(entry):
                    widest += [it for it in Rule.widest(entry) if (remote, it.direction) in lost]
        for rule in widest:
            yield from priorities.unsure_flows(group_id, rule)

    def _switch_off(self, group_id: str, leave_flows: bool = False) -> None:
        self._problems.clear(group_id)
        for groups in (self._whole, self.broken, self.held, self.with_old_remotes):
            groups.discard(group_id)
        if self._installed.pop(group_id, None) is None:
            return
        self._changed.add(group_id)
        if leave_flows:
            self._inherited_flows.keep_group(group_id, self._flows.pop(group_id))
        else:
            self._desired.release(self._flows.pop(group_id))

    def _report(self, group_id: str, rules: FlowSet, remotes: list[FlowSet]) -> None:
        if short := [flow_set for flow_set in (rules, *remotes) if flow_set.is_past_budget]:
            limit = self._set_loader.budget.limit
            cause = (
                f"The project is past its budget of {limit} flows on a host: "
                f"what does not fit of {short[0].key.name} allows nothing"
            )
            text = f"Group {group_id} of project {', '.join(sorted(rules.projects))}: {cause}"
        elif rules.reach.blocks and (lost := self.lost_remotes(group_id)):
            cause = text = (
                f"Group {group_id} cannot look up {min(lost).name}: "
                "the rules that name it drop all that they could match"
            )
        elif len(rules.remotes) > len(remotes):
            cause = text = (
                f"Group {id_of(rules.key.name)} has more than {limits.MAX_REMOTE_SETS_PER_GROUP} "
                "remote sets for one direction: the rules of the others allow nothing"
            )
        else:
            self._problems.clear(group_id)
            return
        self._problems.note(group_id, Problem(text, (group_id,), cause))


def _narrowed(old: _GroupFlows, new: _GroupFlows, role: Role, rules: FlowSet) -> _GroupFlows:
    """Returns the new flows without what would let more through."""
    remotes = new.remotes
    if Role.OPENS in role:
        # A set that no rule names yet changes nothing.
        remotes -= {_remote(key) for key in rules.remotes} - old.remotes
    return _GroupFlows(remotes, old.stateless, new.unsure | old.unsure, new.extra)


def _remote(key: FlowSetKey) -> Remote:
    return Remote(id_of(key.name), Direction(str(key.direction)))


def servers_of(network_id: str) -> list[FlowSetKey]:
    return [FlowSetKey(SetKind.MEMBERS.of(network_id), way) for way in Direction]


def _rules_key(group_id: str) -> FlowSetKey:
    return FlowSetKey(SetKind.RULES.of(group_id))
