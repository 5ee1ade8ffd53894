"""What Neutron's API promises for a packet, given the connections that came before it.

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
_ECHO_REPLIES = (0, 129)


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
    def __init__(self, api, honour_stateless=False):
        def owned(kind):
            return {found["id"]: found for found in api.find(kind, project_id=api.project)}

        self.ports = owned("port")
        self.groups = owned("security_group")
        self.address_groups = owned("address_group")
        self._honour_stateless = honour_stateless

    def allows(self, sender_id, receiver_id, packet):
        """As the first of a connection."""
        return Connections().passes(self, sender_id, receiver_id, packet)

    def admits(self, port, direction, packet, stateful):
        """By the port's stateful groups, or by its others."""
        peer = (packet.source, packet.source_mac)
        if direction == "egress":
            peer = (packet.destination, packet.destination_mac)
        groups = (self.groups[group_id] for group_id in port["security_groups"])
        return any(
            rule["direction"] == direction
            and _service_matches(rule, packet)
            and self._peer_matches(rule, *peer)
            for group in groups
            if stateful == (group["stateful"] or not self._honour_stateless)
            for rule in group["security_group_rules"]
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


class Connections:
    """What each host remembers: who opened a connection, and the ports that admitted it.

    It follows UDP and echo. Any other packet has to be a first.
    """

    def __init__(self):
        self._known = {}

    def passes(self, rules, sender_id, receiver_id, packet):
        sender, receiver = rules.ports[sender_id], rules.ports[receiver_id]
        if _is_filtered(sender) and not any(
            _within(packet.source, cidr) and packet.source_mac == mac
            for cidr, mac in _identities(sender)
        ):
            return False
        by_host = {}
        for port, direction in ((sender, "egress"), (receiver, "ingress")):
            if _is_filtered(port):
                by_host.setdefault(port["binding:host_id"], []).append((port, direction))
        return all(self._crosses(rules, host, ends, packet) for host, ends in by_host.items())

    def _crosses(self, rules, host, ends, packet):
        source = (packet.source, packet.source_port)
        destination = (packet.destination, packet.source_port if packet.is_icmp else packet.port)
        key = host, packet.protocol, frozenset((source, destination))
        opener, admitted = self._known.get(key, (source, set()))

        def as_reply(port, direction):
            back = "egress" if direction == "ingress" else "ingress"
            return port["id"] in admitted and rules.admits(port, back, packet.reply(), True)

        def by_itself(end):
            return rules.admits(*end, packet, False)

        if opener != source:
            if all(as_reply(*end) or by_itself(end) for end in ends):
                return True
            if len(ends) == 2 and not as_reply(*ends[0]) and by_itself(ends[0]):
                ends = ends[1:]
            admitted = set()
        may_open = not (packet.is_icmp and packet.port in _ECHO_REPLIES)
        tracking = [end for end in ends if may_open and rules.admits(*end, packet, True)]
        if not all(end in tracking or by_itself(end) for end in ends):
            return False
        if tracking:
            self._known[key] = source, admitted | {port["id"] for port, _ in tracking}
        return True
