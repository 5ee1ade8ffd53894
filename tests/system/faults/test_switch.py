"""The switch restarts, is tampered with, or does not take a bundle."""

import contextlib
import time

import pytest

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.sandbox import wait_until
from tests.system.faults.checks import (
    Door,
    guarded,
    has_only_whole_slices,
    hitless,
    in_mid_bundle,
    udp_ports,
)
from tools.soak.comparison import differences, wait_right

INGRESS = TABLES[Direction.INGRESS]
OURS = f"cookie={group_lookup.COOKIE:#x}"
WRITE_FAILED = "Cannot write to the switch"


@pytest.mark.parametrize("broker", ["present", "away"])
@pytest.mark.parametrize("flows", ["lost", "saved"])
def test_a_restarted_switch_gets_all_back_and_is_never_open(cloud, scene, recovers, flows, broker):
    vswitchd, neighbour = scene.home.switch.vswitchd, scene.idle[0]
    # A tunnel also needs l2population's flows, which only the server has.
    local = neighbour.to(scene.server, "udp", scene.allowed.port)
    forbidden = neighbour.to(scene.server, "udp", scene.forbidden.port)
    assert local.passes(timeout=60)

    with guarded(scene), forbidden.traffic() as intruder:
        with cloud.broker.down() if broker == "away" else contextlib.nullcontext():
            if flows == "saved":
                vswitchd.restart_keeping_flows()
            else:
                vswitchd.kill()
                vswitchd.start()
            recovers(local)
        recovers(scene.allowed, scene.tunnelled)
        Door(scene).open()
    assert not intruder.passed


@pytest.mark.parametrize(
    ("command", "flow"),
    [
        pytest.param("del-flows", "table={rule},udp,tp_dst={port}", id="rule deleted"),
        pytest.param("mod-flows", "table={rule},udp,tp_dst={port},actions=drop", id="rule altered"),
        pytest.param("del-flows", "table=60,in_port={ofport}", id="base flow deleted"),
        pytest.param("add-flow", "table={rule},udp,tp_dst={port},actions=drop", id="stray"),
        pytest.param(
            "add-flow", OURS + ",table={rule},udp,tp_dst={port},actions=drop", id="stray as ours"
        ),
    ],
)
def test_a_flow_that_was_tampered_with_is_repaired_and_counted(scene, recovers, command, flow):
    home, door = scene.home, Door(scene).open()
    flow = flow.format(
        rule=INGRESS.by_headers.rule, port=door.port, ofport=home.ofport(scene.idle[1])
    )
    before, mark = home.switch.flows(), home.agent.log_mark()

    with guarded(scene) as watch:
        with home.agent.paused():
            home.switch.ofctl(command, "br-int", flow)
            assert differences(scene.cloud).total() == 1
        recovers(door.path)

    assert watch.lost == 0, watch.describe_loss()
    assert home.switch.flows() == before
    assert home.agent.log(mark).count("Repairing 1 flows") == 1


@contextlib.contextmanager
def room_for(switch, table, flows):
    limit = len(switch.flows(f"table={table}")) + flows
    switch.vsctl(
        *("--", "--id=@table", "create", "Flow_Table", f"flow_limit={limit}"),
        *("overflow_policy=refuse", "--", "set", "Bridge", "br-int", f"flow_tables:{table}=@table"),
    )
    try:
        yield
    finally:
        switch.vsctl("clear", "Bridge", "br-int", "flow_tables")


def test_refused_flows_cost_no_others_and_are_retried_with_back_off(cloud, scene, recovers):
    home, revoked = scene.home, Door(scene).open()
    ports = [next(udp_ports) for _ in range(15)]
    rules, mark = f"table={INGRESS.by_headers.rule}", home.agent.log_mark()
    before = home.switch.flows(rules)

    with hitless(scene):
        with room_for(home.switch, INGRESS.by_headers.rule, flows=1):
            start = time.monotonic()
            # Fifteen ports in a row take at least four flows.
            cloud.api.create_rule(scene.group, "udp", ports[0], port_range_max=ports[-1])
            home.agent.wait_logged(WRITE_FAILED, mark, times=7)
            # A lower bound, which load cannot break: the pauses double from 1/8 s at the least.
            assert time.monotonic() - start > 5
            # The one allow for which there is room goes in.
            assert len(set(home.switch.flows(rules)) - set(before)) == 1
            assert set(before) <= set(home.switch.flows(rules))

            revoked.revoke()
            revoked_flow = f"{rules},udp,tp_dst={revoked.port}"
            wait_until(lambda: not home.switch.flows(revoked_flow), "a revocation to go in")
            assert revoked.is_shut()
        recovers(*(scene.client.to(scene.server, "udp", port) for port in ports))
    assert "OFPFMFC_TABLE_FULL" in home.agent.log(mark)


def test_a_bundle_that_is_cut_off_is_sent_again_whole(cloud, scene, recovers):
    home = scene.home
    members, mark = f"table={INGRESS.member}", home.agent.log_mark()
    before = home.switch.flows(members)
    with hitless(scene):
        with contextlib.ExitStack() as held:
            with in_mid_bundle(scene) as door:
                held.enter_context(home.agent.paused())
                home.switch.appctl("bridge/reconnect", "br-int")
            assert has_only_whole_slices(scene, door, before)
        recovers()
        door.revoke()
        wait_right(cloud)
    assert WRITE_FAILED in home.agent.log(mark)
