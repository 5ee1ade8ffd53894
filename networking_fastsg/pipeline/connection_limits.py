"""Shares the host's connection table out, so that no project can fill it.

The switch can limit only a conntrack zone, which is a network's local VLAN. Each zone is charged
to an account: its project, or `SHARED` if it has several. An account may have four fifths of what
all others leave, and the limits of its zones add up to that. The switch holds to them between
two readings, so one account's growth is bounded however fast it sends.
"""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

SHARED = "shared networks"
# Tenants read this text, so it names nobody.
LIMIT_TEXT = "the rules allow it, but the port's network is at its limit of connections on its host"

# These are Neutron's local VLANs. Other zones are not ours.
_ZONES = range(1, 4095)
_ACCOUNT_SHARE = 0.8
# A project can use its own zones and shared ones at once. Both together stay below the free part.
_SHARED_GROWTH = 0.1
# A limit is written again when it is off by this part of the room that it should leave.
_TOLERANCE = 1 / 16
# A count within this part of its limit is at the limit, since entries come and go all the time.
_MARGIN = 0.01


class Zone(NamedTuple):
    limit: int
    entries: int

    @property
    def is_full(self) -> bool:
        return _is_at_limit(self.entries, self.limit)


class Table(NamedTuple):
    size: int
    entries: int
    # These zones have a limit. The switch counts only the entries made since a zone got one.
    zones: Mapping[int, Zone]

    @property
    def is_full(self) -> bool:
        return _is_at_limit(self.entries, self.size)

    def entries_of(self, zone: int) -> int:
        """Linux may go on counting a zone's entries for a while after they have gone."""
        return min(self.zones[zone].entries, self.entries) if zone in self.zones else 0


def parse_zones(listing: str) -> dict[int, Zone]:
    """Reads our zones from what ``dpctl/ct-get-limits`` prints."""
    found = re.findall(r"^zone=(\d+),limit=(\d+),count=(\d+)", listing, re.MULTILINE)
    return {int(z): Zone(int(limit), int(n)) for z, limit, n in found if int(z) in _ZONES}


def _is_at_limit(entries: int, limit: int) -> bool:
    return limit - entries <= limit * _MARGIN


@dataclasses.dataclass
class _Charge:
    # These projects may have entries in the zone.
    projects: frozenset[str]
    # These entries date from before the zone's number went to other projects, who must not pay for
    # them.
    left_over: int = 0

    @property
    def account(self) -> str:
        return SHARED if len(self.projects) > 1 else min(self.projects)


class Accounts:
    """Remembers who pays for each zone, also after its ports have gone."""

    def __init__(self) -> None:
        self._charges: dict[int, _Charge] = {}
        self._in_use: set[int] = set()

    def update(self, users: Mapping[int, frozenset[str]], table: Table) -> None:
        """`users` has the projects of each zone's tracked ports."""
        self._in_use = set(users)
        for zone, projects in users.items():
            entries, charge = table.entries_of(zone), self._charges.get(zone)
            if charge is None:
                self._charges[zone] = _Charge(projects)
            elif charge.projects.isdisjoint(projects):
                self._charges[zone] = _Charge(projects, left_over=entries)
            elif entries <= table.size * _MARGIN:
                charge.projects = projects
            else:
                # A project that leaves a shared network does not hand its entries to the last one.
                charge.projects |= projects
        for zone, charge in self._charges.items():
            charge.left_over = min(charge.left_over, table.entries_of(zone))

    def drained(self, table: Table) -> list[int]:
        """Returns the zones that have neither a port nor an entry, and so need no limit."""
        return sorted(it for it in self._charges.keys() - self._in_use if not table.entries_of(it))

    def forget(self, zone: int) -> None:
        del self._charges[zone]

    def account_of(self, zone: int) -> str:
        return self._charges[zone].account

    def use(self, table: Table) -> dict[str, dict[int, int]]:
        """Returns, for each account, the entries that it is charged for in each of its zones."""
        use: dict[str, dict[int, int]] = collections.defaultdict(dict)
        for zone, charge in self._charges.items():
            use[charge.account][zone] = table.entries_of(zone) - charge.left_over
        return dict(use)

    def limits(self, table: Table) -> dict[int, int]:
        """Returns a limit for each zone that has ports.

        None of them is 0, which Linux takes for no limit.
        """
        free, limits = max(0, table.size - table.entries), {}
        for account, use in self.use(table).items():
            if active := {zone: n for zone, n in use.items() if zone in self._in_use}:
                room = _room(free, sum(use.values()))
                rooms = (
                    _split_shared(room, active, free) if account == SHARED else _split(room, active)
                )
                for zone, own_room in rooms:
                    limits[zone] = max(1, int(table.entries_of(zone) + own_room))
        return limits


def to_write(limits: Mapping[int, int], table: Table) -> dict[int, int]:
    """Returns the limits that the switch lacks, or has with a materially different value."""
    return {
        zone: limit
        for zone, limit in limits.items()
        if (present := table.zones.get(zone)) is None
        or abs(limit - present.limit) > abs(limit - table.entries_of(zone)) * _TOLERANCE
    }


def _room(free: float, used: int) -> float:
    """Returns what may be added to `used`.

    It is negative if others have grown since that was taken.
    """
    return _ACCOUNT_SHARE * (free + used) - used


def _split(room: float, use: Mapping[int, int]) -> Iterator[tuple[int, float]]:
    """Splits the room. Half goes evenly, so that an idle zone can start, and half goes by use."""
    total = sum(use.values())
    for zone, used in use.items():
        even = 1 / len(use)
        by_use = used / total if total else even
        yield zone, room * (by_use if room < 0 else (even + by_use) / 2)


def _split_shared(room: float, use: Mapping[int, int], free: int) -> Iterator[tuple[int, float]]:
    """One shared network leaves room for the others, as one project does."""
    for zone, part in _split(min(room, _SHARED_GROWTH * free), use):
        yield zone, min(part, _room(max(0, room), use[zone]))
