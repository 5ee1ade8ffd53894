"""The calls that agents make: ``check``, and ``fetch`` and ``repair``, which read sets in pages.

The limits here keep every request and reply under 1 MiB.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

from networking_fastsg.model import fields
from networking_fastsg.model.fields import Wire

SETS_PER_CHECK = 1_000
SETS_PER_READ = 50
ENTRIES_PER_REPLY = 2_000
# A set of up to this many entries is small: it is sent at the first asking.
SMALL_SET = 1_000
CAUSE_LENGTH = 255


@dataclasses.dataclass(frozen=True)
class CheckRequest:
    """What a host has of the sets whose names lie in one range. It follows those and no others."""

    epoch: str
    # The latest revision that the host has heard of.
    revision: int
    # The digests of its copies.
    held: Mapping[str, int]
    # Sets that the switch does not hold in full yet, whether or not the host has a copy.
    pending: Collection[str] = ()
    # By the name of its rules set, why a group allows less here than its rules say.
    failures: Mapping[str, str] = dataclasses.field(default_factory=dict)
    switch_failing: bool = False
    port_revisions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The range. Either end is open if it is empty.
    after: str = ""
    through: str = ""
    # A `Health`, for operators. No answer depends on it.
    health: Wire | None = None

    @property
    def names(self) -> set[str]:
        return {*self.held, *self.pending, *self.failures}

    def covers(self, name: str) -> bool:
        return self.after < name and (not self.through or name <= self.through)

    def to_wire(self) -> Wire:
        return vars(self) | {
            "held": {name: f"{digest:x}" for name, digest in self.held.items()},
            "pending": list(self.pending),
        }

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            fields.digests(wire, "held"),
            frozenset(map(fields.set_name, fields.strings(wire, "pending"))),
            fields.by_set(wire, "failures", str),
            fields.value(wire, "switch_failing", bool),
            fields.mapping(wire, "port_revisions", int),
            fields.value(wire, "after", str),
            fields.value(wire, "through", str),
            wire.get("health") if isinstance(wire, dict) else None,
        )


@dataclasses.dataclass(frozen=True)
class CheckReply:
    epoch: str
    revision: int
    # The held sets that differ, each with the last revision that changed it.
    differing: Mapping[str, int]
    # The ports that differ, each with its revision. One lower than the host's is certain.
    stale_ports: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def to_wire(self) -> Wire:
        return dict(vars(self))

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            fields.by_set(wire, "differing", int),
            fields.mapping(wire, "stale_ports", int),
        )


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """Asks for a page of each set. The host follows a set from when it is sent the first."""

    epoch: str
    revision: int
    # In the order in which the host would like them, each with the last entry that it has had.
    wanted: Mapping[str, str]
    # Send large sets too, and do not just describe them.
    bulk: bool = False

    def to_wire(self) -> Wire:
        return dict(vars(self))

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            fields.by_set(wire, "wanted", str),
            fields.value(wire, "bulk", bool),
        )


class Page(NamedTuple):
    entries: list[str]
    # Of the whole set, when this page was read.
    digest: int
    last: bool

    def to_wire(self) -> Wire:
        return {"entries": "\n".join(self.entries), "digest": f"{self.digest:x}", "last": self.last}

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            fields.lines(fields.value(wire, "entries", str)),
            fields.digest(fields.value(wire, "digest", str)),
            fields.value(wire, "last", bool),
        )


class Outline(NamedTuple):
    """What the server says of a set that it has not sent whole."""

    # About how many entries it has.
    size: int
    provider: bool

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(fields.value(wire, "size", int), fields.value(wire, "provider", bool))


@dataclasses.dataclass(frozen=True)
class ReadReply:
    """All as of one revision. A wanted set that is not mentioned is to be asked for again."""

    epoch: str
    revision: int
    pages: Mapping[str, Page]
    outlines: Mapping[str, Outline] = dataclasses.field(default_factory=dict)
    # Sets that cannot be published for now.
    failed: tuple[str, ...] = ()
    # The revision of the last update that this host was sent. The pages are newer than that.
    previous: int = 0

    def to_wire(self) -> Wire:
        return vars(self) | {
            "pages": {name: page.to_wire() for name, page in self.pages.items()},
            "outlines": {name: outline._asdict() for name, outline in self.outlines.items()},
            "failed": list(self.failed),
        }

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(
            fields.value(wire, "epoch", str),
            fields.value(wire, "revision", int),
            {n: Page.from_wire(page) for n, page in fields.by_set(wire, "pages", dict).items()},
            {n: Outline.from_wire(it) for n, it in fields.by_set(wire, "outlines", dict).items()},
            fields.strings(wire, "failed"),
            fields.value(wire, "previous", int)
            if isinstance(wire, dict) and "previous" in wire
            else 0,
        )
