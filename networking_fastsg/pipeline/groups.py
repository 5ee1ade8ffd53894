"""Turns the held sets into the flows of groups, rules and members."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from networking_fastsg.model import limits
from networking_fastsg.model.addresses import Member
from networking_fastsg.model.rules import Direction, Rule, provider_entry
from networking_fastsg.model.sets import SetKind, id_of, kind_of, source_of
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline.inheritance import Inheritance
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.replica import HeldSet


@dataclasses.dataclass
class _Side:
    """One direction of an installed group."""

    rules_by_remote: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    # Those within the limit.
    remotes: list[str] = dataclasses.field(default_factory=list)
    flows: list[Flow] = dataclasses.field(default_factory=list)


class Groups:
    def __init__(
        self,
        sets: Mapping[str, HeldSet],
        ledger: Ledger,
        inheritance: Inheritance,
        problems: Problems,
    ) -> None:
        self._sets = sets
        self._ledger = ledger
        self._inheritance = inheritance
        self._problems = problems
        self._sides: dict[str, dict[Direction, _Side]] = {}
        # A set's members have flows in a direction while some installed group looks them up there.
        self._users: collections.Counter[tuple[str, Direction]] = collections.Counter()
        self._resized: set[str] = set()

    @property
    def installed(self) -> Collection[str]:
        return self._sides.keys()

    def is_provider(self, group_id: str) -> bool | None:
        """None while the group is not held."""
        held = self._sets.get(SetKind.RULES.of(group_id))
        return None if held is None else provider_entry(group_id) in held.entries

    def remotes(self, group_id: str, direction: Direction) -> list[str]:
        """The sets that the switch looks up for a group."""
        sides = self._sides.get(group_id)
        return sides[direction].remotes if sides else []

    def take_resized(self) -> set[str]:
        """The groups whose number of lookups or whose class may have changed."""
        resized, self._resized = self._resized, set()
        return resized

    def install_if_whole(self, group_id: str) -> None:
        held = self._sets.get(SetKind.RULES.of(group_id))
        if held is not None and held.remotes.keys() <= self._sets.keys():
            self._sides[group_id] = {direction: _Side() for direction in Direction}
            self._inheritance.release_group(group_id)
            self._change_rules(group_id, held.entries, ())

    def uninstall(self, group_id: str) -> None:
        self._change_rules(group_id, (), self._sets[SetKind.RULES.of(group_id)].entries)
        for side in self._sides.pop(group_id).values():
            self._ledger.release(side.flows)

    def changed(self, name: str, added: Collection[str], removed: Collection[str]) -> None:
        if kind_of(name) is not SetKind.RULES:
            for direction in Direction:
                if self._users[name, direction]:
                    self._change_members(name, direction, added, removed)
        elif id_of(name) in self._sides:
            self._change_rules(id_of(name), added, removed)

    def _change_rules(self, group_id: str, added: Iterable[str], removed: Iterable[str]) -> None:
        sides = self._sides[group_id]
        for entries, step in ((removed, -1), (added, 1)):
            for rule in self._rules(group_id, entries, adding=step > 0):
                write = self._ledger.claim if step > 0 else self._ledger.release
                write(layout.rule_flows(group_id, rule))
                if rule.remote:
                    sides[rule.direction].rules_by_remote[rule.remote] += step
        for direction, side in sides.items():
            self._look_up_remotes(group_id, direction, side)
        self._resized.add(group_id)

    def _look_up_remotes(self, group_id: str, direction: Direction, side: _Side) -> None:
        side.rules_by_remote = +side.rules_by_remote
        old, side.remotes = (
            side.remotes,
            sorted(side.rules_by_remote)[: limits.MAX_REMOTE_SETS_PER_GROUP],
        )
        flows = [layout.group_flow(direction, group_id, side.remotes)]
        self._ledger.replace(side.flows, flows)
        side.flows = flows
        for name in set(side.remotes).difference(old):
            self._count_user(name, direction, 1)
        for name in set(old).difference(side.remotes):
            self._count_user(name, direction, -1)
        subject = f"{group_id} {direction}"
        if len(side.rules_by_remote) > len(side.remotes):
            text = (
                f"Group {group_id} has more than {limits.MAX_REMOTE_SETS_PER_GROUP} remote sets "
                f"for {direction}: the rules of the others allow nothing"
            )
            self._problems.note(subject, text, [group_id])
        else:
            self._problems.clear(subject)

    def _count_user(self, name: str, direction: Direction, step: int) -> None:
        self._users[name, direction] += step
        users, held = self._users[name, direction], self._sets.get(name)
        if not users:
            del self._users[name, direction]
            if held:
                self._change_members(name, direction, (), held.entries)
        elif users == step and held:
            self._change_members(name, direction, held.entries, ())

    def _change_members(
        self, name: str, direction: Direction, added: Iterable[str], removed: Iterable[str]
    ) -> None:
        self._inheritance.release_members(direction, id_of(name))
        self._ledger.release(self._member_flows(name, direction, removed, adding=False))
        self._ledger.claim(self._member_flows(name, direction, added, adding=True))

    def _rules(self, group_id: str, entries: Iterable[str], adding: bool) -> Iterator[Rule]:
        class_entry = provider_entry(group_id)
        for entry in entries:
            if entry == class_entry:
                continue
            try:
                yield Rule.parse(entry)
            except ValueError as error:
                text = f"Rule {source_of(entry)} of group {group_id} allows nothing: {error}"
                if adding:
                    self._problems.note(source_of(entry), text, [group_id])
                else:
                    self._problems.clear(source_of(entry))

    def _member_flows(
        self, name: str, direction: Direction, entries: Iterable[str], adding: bool
    ) -> Iterator[Flow]:
        for entry in entries:
            try:
                yield layout.member_flow(direction, name, Member.parse(entry))
            except ValueError as error:
                text = f"An entry of {name} from {source_of(entry)} admits nobody: {error}"
                if adding:
                    self._problems.note(f"{name} {entry}", text)
                else:
                    self._problems.clear(f"{name} {entry}")
