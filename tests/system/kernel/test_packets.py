"""A short pass on the kernel datapath, whatever `--datapath` says. Most of it is other suites'."""

import dataclasses

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec, Datapath, Stack
from tests.system.behaviour import (
    test_connection_table,
    test_connections,
    test_gate,
    test_members,
    test_priorities,
    test_rules,
    test_stateful,
    test_unwired_ports,
)
from tests.system.behaviour.conftest import lab  # noqa: F401
from tests.system.behaviour.harness import extensions
from tests.system.behaviour.harness.gate import hold_gate
from tests.system.behaviour.harness.lab import any_traffic, rule
from tests.system.behaviour.test_stateful import scene  # noqa: F401
from tools.soak.comparison import wait_right
from tools.soak.scene import pin_neighbours, watching

pytestmark = pytest.mark.long
# ruff: noqa: F811


@pytest.fixture(scope="module")
def cloud():
    stack = dataclasses.replace(Stack.chosen(), datapath=Datapath.KERNEL)
    # With the default options, which `wait_right` expects.
    with Cloud(CloudSpec([ComputeSpec()] * 2, stack=stack)) as running:
        yield running


@pytest.mark.parametrize(
    "test",
    [
        test_rules.test_ports_that_the_switch_cannot_match_allow_nothing_and_are_logged_once,
        test_members.test_a_remote_group_with_no_member_then_one_with_many_addresses_and_no_host,
        test_priorities.test_the_first_match_decides,
    ],
)
def test_rules_and_members(lab, test):
    test(lab)


def test_a_revocation_cuts_live_connections(lab, scene):
    test_stateful.test_revoking_a_member_cuts_its_connections_only_and_adding_it_back_resumes(
        lab, scene
    )


def test_a_cut_connection_is_opened_the_other_way_round(lab):
    test_connections.test_a_cut_connection_blocks_nothing_that_the_rules_allow(lab, False)


def test_an_agent_restart_loses_no_packet_of_the_kernels(cloud, lab, scene, record_property):
    lab.add_rules(scene.clients, *any_traffic(egress=True))
    lab.add_rules(scene.servers, rule("udp", 80, remote=scene.clients))
    allowed, forbidden = (scene.far.to(scene.server, "udp", port) for port in (80, 81))
    pin_neighbours(scene.far, scene.server)
    assert allowed.passes(60)

    with watching(allowed, forbidden, pace=4) as watch:
        with lab.home.agent.down(gracefully=True):
            lab.add_rules(scene.servers, rule("udp", 82))
        assert scene.far.to(scene.server, "udp", 82).passes(120)
        wait_right(cloud)
        for compute in cloud.computes:
            assert compute.switch.appctl("dpctl/dump-dps").split() == ["system@ovs-system"]
        # This tool asks the kernel, and knows nothing of Open vSwitch.
        tracked = lab.home.switch.machine.run("conntrack", "-L", "-p", "udp", "--dport", 80)
        assert f"zone={lab.home.vlan_tag(scene.server)} " in tracked
    record_property("packets", watch.sent)
    assert watch.lost == 0, watch.describe_loss()
    assert watch.forbidden.probes
    assert watch.leaked == 0


# These come last, since `wait_right` knows only of stateful groups and default options.
@pytest.mark.parametrize(
    "test",
    [
        test_gate.test_flooded_frames_arrive_once_with_a_rule_and_never_without,
        test_gate.test_no_bystander_reads_a_connection_between_neighbours,
        test_gate.test_an_unfiltered_guest_takes_its_denies_to_a_new_mac,
        test_gate.test_what_needs_no_rule_is_no_way_to_lie_or_to_leave_the_link,
        test_gate.test_a_port_that_the_agent_has_yet_to_see_is_closed,
        test_gate.test_a_flow_like_dvrs_reaches_no_disabled_port,
        test_gate.test_a_host_that_starts_afresh_is_closed_until_its_rules_are_in,
        test_unwired_ports.test_a_port_that_cannot_be_wired_is_closed_and_reported_until_it_can,
    ],
)
def test_the_ways_round_the_gate(lab, test):
    test(lab)


def test_no_project_fills_the_connection_table(lab):
    test_connection_table.test_one_project_can_use_most_of_the_table_and_cannot_fill_it(lab)


def test_the_gate_as_a_whole(lab):
    hold_gate(lab, "vxlan", lab.home, lab.away, seed=1, count=200)


def test_the_agents_own_services_come_after_the_verdict(lab):
    with extensions.running_both(lab.home):
        extensions.hold_dns_forwarder(lab)
        extensions.hold_metadata_path(lab)
