"""A network with a port in every state, and random frames of every kind between them."""

import random

import netaddr

from networking_fastsg.sandbox import wait_until
from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frame_sender import Station
from tests.system.behaviour.harness.frames import (
    ARP,
    BROADCAST,
    ICMPV6,
    IGMP,
    NOT_IP,
    OTHER_ETHERTYPE,
    TCP,
    UDP,
)
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.behaviour.harness.reference import is_filtered
from tests.system.behaviour.harness.reference_gate import Gate

_FORGED_MAC, _NOBODYS_MAC = "02:00:00:00:00:66", "02:00:00:00:00:99"
_GROUPS = {
    4: {"224.0.0.18": "01:00:5e:00:00:12", "239.1.1.1": "01:00:5e:01:01:01"},
    6: {"ff02::fb": "33:33:00:00:00:fb", "ff05::1:3": "33:33:00:01:00:03"},
}
_EVERYTHING = (*any_traffic(), *any_traffic(egress=True))
_MDNS = 5353


class GateScene:
    """The ports in every state are on `home`. `away` has one filtered and one unfiltered."""

    def __init__(self, lab, network, home, away):
        self._lab, self._hosts = lab, (home, away)
        everything, stateless = lab.group(*_EVERYTHING), lab.group(*_EVERYTHING)
        lab.api.update("security_group", stateless["id"], stateful=False)
        some = lab.group(*any_traffic(egress=True))
        lab.add_rules(
            some,
            *(rule("udp", _MDNS, version=version) for version in (4, 6)),
            *(rule("112", version=version, remote=everything) for version in (4, 6)),
        )
        pairs = [{"ip_address": "10.5.0.0/24", "mac_address": "02:00:00:00:00:77"}]
        other, down = lab.network(), {"admin_state_up": False}
        wired = {
            "unfiltered": lab.port(network, home, **UNFILTERED),
            "far unfiltered": lab.port(network, away, **UNFILTERED),
            "far": lab.port(network, away, everything),
            "no group": lab.port(network, home),
            "some rules": lab.port(network, home, some),
            "paired": lab.port(network, home, everything, allowed_address_pairs=pairs),
            "stateless": lab.port(network, home, stateless),
            "denied": lab.port(network, home, everything),
            "denied unfiltered": lab.port(network, home, **UNFILTERED),
            "all denied": lab.port(network, home, everything),
            "all denied router": lab.port(network, home, **UNFILTERED, device_owner="network:x"),
            "turned off": lab.port(network, home, **UNFILTERED),
            "deleted": lab.port(network, home, everything),
            "other network": lab.port(other, home, **UNFILTERED),
        }
        self.stations = named = dict(zip(wired, lab.plug(*wired.values()), strict=True))
        vm = lab.attach(lab.api.create("port", **lab.port(network, home, **UNFILTERED, **down)))
        lab.update(named["turned off"], **down)
        lab.api.delete("port", named["deleted"].id)
        denying = lab.group(
            *(rule("udp", _MDNS, version=v) for v in (4, 6)), rule("tcp", egress=True)
        )
        ranked = [
            lab.rank(denying, "deny", 5, only=self._named("denied")),
            lab.rank(lab.group(*_EVERYTHING), "deny", 0, only=self._named("all denied")),
        ]
        lab.wait_applied(*ranked)
        wait_until(lambda: home.vlan_tag(vm), "the agent to see the disabled port", 60)
        named["never on"] = Station(home, vm)
        lab.wire.add(named["never on"])

    def _named(self, start):
        return [station for name, station in self.stations.items() if name.startswith(start)]

    def check(self, seed, count):
        """Every station is watched for every frame."""
        rng, lab = random.Random(seed), self._lab
        settings = {it.host: it.agent.settings for it in self._hosts}
        direct = [
            host
            for host, it in settings.items()
            if it.get("agent", {}).get("explicitly_egress_direct")
        ]
        gate = Gate(lab.api, "securitygroup" in settings[self._hosts[0].host], direct)
        by_id = {station.id: station for station in self.stations.values()}
        probes, wanted, optional = {self._probe(rng) for _ in range(count)}, set(), set()
        for probe in probes:
            must, may = gate.receivers(probe.sender.id, probe.packet)
            wanted |= {(probe, by_id[it]) for it in must}
            optional |= {(probe, by_id[it]) for it in may}
        near, far = self.stations["unfiltered"], self.stations["far unfiltered"]
        lab.expect_copies(probes, [(near, far), (far, near)], wanted, optional)
        arriving = {probe for probe, _ in wanted}
        print(f"{len(arriving)} of {len(probes)} frames arrived, in {len(wanted)} copies")
        assert 0.15 < len(arriving) / len(probes) < 0.85, "these frames test only one verdict"

    def _probe(self, rng):
        stations = list(self.stations.values())
        likely = [self.stations[it] for it in ("unfiltered", "far unfiltered", "far", "paired")]
        sender = rng.choice(stations + likely * 2)
        addressee = rng.choice([it for it in stations if it is not sender])
        version = rng.choice((4, 6))
        protocol, port, fields = self._kind(rng, version)
        if protocol in (ARP, NOT_IP, OTHER_ETHERTYPE):
            version = 4
        fields |= self._destination(rng, addressee, version)
        if protocol == ARP:
            # Neutron's ARP responder would answer for an address that it knows.
            fields["destination"] = "10.7.0.1"
        fields |= self._source(rng, sender, version, protocol, port)
        if rng.random() < 0.04:
            fields["vlan"] = self.stations[rng.choice(("unfiltered", "other network"))].zone
        return sender.to(addressee, protocol, port, version, **fields)

    def _kind(self, rng, version):
        request, reply = {4: (68, 67), 6: (546, 547)}[version]
        kinds = [
            *((it, 0, {}) for it in (ARP, NOT_IP, OTHER_ETHERTYPE, frames.VRRP)),
            *((UDP, port, {"size": size}) for port in (_MDNS, 9) for size in (0, 0, 3000)),
            (TCP, 80, {}),
            (*frames.ECHO[version], {}),
            (UDP, reply, {"source_port": request}),
            (UDP, request, {"source_port": reply}),
        ]
        if version == 4:
            kinds += [(IGMP, it, {}) for it in (frames.IGMP_QUERY, frames.IGMP_REPORT)]
        else:
            types = (*range(frames.ROUTER_SOLICITATION, 137), frames.MLD_QUERY, frames.MLD_REPORT)
            kinds += [(ICMPV6, it, {"hops": rng.choice((0, 0, 0, 64))}) for it in types]
        return rng.choice(kinds)

    def _destination(self, rng, addressee, version):
        address, mac = rng.choice(sorted(_GROUPS[version].items()))
        to_all = "255.255.255.255" if version == 4 else "ff02::1"
        pairs = addressee.port["allowed_address_pairs"]
        choices = [
            {"destination": address, "destination_mac": mac},
            {"destination": address, "destination_mac": mac},
            {"destination": to_all, "destination_mac": BROADCAST},
            *({"destination_mac": it} for it in (BROADCAST, mac, _NOBODYS_MAC)),
            {"destination_mac": pairs[0]["mac_address"]} if pairs else {},
            {},
            {},
        ]
        return rng.choice(choices)

    def _source(self, rng, sender, version, protocol, port):
        """An unfiltered port takes no neighbour's MAC, which would rightly draw its traffic."""
        victim = self.stations["some rules" if sender is self.stations["far"] else "far"]
        stolen_mac = victim.port["mac_address"] if is_filtered(sender.port) else _FORGED_MAC
        stolen_address = victim.addresses(version)[0]
        choices = [{"source_mac": stolen_mac}, {"source": stolen_address}, *[{}] * 8]
        if version == 6:
            choices.append(
                {"source": str(netaddr.EUI(sender.port["mac_address"]).ipv6_link_local())}
            )
        elif pairs := sender.port["allowed_address_pairs"]:
            choices.append({"source": "10.5.0.9", "source_mac": pairs[0]["mac_address"]})
        if (protocol, port) in ((UDP, 67), (ICMPV6, frames.MLD_REPORT)):
            choices += [{"source": "0.0.0.0" if version == 4 else "::"}] * 3
        is_advertisement = (protocol, port) == (ICMPV6, frames.NEIGHBOUR_ADVERTISEMENT)
        if protocol == ARP or is_advertisement:
            choices += [{"announced_mac": stolen_mac}] * 2
        if is_advertisement:
            choices += [{"announced_address": stolen_address}] * 2
        return rng.choice(choices)


def hold_gate(lab, network_type, home, away, seed, count):
    """With the switch's IGMP snooping on, as ``igmp_snooping_enable`` sets it, and then off."""
    network = lab.network(type=network_type)
    scene = GateScene(lab, network, home, away)
    for number, snoops in enumerate(("true", "false")):
        for compute in (home, away):
            compute.switch.vsctl("set", "Bridge", "br-int", f"mcast_snooping_enable={snoops}")
        scene.check(2 * seed + number, count // 2)
    lab.remove_network(network)
