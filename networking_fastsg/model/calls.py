"""The calls that agents make: ``check``, and ``fetch`` and ``repair``, which read sets in pages.

The limits here keep every request and reply under 1 MiB.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from networking_fastsg.model.encoding import Digest, Entries, SetName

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
    held: Mapping[SetName, Digest]
    # Sets that the switch does not hold in full yet, whether or not the host has a copy.
    pending: Collection[SetName] = ()
    # By the name of its rules set, why a group allows less here than its rules say.
    failures: Mapping[SetName, str] = dataclasses.field(default_factory=dict)
    switch_failing: bool = False
    port_revisions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The range. Either end is open if it is empty.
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
    # The held sets that differ, each with the last revision that changed it.
    differing: Mapping[SetName, int]
    # The ports that differ, each with its revision. One lower than the host's is certain.
    stale_ports: Mapping[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """Asks for a page of each set. The host follows a set from when it is sent the first."""

    epoch: str
    revision: int
    # In the order in which the host would like them, each with the last entry that it has had.
    wanted: Mapping[SetName, str]
    # Send large sets too, and do not just describe them.
    bulk: bool = False


class Page(NamedTuple):
    entries: Entries
    # Of the whole set, when this page was read.
    digest: Digest
    last: bool


class Outline(NamedTuple):
    """What the server says of a set that it has not sent whole."""

    # About how many entries it has.
    size: int
    provider: bool


@dataclasses.dataclass(frozen=True)
class ReadReply:
    """All as of one revision. A wanted set that is not mentioned is to be asked for again."""

    epoch: str
    revision: int
    pages: Mapping[SetName, Page]
    outlines: Mapping[SetName, Outline] = dataclasses.field(default_factory=dict)
    # Sets that cannot be published for now.
    failed: Sequence[SetName] = ()
    # The revision of the last update that this host was sent. The pages are newer than that.
    previous: int = 0
