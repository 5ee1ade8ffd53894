"""No frame enters or leaves a port except through its verdict.

FASTSG_SEEDS names other seeds for the generated test, like ``FASTSG_SEEDS="7 8 9"``.
"""

import contextlib
import itertools
import os

import pytest

from networking_fastsg.sandbox import wait_until
from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frame_sender import Station
from tests.system.behaviour.harness.frames import ARP, BROADCAST, ICMPV6, TCP, UDP
from tests.system.behaviour.harness.gate import hold_gate
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, rule
from tests.system.end_to_end.observing import PATIENCE, wait_shut
from tools.soak.scene import pin_neighbours

EVERYTHING = (*any_traffic(), *any_traffic(egress=True))
FOREIGN_MAC = "02:00:00:00:00:66"


def _both(stations):
    return list(itertools.permutations(stations, 2))


@pytest.mark.parametrize("seed", os.environ.get("FASTSG_SEEDS", "1").split())
def test_any_frame_from_any_place_to_a_port_in_any_state(lab, seed):
    hold_gate(lab, "vxlan", lab.home, lab.away, int(seed), count=2_000)


def test_flooded_frames_arrive_once_with_a_rule_and_never_without(lab):
    network, group, sending = lab.network(), lab.group(), lab.group(*any_traffic(egress=True))
    *receivers, near, far = lab.plug(
        *(lab.port(network, lab.home, group) for _ in range(3)),
        *(lab.port(network, host, sending) for host in lab.cloud.computes),
    )
    targets = {
        "224.0.0.251": "01:00:5e:00:00:fb",
        "10.0.0.255": BROADCAST,
        receivers[0].addresses()[0]: BROADCAST,
        "ff02::fb": "33:33:00:00:00:fb",
    }
    probes = [
        sender.to(receivers[0], UDP, 5353, destination=address, destination_mac=mac, size=size)
        for sender, (address, mac), size in itertools.product(
            (near, far), targets.items(), (0, 3000)
        )
    ]
    fences = _both([near, far])
    unknown = [it.to(receivers[0], UDP, 5353, destination_mac=FOREIGN_MAC) for it in (near, far)]
    lab.expect_copies(probes + unknown, fences, set())
    lab.add_rules(group, *(rule("udp", 5353, version=version) for version in (4, 6)))
    lab.expect_copies(probes + unknown, fences, set(itertools.product(probes, receivers)))
    lab.rank(lab.group(*EVERYTHING), "deny", 0, only=receivers[:1])
    lab.expect_copies(probes + unknown, fences, set(itertools.product(probes, receivers[1:])))


def test_no_bystander_reads_a_connection_between_neighbours(lab):
    """Not an unfiltered one either, once both ends have sent. Hardware offload needs that too."""
    network, group = lab.network(), lab.group(*EVERYTHING)
    near, far, *_ = lab.plug(
        *(lab.port(network, host, group) for host in lab.cloud.computes),
        lab.port(network, lab.home),
        *(lab.port(network, host, **UNFILTERED) for host in lab.cloud.computes),
    )
    probes = [near.to(far, TCP), far.to(near, TCP)]
    lab.expect_copies(probes, _both([near, far]), {(it, it.receiver) for it in probes})


def test_an_unfiltered_guest_takes_its_denies_to_a_new_mac(lab):
    network = lab.network()
    guest, *peers = lab.plug(
        lab.port(network, lab.home, **UNFILTERED),
        *(lab.port(network, host, **UNFILTERED) for host in lab.cloud.computes),
    )

    def to_new_mac(port):
        return [peer.to(guest, TCP, port, destination_mac=FOREIGN_MAC) for peer in peers]

    lab.expect(to_new_mac(80))
    lab.rank(lab.group(rule("tcp", 80)), "deny", 1, only=[guest])
    lab.expect(to_new_mac(81), to_new_mac(80))
    lab.expect([guest.to(peers[1], ARP, source_mac=FOREIGN_MAC, destination_mac=BROADCAST)])
    learned = {(probe, guest) for probe in to_new_mac(81)}
    lab.expect_copies(to_new_mac(80) + to_new_mac(81), _both(peers), learned)


