"""Finds what a verdict depends on that the question does not say."""

from collections.abc import Iterator, Mapping

from networking_fastsg.model.addresses import Member
from networking_fastsg.model.packet import DHCP_REPLY, DHCP_REQUEST, Packet, PortAddresses
from networking_fastsg.model.ranks import Action
from networking_fastsg.model.rules import ERROR_TYPES, TOO_BIG
from networking_fastsg.pipeline.explain.matching import covering_rules, find_peer
from networking_fastsg.pipeline.explain.verdicts import Explanation, explain
from networking_fastsg.pipeline.explain.views import GroupView, PortView, Reason, SetView

# For each IP version, these ICMP types open a connection on every datapath.
_OPENING = {4: {8, 13, 15}, 6: {128}}
# These are the replies and errors, which conntrack counts towards a connection that is open.
_BELONGING = {4: {0, 14, 16, 18, 3, 4, 5, 11, 12}, 6: {129, 140, 1, 2, 3, 4}}
_OTHER_PORT = 49152


def of(
    view: PortView, port: PortAddresses, packet: Packet, asked: Mapping[str, str], said: Explanation
) -> list[str]:
    """Returns a sentence for each unknown. With none, every such packet gets this verdict."""
    unknowns = {
        "it depends on the peer's MAC, since a remote group has a /0 address pair": (
            "peer_mac" not in asked and _depends_on_peer_mac(view, packet, said)
        ),
        "it depends on the source port, which was taken to be DHCP's": (
            "source_port" not in asked and _depends_on_source_port(view, port, packet, said)
        ),
        "this ICMP type opens no connection: stateful rules pass it only as part of an open one": (
            _depends_on_connections(view, packet, said)
        ),
        "the switch steps over this IPv6 header, and judges the protocol behind it": (
            said.reason is Reason.EXTENSION_HEADER
        ),
        "it depends on which MACs an exception to the quarantine has let packets in from": (
            said.allowed is None and said.reason is Reason.BUILT_IN
        ),
    }
    return [text for text, holds in unknowns.items() if holds]


def _depends_on_peer_mac(view: PortView, packet: Packet, said: Explanation) -> bool:
    if said.allowed is None or said.reason is Reason.ANTI_SPOOFING:
        return False
    names = {
        rule.remote
        for group in _could_overturn(view, said)
        for _, rule in covering_rules(group, packet, [])
    }
    sets = (members for name, members in view.members.items() if name in names)
    return any(_has_member_by_mac(it, packet.version) and not find_peer(it, packet) for it in sets)


def _could_overturn(view: PortView, said: Explanation) -> Iterator[GroupView]:
    """Yields the groups that could change the verdict if one more of their rules matched."""
    deciding = {match.group for match in said.matches}
    agreeing = Action.ALLOW if said.allowed else Action.DENY
    for ranked in view.ranked:
        if ranked.group.id in deciding:
            return
        if ranked.rank.enforces and ranked.rank.action != agreeing:
            yield ranked.group
    if not said.allowed:
        yield from view.groups


def _has_member_by_mac(members: SetView, version: int) -> bool:
    for entry in members.entries:
        try:
            member = Member.parse(entry)
        except ValueError:
            continue
        if member.mac and member.prefix.version == version:
            return True
    return False


def _depends_on_source_port(
    view: PortView, port: PortAddresses, packet: Packet, said: Explanation
) -> bool:
    dhcp = (DHCP_REQUEST[packet.version], DHCP_REPLY[packet.version])
    if packet.is_icmp or packet.transport is None or packet.transport not in dhcp:
        return False
    other = packet._replace(transport=(_OTHER_PORT, packet.transport[1]))
    return explain(view, port, other).allowed != said.allowed


def _depends_on_connections(view: PortView, packet: Packet, said: Explanation) -> bool:
    if not (packet.is_icmp and packet.transport):
        return False
    icmp_type = packet.transport[0]
    if said.reason is Reason.RULE:
        stateless = {group.id for group in view.groups if group.stateless}
        needs_tracking = view.filtered and stateless.isdisjoint(it.group for it in said.matches)
        return needs_tracking and icmp_type not in _OPENING[packet.version]
    is_error = icmp_type in ERROR_TYPES[packet.version]
    if said.reason is Reason.DENY and said.matches and is_error:
        # A deny holds an error by its own headers, whichever connection it is about.
        return packet.transport == TOO_BIG[packet.version] and not packet.is_flooded
    is_by_rules = said.allowed is False and said.reason is not Reason.ANTI_SPOOFING
    return is_by_rules and not packet.is_flooded and icmp_type in _BELONGING[packet.version]
