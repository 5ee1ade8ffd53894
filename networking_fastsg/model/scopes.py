"""Defines the entries in which the provider groups' scopes are published.

`scope_views` says what they mean for a port.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from networking_fastsg.model.ids import folded
from networking_fastsg.model.previous_release import RANKS, SCOPES, is_in_ranks
from networking_fastsg.model.ranks import Action, Mode, Rank

SCOPE_SETS = frozenset({SCOPES, RANKS})


def cloud_entry(group_id: str) -> str:
    return f"{group_id} cloud"


def project_entry(group_id: str, project_id: str) -> str:
    return f"{group_id} project {hashed(project_id)}"


def exempt_entry(group_id: str, project_id: str) -> str:
    return f"{group_id} exempt {hashed(project_id)}"


def port_entry(group_id: str, port_id: str) -> str:
    return f"{group_id} port {port_id}"


def server_entry(group_id: str, device_id: str) -> str:
    return f"{group_id} server {hashed(device_id)}"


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


def hashed(some_id: str) -> str:
    """A project, a server or a host may be named by any text, while an entry must be short."""
    return hashlib.blake2b(folded(some_id).encode(), digest_size=16).hexdigest()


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


class Target(NamedTuple):
    """Holds all that decides which scopes reach a port."""

    project_id: str
    port_id: str = ""
    # True if the port has a `network:` device owner.
    trusted: bool = False
    device_id: str = ""
