"""Says which provider groups apply to a port by their scope, and defines the entries for that.

Hosts and servers both ask `Scopes`, so that they cannot disagree.
"""

import collections
import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from networking_fastsg.model.ids import folded
from networking_fastsg.model.previous_release import RANKS, SCOPES, is_in_ranks
from networking_fastsg.model.ranks import Action, Mode, Rank

SCOPE_SETS = frozenset({SCOPES, RANKS})


def cloud_entry(group_id: str) -> str:
    return f"{group_id} cloud"


def project_entry(group_id: str, project_id: str) -> str:
    return f"{group_id} {_label('project', project_id)}"


def exempt_entry(group_id: str, project_id: str) -> str:
    return f"{group_id} {_label('exempt', project_id)}"


def port_entry(group_id: str, port_id: str) -> str:
    return f"{group_id} port {port_id}"


def server_entry(group_id: str, device_id: str) -> str:
    return f"{group_id} {_label('server', device_id)}"


def rank_entry(group_id: str, rank: Rank) -> str:
    return f"{group_id} rank {rank.action} {rank.priority} {rank.mode}".lower()


def quarantine_entry(group_id: str) -> str:
    return f"{group_id} quarantine"


def ranks_in(entries: Iterable[str]) -> dict[str, Rank]:
    ranks, quarantines = {}, set()
    for entry in entries:
        match entry.split(" "):
            case [group_id, "rank", action, priority, mode]:
                number = int(priority) if priority.isdecimal() else None
                ranks[group_id] = Rank(Action(action), number, Mode(mode))
            case [group_id, "quarantine"]:
                quarantines.add(group_id)
    return {it: rank._replace(quarantine=it in quarantines) for it, rank in ranks.items()}


def _label(kind: str, some_id: str) -> str:
    # A project's or a server's id may be any text, while an entry must be short.
    return f"{kind} {hashlib.blake2b(folded(some_id).encode(), digest_size=16).hexdigest()}"


class StoredScope(NamedTuple):
    """Holds a group's settings, and at most one project, port or server that they name."""

    group_id: str
    owner: str
    scope: str
    rank: Rank
    exempt: str | None = None
    port_id: str | None = None
    server_id: str | None = None

    @property
    def set_name(self) -> str:
        return RANKS if is_in_ranks(self.scope, self.rank) else SCOPES

    def entries(self) -> Iterator[str]:
        group_id = self.group_id
        # The rank is published even without a scope, so that no host takes the group for an allow.
        if not self.rank.is_plain:
            yield rank_entry(group_id, self.rank)
        if self.rank.quarantine:
            yield quarantine_entry(group_id)
        if self.port_id:
            yield port_entry(group_id, self.port_id)
        if self.server_id:
            yield server_entry(group_id, self.server_id)
        if self.scope == "cloud":
            yield cloud_entry(group_id)
        elif self.scope == "project":
            yield project_entry(group_id, self.owner)
        if self.exempt is not None and self.scope in ("cloud", "project"):
            yield exempt_entry(group_id, self.exempt)


class _Labels:
    def __init__(self, entries: Iterable[str]) -> None:
        self._groups: dict[str, set[str]] = collections.defaultdict(set)
        for entry in entries:
            group_id, _, label = entry.partition(" ")
            self._groups[label].add(group_id)

    def of_project(self, project_id: str) -> set[str]:
        own, exempt = (
            self._groups.get(_label(kind, project_id), set()) for kind in ("project", "exempt")
        )
        return (self._groups["cloud"] | own) - exempt

    def of_port(self, port_id: str) -> set[str]:
        return self._groups.get(f"port {port_id}", set())

    def of_server(self, device_id: str) -> set[str]:
        return self._groups.get(_label("server", device_id), set())


class Target(NamedTuple):
    """Holds all that decides which scopes reach a port."""

    project_id: str
    port_id: str = ""
    # True if the port has a `network:` device owner.
    trusted: bool = False
    device_id: str = ""


class Scopes:
    def __init__(self, plain: Iterable[str], ranked: Iterable[str] = ()) -> None:
        entries = list(ranked)
        self.ranks = ranks_in(entries)
        self._plain, self._ranked = _Labels(plain), _Labels(entries)

    @classmethod
    def of(cls, stored: Iterable[StoredScope]) -> Self:
        sets: dict[str, set[str]] = {SCOPES: set(), RANKS: set()}
        for it in stored:
            sets[it.set_name].update(it.entries())
        return cls(sets[SCOPES], sets[RANKS])

    def listing(self, target: Target) -> set[str]:
        """Returns the groups that have the port, or its server, on their list."""
        groups = self._ranked.of_port(target.port_id)
        return groups | self._ranked.of_server(target.device_id) if target.device_id else groups

    def plain_for(self, target: Target) -> set[str]:
        """Returns the groups that count like a filtered port's own."""
        groups = self._plain.of_project(target.project_id) | self.listing(target)
        return groups - self.ranks.keys()

    def ranked_for(self, target: Target) -> tuple[str, ...]:
        """Returns the ranked groups in the order of evaluation.

        Only a list reaches a trusted port.
        """
        groups = self.listing(target)
        if not target.trusted:
            groups = groups | self._ranked.of_project(target.project_id)
        ranks, groups = self.ranks, groups & self.ranks.keys()
        # An exception that outlived its quarantine would go ahead of every other deny.
        if not any(ranks[it].isolates for it in groups):
            groups = {it for it in groups if not ranks[it].is_quarantine_exception}
        return tuple(sorted(groups, key=lambda it: (ranks[it].place, it)))
