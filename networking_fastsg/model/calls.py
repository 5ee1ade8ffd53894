"""The calls that agents make: ``check``, ``watch``, and ``fetch`` and ``repair`` to read sets.

The limits here keep every request and reply under 1 MiB.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from networking_fastsg.model.encoding import Digest, Entries, SetName
from networking_fastsg.model.messages import Update

SETS_PER_CHECK = 1_000
SETS_PER_READ = 50
LABELS_PER_WATCH = 500
ENTRIES_PER_REPLY = 2_000
# A set of up to this many entries is small: it is sent at the first asking.
SMALL_SET = 1_000
CAUSE_LENGTH = 255


@dataclasses.dataclass(frozen=True)
class CheckRequest:
    """Says what a host has of the sets whose names lie in one range.

    It follows those and no others.
    """

    epoch: str
    # This is the latest revision that the host has heard of.
    revision: int
    # These are the digests of the host's copies.
    held: Mapping[SetName, Digest]
    # The switch does not hold these sets in full yet, whether or not the host has a copy.
    pending: Collection[SetName] = ()
    # Under the name of a group's rules set, this says why the group allows less than its rules say.
    failures: Mapping[SetName, str] = dataclasses.field(default_factory=dict)
    switch_failing: bool = False
    port_revisions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # These two give the range of names. An end that is empty is open.
    after: str = ""
    through: str = ""
    # This is an encoded `Health`. It is decoded apart, so that a bad one fails no check.
    health: object = None

    @property
    def names(self) -> set[str]:
        return {*self.held, *self.pending, *self.failures}

    def covers(self, name: str) -> bool:
        return self.after < name and (not self.through or name <= self.through)


@dataclasses.dataclass(frozen=True)
class CheckReply:
    epoch: str
    revision: int
    # These held sets differ. Each has the last revision that changed it.
    differing: Mapping[SetName, int]
    # These ports differ. Each has its stored revision, which is certain if it is below the host's.
    stale_ports: Mapping[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """Asks for a page of each set. The host follows a set from when it is sent the first."""

    epoch: str
    revision: int
    # The sets are in the order in which the host would like them. Each has the last entry received.
    wanted: Mapping[SetName, str]
    # If this is set, the server sends large sets too, and does not just describe them.
    bulk: bool = False


class Page(NamedTuple):
    entries: Entries
    # This is the digest of the whole set when the page was read.
    digest: Digest
    last: bool


class Outline(NamedTuple):
    """Describes a set that the server has not sent whole."""

    # This is about how many entries the set has.
    size: int
    provider: bool


@dataclasses.dataclass(frozen=True)
class ReadReply:
    """All of a reply is as of one revision.

    The host asks again for a set that it does not mention.
    """

    epoch: str
    revision: int
    pages: Mapping[SetName, Page]
    outlines: Mapping[SetName, Outline] = dataclasses.field(default_factory=dict)
    # These sets cannot be published for now.
    failed: Sequence[SetName] = ()
    # This is the revision of the last update that this host was sent. The pages are newer than
    # that.
    previous: int = 0


@dataclasses.dataclass(frozen=True)
class WatchRequest:
    """Changes the labels in the host's own view of the scopes."""

    epoch: str
    begin: Sequence[str]
    end: Sequence[str]


@dataclasses.dataclass(frozen=True)
class WatchReply:
    epoch: str
    revision: int
    # This has the update of the view, unless nothing has changed.
    updates: Sequence[Update]
