"""Holds a policy, whether it comes from a file or from a cloud.

Objects name each other by a *ref*. That is Neutron's id, or a placeholder for what has none yet.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from networking_fastsg.client import api
from networking_fastsg.client.block_lists import FEED_MARK
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import ICMP, ICMPV6

# The names of the objects that exist only during an apply start so.
TEMPORARY = "fastsg apply: "
NO_SCOPE = "none"
# Of two names for one number, the first is written.
PROTOCOLS = {
    **{"icmp": 1, "igmp": 2, "ipip": 4, "tcp": 6, "egp": 8, "udp": 17, "dccp": 33, "rsvp": 46},
    **{"gre": 47, "esp": 50, "ah": 51, "ospf": 89, "vrrp": 112, "pgm": 113, "sctp": 132},
    **{"udplite": 136, "hopopt": 0, "ipv6-encap": 41, "ipv6-route": 43, "ipv6-frag": 44},
    **{"ipv6-icmp": 58, "icmpv6": 58, "ipv6-nonxt": 59, "ipv6-opts": 60},
}
PROTOCOL_NAMES = {number: name for name, number in reversed(PROTOCOLS.items())}


class FileError(api.Error):
    """The caller puts the file's name in front."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


class Rule(NamedTuple):
    """Has what a rule matches, in one spelling."""

    direction: str
    version: int
    protocol: int | None = None
    # These are a range of ports, or an ICMP type and code.
    low: int | None = None
    high: int | None = None
    cidr: str = ""
    address_group: str = ""
    group: str = ""

    @property
    def is_icmp(self) -> bool:
        return self.protocol in (ICMP, ICMPV6)

    def normalised(self) -> "Rule":
        is_whole = not self.is_icmp and (self.low, self.high) == (1, 65535)
        return self._replace(
            protocol=ICMPV6 if (self.version, self.protocol) == (6, ICMP) else self.protocol,
            low=None if is_whole else self.low,
            high=None if is_whole else self.high,
            cidr="" if self.cidr.endswith("/0") else self.cidr,
        )


@dataclasses.dataclass(frozen=True)
class RuleDetails:
    """None of these makes two rules differ. Neutron cannot change a rule's description."""

    description: str = dataclasses.field(default="", compare=False)
    line: int = dataclasses.field(default=0, compare=False)
    ids: tuple[str, ...] = dataclasses.field(default=(), compare=False)


@dataclasses.dataclass(frozen=True)
class Group:
    ref: str
    name: str
    scope: str = NO_SCOPE
    rank: Rank = dataclasses.field(default_factory=Rank)
    exempt: frozenset[str] = frozenset()
    stateful: bool = True
    description: str = ""
    rules: Mapping[Rule, RuleDetails] = dataclasses.field(default_factory=dict)
    # This is empty for a group that may belong to any project.
    project: str = ""
    ports: tuple[str, ...] = ()
    is_attached: bool = False
    # This is 0 for a group that the file does not name.
    line: int = dataclasses.field(default=0, compare=False)

    @property
    def acts(self) -> bool:
        """True if the group's rules can decide on a packet."""
        return self.is_attached or (self.scope != NO_SCOPE and self.rank.enforces)

    @property
    def settings(self) -> dict[str, Any]:
        """Returns what one update can change, as the API takes it."""
        return {
            "name": self.name,
            "description": self.description,
            "stateful": self.stateful,
            "provider_scope": self.scope,
            "provider_action": self.rank.action.value,
            "provider_priority": self.rank.priority,
            "provider_mode": self.rank.mode.value,
            "provider_exempt_projects": sorted(self.exempt),
        }

    def rules_naming(self, list_ref: str) -> set[Rule]:
        return {rule for rule in self.rules if rule.address_group == list_ref}


@dataclasses.dataclass(frozen=True)
class AddressList:
    ref: str
    name: str
    description: str = ""
    # This is None if the contents are left alone, and have not been read.
    addresses: frozenset[str] | None = None
    # True if a group that is not part of the policy names the list too.
    has_other_users: bool = False
    line: int = dataclasses.field(default=0, compare=False)

    @property
    def is_feed(self) -> bool:
        return self.description.endswith(FEED_MARK)


class OtherGroup(NamedTuple):
    """A group that a rule names, and that is not part of the policy."""

    name: str
    project: str
    line: int = 0


@dataclasses.dataclass
class Policy:
    groups: dict[str, Group] = dataclasses.field(default_factory=dict)
    lists: dict[str, AddressList] = dataclasses.field(default_factory=dict)
    others: dict[str, OtherGroup] = dataclasses.field(default_factory=dict)


def is_temporary(it: Group | AddressList) -> bool:
    return it.name.startswith(TEMPORARY)
