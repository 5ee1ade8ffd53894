"""Orders an apply so that every packet always gets either its old verdict or its new one.

The first match decides. So while all old rules are there, new ones can go in from the top down: a
packet's first match is then the first of the old rules, or the first of the new. Once all new rules
are there, old ones can come out from the bottom up, for the same reason.

Some changes cannot be split into such additions and removals, like a new priority. Then a copy of
the old group and one of the new stand in for it, and the group itself is changed while it has no
scope. That keeps its id, and those of its rules.

An apply that is cut short leaves a policy that gives only those verdicts, and the next starts from
that. It takes the copies for groups that have to go.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from networking_fastsg.client import api
from networking_fastsg.client.policy import checks, passes
from networking_fastsg.client.policy.model import (
    NO_SCOPE,
    TEMPORARY,
    AddressList,
    FileError,
    Group,
    Policy,
    Rule,
    RuleDetails,
)
from networking_fastsg.model.ranks import Rank

_Object = TypeVar("_Object", Group, AddressList)
_Place = tuple[int, int, bool]
_Rules = Mapping[Rule, RuleDetails]


class Deletion(NamedTuple):
    ref: str


# A group or a list as a step says what it becomes. Such a step changes a group's settings, or
# adds to its rules or addresses, or takes from them.
Step = Group | AddressList | Deletion
# Hosts must have applied each stage before the next begins. Within one, any order is safe for them.
Stage = list[Step]


class _Change(NamedTuple):
    """A group that one policy lacks is there as one without a scope and without rules."""

    old: Group
    new: Group

    @property
    def ref(self) -> str:
        return self.new.ref

    @property
    def moves(self) -> bool:
        old, new = self
        if not (old.acts and new.acts):
            return False
        crosses = old.exempt != new.exempt and old.rules != new.rules
        return crosses or (old.rank, old.scope, old.stateful) != (new.rank, new.scope, new.stateful)

    def keeps(self, list_ref: str) -> bool:
        """True if the group does the same with the list before and after."""
        old, new = self
        is_same = old.exempt == new.exempt and old.rules_naming(list_ref) == new.rules_naming(
            list_ref
        )
        return old.acts and new.acts and is_same and not self.moves


def plan(old: Policy, new: Policy) -> list[Stage]:
    passes.require_safe(old, new)
    return [stage for stage in _Planner(old, new).stages() if stage]


class _Planner:
    def __init__(self, old: Policy, new: Policy) -> None:
        self._old, self._new = old, new
        self._now: dict[str, Any] = {**old.groups, **old.lists}
        self._stages: list[Stage] = [[]]
        self._changes = [
            _Change(old.groups.get(ref, _emptied(it)), new.groups.get(ref, _emptied(it)))
            for ref, it in (old.groups | new.groups).items()
        ]
        self._copied = {it.ref for it in self._changes if it.moves}
        # These lists change while rules name them. Each does so at one place, if it has one.
        self._list_places: dict[str, _Place | None] = {}
        # Only the old policy names these.
        self._late_lists: set[str] = set()
        for ref, it in new.lists.items():
            if ref in old.lists and it.addresses != old.lists[ref].addresses:
                self._place_list(it)

    def stages(self) -> list[Stage]:
        self._prepare()
        self._hand_over_to_copies()
        places = {it.rank.place for change in self._changes for it in change} | {Rank().place}
        for place in sorted(places):
            self._add_at(place)
        for place in sorted(places, reverse=True):
            self._remove_at(place)
        self._take_back_from_copies()
        self._delete_the_rest()
        return self._stages

    def _place_list(self, it: AddressList) -> None:
        """A list changes at one place in the order. Other groups that name it get copies."""

        def names(group: Group) -> bool:
            return group.acts and bool(group.rules_naming(it.ref))

        users = [change for change in self._changes if any(map(names, change))]
        if not (it.has_other_users or any(names(change.old) for change in users)):
            return
        if not (it.has_other_users or any(names(change.new) for change in users)):
            self._late_lists.add(it.ref)
            return
        # Copies cannot stand in for attachments, and a group that the file lacks is never touched.
        fixed = {
            change.new.rank.place
            for change in users
            if change.new.is_attached or (change.ref in self._new.groups and not change.new.line)
        }
        fixed |= {Rank().place} if it.has_other_users else set()
        if len(fixed) > 1:
            cause = "groups that the file does not name use this list too, at several priorities"
            raise FileError(it.line, f"{cause}. Add them to the file")
        keeping = {change.ref: change.new.rank.place for change in users if change.keeps(it.ref)}
        place = self._list_places[it.ref] = min(fixed or keeping.values(), default=None)
        self._copied |= {change.ref for change in users if keeping.get(change.ref, ()) != place}

    def _prepare(self) -> None:
        """Does all that changes no verdict, so that a refusal most likely comes now."""
        for ref, it in self._new.lists.items():
            if ref in self._list_places or ref in self._late_lists:
                self._put(self._now[ref], description=it.description)
            else:
                self._put_list(it)
        for change in self._changes:
            if change.ref not in self._now:
                self._put(change.old)
        for change in self._changes:
            if change.ref in self._copied:
                for side, group in zip(change._fields, change, strict=True):
                    self._make_copy(side, group)
            elif not change.old.acts and change.ref in self._new.groups:
                self._put_rules_while_idle(change.new)
                if not change.new.acts:
                    self._put(change.new)
        self._end_stage()

    def _hand_over_to_copies(self) -> None:
        copied = [it for it in self._changes if it.ref in self._copied and it.old.acts]
        for change in copied:
            self._switch_copy("old", change.old, is_on=True)
            self._add_rules(change.ref, self._interim_rules("old", change))
        self._end_stage()
        for change in copied:
            self._put(self._now[change.ref], scope=NO_SCOPE)
            if change.old.is_attached:
                self._put(self._now[change.ref], rules=self._interim_rules("old", change))
        self._end_stage()

    def _add_at(self, place: _Place) -> None:
        for change in self._changes:
            ref, (old, new) = change.ref, change
            if not (new.acts and new.rank.place == place):
                continue
            if ref in self._copied:
                self._switch_copy("new", new, is_on=True)
                self._add_rules(ref, self._interim_rules("new", change))
            elif old.acts:
                self._add_rules(ref, new.rules)
                self._put(self._now[ref], exempt=old.exempt & new.exempt)
            else:
                self._put(new)
        for it in self._lists_at(place):
            self._add_addresses(it)
        self._end_stage()

    def _remove_at(self, place: _Place) -> None:
        for change in self._changes:
            ref, (old, new) = change.ref, change
            if not (old.acts and old.rank.place == place):
                continue
            if ref in self._copied:
                self._switch_copy("old", old, is_on=False)
                if old.is_attached:
                    self._put(self._now[ref], rules=self._interim_rules("new", change))
            elif new.acts or new.rules == old.rules:
                self._put(self._now[ref], rules=new.rules)
                self._put(new)
            else:
                self._put(self._now[ref], scope=NO_SCOPE)
        for it in self._lists_at(place):
            self._put(it)
        self._end_stage()

    def _take_back_from_copies(self) -> None:
        for it in self._new.lists.values():
            self._put_list(it)
        for group in self._new.groups.values():
            if group.is_attached:
                self._add_rules(group.ref, group.rules)
            else:
                self._put_rules_while_idle(group)
        self._end_stage()
        for group in self._new.groups.values():
            self._put(group, rules=self._now[group.ref].rules)
        self._end_stage()
        for group in self._new.groups.values():
            self._put(group)
        for group in self._surplus(Group):
            self._put(group, scope=NO_SCOPE)
        self._end_stage()

    def _delete_the_rest(self) -> None:
        self._stages[-1] += [Deletion(it.ref) for it in self._surplus(Group)]
        self._stages[-1] += [Deletion(it.ref) for it in self._surplus(AddressList)]

    def _surplus(self, kind: type[_Object]) -> list[_Object]:
        wanted = self._new.groups.keys() | self._new.lists.keys()
        return [it for it in self._now.values() if isinstance(it, kind) and it.ref not in wanted]

    def _lists_at(self, place: _Place) -> Iterator[AddressList]:
        return (self._new.lists[ref] for ref, at in self._list_places.items() if at == place)

    def _make_copy(self, side: str, group: Group) -> None:
        if group.acts and group.scope != NO_SCOPE:
            names: dict[str, Any] = {
                "ref": f"{side} {group.ref}",
                "name": _name_of_copy(side, group),
            }
            copy = dataclasses.replace(_emptied(group), is_attached=False, **names)
            self._put(copy)
            rules = {rule: it for rule, it in group.rules.items() if not checks.refusal_of(rule)}
            self._add_rules(copy.ref, self._naming_copies(side, rules))

    def _switch_copy(self, side: str, group: Group, is_on: bool) -> None:
        if copy := self._now.get(f"{side} {group.ref}"):
            self._put(copy, scope=group.scope if is_on else NO_SCOPE)

    def _interim_rules(self, side: str, change: _Change) -> _Rules:
        """Returns one side's rules for the attached ports, which a copy of the group lacks."""
        own, other = change if side == "old" else change[::-1]
        if not own.is_attached:
            return {}
        staying = {rule: it for rule, it in own.rules.items() if rule in other.rules}
        rest = {rule: it for rule, it in own.rules.items() if rule not in other.rules}
        return {**staying, **self._naming_copies(side, rest)}

    def _naming_copies(self, side: str, rules: _Rules) -> _Rules:
        """Puts a copy, with that side's addresses, in place of each list that changes."""
        copies = {}
        for ref in sorted({rule.address_group for rule in rules} & self._list_places.keys()):
            it = (self._old if side == "old" else self._new).lists[ref]
            copies[ref] = f"{side} {ref}"
            self._put(AddressList(copies[ref], _name_of_copy(side, it), "", it.addresses))
        return {
            rule._replace(address_group=copies.get(rule.address_group, rule.address_group)): it
            for rule, it in rules.items()
        }

    def _put_rules_while_idle(self, wanted: Group) -> None:
        now = self._now[wanted.ref]
        if now.rules != wanted.rules:
            self._put(
                now, rules={rule: it for rule, it in now.rules.items() if rule in wanted.rules}
            )
            if wanted.rank.priority is None and now.rank.priority is not None:
                # Only a group without a priority may name a tenant's group.
                self._put(self._now[wanted.ref], rank=wanted.rank, scope=NO_SCOPE)
            self._add_rules(wanted.ref, wanted.rules)

    def _add_rules(self, ref: str, rules: _Rules) -> None:
        self._put(self._now[ref], rules={**rules, **self._now[ref].rules})

    def _put_list(self, wanted: AddressList) -> None:
        if wanted.ref in self._now:
            self._add_addresses(wanted)
        self._put(wanted)

    def _add_addresses(self, wanted: AddressList) -> None:
        now = self._now[wanted.ref]
        if wanted.addresses is not None:
            self._put(now, addresses=now.addresses | wanted.addresses)

    def _put(self, it: _Object, **changes: Any) -> None:
        if (wanted := dataclasses.replace(it, **changes)) != self._now.get(it.ref):
            self._now[it.ref] = wanted
            self._stages[-1].append(wanted)

    def _end_stage(self) -> None:
        self._stages.append([])


def _emptied(group: Group) -> Group:
    return dataclasses.replace(group, scope=NO_SCOPE, rules={})


def _name_of_copy(side: str, it: Group | AddressList) -> str:
    return f"{TEMPORARY}{side} {it.name}"[: api.LONGEST_TEXT]
