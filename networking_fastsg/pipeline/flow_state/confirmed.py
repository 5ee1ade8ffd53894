"""Knows what the switch has confirmed: the desired flows, except for those that are noted here.

The core leaves the desired flows safe after each of its steps, so a step that the switch takes
whole needs no more thought. After a refused or lost bundle, or a restart of the switch,
`catch_up.py` puts what is left here in order.
"""

import collections
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from networking_fastsg.pipeline.flow_state import read_back
from networking_fastsg.pipeline.flow_state.desired import Changes, DesiredFlows
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.openflow import Flow

# This stands for instructions that are not known, so the flow has to be written in any case.
UNKNOWN = b"?"


class Entries(NamedTuple):
    """The additions to, or the removals from, one group's rules or one set's members."""

    owner: bytes
    are_added: bool


# A flow belongs to a set's entries, to an ofport, to a group, or only to its own key.
Unit = Entries | int | str | bytes


class ConfirmedFlows:
    def __init__(self, desired: DesiredFlows) -> None:
        self.desired = desired
        # This is False from a new connection until every table has been compared with the desired
        # flows.
        self.is_compared = True
        # These keys have yet to be written. The oldest come first.
        self.units: dict[Unit, dict[bytes, None]] = collections.defaultdict(dict)
        # The switch has refused these keys. The paused ones among them are not to be tried again
        # yet.
        self.refused: set[bytes] = set()
        self.paused: set[bytes] = set()
        self._unit_of: dict[bytes, Unit] = {}
        # This is what the switch has under the keys that have yet to be written.
        self._old: Changes = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._old

    @property
    def is_complete(self) -> bool:
        return self.is_compared and not self._old

    def get(self, key: bytes) -> bytes | None:
        """Returns the instructions that the switch has."""
        return self._old[key] if key in self._old else self.desired.flows.get(key)

    def changes(self, keys: Iterable[bytes] | None = None) -> Changes:
        """Returns what to write. Removals come first, to make room in a full table."""
        new = [(key, self.desired.flows.get(key)) for key in (self._old if keys is None else keys)]
        return dict(sorted(new, key=lambda it: it[1] is not None))

    def follow_desired(self) -> bool:
        """Takes note of the desired flows' changes. Returns True if there were any."""
        previous = self.desired.take_previous()
        self.note_found({key: self._old.get(key, old) for key, old in previous.items()})
        return bool(previous)

    def note_found(self, found: Mapping[bytes, bytes | None]) -> None:
        """Says what the switch has under these keys."""
        self.note_written([key for key in found if key in self._old])
        for key, old in found.items():
            if (new := self.desired.flows.get(key)) == old:
                continue
            unit: Unit
            if owner := group_lookup.grant_owner(key):
                unit = Entries(owner, new is not None)
            else:
                unit = read_back.owner_of(Flow(key, new or old or b"")) or key
            self._old[key], self._unit_of[key], self.units[unit][key] = old, unit, None

    def note_written(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            if (unit := self._unit_of.pop(key, None)) is not None:
                del self._old[key], self.units[unit][key]
                self.refused.discard(key)
                self.paused.discard(key)
                if not self.units[unit]:
                    del self.units[unit]

    def note_refused(self, keys: Collection[bytes]) -> None:
        """Pauses these keys with the rest of their unit, which goes first at the next try."""
        for key in keys:
            unit = self.units[self._unit_of[key]]
            unit[key] = unit.pop(key)
        for owner in {self._unit_of[key] for key in keys}:
            self.refused.update(self.units[owner])
            self.paused.update(self.units[owner])
