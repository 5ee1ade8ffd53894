"""Keeps the parts that the ports' groups need, and switches each group on when they are loaded.

A group's own flow is the switch. It looks up only the remote sets that are loaded, so a rule that
waits for its set matches nothing yet and holds back nothing else.
"""

import collections
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import (
    Direction,
    Rule,
    provider_entry,
    remote_of,
    stateless_entry,
)
from networking_fastsg.model.sets import SetKind, id_of
from networking_fastsg.pipeline import layout, ranking
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.parts import Part, PartKey, Stage
from networking_fastsg.pipeline.problems import Problem, Problems
from networking_fastsg.pipeline.workshop import Need, Workshop

_DECIDED = (Stage.ON, Stage.REFUSED)


class _Installed(NamedTuple):
    remotes: list[PartKey]
    stateless: bool
    # Those that only a ranked group has.
    extra: frozenset[Flow]
    flows: list[Flow]


class Groups:
    def __init__(
        self,
        workshop: Workshop,
        ledger: Ledger,
        inheritance: Inheritance,
        problems: Problems,
        unavailable: Collection[str],
    ) -> None:
        self.ranks: Mapping[str, Rank] = {}
        # Switched off after an unexpected error.
        self.broken: set[str] = set()
        self._whole: set[str] = set()
        self._unavailable = unavailable
        self._workshop = workshop
        self._ledger = ledger
        self._inheritance = inheritance
        self._problems = problems
        self._installed: dict[str, _Installed] = {}
        self._needed: set[str] = set()
        self._to_rewrite: set[str] = set()
        self._resized: set[str] = set()
        self._widened: set[str] = set()

    @property
    def installed(self) -> Collection[str]:
        return self._installed.keys()

    @property
    def awaits_ranked(self) -> bool:
        """The switch has yet to get the rules of a ranked group that is needed."""
        return any(it in self.ranks for it in self._needed - self._installed.keys())

    def is_whole(self, group_id: str) -> bool:
        """The switch has all that it can have of a ranked group."""
        return group_id in self._whole

    def is_inherited(self, group_id: str) -> bool:
        return self._inheritance.has_group(group_id)

    def has_servers(self, network_id: str) -> bool:
        """Its DHCP servers are in the switch, as far as they can be."""
        parts = (self._workshop.parts.get(key) for key in servers_of(network_id))
        return all(part and (part.stage in _DECIDED or self._is_lost(part)) for part in parts)

    def lost_remotes(self, group_id: str) -> set[PartKey]:
        """The sets that its rules name and that the switch cannot have whole."""
        parts = self._workshop.parts
        usable = {key for key in self._named_remotes(group_id) if not self._is_lost(parts.get(key))}
        return parts[_rules_key(group_id)].remotes.keys() - usable

    def is_provider(self, group_id: str) -> bool | None:
        """None until the server has said."""
        if group_id in self.ranks:
            return True
        name = SetKind.RULES.of(group_id)
        if held := self._workshop.replica.sets.get(name):
            return provider_entry(group_id) in held.entries
        outline = self._workshop.outline(name)
        return outline and outline.provider

    def is_stateless(self, group_id: str) -> bool:
        """As far as the switch knows."""
        installed = self._installed.get(group_id)
        return installed.stateless if installed else self._inheritance.is_stateless(group_id)

    def remotes(self, group_id: str, direction: Direction) -> list[str]:
        """The sets that the switch looks up for a group."""
        installed = self._installed.get(group_id)
        return (
            [key.name for key in installed.remotes if key.direction is direction]
            if installed
            else []
        )

    def take_changed(self) -> tuple[set[str], set[str]]:
        """The groups whose lookups or class may have changed, and those that allow more, even to
        a port that has left them.
        """
        changed = self._resized, self._widened
        self._resized, self._widened = set(), set()
        return changed

    def settle(
        self,
        needs: Mapping[str, Collection[str]],
        networks: Mapping[str, Collection[str]],
        outgoing: Collection[str],
    ) -> None:
        """The first two have the projects whose ports look up a group, or a network's DHCP servers.

        Ports have left the `outgoing` groups, and keep them for a handover.
        """
        # A port that has not been wired again may rely on any group, and matches withheld flows.
        may_let_go = may_withhold = not self._inheritance.has_ports
        parts: dict[PartKey, Need] = collections.defaultdict(Need)
        named = {group_id: self._named_remotes(group_id) for group_id in needs}
        for group_id, projects in needs.items():
            blocks = self.ranks.get(group_id, Rank()).blocks
            for key in (_rules_key(group_id), *named[group_id]):
                parts[key].add(projects, bool(self.is_provider(group_id)), blocks)
                parts[key].outgoing |= may_withhold and group_id in outgoing
        for network_id, projects in networks.items():
            for key in servers_of(network_id):
                parts[key].add(projects)
        self._workshop.settle(parts, may_let_go)
        touched, grown = self._workshop.take_touched()
        for group_id in self._needed.difference(needs):
            self._switch_off(group_id, leave_flows=not may_let_go)
        self._needed = set(needs)
        for group_id, remotes in named.items():
            rules = _rules_key(group_id)
            if rules in touched:
                self._resized.add(group_id)
            old = self._installed.get(group_id)
            was = group_id in self._whole, group_id in self.broken
            self._try_to_switch_on(group_id, remotes)
            if (grown and not grown.isdisjoint([rules, *remotes])) or (
                group_id in outgoing and self._has_outgrown(group_id, old)
            ):
                self._widened.add(group_id)
            if was != (group_id in self._whole, group_id in self.broken):
                self._resized.add(group_id)

    def start_over(self) -> None:
        """After `Inheritance.take_ledger`."""
        for installed in self._installed.values():
            self._ledger.claim(installed.flows)
        self._to_rewrite = set(self._installed)

    def _has_outgrown(self, group_id: str, old: _Installed | None) -> bool:
        """The group's own flows may allow what the `old` ones did not."""
        if (new := self._installed.get(group_id)) is None:
            return False
        return not (old and old.stateless == new.stateless and {*old.remotes} >= {*new.remotes})

    def _named_remotes(self, group_id: str) -> list[PartKey]:
        """Those within the limit."""
        rules = self._workshop.parts.get(_rules_key(group_id))
        if rules is None:
            return []
        named = set(rules.remotes)
        if rules.inherited and group_id in self._installed:
            # Its rules are being recomputed, and have not all been counted again.
            named.update(self._installed[group_id].remotes)
        fitting = []
        for direction in Direction:
            keys = sorted(key for key in named if key.direction is direction)
            fitting += keys[: limits.MAX_REMOTE_SETS_PER_GROUP]
        return fitting

    def _try_to_switch_on(self, group_id: str, named: list[PartKey]) -> None:
        rules, *parts = (self._workshop.parts[key] for key in (_rules_key(group_id), *named))
        try:
            self._switch_on(group_id, rules, parts)
        except Exception as error:
            self._switch_off(group_id)
            self.broken.add(group_id)
            effect = "drops everything" if rules.blocks else "allows nothing"
            text = f"Group {group_id} {effect} after an unexpected error: {error!r}"
            cause = f"After an unexpected error on the host the group {effect}"
            self._problems.note(group_id, Problem(text, (group_id,), cause), error)
            return
        self.broken.discard(group_id)
        self._whole.discard(group_id)
        if group_id in self.ranks and group_id in self._installed:
            awaited = (part for part in (rules, *parts) if not self._is_lost(part))
            if all(part.stage is Stage.ON and not part.to_add for part in awaited):
                self._whole.add(group_id)

    def _is_lost(self, part: Part | None) -> bool:
        if part is None or part.key.direction is None:
            return False
        return bool(part.faulty) or (not part.has_set and part.key.name in self._unavailable)

    def _switch_on(self, group_id: str, rules: Part, parts: list[Part]) -> None:
        self._report(group_id, rules, parts)
        old, is_ranked = self._installed.get(group_id), group_id in self.ranks
        # A ranked group's rules wait for no other rule's set, unless its old flows have that set.
        awaited = [rules] if is_ranked and not self.is_inherited(group_id) else [rules, *parts]
        if old is None and any(part.stage not in _DECIDED for part in awaited):
            return
        extra = frozenset(self._ranked_flows(group_id, rules) if is_ranked else ())
        if old and is_ranked and not rules.is_current:
            # The rules that they stand for may not have been counted again yet.
            extra |= old.extra
        remotes = [part.key for part in parts if part.stage is Stage.ON]
        held = self._workshop.replica.sets.get(rules.key.name)
        stateless = (
            stateless_entry(group_id) in held.entries if held else self.is_stateless(group_id)
        )
        if old and old[:3] == (remotes, stateless, extra) and group_id not in self._to_rewrite:
            return
        self._to_rewrite.discard(group_id)
        flows = [
            layout.group_flow(way, group_id, [it.name for it in remotes if it.direction is way], by)
            for way in Direction
            for by in layout.By
        ]
        flows += [layout.stateless_mark(group_id)] if stateless else []
        flows += extra
        self._inheritance.release_group(group_id)
        self._ledger.replace(old.flows if old else (), flows)
        self._installed[group_id] = _Installed(remotes, stateless, extra, flows)
        self._resized.add(group_id)

    def _ranked_flows(self, group_id: str, rules: Part) -> Iterator[Flow]:
        yield ranking.count_flow(group_id)
        for way in Direction:
            if rules.catch_alls[way, 4] and rules.catch_alls[way, 6]:
                yield ranking.not_ip_flow(way, group_id)
        widest = [rule for entry in rules.faulty for rule in Rule.widest(entry)]
        if lost := self.lost_remotes(group_id):
            for entry in self._workshop.replica.sets[rules.key.name].entries:
                if remote := remote_of(entry):
                    widest += [it for it in Rule.widest(entry) if (remote, it.direction) in lost]
        for rule in widest:
            yield from ranking.unsure_flows(group_id, rule)

    def _switch_off(self, group_id: str, leave_flows: bool = False) -> None:
        self._problems.clear(group_id)
        self._whole.discard(group_id)
        self.broken.discard(group_id)
        if (installed := self._installed.pop(group_id, None)) is None:
            return
        self._resized.add(group_id)
        if leave_flows:
            self._inheritance.keep_group(group_id, installed.flows)
        else:
            self._ledger.release(installed.flows)

    def _report(self, group_id: str, rules: Part, remotes: list[Part]) -> None:
        if short := [part for part in (rules, *remotes) if part.is_past_budget]:
            cause = (
                f"The project is past its budget of {self._workshop.budget.limit} flows on a host: "
                f"what does not fit of {short[0].key.name} allows nothing"
            )
            text = f"Group {group_id} of project {', '.join(sorted(rules.projects))}: {cause}"
        elif rules.blocks and (lost := self.lost_remotes(group_id)):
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


def servers_of(network_id: str) -> list[PartKey]:
    return [PartKey(SetKind.MEMBERS.of(network_id), way) for way in Direction]


def _rules_key(group_id: str) -> PartKey:
    return PartKey(SetKind.RULES.of(group_id))
