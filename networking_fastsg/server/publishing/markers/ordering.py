"""Chooses what a partial pass publishes, so that no widening overtakes a narrowing.

A pass that takes the whole backlog publishes one state of the API. Any other pass publishes a
narrowing at once, and a widening only if it leaves no narrowing behind that concerns the same
packets. What the widening lets through is then allowed by the present state. Later narrowings count
as well as earlier ones, because a pass can read only the present state.

A change that does both waits like a widening, and holds others like a narrowing. Such changes go
together. Only if more of them wait than a pass takes do they go in the order of their markers.
"""

import collections
import copy
import dataclasses
import datetime
import itertools
import math
from collections.abc import Collection, Iterable, Iterator

import sqlalchemy as sa

from networking_fastsg.model.effects import Effect, effect_of
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import remote_of
from networking_fastsg.model.sets import SetKind, kind_of
from networking_fastsg.server.db.sets import entries, markers
from networking_fastsg.server.entries import sources
from networking_fastsg.server.entries.sources import ADDRESS, Source
from networking_fastsg.server.publishing import revisions
from networking_fastsg.server.publishing.markers import roles
from networking_fastsg.server.publishing.markers.backlog import Marker
from networking_fastsg.server.publishing.markers.roles import Roles
from networking_fastsg.server.publishing.revisions import Change

# The lifting of a deny waits for tenants' removals, but not for those made this much later.
# Otherwise one tenant could keep it waiting for ever.
LIFT_WAITS_FOR = datetime.timedelta(seconds=10)
# At most this many entries go together for sources that both narrow and widen. A source is never
# split.
MIXED_ENTRIES_PER_PASS = 5_000

_OLDEST = sa.func.min(markers.c.created_at)


@dataclasses.dataclass(eq=False)
class _Step:
    """Changes of one source that have one effect."""

    source: Source
    changes: list[Change]
    effect: Effect
    # This is the part of the effect that comes from a deny, a pass or a scope, and so concerns any
    # port.
    general: Effect

    def sets(self) -> Iterator[tuple[str, str]]:
        """Yields each set that changes, with the set that the changed rule names, or ""."""
        for (name, entry), _ in self.changes:
            yield name, (kind_of(name) is SetKind.RULES and remote_of(entry)) or ""


@dataclasses.dataclass
class _Unpublished:
    """The narrowings that a pass leaves behind."""

    # True if a narrowing of a deny, a pass or a scope is among them.
    is_general: bool = False
    # This is when the oldest removal from an allow's set was made.
    oldest_removal: datetime.datetime = datetime.datetime.max
    shrinking: set[str] = dataclasses.field(default_factory=set)
    named_by_deleted_rules: set[str] = dataclasses.field(default_factory=set)

    def add_removal(self, name: str, remote: str, made_at: datetime.datetime) -> None:
        self.oldest_removal = min(self.oldest_removal, made_at)
        self.shrinking.add(name)
        if remote:
            self.named_by_deleted_rules.add(remote)

    def holds(self, name: str, remotes: Iterable[str]) -> bool:
        """True if an allow's set must wait to gain entries that name these sets."""
        is_linked = name in self.named_by_deleted_rules or not self.shrinking.isdisjoint(remotes)
        return self.is_general or is_linked


class Order:
    """Chooses among the changes of one pass. It reads nothing unless the pass is partial."""

    def __init__(self, db: sa.Connection, taken: Collection[Marker], known: Roles | None) -> None:
        """`known` is None if the whole backlog is taken."""
        self._db, self._taken = db, taken
        self._partial = _PartialPass(db, known, taken) if known else None

    def choose(self, changes: list[Change]) -> list[Change]:
        if not self._partial:
            if len(changes) <= revisions.ENTRIES_PER_PASS:
                return changes
            self._partial = _PartialPass(self._db, Roles(self._db), self._taken)
        return self._partial.choose(changes, revisions.ENTRIES_PER_PASS)

    def holding_new(self, names: Collection[str]) -> set[str]:
        """Returns the newly filled sets that hosts may not have yet."""
        return self._partial.holding_new(self._db, names) if self._partial and names else set()


