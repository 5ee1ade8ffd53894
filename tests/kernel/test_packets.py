"""A short pass on the kernel datapath, whatever `--datapath` says. Most of it is other suites'."""

import dataclasses

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec, Datapath, Stack
from networking_fastsg.sandbox.soak.comparison import wait_right
from networking_fastsg.sandbox.soak.scene import pin_neighbours, watching
from tests.behaviour import (
    test_connections,
    test_members,
    test_priorities,
    test_rules,
    test_stateful,
)
from tests.behaviour.conftest import lab  # noqa: F401
from tests.behaviour.lab import any_traffic, rule
from tests.behaviour.test_stateful import scene  # noqa: F401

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
