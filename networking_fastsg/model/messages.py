"""What server and agent say to each other, and its form on the wire.

Entries travel as one string, a line each: oslo.messaging walks every item of a list. Readers
ignore keys that they do not know, so a minor RPC version may add some.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, Self, TypeVar

from networking_fastsg.model.sets import kind_of

RPC_VERSION = "1.0"
SERVER_TOPIC = "fastsg-server"
AGENT_TOPIC = "fastsg-agent"

# The revision that a host names for a port of which it has no copy.
UNKNOWN_PORT_REVISION = -1
# In place of a list of failed groups, from a host that cannot vouch for its switch.
ALL_GROUPS = "*"

_T = TypeVar("_T")
Wire = dict[str, Any]


class MalformedMessage(ValueError):
    pass


@dataclasses.dataclass(frozen=True)
class Delta:
    added: Collection[str]
    removed: Collection[str]
    # Of the whole set afterwards, so that a host notices a wrong copy at once.
    digest: int

    def to_wire(self) -> Wire:
        return {
            "added": "\n".join(self.added),
            "removed": "\n".join(self.removed),
            "digest": f"{self.digest:x}",
        }

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            _lines(_field(wire, "added", str)),
            _lines(_field(wire, "removed", str)),
            _digest(_field(wire, "digest", str)),
        )


@dataclasses.dataclass(frozen=True)
class Update:
    """All that one revision changed in the sets that a host follows."""

    epoch: str
    revision: int
    # The revision of the update that this host was sent before.
    previous: int
    deltas: Mapping[str, Delta]
    request_ids: Collection[str] = ()

    def to_wire(self) -> Wire:
        return {
            "epoch": self.epoch,
            "revision": self.revision,
            "previous": self.previous,
            "deltas": {name: delta.to_wire() for name, delta in self.deltas.items()},
            "request_ids": list(self.request_ids),
        }

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        deltas = _mapping(wire, "deltas", dict)
        return cls(
            _field(wire, "epoch", str),
            _field(wire, "revision", int),
            _field(wire, "previous", int),
            {_set_name(name): Delta.from_wire(delta) for name, delta in deltas.items()},
            _strings(wire, "request_ids"),
        )


@dataclasses.dataclass(frozen=True)
class SyncRequest:
    """What a host holds and wants. From now on it follows those sets and no others."""

    epoch: str
    revision: int
    held: Mapping[str, int]
    # In the order in which the host would like to have them.
    wanted: tuple[str, ...] = ()
    # Send the first wanted set however large it is.
    bulk: bool = False
    # Send every held set that differs, even if updates may still be on their way.
    repair: bool = False
    port_revisions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The switch has confirmed all that is held, as of `revision`, except for these groups.
    failed_groups: tuple[str, ...] = ()

    @property
    def forced(self) -> tuple[str, ...]:
        return self.wanted[:1] if self.bulk else ()

    def to_wire(self) -> Wire:
        return {
            "epoch": self.epoch,
            "revision": self.revision,
            "held": {name: f"{digest:x}" for name, digest in self.held.items()},
            "wanted": list(self.wanted),
            "bulk": self.bulk,
            "repair": self.repair,
            "port_revisions": dict(self.port_revisions),
            "failed_groups": list(self.failed_groups),
        }

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            _field(wire, "epoch", str),
            _field(wire, "revision", int),
            {_set_name(name): _digest(text) for name, text in _mapping(wire, "held", str).items()},
            tuple(map(_set_name, _strings(wire, "wanted"))),
            _field(wire, "bulk", bool),
            _field(wire, "repair", bool),
            _mapping(wire, "port_revisions", int),
            _strings(wire, "failed_groups"),
        )


@dataclasses.dataclass(frozen=True)
class SyncReply:
    """Whole sets as of one revision."""

    epoch: str
    revision: int
    # The revision of the last update that this host was sent.
    previous: int
    # Every held set that differs is here, so the host need not wait for that update.
    complete: bool
    snapshots: Mapping[str, Collection[str]]
    # Wanted sets of tenant groups that are not here: too large to go along, or failing.
    deferred: tuple[str, ...] = ()
    stale_ports: tuple[str, ...] = ()

    def to_wire(self) -> Wire:
        return {
            "epoch": self.epoch,
            "revision": self.revision,
            "previous": self.previous,
            "complete": self.complete,
            "snapshots": {name: "\n".join(entries) for name, entries in self.snapshots.items()},
            "deferred": list(self.deferred),
            "stale_ports": list(self.stale_ports),
        }

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        snapshots = _mapping(wire, "snapshots", str)
        return cls(
            _field(wire, "epoch", str),
            _field(wire, "revision", int),
            _field(wire, "previous", int),
            _field(wire, "complete", bool),
            {_set_name(name): _lines(text) for name, text in snapshots.items()},
            _strings(wire, "deferred"),
            _strings(wire, "stale_ports"),
        )


def _field(wire: object, key: str, kind: type[_T]) -> _T:
    if not isinstance(wire, dict):
        raise MalformedMessage(f"expected a mapping, got {type(wire).__name__}")
    value = wire.get(key)
    if not isinstance(value, kind):
        raise MalformedMessage(f"{key!r} is missing or is not of type {kind.__name__}")
    return value


def _mapping(wire: object, key: str, kind: type[_T]) -> dict[str, _T]:
    mapping = _field(wire, key, dict)
    if not all(isinstance(value, kind) for value in mapping.values()):
        raise MalformedMessage(f"{key!r} has a value that is not of type {kind.__name__}")
    return mapping


def _strings(wire: object, key: str) -> tuple[str, ...]:
    items = _field(wire, key, list)
    if not all(isinstance(item, str) for item in items):
        raise MalformedMessage(f"{key!r} has an item that is not a string")
    return tuple(items)


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def _digest(text: str) -> int:
    try:
        return int(text, 16)
    except ValueError:
        raise MalformedMessage(f"{text!r} is not a digest") from None


def _set_name(name: str) -> str:
    try:
        kind_of(name)
    except ValueError:
        raise MalformedMessage(f"{name!r} is not the name of a set") from None
    return name
