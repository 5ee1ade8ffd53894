"""Defines the entries of a group's rules set: its rules, and what kind of group it is."""

import enum
import functools
from typing import NamedTuple, Self

from networking_fastsg.model import previous_release
from networking_fastsg.model.addresses import Prefix
from networking_fastsg.model.sets import SetKind, kind_of, source_of

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132
ECHO_REQUEST = {4: 8, 6: 128}
ERROR_TYPES = {4: (3, 4, 5, 11, 12), 6: (1, 2, 3, 4)}
# These are the type and code of the error on which path MTU discovery depends.
TOO_BIG = {4: (3, 4), 6: (2, 0)}
_ALL_PORTS = (1, 65535)
_ABSENT = "-"
_PROVIDER = "provider"
# The switch steps over these IPv6 headers: see `parse_ipv6_ext_hdrs` in its `lib/flow.c`.
_EXTENSION_HEADERS = {0: "hopopt", 43: "ipv6-route", 44: "ipv6-frag", 51: "ah", 60: "ipv6-opts"}

# These attributes of Neutron's rules say which packets a rule matches.
MATCH_FIELDS = (
    *("direction", "ethertype", "protocol", "port_range_min", "port_range_max"),
    *("remote_ip_prefix", "remote_group_id", "remote_address_group_id"),
)


class ExtensionHeader(ValueError):
    """A rule names an IPv6 extension header, which the switch never takes for a protocol."""


def require_visible(version: int, protocol: int | str | None) -> None:
    if version == 6 and isinstance(protocol, int) and protocol in _EXTENSION_HEADERS:
        raise ExtensionHeader(
            f"Open vSwitch cannot match the IPv6 extension header {_EXTENSION_HEADERS[protocol]} "
            f"({protocol}), and goes by the protocol behind it"
        )


def failure_of(entry: str, group_id: str, error: Exception, blocks: bool) -> str:
    """Says what becomes of a rule that cannot be enforced. `blocks` is true in a deny or a pass."""
    effect = "drops all that it could match" if blocks else "allows nothing"
    if isinstance(error, ExtensionHeader):
        effect = "matches nothing"
    return f"Rule {source_of(entry)} of group {group_id} {effect}: {error}"


class Direction(enum.StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"


class Rule(NamedTuple):
    """A rule that a switch can match exactly."""

    id: str
    direction: Direction
    version: int
    protocol: int | None
    # These are a range of destination ports, or an ICMP type and code.
    low: int | None
    high: int | None
    prefix: Prefix | None
    remote: str | None

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Raises ValueError, with the reason, for a rule that has to allow nothing."""
        fields = [None if field == _ABSENT else field for field in entry.split(" ")]
        rule_id, direction, ethertype, protocol, low, high, prefix, remote = fields
        if ethertype not in ("ipv4", "ipv6"):
            raise ValueError(f"unknown ethertype {ethertype!r}")
        version, number = int(ethertype[-1]), _number("protocol", protocol, 255)
        require_visible(version, number)
        rule = cls(
            str(rule_id),
            Direction(str(direction)),
            version,
            number,
            _number("port", low, 65535),
            _number("port", high, 65535),
            Prefix.parse(prefix) if prefix else None,
            remote,
        )
        if rule.prefix and rule.prefix.version != rule.version:
            raise ValueError(f"{prefix} is not an {ethertype} prefix")
        if remote and remote_of(entry) is None:
            raise ValueError(f"unknown remote {remote!r}")
        if rule.version == 6 and rule.protocol == ICMP:
            rule = rule._replace(protocol=ICMPV6)
        if not rule.is_icmp and (rule.low, rule.high) == _ALL_PORTS:
            rule = rule._replace(low=None, high=None)
        rule._check_ports()
        return rule

    @classmethod
    def widest(cls, entry: str) -> list[Self]:
        """Returns all that a rule could match, without its remote set and whatever cannot be read.

        A rule for an extension header gives nothing, because it would have to take in all of IPv6.
        """
        fields = entry.split(" ")
        for left_out in ((7,), (4, 5, 7), (3, 4, 5, 7), (3, 4, 5, 6, 7)):
            kept = (_ABSENT if at in left_out else it for at, it in enumerate(fields))
            try:
                return [cls.parse(" ".join(kept))]
            except ExtensionHeader:
                return []
            except ValueError:
                continue
        everything = (rule_entry(fields[0], way, f"ipv{v}") for way in Direction for v in (4, 6))
        return [cls.parse(it) for it in everything]

    @property
    def matches_all(self) -> bool:
        """True if the rule matches every packet of its direction and IP version."""
        is_narrow = self.remote or (self.prefix and self.prefix.length)
        return self.protocol is None and not is_narrow

    @property
    def is_icmp(self) -> bool:
        return (self.version, self.protocol) in ((4, ICMP), (6, ICMPV6))

    def _check_ports(self) -> None:
        if self.low is None and self.high is None:
            return
        if self.is_icmp:
            if self.low is None or max(self.low, self.high or 0) > 255:
                raise ValueError(f"no such ICMP type and code: {self.low}, {self.high}")
        elif self.protocol not in (TCP, UDP, SCTP):
            raise ValueError(f"Open vSwitch cannot match ports of IP protocol {self.protocol}")
        elif self.low is None or self.high is None or self.low > self.high:
            raise ValueError(f"no such port range: {self.low} to {self.high}")


def _number(what: str, text: str | None, most: int) -> int | None:
    if text is None:
        return None
    if not text.isdecimal() or int(text) > most:
        raise ValueError(f"unknown {what} {text!r}")
    return int(text)


def rule_entry(
    rule_id: str,
    direction: str | None,
    ethertype: str | None,
    protocol: int | str | None = None,
    low: int | None = None,
    high: int | None = None,
    prefix: str | None = None,
    remote: str | None = None,
) -> str:
    fields = (rule_id, direction, ethertype, protocol, low, high, prefix, remote)
    return " ".join(
        _ABSENT if field is None or field == "" else "_".join(str(field).split())
        for field in fields
    ).lower()


def provider_entry(group_id: str) -> str:
    return f"{group_id} {_PROVIDER}"


def stateless_entry(group_id: str) -> str:
    return f"{group_id} {previous_release.STATELESS}"


@functools.lru_cache(maxsize=1024)
def traits(group_id: str) -> tuple[str, ...]:
    """Returns the entries of a group's rules set that are not rules."""
    return provider_entry(group_id), stateless_entry(group_id)


def remote_of(entry: str) -> str | None:
    """Returns the set that a rule names, without parsing the whole entry."""
    last = entry.rpartition(" ")[2]
    if ":" not in last:
        return None
    try:
        return last if kind_of(last) in (SetKind.MEMBERS, SetKind.ADDRESSES) else None
    except ValueError:
        return None
