"""Defines the flow set: the flows of a group's rules, or of a set's members in one direction.

A flow set follows its published set entry by entry, as the scheduler gives it turns, so it may lag
behind the replica. No packet meets its flows until a group's flow points at them.
"""

import collections
import contextlib
import enum
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from networking_fastsg.model.addresses import Member
from networking_fastsg.model.effects import Effect, Role, effect_of
from networking_fastsg.model.rules import Direction, Rule, failure_of, remote_of, traits
from networking_fastsg.model.sets import id_of, source_of
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.gate.quarantine import dhcp_servers
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ordering.holds import Reach
from networking_fastsg.pipeline.problems import Problem, Problems


class FlowSetKey(NamedTuple):
    name: str
    # This is None for a group's rules.
    direction: Direction | None = None

    @property
    def owners(self) -> list[bytes]:
        """Returns the values of `group_lookup.grant_owner` for the flows of this set."""
        if self.direction:
            return [group_lookup.members_owner(self.direction, self.name)]
        return [it for way in Direction for it in group_lookup.rules_owners(way, id_of(self.name))]


class Stage(enum.Enum):
    # The budget has yet to say whether the flow set fits.
    NEW = enum.auto()
    REFUSED = enum.auto()
    LOADING = enum.auto()
    ON = enum.auto()
    LEAVING = enum.auto()


class Work(enum.IntEnum):
    # This work finds out which entries the flows of an earlier run stand for.
    ADOPT = enum.auto()
    REMOVE = enum.auto()
    ADD = enum.auto()


