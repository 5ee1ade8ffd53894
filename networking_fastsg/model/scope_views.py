"""Cuts the published scopes into the parts that hosts need, and says what those mean for a port.

A *label* names something to which a group can apply: the cloud, a project, a port or a server. A
*view* is a set that has the scopes of some labels. All hosts follow the cloud's view. Each also
follows one of its own, with the labels that it *watches*: those of its ports.

Hosts and servers both ask `Scopes`, so that they cannot disagree.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import Self

from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.scopes import SCOPE_SETS, StoredScope, Target, hashed, ranks_in
from networking_fastsg.model.sets import SetKind, kind_of, source_of

CLOUD = "cloud"
CLOUD_VIEW = SetKind.SCOPES.of(CLOUD)
LABEL_LENGTH = 64
_WATCHED = " watched"


def view_of_host(host: str) -> str:
    return SetKind.SCOPES.of(hashed(host))


def is_view(name: str) -> bool:
    return kind_of(name) is SetKind.SCOPES and name not in SCOPE_SETS


def watched_entry(label: str) -> str:
    """This entry tells a label that has no scope from one that the view leaves out."""
    return label + _WATCHED


def group_label(group_id: str) -> str:
    """Under this label a view has only the group's rank, so that it is not taken for an allow."""
    return f"group-{group_id}"


def labels_of(target: Target) -> list[str]:
    """Returns the labels of the project and the port, and then that of the server, if any."""
    labels = [f"project-{hashed(target.project_id)}", f"port-{target.port_id}"]
    return [*labels, f"server-{hashed(target.device_id)}"] if target.device_id else labels


def by_label(published: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    """Turns groups' published rows into the entries of views, each with its group's rank.

    A cloud-wide group's exemptions stand under the cloud's label, so that they arrive with it.
    """
    rows = list(published)
    ranks = ranks_in(entry for name, entry in rows if name == RANKS)
    labels: dict[str, set[str]] = collections.defaultdict(set)
    for name, entry in rows:
        group_id, kind, *rest = entry.split(" ")
        # Without its rank, the scope of a ranked group would be that of a plain allow.
        is_whole = (name == RANKS) == (group_id in ranks) or kind in ("port", "server")
        if kind not in ("rank", "quarantine") and is_whole:
            labels[group_id].add("-".join([kind, *rest]))
    for group_id in ranks:
        labels[group_id].add(group_label(group_id))
    found = collections.defaultdict(set)
    for group_id, its in labels.items():
        for label in its:
            kind, _, key = label.partition("-")
            if kind == "exempt" and CLOUD in its:
                found[CLOUD].add(f"{label} {group_id}")
            elif kind != "exempt" and not (kind == "project" and f"exempt-{key}" in its):
                found[label].add(" ".join([label, group_id, *_words(ranks.get(group_id))]))
    return dict(found)


def _words(rank: Rank | None) -> Iterator[str]:
    if rank is not None:
        yield from (rank.action, str(rank.priority).lower(), rank.mode)
        yield from ["quarantine"] * rank.quarantine


class Scopes:
    def __init__(self, entries: Iterable[str]) -> None:
        """If entries disagree about a group's rank, the last counts."""
        self.ranks: dict[str, Rank] = {}
        self.watched: set[str] = set()
        self._entries: set[str] = set()
        self._groups: dict[str, set[str]] = collections.defaultdict(set)
        for entry in entries:
            self._entries.add(entry)
            if entry.endswith(_WATCHED):
                self.watched.add(source_of(entry))
                continue
            label, group_id, *words = entry.split(" ")
            self._groups[label].add(group_id)
            if words:
                action, priority, mode, *mark = words
                number = int(priority) if priority.isdecimal() else None
                self.ranks[group_id] = Rank(Action(action), number, Mode(mode), bool(mark))

    @classmethod
    def of(cls, stored: Iterable[StoredScope]) -> Self:
        return cls.published((it.set_name, entry) for it in stored for entry in it.entries())

    @classmethod
    def published(cls, rows: Iterable[tuple[str, str]]) -> Self:
        return cls(entry for entries in by_label(rows).values() for entry in entries)

    def changed_since(self, earlier: "Scopes") -> set[str]:
        """Returns the labels that differ. The cloud's stands for its exemptions too."""
        labels = set(map(source_of, self._entries ^ earlier._entries))
        return {CLOUD if it.startswith("exempt-") else it for it in labels}

    def listing(self, target: Target) -> set[str]:
        """Returns the groups that have the port, or its server, on their list."""
        return set[str]().union(*map(self._under, labels_of(target)[1:]))

    def plain_for(self, target: Target) -> set[str]:
        """Returns the groups that count like a filtered port's own."""
        return (self._of_project(target) | self.listing(target)) - self.ranks.keys()

    def ranked_for(self, target: Target) -> tuple[str, ...]:
        """Returns the ranked groups in the order of evaluation.

        Only a list reaches a trusted port.
        """
        groups = self.listing(target)
        if not target.trusted:
            groups |= self._of_project(target)
        ranks, groups = self.ranks, groups & self.ranks.keys()
        # An exception that outlived its quarantine would go ahead of every other deny.
        if not any(ranks[it].isolates for it in groups):
            groups = {it for it in groups if not ranks[it].is_quarantine_exception}
        return tuple(sorted(groups, key=lambda it: (ranks[it].place, it)))

    def _of_project(self, target: Target) -> set[str]:
        key = hashed(target.project_id)
        return (self._under(CLOUD) - self._under(f"exempt-{key}")) | self._under(f"project-{key}")

    def _under(self, label: str) -> set[str]:
        return self._groups.get(label, set())
