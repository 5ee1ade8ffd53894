"""Reads a list of addresses as feeds publish it, and makes an address group equal to it."""

import bisect
import io
import ipaddress
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from networking_fastsg.client import api
from networking_fastsg.model.limits import MAX_MEMBERS

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# An address group whose description ends so is filled by a feed, and not by the policy file.
FEED_MARK = "[feed]"
_COMMENT = re.compile("[#;]")
_ADDRESSES_PER_REQUEST = 5_000


class Edit(NamedTuple):
    # This is "add" or "remove".
    how: str
    addresses: Sequence[str]


class _Span(NamedTuple):
    version: int
    first: int
    # This is negated, so that a prefix sorts before those within it.
    negated_last: int

    @classmethod
    def of(cls, network: Network) -> "_Span":
        first = int(network.network_address)
        last = first + (1 << network.max_prefixlen - network.prefixlen) - 1
        return cls(network.version, first, -last)

    def reaches(self, later: "_Span") -> bool:
        return self.version == later.version and later.first <= -self.negated_last


def marked_as_feed(description: str) -> str:
    if description.endswith(FEED_MARK):
        return description
    return f"{description[: api.LONGEST_TEXT - len(FEED_MARK) - 1]} {FEED_MARK}".lstrip()


def parse(content: bytes, name: str, force: bool = False) -> list[Network]:
    """Without `force` it also refuses what a broken download would look like."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace")
    networks = []
    for number, line in enumerate(text, start=1):
        if not (entry := _COMMENT.split(line, 1)[0].strip()):
            continue
        try:
            network = ipaddress.ip_network(entry.replace("%", " "), strict=False)
        except ValueError:
            raise api.Error(
                f"{name}:{number}: {entry[:60]!r} is not an address or a CIDR."
            ) from None
        if not (network.prefixlen or force):
            raise api.Error(f"{name}:{number}: {entry} has every address. To take it, use --force.")
        if line == entry and network.prefixlen < 10 and str(network) != entry and not force:
            raise api.Error(f"{name}:{number}: {entry} looks cut off. To take it, use --force.")
        networks.append(network)
    if not (networks or force):
        raise api.Error(f"{name} has no addresses. To empty the group, use --force.")
    return networks


def simplified(networks: Iterable[Network], never: Iterable[Network] = ()) -> list[Network]:
    """Leaves out repeated and nested prefixes. Adjacent ones stay apart, as the feed has them."""
    kept: list[Network] = []
    latest = _Span(0, 0, 0)
    for span, network in sorted({_Span.of(it): it for it in networks}.items()):
        if not latest.reaches(span):
            latest = span
            kept.append(network)
    for own in never:
        kept = [part for network in kept for part in _without(network, own)]
    return kept


def _without(network: Network, own: Network) -> Iterable[Network]:
    if network.version != own.version:
        return [network]
    if network.prefixlen < own.prefixlen and own.network_address in network:
        return sorted(network.address_exclude(own))  # type: ignore[arg-type]
    return [] if network.network_address in own else [network]


def difference(stored: Collection[str], wanted: Sequence[Network]) -> tuple[list[str], list[str]]:
    """Returns what to add and what to remove. Neutron spells a few IPv6 prefixes otherwise."""
    lacking = dict.fromkeys(map(str, wanted))
    surplus = []
    for text in stored:
        spelled = text if text in lacking else str(ipaddress.ip_network(text, strict=False))
        if spelled in lacking:
            del lacking[spelled]
        else:
            surplus.append(text)
    return list(lacking), surplus


def edits(size: int, added: Sequence[str], removed: Sequence[str]) -> Iterator[Edit]:
    """Additions go first. A full group makes room with prefixes that no addition stands in for."""
    if (wanted := size + len(added) - len(removed)) > MAX_MEMBERS:
        raise api.Error(f"The list has {wanted} entries, and the limit is {MAX_MEMBERS}.")
    early: list[str] = []
    if (lacking := size + len(added) - MAX_MEMBERS) > 0:
        early = _apart_from(added, removed)[:lacking]
        if len(early) < lacking:
            raise api.Error(
                f"The group cannot hold {size + len(added) - len(early)} entries while new ones "
                f"replace those that they overlap: the limit is {MAX_MEMBERS}."
            )
    late = sorted(set(removed).difference(early))
    for how, addresses in (("remove", early), ("add", added), ("remove", late)):
        for start in range(0, len(addresses), _ADDRESSES_PER_REQUEST):
            yield Edit(how, addresses[start : start + _ADDRESSES_PER_REQUEST])


def _apart_from(added: Iterable[str], removed: Iterable[str]) -> list[str]:
    """Returns those of `removed` that overlap none of `added`, which are not nested."""
    spans = sorted(_Span.of(ipaddress.ip_network(it)) for it in added)

    def overlaps(text: str) -> bool:
        span = _Span.of(ipaddress.ip_network(text, strict=False))
        at = bisect.bisect_left(spans, span)
        is_within = at > 0 and spans[at - 1].reaches(span)
        return is_within or (at < len(spans) and span.reaches(spans[at]))

    return [it for it in removed if not overlaps(it)]