def test_what_needs_no_rule_is_no_way_to_lie_or_to_leave_the_link(lab):
    network = lab.network()
    liar, victim, peer = lab.plug(
        lab.port(network, lab.home, lab.group(*any_traffic(egress=True))),
        lab.port(network, lab.home),
        lab.port(network, lab.away, **UNFILTERED),
    )
    stolen, [stolen_address] = victim.port["mac_address"], victim.addresses(6)
    advertise, solicit = frames.NEIGHBOUR_ADVERTISEMENT, frames.NEIGHBOUR_SOLICITATION
    to_routers = {"destination": "ff02::16", "destination_mac": "33:33:00:00:00:16"}
    lab.expect(
        [
            *(liar.to(peer, ICMPV6, kind, 6) for kind in (advertise, solicit)),
            liar.to(peer, ICMPV6, frames.MLD_REPORT, **to_routers),
            liar.to(peer, ICMPV6, frames.MLD_REPORT, source="::", **to_routers),
            liar.to(peer, UDP, 69, source_port=67, size=3000),
            peer.to(victim, ICMPV6, solicit, 6),
        ],
        [
            liar.to(peer, ICMPV6, advertise, 6, source_mac=stolen, announced_mac=liar.vm.mac),
            liar.to(peer, ICMPV6, advertise, 6, announced_address=stolen_address),
            liar.to(peer, ICMPV6, advertise, source=stolen_address, announced_address="fd00::1"),
            *(liar.to(peer, ICMPV6, it, 6, announced_mac=stolen) for it in (advertise, solicit)),
            liar.to(peer, ARP, announced_mac=stolen),
            liar.to(peer, UDP, 68, source_port=67, size=3000),
            liar.to(peer, UDP, 546, 6, source_port=547, size=3000),
            victim.to(peer, ICMPV6, solicit, destination="2001:db8::1"),
            victim.to(peer, ICMPV6, frames.MLD_QUERY, destination="2001:db8::1", hops=64),
            peer.to(victim, ICMPV6, solicit, 6, hops=254),
        ],
    )
    lab.prove_drops()


def test_a_port_that_the_agent_has_yet_to_see_is_closed(lab):
    home, network = lab.home, lab.network()
    one, other = lab.plug(*(lab.port(network, home, **UNFILTERED) for _ in range(2)))
    port = lab.api.create("port", **lab.port(network, home, **UNFILTERED))
    with home.agent.paused():
        lab.wire.add(new := Station(home, lab.attach(port)))
        flooded = one.to(new, ARP, destination_mac=BROADCAST)
        sent = new.to(one, ARP, destination_mac=BROADCAST)
        probes = [flooded, sent, sent.but(vlan=one.zone)]
        assert lab.wire.copies(probes, _both([one, other])) == {(flooded, other): 1}
    home.wait_active([new.vm])
    lab.expect([flooded, sent])


def test_a_flow_like_dvrs_reaches_no_disabled_port(lab):
    """Without an L3 agent, which the emulated kernel datapath cannot have."""
    home, network = lab.home, lab.network()
    off, near, far = lab.plug(
        *(lab.port(network, at, **UNFILTERED) for at in (home, home, lab.away))
    )
    probe, fences = far.to(off), _both([near, far])
    match = f"table=60,dl_vlan={off.zone},dl_dst={off.vm.mac}"
    lab.update(off, admin_state_up=False)
    wait_until(
        lambda: (probe, off) not in lab.wire.copies([probe], fences), "it to close", PATIENCE
    )
    try:
        # DVR's priority, and as the control one that is above the gate.
        for priority, arrives in ((20, False), (99, True)):
            flow = f"{match},priority={priority},actions=pop_vlan,output:{home.ofport(off.vm)}"
            home.switch.ofctl("add-flow", "br-int", flow)
            home.switch.appctl("revalidator/purge")
            assert ((probe, off) in lab.wire.copies([probe], fences)) is arrives
    finally:
        home.switch.ofctl("del-flows", "br-int", match)


@pytest.mark.long
def test_a_host_that_starts_afresh_is_closed_until_its_rules_are_in(lab):
    home, network, rpc = lab.home, lab.network(), lab.cloud.server.rpc
    intruder, *targets = lab.boot(
        lab.port(network, home, **UNFILTERED),
        lab.port(network, home, lab.group(*EVERYTHING)),
        lab.port(network, home, lab.group(*EVERYTHING)),
        lab.port(network, home, **UNFILTERED, device_owner="network:appliance"),
        lab.port(network, home, **UNFILTERED),
    )
    *forbidden, allowed = paths = [intruder.to(it, "udp", 7000) for it in targets]
    for target in targets:
        pin_neighbours(intruder, target)
    assert all(path.passes(PATIENCE) for path in paths)
    lab.api.set_groups(targets[0].port, [])
    lab.rank(lab.group(*EVERYTHING), "deny", 0, only=targets[1:3])
    for path in forbidden:
        wait_shut(path)

    with contextlib.ExitStack() as stack:
        attempts = [stack.enter_context(path.traffic()) for path in forbidden]
        home.agent.kill()
        home.switch.vswitchd.kill()
        home.switch.vswitchd.start()
        with rpc.paused():
            home.agent.launch()
            # The agent makes the switch forward, and then waits for the server.
            wait_until(
                lambda: "NORMAL" in str(home.switch.flows("table=60")), "its flows", 180, 0.3
            )
            assert not allowed.passes(1)
        home.agent.wait_ready()
        assert allowed.passes(120)
    assert all(traffic.probes and not traffic.passed for traffic in attempts)