class _PartialPass:
    def __init__(self, db: sa.Connection, known: Roles, taken: Collection[Marker]) -> None:
        self._roles = known
        self._first_id: dict[Source, float] = collections.defaultdict(lambda: math.inf)
        self._made_at: dict[Source, datetime.datetime] = {}
        for marker in sorted(taken):
            self._first_id.setdefault(marker.source, marker.id)
            self._made_at[marker.source] = marker.created_at
        is_taken = markers.c.id.in_([marker.id for marker in taken])
        ids = sa.select(markers.c.id).order_by(markers.c.id)
        both, narrows = known.markers_with(Effect.BOTH), known.markers_with(Effect.NARROWS)
        mixed = set(db.scalars(ids.where(is_taken, both)))
        # These are the sources that may both narrow and widen, and the first such marker that has
        # to wait.
        self._mixed = {marker.source for marker in taken if marker.id in mixed}
        self._cut: float = db.scalar(ids.where(~is_taken, both).limit(1)) or math.inf
        self._left = _Unpublished(db.scalar(ids.where(~is_taken, narrows).limit(1)) is not None)
        for removal in _removals(db, ~is_taken & known.other_markers()):
            self._left.add_removal(*removal)

    def choose(self, changes: Iterable[Change], room: int) -> list[Change]:
        steps = sorted(self._steps(changes), key=self._urgency)
        self._bound_mixed(steps)
        held: set[_Step] = set()
        # Each round holds another step, or is the last.
        while True:
            fitting = self._fitting([step for step in steps if step not in held], room)
            left = self._left_beside(steps, fitting)
            waiting = {step for step in fitting if self._waits(step, left)}
            if not waiting:
                self._left = left
                return [change for some in fitting.values() for change in some]
            held |= waiting

    def _steps(self, changes: Iterable[Change]) -> Iterator[_Step]:
        by_source = collections.defaultdict(list)
        for change in changes:
            by_source[sources.source_of_row(change[0])].append(change)
        for source, its in by_source.items():
            if source.kind == SetKind.SCOPES:
                yield from _scope_steps(self._roles, source, its)
                continue
            by_effect = collections.defaultdict(list)
            for change in its:
                key = change[0][0], change[1]
                effects = self._roles.effect(*key), self._roles.effect_on_blocking(*key)
                by_effect[effects].append(change)
            yield from (_Step(source, some, *effects) for effects, some in by_effect.items())

    @staticmethod
    def _urgency(step: _Step) -> tuple[bool, int, bool]:
        """After the denies, small steps go first, so that no large one holds up other projects."""
        return Effect.NARROWS not in step.general, len(step.changes), Effect.WIDENS in step.effect

    def _is_mixed(self, step: _Step) -> bool:
        return step.source in self._mixed or step.effect == Effect.BOTH

    def _is_past_cut(self, step: _Step) -> bool:
        """True if an older source that both narrows and widens is left behind."""
        first_id = self._first_id[step.source] if self._is_mixed(step) else math.inf
        return self._cut < math.inf and self._cut <= first_id

    def _bound_mixed(self, steps: list[_Step]) -> None:
        """Moves the cut to the first source that does not fit beside the older ones."""
        mixed = sorted(filter(self._is_mixed, steps), key=lambda it: self._first_id[it.source])
        totals = itertools.accumulate(len(step.changes) for step in mixed)
        for step, total in zip(mixed, totals, strict=True):
            if total > MIXED_ENTRIES_PER_PASS and step.source != mixed[0].source:
                self._cut = min(self._cut, self._first_id[step.source])

    def _fitting(self, steps: list[_Step], room: int) -> dict[_Step, list[Change]]:
        fitting = {}
        for step in steps:
            goes_whole = self._is_mixed(step) and not self._is_past_cut(step)
            # A scope without all its exemptions would reach too far.
            if goes_whole or step.source.kind == SetKind.SCOPES:
                fitting[step] = step.changes
            elif room:
                fitting[step] = step.changes[:room]
                room -= len(fitting[step])
        return fitting

    def _left_beside(self, steps: list[_Step], fitting: dict[_Step, list[Change]]) -> _Unpublished:
        left = copy.deepcopy(self._left)
        for step in steps:
            if Effect.NARROWS not in step.effect or fitting.get(step) == step.changes:
                continue
            # Such a step waits for older changes of its kind, so it must not hold them.
            if self._is_mixed(step) and self._is_past_cut(step):
                continue
            if Effect.NARROWS in step.general:
                left.is_general = True
            else:
                for key in step.sets():
                    left.add_removal(*key, self._made_at.get(step.source, datetime.datetime.min))
        return left

    def _waits(self, step: _Step, left: _Unpublished) -> bool:
        if Effect.WIDENS not in step.effect:
            return False
        if self._is_past_cut(step):
            return True
        if Effect.WIDENS in step.general and left.shrinking:
            made_at = self._made_at.get(step.source)
            if made_at is None or left.oldest_removal <= made_at + LIFT_WAITS_FOR:
                return True
        return any(left.holds(name, [remote]) for name, remote in step.sets())

    def holding_new(self, db: sa.Connection, names: Collection[str]) -> set[str]:
        remotes, ranks = sources.remote_sets(db, names), self._roles.published
        held = {it for it in names if self._cut < math.inf or self._left.holds(it, remotes[it])}
        # A quarantine waits for nothing.
        return held - {SetKind.RULES.of(it) for it, rank in ranks.items() if rank.isolates}


