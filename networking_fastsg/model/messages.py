"""The messages of RPC 1.0: updates, and the ``sync`` call that agents of that version make."""

import collections
import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from typing import Self

from networking_fastsg.model import fields
from networking_fastsg.model.fields import Wire
from networking_fastsg.model.ids import folded

RPC_VERSION = "1.0"
SERVER_TOPIC = "fastsg-server"
AGENT_TOPIC = "fastsg-agent"
# For fanout casts. Agents of RPC 1.0 would hear one on their own topic, and misread it.
BROADCAST_TOPIC = "fastsg-broadcast"

# The revision that a host names for a port of which it has no copy.
UNKNOWN_PORT_REVISION = -1
# In place of a list of failed groups, from a host that cannot vouch for its switch.
ALL_GROUPS = "*"
_HOSTS_BY_PREVIOUS = "hosts_by_previous"


@dataclasses.dataclass(frozen=True)
class Delta:
    added: Collection[str]
    removed: Collection[str]
    # Of the whole set afterwards. It tells a host whether the delta follows on its copy.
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
            fields.lines(fields.value(wire, "added", str)),
            fields.lines(fields.value(wire, "removed", str)),
            fields.digest(fields.value(wire, "digest", str)),
        )


@dataclasses.dataclass(frozen=True)
class Update:
    """All that one revision changed in the sets that a host follows."""

    epoch: str
    revision: int
    # The revision of the update that this host was sent before. It is 0 if the update is a
    # broadcast that was meant for other hosts.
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
    def from_wire(cls, wire: object, host: str = "") -> Self:
        """The host's name is needed to read a broadcast."""
        deltas = fields.mapping(wire, "deltas", dict)
        return cls(
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            max(fields.value(wire, "previous", int), _previous_in_broadcast(wire, host)),
            {fields.set_name(name): Delta.from_wire(delta) for name, delta in deltas.items()},
            fields.strings(wire, "request_ids"),
        )


def broadcast_of(updates: Mapping[str, Update]) -> Wire:
    """One message in place of the updates that one revision has for these hosts."""
    deltas = {name: delta for it in updates.values() for name, delta in it.deltas.items()}
    # Hosts that follow the same sets have the same previous revision, so it is written once.
    keys = collections.defaultdict(list)
    for host, update in updates.items():
        keys[str(update.previous)].append(_host_key(host))
    merged = dataclasses.replace(next(iter(updates.values())), previous=0, deltas=deltas)
    return merged.to_wire() | {_HOSTS_BY_PREVIOUS: {it: " ".join(keys[it]) for it in keys}}


def _previous_in_broadcast(wire: object, host: str) -> int:
    """If two hosts have one key, both take the larger revision, which at worst costs a check."""
    if not isinstance(wire, dict) or _HOSTS_BY_PREVIOUS not in wire:
        return 0
    listed, key = fields.mapping(wire, _HOSTS_BY_PREVIOUS, str), _host_key(host)
    if not all(revision.isdecimal() for revision in listed):
        raise fields.MalformedMessage(f"{_HOSTS_BY_PREVIOUS!r} has a key that is not a revision")
    return max((int(revision) for revision, keys in listed.items() if key in keys), default=0)


def _host_key(host: str) -> str:
    return hashlib.blake2b(folded(host).encode(), digest_size=5).hexdigest()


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
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            fields.digests(wire, "held"),
            tuple(map(fields.set_name, fields.strings(wire, "wanted"))),
            fields.value(wire, "bulk", bool),
            fields.value(wire, "repair", bool),
            fields.mapping(wire, "port_revisions", int),
            fields.strings(wire, "failed_groups"),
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
        snapshots = fields.mapping(wire, "snapshots", str)
        return cls(
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            fields.value(wire, "previous", int),
            fields.value(wire, "complete", bool),
            {fields.set_name(name): fields.lines(text) for name, text in snapshots.items()},
            fields.strings(wire, "deferred"),
            fields.strings(wire, "stale_ports"),
        )
