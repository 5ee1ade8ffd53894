"""Which ports of a network get a frame of any kind. Like `reference`, it knows only the API."""

import netaddr

from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import ARP, ICMPV6, IGMP, NOT_IP, OTHER_ETHERTYPE, UDP
from tests.system.behaviour.harness.reference import Reference, identities, is_filtered, within

_REQUESTS, _REPLIES = {(4, 68, 67), (6, 546, 547)}, {(4, 67, 68), (6, 547, 546)}
_NEIGHBOURS = {frames.NEIGHBOUR_SOLICITATION, frames.NEIGHBOUR_ADVERTISEMENT}
_DISCOVERY = {
    "egress": {*_NEIGHBOURS, frames.ROUTER_SOLICITATION},
    "ingress": {*_NEIGHBOURS, frames.ROUTER_ADVERTISEMENT},
}


def _with_link_local(port):
    mac = port["mac_address"]
    return [*identities(port), (str(netaddr.EUI(mac).ipv6_link_local()), mac)]


def _macs(port):
    return {mac for _, mac in _with_link_local(port)}


def _is_udp(packet, among):
    return packet.protocol == UDP and (packet.version, packet.source_port, packet.port) in among


def _is_icmpv6(packet, *types):
    return packet.protocol == ICMPV6 and packet.port in types


def _is_discovery(packet, direction):
    return _is_icmpv6(packet, *_DISCOVERY[direction]) and packet.hop_limit == 255


def _is_unroutable(packet):
    """An advertisement is given a link-local source where it needs one."""
    ends = packet.source, packet.destination
    is_local = any(within(it, cidr) for it in ends for cidr in ("fe80::/10", "ff02::/16"))
    return is_local or packet.port == frames.NEIGHBOUR_ADVERTISEMENT


def _is_membership(packet, direction):
    is_on_link = packet.hop_limit == 1 and netaddr.IPAddress(packet.destination).is_multicast()
    return packet.is_membership and is_on_link and (packet.protocol, direction) != (IGMP, "egress")


def _is_honest(port, packet):
    if packet.protocol in (NOT_IP, OTHER_ETHERTYPE):
        return packet.source_mac in _macs(port)
    if packet.source in ("0.0.0.0", "::"):
        is_report = _is_membership(packet, "egress") and packet.port == frames.MLD_REPORT
        is_early = is_report or (_is_udp(packet, _REQUESTS) and packet.version == 4)
        return is_early and packet.source_mac == port["mac_address"]
    own = _with_link_local(port)
    if not any(within(packet.source, cidr) and packet.source_mac == mac for cidr, mac in own):
        return False
    if packet.announced_mac and packet.announced_mac not in _macs(port):
        return False
    if _is_discovery(packet, "egress") and not _is_unroutable(packet):
        links = [f"{cidr}/64" for cidr, _ in own if ":" in cidr]
        return any(within(packet.destination, link) for link in links)
    if packet.announced_address:
        return any(within(packet.announced_address, cidr) for cidr, _ in own)
    return not (_is_udp(packet, _REPLIES) or _is_icmpv6(packet, frames.ROUTER_ADVERTISEMENT))


class Gate:
    """The network has no DHCP port, and every frame is the first of its connection."""

    def __init__(self, api, permits_ethertype, hosts_that_send_directly=()):
        self._rules = Reference(api)
        self._permits_ethertype = permits_ethertype
        self._direct_hosts = hosts_that_send_directly

    def receivers(self, sender_id, packet):
        """The ids of the ports that must get one copy, and of those that may.

        An unfiltered port may get unicast for a port whose MAC its host has not learned.
        """
        sender = self._rules.ports.get(sender_id)
        if not (sender and self._leaves(sender, packet)):
            return set(), set()
        ports = [
            port
            for port in self._rules.ports.values()
            if port["network_id"] == sender["network_id"] and port is not sender
            if port["admin_state_up"] and port["status"] == "ACTIVE"
        ]
        admitting = [port for port in ports if self._passes(port, "ingress", packet)]
        if int(packet.destination_mac[:2], 16) & 1:
            return {port["id"] for port in admitting}, set()
        owners = [port for port in ports if packet.destination_mac in _macs(port)]
        unfiltered = [port for port in admitting if not is_filtered(port)]
        if owners:
            [owner] = owners
            knowing = {owner["binding:host_id"]}
            if knowing == {sender["binding:host_id"]} and is_filtered(owner):
                unfiltered = []
            elsewhere = [it for it in unfiltered if it["binding:host_id"] not in knowing]
            return {it["id"] for it in admitting if it is owner}, {it["id"] for it in elsewhere}
        passed_over = {sender["binding:host_id"]}.intersection(self._direct_hosts)
        must = {it["id"] for it in unfiltered if it["binding:host_id"] not in passed_over}
        return must, {it["id"] for it in unfiltered}

    def _leaves(self, port, packet):
        if packet.vlan or not port["admin_state_up"] or port["status"] != "ACTIVE":
            return False
        is_honest = not is_filtered(port) or _is_honest(port, packet)
        return is_honest and self._passes(port, "egress", packet)

    def _passes(self, port, direction, packet):
        rules = self._rules
        if packet.protocol == ARP or _is_membership(packet, direction):
            return True
        if packet.protocol in (NOT_IP, OTHER_ETHERTYPE):
            is_permitted = packet.protocol == NOT_IP and self._permits_ethertype
            return (is_permitted or not is_filtered(port)) and not self._denies_all(port, direction)
        is_denied = rules.decision(port, direction, packet) == "deny"
        if _is_discovery(packet, direction):
            return direction == "ingress" or _is_unroutable(packet) or not is_denied
        if _is_udp(packet, _REQUESTS if direction == "egress" else _REPLIES) and not packet.size:
            is_to_all = packet.destination == "255.255.255.255" or packet.destination[:5] == "ff02:"
            return is_to_all or not is_denied
        # Conntrack knows no connection that such a message could open.
        is_invalid = packet.protocol == ICMPV6 and packet.port != frames.ECHO[6][1]
        is_tracked = not is_invalid and rules.admits(port, direction, packet, stateful=True)
        return is_tracked or rules.admits(port, direction, packet, stateful=False)

    def _denies_all(self, port, direction):
        for group in self._rules.prioritised(port):
            catch_alls = {
                rule["ethertype"]
                for rule in group["security_group_rules"]
                if rule["direction"] == direction and rule["protocol"] is None
                if not (rule["remote_ip_prefix"] or rule["remote_group_id"])
            }
            if catch_alls == {"IPv4", "IPv6"}:
                return group["provider_action"] == "deny"
        return False
