"""Whom a remote group or an address group admits."""

from tests.system.behaviour.harness.frames import TCP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, ids, rule

PAIR_MAC = "02:00:00:00:00:77"


class Guarded:
    """A port that talks with a remote set in both directions, and a peer that can be anyone."""

    def __init__(self, lab, remote):
        self.lab = lab
        self.network = lab.network()
        self.group = lab.group(
            *any_traffic(remote=remote), *any_traffic(remote=remote, egress=True)
        )
        self.station, self.anyone = lab.plug(
            lab.port(self.network, lab.home, self.group, fixed_ips=_fixed("10.0.0.2", "fd00::2")),
            lab.port(self.network, lab.away, fixed_ips=_fixed("10.0.0.3", "fd00::3"), **UNFILTERED),
        )

    def member(self, group, *addresses, **fields):
        """Bound to no host."""
        fields = {"fixed_ips": _fixed(*addresses)} | fields
        return self.lab.api.create_port(self.network, [group], **fields)

    def probes(self, address, mac=None):
        mac = mac or self.anyone.port["mac_address"]
        return [
            self.anyone.to(self.station, source=address, source_mac=mac),
            self.station.to(self.anyone, destination=address, destination_mac=mac),
        ]

    def expect(self, admitted=(), refused=()):
        sides = ([p for peer in side for p in self.probes(peer)] for side in (admitted, refused))
        self.lab.expect(*sides)


def _fixed(*addresses):
    return [{"ip_address": address} for address in addresses]


def test_a_remote_group_with_no_member_then_one_with_many_addresses_and_no_host(lab):
    remote = lab.group()
    guarded = Guarded(lab, remote)
    addresses = [f"{prefix}{n}" for prefix in ("10.0.0.", "fd00::") for n in range(20, 50)]
    guarded.expect(refused=addresses)

    member = guarded.member(remote, *addresses)
    guarded.expect(addresses)

    lab.api.update("port", member["id"], fixed_ips=_fixed(*addresses[::2], "10.0.0.99"))
    guarded.expect([*addresses[::2], "10.0.0.99"], addresses[1::2])

    lab.api.delete("port", member["id"])
    guarded.expect(refused=[*addresses, "10.0.0.99"])


def test_address_groups_with_nested_and_equal_cidrs(lab):
    first = lab.address_group("10.1.0.0/16", "10.1.1.0/24", "10.1.1.1/32", "fd01::/32", "fd01::/64")
    second = lab.address_group("10.1.1.0/24")
    guarded = Guarded(lab, first)
    lab.add_rules(guarded.group, rule(remote=second), rule(remote=second, egress=True))
    wide, narrow, single = ["10.1.2.1", "fd01:0:1::1"], ["10.1.1.2"], ["10.1.1.1", "fd01::1"]
    guarded.expect(wide + narrow + single)

    lab.api.change_addresses("remove", first, "10.1.0.0/16", "10.1.1.0/24", "fd01::/32")
    guarded.expect(narrow + single, wide)

    lab.api.change_addresses("remove", second, "10.1.1.0/24")
    guarded.expect(single, wide + narrow)

    lab.api.change_addresses("add", second, "0.0.0.0/0")
    guarded.expect([*single, *narrow, "10.1.2.1"], ["fd01:0:1::1"])


def test_an_address_stays_a_member_until_its_last_holder_leaves(lab):
    remote = lab.group()
    guarded = Guarded(lab, remote)
    shared = {"ip_address": "10.0.0.20"}
    owner = guarded.member(remote, "10.0.0.20")
    first = guarded.member(remote, "10.0.0.21", allowed_address_pairs=[shared])
    own_mac = [shared | {"mac_address": PAIR_MAC}, {"ip_address": "fd05::/64"}]
    second = guarded.member(remote, "10.0.0.22", allowed_address_pairs=own_mac)
    guarded.expect(["10.0.0.20", "10.0.0.21", "10.0.0.22", "fd05::1"])

    lab.api.delete("port", owner["id"])
    lab.api.set_groups(first, [])
    guarded.expect(["10.0.0.20", "10.0.0.22", "fd05::1"], ["10.0.0.21"])

    lab.api.update("port", second["id"], allowed_address_pairs=[])
    guarded.expect(["10.0.0.22"], ["10.0.0.20", "fd05::1"])


def test_a_zero_length_pair_admits_only_its_mac(lab):
    remote = lab.group()
    guarded = Guarded(lab, remote)
    pairs = [{"ip_address": "0.0.0.0/0", "mac_address": PAIR_MAC}]
    guarded.member(remote, "10.0.0.20", allowed_address_pairs=pairs)
    lab.expect(guarded.probes("10.9.9.9", PAIR_MAC), guarded.probes("10.9.9.9"))
    lab.prove_drops()


def test_equal_addresses_and_macs_on_different_networks(lab):
    """The wire also fails a test when any frame comes out on another network."""
    senders = lab.group(*any_traffic(egress=True))
    paths = {}
    for port, kind in ((80, "vxlan"), (81, "vxlan"), (82, "vlan")):
        network = lab.network(type=kind)
        groups = lab.group(rule("tcp", port, remote=senders)), senders, senders
        receiver, *sources = lab.plug(
            *(
                lab.port(network, compute, group, mac_address=f"fa:16:3e:00:00:{number}")
                | {"fixed_ips": _fixed(f"10.0.0.{number}")}
                for compute, group, number in zip(
                    (lab.home, lab.home, lab.away), groups, (10, 11, 12), strict=True
                )
            )
        )
        paths[port] = [(source, receiver) for source in sources]

    def check(ports):
        probes = {
            (own, port): [source.to(receiver, TCP, port) for source, receiver in paths[own]]
            for own in ports
            for port in paths
        }
        passing = [probe for own in ports for probe in probes[own, own]]
        lab.expect_only(passing, [probe for some in probes.values() for probe in some])

    check((80, 81, 82))
    # Its twins keep the same flows and the same member address.
    gone, _ = paths[80].pop()
    lab.unplug(gone)
    lab.api.delete("port", gone.id)
    check((80, 81, 82))
    lab.prove_drops()


def test_a_port_has_the_union_of_its_groups(lab):
    network = lab.network()
    web, also_web, ssh = (lab.group(rule("tcp", port)) for port in (80, 80, 22))
    server, client = lab.plug(
        lab.port(network, lab.home, web, also_web, ssh), lab.port(network, lab.away, **UNFILTERED)
    )
    http, login = client.to(server, TCP, 80), client.to(server, TCP, 22)
    lab.expect([http, login])
    lab.update(server, security_groups=ids(also_web))
    lab.expect([http], [login])
    lab.update(server, security_groups=[])
    lab.expect([], [http, login])