def _removals(
    db: sa.Connection, which: roles.Condition
) -> Iterator[tuple[str, str, datetime.datetime]]:
    """Yields each set that may lose entries, the set that a deleted rule names, and since when."""
    of_lists = sa.select(markers.c.source, _OLDEST).group_by(markers.c.source)
    rows = db.execute(of_lists.where(which, markers.c.urgent, markers.c.kind == ADDRESS)).all()
    stored = sources.as_stored(db, [Source(ADDRESS, list_id) for list_id, _ in rows])
    for list_id, made_at in rows:
        yield SetKind.ADDRESSES.of(stored[Source(ADDRESS, list_id)].id), "", made_at
    key = entries.c.set_name, roles.REMOTE
    others = sa.select(*key, _OLDEST).where(roles.IS_PUBLISHED).group_by(*key)
    is_other = markers.c.kind.in_([SetKind.RULES, SetKind.MEMBERS])
    for name, end, made_at in db.execute(others.where(which, markers.c.urgent, is_other)):
        yield name, remote_of(end) or "", made_at


def _scope_steps(known: Roles, source: Source, changes: list[Change]) -> Iterator[_Step]:
    old, new = (it.get(source.id, Rank()) for it in (known.published, known.stored))
    before, after = known.of_rank(old), known.of_rank(new)
    whole, by_effect, is_divisible = Effect.NONE, collections.defaultdict(list), True
    for change in changes:
        (_, entry), is_added = change
        label = entry.split(" ")[1]
        # An exemption takes ports out of the scope. Any other entry puts the group to work.
        effect = effect_of(after if is_added else before, is_added != (label == "exempt"))
        by_effect[effect].append(change)
        whole |= effect
        is_divisible &= label not in ("exempt", "rank")
    # The mark moves an allow to the front, but also keeps it from ports that are not in quarantine.
    if old.is_quarantine_exception != new.is_quarantine_exception and not old.is_plain:
        whole = Effect.BOTH
    # A group without a rank has no entry that says so, and is a plain allow.
    elif old != new:
        if new.is_plain:
            whole |= effect_of(after, is_added=True)
        elif old.is_plain and (new.action != Action.ALLOW or not new.enforces):
            whole |= effect_of(before, is_added=False)
    # A port that is put into quarantine must not wait for the release of another.
    if is_divisible and new.action == Action.DENY:
        yield from (_Step(source, some, effect, effect) for effect, some in by_effect.items())
    else:
        yield _Step(source, changes, whole, whole)
