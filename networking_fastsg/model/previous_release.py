"""The shapes in which servers and agents of version 0.2 expect some things to be published.

They run beside this release during a rolling upgrade. Nothing else calls for these shapes.
"""

from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.sets import SetKind

VERSION = "0.2."

# Scopes are published in two sets, and stored in two columns. `is_in_ranks` says in which. Agents
# of 0.2 follow those sets whole. Ours follow views of them.
SCOPES = SetKind.SCOPES.of("all")
RANKS = SetKind.SCOPES.of("ranked")

# This entry's value marks a group as stateless. It has the form of a rule that allows nothing new.
STATELESS = "ingress ipv6 58 135 - ff00::/128 -"

# This precedes the MAC in the entry of a link-local address. An agent of 0.2 reads the entry as a
# peer that no packet has.
LINK_LOCAL = "ff00::/128 00:00:00:00:00:00 server link-local"


def is_in_ranks(scope: str, rank: Rank) -> bool:
    """True if a group's scope goes into `RANKS` and the column ``ranked_scope``."""
    return not rank.is_plain or scope == "ports"
