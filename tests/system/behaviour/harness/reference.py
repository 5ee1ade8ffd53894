"""What Neutron's API promises for a packet, given the connections that came before it.

It reads only the API's answers, and shares no code with the product.
"""

import functools
import ipaddress

import netaddr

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
_BACK = {"ingress": "egress", "egress": "ingress"}


@functools.cache
def _network(cidr):
    return ipaddress.ip_network(cidr, strict=False)


def within(address, cidr):
    return _network(address).network_address in _network(cidr)


def identities(port):
    """The prefixes that a port may use, each with its MAC."""
    fixed = [(ip["ip_address"], port["mac_address"]) for ip in port["fixed_ips"]]
    return fixed + [(p["ip_address"], p["mac_address"]) for p in port["allowed_address_pairs"]]


def _link_locals(port):
    macs = [it["mac_address"] for it in (port, *port["allowed_address_pairs"])]
    return [(str(netaddr.EUI(mac).ipv6_link_local()), mac) for mac in macs]


def _is_trusted(port):
    return port["device_owner"].startswith("network:")


def is_filtered(port):
    return port["port_security_enabled"] and not _is_trusted(port)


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
        """As the first of a connection."""
        return Connections().passes(self, sender_id, receiver_id, packet)

    def prioritised(self, port):
        """Those that apply to it, in any mode and in order."""
        applying = [
            group
            for group in self.groups.values()
            if group.get("provider_priority") is not None
            if (group["provider_scope"] == "project" and not _is_trusted(port))
            or (group["provider_scope"] == "ports" and port["id"] in group["provider_ports"])
        ]
        ties = ["deny", "pass", "allow"]
        return sorted(
            applying, key=lambda g: (g["provider_priority"], ties.index(g["provider_action"]))
        )

    def decision(self, port, direction, packet):
        """The action of the first prioritised group that matches."""
        for group in self.prioritised(port):
            if group["provider_mode"] == "enforce" and self._matches(group, direction, packet):
                return group["provider_action"]
        return "pass"

    def admits(self, port, direction, packet, stateful):
        """By the port's stateful groups, or by its others."""
        own = (self.groups[group_id] for group_id in port["security_groups"])
        groups = [it for it in own if stateful == it["stateful"]]
        if not (stateful or groups or not is_filtered(port)):
            return False
        if (decision := self.decision(port, direction, packet)) != "pass":
            return decision == "allow"
        return not is_filtered(port) or any(self._matches(it, direction, packet) for it in groups)

    def _matches(self, group, direction, packet):
        peer = (packet.source, packet.source_mac)
        if direction == "egress":
            peer = (packet.destination, packet.destination_mac)
        return any(
            rule["direction"] == direction
            and _service_matches(rule, packet)
            and self._peer_matches(rule, *peer, group.get("provider_action") == "deny")
            for rule in group["security_group_rules"]
        )

    def _peer_matches(self, rule, peer, peer_mac, in_deny):
        if group_id := rule["remote_group_id"]:
            return any(
                within(peer, cidr) and (_network(cidr).prefixlen or mac == peer_mac)
                for port in self.ports.values()
                if group_id in port["security_groups"]
                for cidr, mac in identities(port) + (_link_locals(port) if in_deny else [])
            )
        if group_id := rule["remote_address_group_id"]:
            return any(within(peer, cidr) for cidr in self.address_groups[group_id]["addresses"])
        return not rule["remote_ip_prefix"] or within(peer, rule["remote_ip_prefix"])


class Connections:
    """What each host remembers: who opened a connection, and the ports that admitted it.

    It follows UDP and echo. Any other packet has to be a first.
    """

    def __init__(self):
        self._known = {}

    def passes(self, rules, sender_id, receiver_id, packet):
        sender, receiver = rules.ports[sender_id], rules.ports[receiver_id]
        if is_filtered(sender) and not any(
            within(packet.source, cidr) and packet.source_mac == mac
            for cidr, mac in identities(sender)
        ):
            return False
        by_host = {}
        for port, direction in ((sender, "egress"), (receiver, "ingress")):
            if is_filtered(port) or rules.prioritised(port):
                by_host.setdefault(port["binding:host_id"], []).append((port, direction))
        return all(self._crosses(rules, host, ends, packet) for host, ends in by_host.items())

    def _crosses(self, rules, host, ends, packet):
        source = (packet.source, packet.source_port)
        destination = (packet.destination, packet.source_port if packet.is_icmp else packet.port)
        key = host, packet.protocol, frozenset((source, destination))
        opener, admitted = self._known.get(key, (source, set()))

        def is_its_own(port):
            return port["id"] in admitted or not is_filtered(port)

        def as_reply(port, direction):
            return is_its_own(port) and rules.admits(port, _BACK[direction], packet.reply(), True)

        def is_denied(port, direction):
            decision = rules.decision(port, _BACK[direction], packet.reply())
            return is_its_own(port) and decision == "deny"

        def by_itself(end):
            return rules.admits(*end, packet, False)

        if opener != source:
            for end in ends:
                if is_denied(*end):
                    return False
                if not (as_reply(*end) or by_itself(end)):
                    break
            else:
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
