"""Ports that are plugged without a tag, as os-vif does, and that are odd or cannot be wired."""

import json
import random

from networking_fastsg.agent.compat.hooks import failed_ports
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures import spellings
from tests.system.behaviour.harness.frame_sender import Station
from tests.system.behaviour.harness.frames import ARP, BROADCAST
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule


def test_a_pair_works_in_any_spelling(lab):
    rng, network = random.Random(1), lab.network()
    meant, pairs = [], [{"ip_address": "10.0.0.9", "mac_address": "fa:16:3e:1:2:3"}]
    for number in range(8):
        mac, cidr = f"0a:00:00:0b:00:0{number}", f"fd05:{number}::/64"
        written = spellings.macs(rng, mac)
        pairs.append(
            {
                "mac_address": written[number % len(written)],
                "ip_address": rng.choice(spellings.prefixes(rng, cidr)),
            }
        )
        meant.append((mac, f"fd05:{number}::9"))
    meant.append(("fa:16:3e:01:02:03", "10.0.0.9"))
    senders = lab.group(*any_traffic(egress=True))
    admitting = lab.group(*(rule("tcp", 80, version=it, remote=senders) for it in (4, 6)))
    odd, peer = lab.plug(
        lab.port(network, lab.home, senders, allowed_address_pairs=pairs),
        lab.port(network, lab.away, admitting),
    )
    lab.expect(
        [odd.to(peer, source=address, source_mac=mac) for mac, address in meant],
        [odd.to(peer, source="10.0.0.9"), odd.to(peer, source="fd05:1::9")],
    )


def test_a_port_that_cannot_be_wired_is_closed_and_reported_until_it_can(lab):
    home, network = lab.home, lab.network()
    lab.failing_logger = failed_ports.__name__
    one, other = lab.plug(*(lab.port(network, home, **UNFILTERED) for _ in range(2)))
    port = lab.api.create("port", **lab.port(network, home, **UNFILTERED))
    with home.agent.paused():
        vm = lab.attach(port)
        home.switch.vsctl("set", "Interface", vm.interface, "external_ids:attached-mac=none")

    def problems():
        return [
            it
            for it in json.loads(fastsg_ctl(home, "status", "--json").stdout)["problems"]
            if vm.id in it
        ]

    assert "is closed" in wait_until(problems, "the port to be reported", 60, 0.5)[0]
    assert lab.api.show("port", vm.id)["status"] == "DOWN"
    broken = Station(home, vm)
    lab.wire.add(broken)
    probes = [
        one.to(broken, ARP, destination_mac=BROADCAST),
        broken.to(one, ARP, destination_mac=BROADCAST),
        broken.to(one, ARP, destination_mac=BROADCAST, vlan=one.zone),
    ]
    assert lab.wire.copies(probes, fences=[(one, other), (other, one)]) == {(probes[0], other): 1}

    home.switch.vsctl("set", "Interface", vm.interface, f'external_ids:attached-mac="{vm.mac}"')
    lab.update(broken, name="mended")
    home.wait_active([vm])
    lab.expect(probes[:2], probes[2:])
    assert not problems()
