"""The RPC topics, and the updates that the server casts to agents."""

import collections
import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from typing import Self

from networking_fastsg.model import fields
from networking_fastsg.model.fields import Wire
from networking_fastsg.model.ids import folded

# Servers and agents both have this version of their interface.
RPC_VERSION = "1.1"
SERVER_TOPIC = "fastsg-server"
AGENT_TOPIC = "fastsg-agent"
# An update that concerns many hosts is cast once, to all agents, on this topic.
BROADCAST_TOPIC = "fastsg-broadcast"

# The revision that a host names for a port of which it has no copy.
UNKNOWN_PORT_REVISION = -1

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
