"""A part is the flows that one set yields: a group's rules, or a set's members in one direction.

It follows its set entry by entry, as the loader gives it turns, so a part may lag behind the
replica. Its flows are inert until a group's flow points at them.
"""

import collections
import enum
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from networking_fastsg.model.addresses import Member
from networking_fastsg.model.rules import Direction, Rule, traits
from networking_fastsg.model.sets import id_of, source_of
from networking_fastsg.pipeline import layout
from networking_fastsg.pipeline.gate import dhcp_servers
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.problems import Problem, Problems


class PartKey(NamedTuple):
    name: str
    # None for a group's rules.
    direction: Direction | None = None

    @property
    def owners(self) -> list[bytes]:
        """See `layout.grant_owner`."""
        if self.direction:
            return [layout.members_owner(self.direction, self.name)]
        return [it for way in Direction for it in layout.rules_owners(way, id_of(self.name))]


class Stage(enum.Enum):
    # The budget has yet to say whether it fits.
    NEW = enum.auto()
    REFUSED = enum.auto()
    LOADING = enum.auto()
    ON = enum.auto()
    LEAVING = enum.auto()


class Part:
    def __init__(self, key: PartKey, ledger: Ledger, problems: Problems) -> None:
        self.key = key
        self._ledger = ledger
        self._problems = problems
        self.stage = Stage.NEW
        # The projects whose ports need it.
        self.projects: frozenset[str] = frozenset()
        self.provider = False
        # A deny or a pass needs it, so it is an addition that takes access away.
        self.blocks = False
        # A port still looks it up through a group that the port has left.
        self.outgoing = False
        # The entries that have come meanwhile, with their flows. Such a port must not match those.
        self.withheld: dict[str, list[Flow]] = {}
        # It has new flows that are not withheld, until the workshop has taken note.
        self.has_grown = False
        self.has_set = False
        # Each entry of the set is in one of these four.
        self._live: set[str] = set()
        self.faulty: dict[str, Exception] = {}
        self.to_add: set[str] = set()
        self.over_budget: set[str] = set()
        # Entries that have left the set, and still have flows.
        self.to_remove: set[str] = set()
        # Flows from before a restart or a recomputation, which no entry has accounted for yet.
        self.inherited: dict[bytes, bytes] = {}
        self._flows = 0
        # The size for which it was admitted, until it is on.
        self.reserved = 0
        # The parts that its rules look up, and by how many rules.
        self.remotes: collections.Counter[PartKey] = collections.Counter()
        # Its rules that match everything, by direction and IP version.
        self.catch_alls: collections.Counter[tuple[Direction, int]] = collections.Counter()

    @property
    def project(self) -> str:
        """The one in whose turn it is worked on."""
        return min(self.projects, default="")

    @property
    def flows(self) -> int:
        return self._flows + len(self.inherited)

    @property
    def removals(self) -> int:
        """Inherited flows are known to be unwanted only once every entry has had its turn."""
        all_added = self.stage is Stage.LEAVING or (self.has_set and not self.to_add)
        return len(self.to_remove) + (len(self.inherited) if all_added else 0)

    @property
    def is_current(self) -> bool:
        return self.has_set and not (self.to_add or self.removals)

    @property
    def is_undecided(self) -> bool:
        return self.stage in (Stage.NEW, Stage.REFUSED)

    @property
    def is_behind(self) -> bool:
        """The switch is yet to get some of it."""
        return self.stage not in (Stage.REFUSED, Stage.LEAVING) and not self.is_current

    @property
    def is_past_budget(self) -> bool:
        return self.stage is Stage.REFUSED or bool(self.over_budget)

    @property
    def withholds(self) -> bool:
        """Not a deny's flows: replacing them could leave a gap if the switch rejects the bundle."""
        return self.outgoing and self.stage is Stage.ON and not self.blocks

    def stop_withholding(self) -> None:
        for flows in self.withheld.values():
            self._ledger.replace(map(layout.withheld, flows), flows)
        self.withheld = {}

    def set_blocks(self, blocks: bool) -> None:
        if blocks != self.blocks:
            self.blocks = blocks
            for entry, error in list(self.faulty.items()):
                self._note_fault(entry, error)

    def follow(self, entries: set[str]) -> None:
        """Starts over from the whole set."""
        self.has_set = True
        self._forget_faults(list(self.faulty))
        self.over_budget = set()
        self._live |= self.to_remove
        self.to_add, self.to_remove = entries - self._live, self._live - entries
        self._live -= self.to_remove

    def leave(self) -> None:
        self.follow(set())
        self.stage, self.has_set, self.reserved = Stage.LEAVING, False, 0

    def changed(self, added: Collection[str], removed: Collection[str]) -> None:
        returning, leaving = self.to_remove.intersection(added), self._live.intersection(removed)
        self.to_remove -= returning
        self.to_remove |= leaving
        self._live -= leaving
        self._live |= returning
        # While flows are inherited, an entry that has not had its turn may be in force.
        unloaded = self.to_add.intersection(removed)
        self.to_add -= unloaded
        for entry in unloaded if self.inherited else ():
            self._release_inherited(self._flows_if_any(entry))
        self.to_add.update(entry for entry in added if entry not in returning)
        self.over_budget.difference_update(removed)
        self._forget_faults(self.faulty.keys() & removed)

    def try_again(self, room: float) -> None:
        for _ in range(int(min(room, len(self.over_budget)))):
            self.to_add.add(self.over_budget.pop())

    def remove_some(self, most: int) -> int:
        """Returns how many flows that was; the last entry may take it past `most`."""
        done = 0
        while self.to_remove and done < most:
            flows, rule = self._compile(entry := self.to_remove.pop())
            self._ledger.release(self._as_claimed(entry, flows))
            self.withheld.pop(entry, None)
            self._count(flows, rule, -1)
            done += max(1, len(flows))
        while self.removals and done < most:
            self._ledger.release([Flow(*self.inherited.popitem())])
            done += 1
        return done

    def add_some(self, most: int, has_room: Callable[[int], bool]) -> int:
        """`has_room` says whether the part may have that many flows."""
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
            new = sum(key not in self.inherited for key, _ in flows)
            # An entry that is in force stays, even if this release gives it more flows.
            if flows and new == len(flows) and not has_room(self.flows + new):
                self.over_budget.add(entry)
                continue
            if new and self.withholds:
                self.withheld[entry] = flows
            elif not self.has_grown:
                self.has_grown = any(key not in self._ledger.flows for key, _ in flows)
            self._release_inherited(flows)
            self._ledger.claim(self._as_claimed(entry, flows))
            self._count(flows, rule, 1)
            self._live.add(entry)
        return done

    def start_over(self, inherited: dict[bytes, bytes]) -> None:
        """Forgets which entry has which flow."""
        self.inherited, self._flows, self.has_set = inherited, 0, False
        self._live, self.to_add, self.to_remove, self.withheld = set(), set(), set(), {}
        self.remotes, self.catch_alls = collections.Counter(), collections.Counter()

    def _compile(self, entry: str) -> tuple[list[Flow], Rule | None]:
        name, direction = self.key
        if direction:
            member = Member.parse(entry)
            as_server = dhcp_servers.flows(direction, name, member)
            return [layout.member_flow(direction, name, member), *as_server], None
        if entry in traits(id_of(name)):
            return [], None
        rule = Rule.parse(entry)
        return list(layout.rule_flows(id_of(name), rule)), rule

    def _as_claimed(self, entry: str, flows: list[Flow]) -> Iterable[Flow]:
        return map(layout.withheld, flows) if entry in self.withheld else flows

    def _flows_if_any(self, entry: str) -> list[Flow]:
        try:
            return self._compile(entry)[0]
        except ValueError:
            return []

    def _count(self, flows: list[Flow], rule: Rule | None, step: int) -> None:
        self._flows += step * len(flows)
        if rule and rule.remote:
            remote = PartKey(rule.remote, rule.direction)
            self.remotes[remote] += step
            if not self.remotes[remote]:
                del self.remotes[remote]
        elif rule and rule.matches_all:
            self.catch_alls[rule.direction, rule.version] += step

    def _release_inherited(self, flows: Iterable[Flow]) -> None:
        for flow in flows if self.inherited else ():
            key = flow.key if flow.key in self.inherited else layout.withheld(flow).key
            if key in self.inherited:
                self._ledger.release([Flow(key, self.inherited.pop(key))])

    def _note_fault(self, entry: str, error: Exception) -> None:
        self.faulty[entry] = error
        name, source = self.key.name, source_of(entry)
        if self.key.direction:
            problem = Problem(f"An entry of {name} from {source} admits nobody: {error}")
        else:
            effect = "drops all that it could match" if self.blocks else "allows nothing"
            text = f"Rule {source} of group {id_of(name)} {effect}: {error}"
            problem = Problem(text, (id_of(name),), text)
        # Parsing raises ValueError for what is known not to be enforceable.
        surprise = None if isinstance(error, ValueError) else error
        self._problems.note((self.key, entry), problem, surprise)

    def _forget_faults(self, entries: Iterable[str]) -> None:
        for entry in entries:
            del self.faulty[entry]
            self._problems.clear((self.key, entry))
