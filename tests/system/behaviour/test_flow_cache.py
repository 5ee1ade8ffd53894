"""The datapath's cached flows must follow a revocation, even where they overlap.

Each test caches narrow flows, then a wide one over them, and revokes all. A flow of the wide one's
shape comes first, so that the switch finds the wide one before the narrow ones.
"""

from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.lab import any_traffic, ids, rule

_PORTS = range(1000, 1080, 2)


def test_a_revocation_reaches_cached_flows_that_a_wider_one_hides(lab):
    network, outgoing = lab.network(), lab.group(*any_traffic(egress=True))
    any_udp, odd_ports, any_tcp = lab.group(rule("udp")), lab.group(), lab.group()
    lab.cloud.bulk.rules(odd_ports, [rule("tcp", port + 1) for port in _PORTS])
    [revoked] = lab.add_rules(any_tcp, rule("tcp"))
    sender, receiver = lab.plug(
        lab.port(network, lab.home, outgoing), lab.port(network, lab.away, any_udp, odd_ports)
    )
    narrow = [sender.to(receiver, port=port) for port in _PORTS]
    wide, udp = sender.to(receiver, port=50_000), sender.to(receiver, frames.UDP)

    lab.expect([udp])
    lab.expect([udp], narrow)
    lab.update(receiver, security_groups=ids(any_udp, any_tcp))
    lab.expect([udp, *narrow])
    lab.expect([udp, *narrow, wide])

    lab.api.delete("security_group_rule", revoked["id"])
    lab.expect([udp], [*narrow, wide])


def test_a_removed_address_pair_reaches_them_too(lab):
    network, group = lab.network(), lab.group(*any_traffic(), *any_traffic(egress=True))
    # Pairs between the probes' addresses keep the cached flows narrow.
    between = [{"ip_address": f"10.5.0.{4 * n + 1}"} for n in range(9)]
    kept, revoked = {"ip_address": "10.64.0.0/14"}, {"ip_address": "10.4.0.0/14"}
    sender, receiver = lab.plug(
        lab.port(network, lab.home, group, allowed_address_pairs=[kept, *between]),
        lab.port(network, lab.away, group),
    )
    narrow = [sender.to(receiver, source=f"10.5.0.{n}") for n in range(36) if n % 4 != 1]
    first, wide = (sender.to(receiver, source=source) for source in ("10.64.0.1", "10.6.0.1"))

    lab.expect([first])
    lab.expect([first], narrow)
    lab.update(sender, allowed_address_pairs=[kept, revoked])
    lab.expect([first, *narrow])
    lab.expect([first, *narrow, wide])

    # With a pair inside it, the wide flow is deleted and no longer hides the others.
    lab.update(sender, allowed_address_pairs=[kept, {"ip_address": "10.6.0.2"}])
    lab.expect([first], [*narrow, wide])
