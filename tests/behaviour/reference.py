"""What Neutron's API promises for the first packet of a connection.

It reads only the API's answers, and shares no code with the product.
"""

import functools
import ipaddress

_NUMBERS = {
    "icmp": 1,
    "tcp": 6,
    "udp": 17,
    "dccp": 33,
    "gre": 47,
    "ipv6-icmp": 58,
    "vrrp": 112,
    "sctp": 132,
    "udplite": 136,
}


@functools.cache
def _network(cidr):
    return ipaddress.ip_network(cidr, strict=False)


def _within(address, cidr):
    return _network(address).network_address in _network(cidr)


def _identities(port):
    """The prefixes that a port may use, each with its MAC."""
    fixed = [(ip["ip_address"], port["mac_address"]) for ip in port["fixed_ips"]]
    return fixed + [(p["ip_address"], p["mac_address"]) for p in port["allowed_address_pairs"]]


def _is_filtered(port):
    return port["port_security_enabled"] and not port["device_owner"].startswith("network:")


def _service_matches(rule, packet):
    if rule["ethertype"] != f"IPv{packet.version}":
        return False
    if rule["protocol"] is None:
        return True
    if packet.protocol != int(_NUMBERS.get(rule["protocol"], rule["protocol"])):
        return False
    low, high = rule["port_range_min"], rule["port_range_max"]
    if low is None:
        return True
    if packet.protocol in (1, 58):
        return packet.port == low and high in (None, 0)  # Every probe has code 0.
    return low <= packet.port <= high


class Reference:
    def __init__(self, api):
        def owned(kind):
            return {found["id"]: found for found in api.find(kind, project_id=api.project)}

        self.ports = owned("port")
        self.groups = owned("security_group")
        self.address_groups = owned("address_group")

    def allows(self, sender_id, receiver_id, packet):
        sender, receiver = self.ports[sender_id], self.ports[receiver_id]
        honest = any(
            _within(packet.source, cidr) and packet.source_mac == mac
            for cidr, mac in _identities(sender)
        )
        leaves = not _is_filtered(sender) or (
            honest
            and self._admits(sender, "egress", packet, packet.destination, packet.destination_mac)
        )
        return leaves and (
            not _is_filtered(receiver)
            or self._admits(receiver, "ingress", packet, packet.source, packet.source_mac)
        )

    def _admits(self, port, direction, packet, peer, peer_mac):
        return any(
            rule["direction"] == direction
            and _service_matches(rule, packet)
            and self._peer_matches(rule, peer, peer_mac)
            for group_id in port["security_groups"]
            for rule in self.groups[group_id]["security_group_rules"]
        )

    def _peer_matches(self, rule, peer, peer_mac):
        if group_id := rule["remote_group_id"]:
            return any(
                _within(peer, cidr) and (_network(cidr).prefixlen or mac == peer_mac)
                for port in self.ports.values()
                if group_id in port["security_groups"]
                for cidr, mac in _identities(port)
            )
        if group_id := rule["remote_address_group_id"]:
            return any(_within(peer, cidr) for cidr in self.address_groups[group_id]["addresses"])
        return not rule["remote_ip_prefix"] or _within(peer, rule["remote_ip_prefix"])