class FlowSet:
    def __init__(self, key: FlowSetKey, desired: DesiredFlows, problems: Problems) -> None:
        self.key = key
        self._desired = desired
        self._problems = problems
        self.stage = Stage.NEW
        # The ports of these projects need the flow set.
        self.projects: frozenset[str] = frozenset()
        self.provider = False
        self.reach = Reach()
        # True if the flows of an earlier run already look this flow set up.
        self.was_on = False
        self.has_set = False
        # True if the host's copy of the set omits entries.
        self.is_partial = False
        # Each entry of the set is in one of the next five collections.
        self._live: set[str] = set()
        self.faulty: dict[str, Exception] = {}
        self.to_adopt: set[str] = set()
        self.to_add: set[str] = set()
        self.over_budget: set[str] = set()
        # These entries have left the set, and still have flows.
        self.to_remove: set[str] = set()
        # These flows date from before a restart, and no entry has accounted for them yet.
        self.inherited: dict[bytes, bytes] = {}
        self._flows = 0
        # Until the flow set is on, this is the size for which the budget admitted it.
        self.reserved = 0
        # This counts, for each flow set that the rules look up, how many rules do.
        self.remotes: collections.Counter[FlowSetKey] = collections.Counter()
        # This counts the rules that match everything, by direction and IP version.
        self.catch_alls: collections.Counter[tuple[Direction, int]] = collections.Counter()

    @property
    def project(self) -> str:
        """Returns the project in whose turn the flow set is worked on."""
        return min(self.projects, default="")

    @property
    def flows(self) -> int:
        return self._flows + len(self.inherited)

    @property
    def is_known(self) -> bool:
        """True once it is known which of its flows are wanted."""
        return self.stage is Stage.LEAVING or (self.has_set and not self.to_adopt)

    @property
    def removals(self) -> int:
        return len(self.to_remove) + (len(self.inherited) if self.is_known else 0)

    @property
    def is_busy(self) -> bool:
        return bool(self.to_adopt or self.to_add or self.removals)

    @property
    def is_current(self) -> bool:
        awaits_rest = self.is_partial and not self.over_budget
        return self.has_set and not (self.is_busy or awaits_rest)

    @property
    def is_live(self) -> bool:
        """True if packets may be meeting its flows."""
        return self.stage is Stage.ON or self.was_on

    @property
    def is_undecided(self) -> bool:
        return self.stage in (Stage.NEW, Stage.REFUSED)

    @property
    def is_behind(self) -> bool:
        """True if the switch has yet to get some of the flow set."""
        return self.stage not in (Stage.REFUSED, Stage.LEAVING) and not self.is_current

    @property
    def is_past_budget(self) -> bool:
        return self.stage is Stage.REFUSED or bool(self.over_budget)

    def backlog(self) -> Iterator[tuple[Work, int, Effect]]:
        """Yields each kind of work that is due, with its number of entries and its effect on
        packets.
        """
        role = self.reach.role
        # Work on flows that no packet meets only narrows, by bringing the start of a deny nearer.
        inert = Effect.NARROWS if Role.CLOSES in role else Effect.NONE
        if self.to_adopt:
            yield Work.ADOPT, len(self.to_adopt), Effect.NARROWS if self.is_live else inert
        for work, count in ((Work.REMOVE, self.removals), (Work.ADD, len(self.to_add))):
            if count:
                yield work, count, effect_of(role, work is Work.ADD) if self.is_live else inert

    def coming_remotes(self) -> Iterator[FlowSetKey]:
        """Yields the flow sets that will be looked up by the rules that have yet to be added."""
        for entry in filter(remote_of, self.to_add):
            with contextlib.suppress(ValueError):
                rule = Rule.parse(entry)
                yield FlowSetKey(str(rule.remote), rule.direction)

    def set_reach(self, reach: Reach) -> None:
        blocked, self.reach = self.reach.blocks, reach
        for entry, error in list(self.faulty.items()) if blocked != reach.blocks else ():
            self._note_fault(entry, error)

    def follow(self, entries: set[str]) -> None:
        """Starts over from the whole set."""
        self.has_set = True
        self._forget_faults(list(self.faulty))
        self.over_budget = set()
        self._live |= self.to_remove
        new, self.to_remove = entries - self._live, self._live - entries
        self.to_adopt, self.to_add = (new, set()) if self.inherited else (set(), new)
        self._live -= self.to_remove

    def leave(self) -> None:
        self.follow(set())
        self.stage, self.has_set, self.reserved = Stage.LEAVING, False, 0
        self.reach, self.was_on = Reach(), False

    def changed(self, added: Collection[str], removed: Collection[str]) -> None:
        returning, leaving = self.to_remove.intersection(added), self._live.intersection(removed)
        self.to_remove -= returning
        self.to_remove |= leaving
        self._live -= leaving
        self._live |= returning
        self.to_add.difference_update(removed)
        # A revocation does not wait until every other entry has been looked at.
        for entry in self.to_adopt.intersection(removed):
            self.to_adopt.remove(entry)
            self._adopt(entry, is_wanted=False)
        self.to_add.update(entry for entry in added if entry not in returning)
        self.over_budget.difference_update(removed)
        self._forget_faults(self.faulty.keys() & removed)

    def try_again(self, room: float) -> None:
        for _ in range(int(min(room, len(self.over_budget)))):
            self.to_add.add(self.over_budget.pop())

    def adopt_some(self, most: float) -> int:
        """Returns how many flows it went through. The last entry may take that past `most`."""
        done = 0
        while self.to_adopt and done < most:
            done += self._adopt(self.to_adopt.pop(), is_wanted=True)
        return done

    def remove_some(self, most: float) -> int:
        done = 0
        while self.to_remove and done < most:
            flows, rule = self._compile(self.to_remove.pop())
            self._desired.release(flows)
            self._count(flows, rule, -1)
            done += max(1, len(flows))
        while self.removals and done < most:
            self._desired.release([Flow(*self.inherited.popitem())])
            done += 1
        return done

    def add_some(self, most: float, has_room: Callable[[int], bool]) -> int:
        """`has_room` says whether the flow set may have that many flows."""
        done = 0
        while self.to_add and done < most:
            entry = self.to_add.pop()
            try:
                flows, rule = self._compile(entry)
            except Exception as error:
                self._note_fault(entry, error)
                done += 1
                continue
            done += max(1, len(flows))
            if flows and not has_room(self.flows + len(flows)):
                self.over_budget.add(entry)
            else:
                self._claim(flows, rule)
                self._live.add(entry)
        return done

    def _adopt(self, entry: str, is_wanted: bool) -> int:
        """An entry that is in force stays so, even if this release gives it more flows."""
        try:
            flows, rule = self._compile(entry)
        except Exception:
            flows, rule, is_in_force = [], None, False
        else:
            # Version 0.2 gave a DHCP server only the first of its flows.
            old = flows[:1] if self.key.direction else flows
            is_in_force = all(key in self._desired.flows for key, _ in old)
        if is_in_force:
            self._claim(flows, rule)
            (self._live if is_wanted else self.to_remove).add(entry)
        elif is_wanted:
            self.to_add.add(entry)
        return max(1, len(flows))

    def _claim(self, flows: list[Flow], rule: Rule | None) -> None:
        for key, _ in flows if self.inherited else ():
            if key in self.inherited:
                self._desired.release([Flow(key, self.inherited.pop(key))])
        self._desired.claim(flows)
        self._count(flows, rule, 1)

    def _compile(self, entry: str) -> tuple[list[Flow], Rule | None]:
        name, direction = self.key
        if direction:
            member = Member.parse(entry)
            as_server = dhcp_servers.flows(direction, name, member)
            return [group_lookup.member_flow(direction, name, member), *as_server], None
        if entry in traits(id_of(name)):
            return [], None
        rule = Rule.parse(entry)
        return list(group_lookup.rule_flows(id_of(name), rule)), rule

    def _count(self, flows: list[Flow], rule: Rule | None, step: int) -> None:
        self._flows += step * len(flows)
        if rule and rule.remote:
            remote = FlowSetKey(rule.remote, rule.direction)
            self.remotes[remote] += step
            if not self.remotes[remote]:
                del self.remotes[remote]
        elif rule and rule.matches_all:
            self.catch_alls[rule.direction, rule.version] += step

    def _note_fault(self, entry: str, error: Exception) -> None:
        self.faulty[entry] = error
        name, source = self.key.name, source_of(entry)
        if self.key.direction:
            problem = Problem(f"An entry of {name} from {source} admits nobody: {error}")
        else:
            text = failure_of(entry, id_of(name), error, self.reach.blocks)
            problem = Problem(text, (id_of(name),), text)
        # Parsing raises ValueError for what is known not to be enforceable.
        unexpected = None if isinstance(error, ValueError) else error
        self._problems.note((self.key, entry), problem, unexpected)

    def _forget_faults(self, entries: Iterable[str]) -> None:
        for entry in entries:
            del self.faulty[entry]
            self._problems.clear((self.key, entry))
