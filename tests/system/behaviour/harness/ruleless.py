"""Random probes of the IP traffic that needs no rule, and of what only looks like it."""

import netaddr

from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frames import BROADCAST, ICMPV6, IGMP, UDP

# IP version, protocol, destination port or type, source port, and the group that it is sent to.
KINDS = (
    (4, UDP, 67, 68, "255.255.255.255"),
    (4, UDP, 68, 67, "255.255.255.255"),
    (4, UDP, 68, 1067, "255.255.255.255"),
    (6, UDP, 547, 546, "ff02::1:2"),
    (6, UDP, 546, 547, "ff02::1"),
    (4, IGMP, frames.IGMP_QUERY, 0, "224.0.0.1"),
    (6, ICMPV6, frames.MLD_QUERY, 0, "ff02::1"),
    (6, ICMPV6, frames.MLD_REPORT, 0, "ff02::16"),
    (6, ICMPV6, frames.ROUTER_SOLICITATION, 0, "ff02::2"),
    (6, ICMPV6, frames.ROUTER_ADVERTISEMENT, 0, "ff02::1"),
    (6, ICMPV6, frames.NEIGHBOUR_SOLICITATION, 0, "ff02::1:ff00:1"),
    (6, ICMPV6, frames.NEIGHBOUR_ADVERTISEMENT, 0, "ff02::1"),
)
_STRANGERS = {4: "10.5.1.1", 6: "fd05::1:1"}


def probe(kind, stations, rng):
    version, protocol, port, source_port, group = kind
    sender, receiver = rng.sample(stations, 2)
    # Only a port without port security may act as a server or a router.
    unfiltered = [it for it in stations if not it.port["port_security_enabled"]]
    if unfiltered and receiver not in unfiltered and rng.random() < 0.5:
        sender = unfiltered[0]
    sources = [*sender.addresses(version)[:1] * 4, _STRANGERS[version]]
    if version == 6:
        sources.append(str(netaddr.EUI(sender.port["mac_address"]).ipv6_link_local()))
    if port in (67, frames.MLD_REPORT):
        sources += ["0.0.0.0" if version == 4 else "::"] * 2
    to_all = {"destination": group, "destination_mac": _mac_of(group)}
    fields = rng.choice([to_all, to_all, {}]) | {"source": rng.choice(sources)}
    return sender.to(receiver, protocol, port, version, source_port=source_port, **fields)


def _mac_of(group):
    address = netaddr.IPAddress(group)
    if not address.is_multicast():
        return BROADCAST
    start, kept = (b"\x01\x00\x5e", 3) if address.version == 4 else (b"\x33\x33", 4)
    return (start + address.packed[-kept:]).hex(":")
