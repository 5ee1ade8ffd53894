"""The agent is restarted, also while the server cannot help it."""

import contextlib
import time
from pathlib import Path

import pytest

from networking_fastsg.pipeline.flows import group_lookup, tables
from networking_fastsg.pipeline.flows.tables import OWNER_TABLE
from tests.system.faults import checks
from tests.system.faults.checks import LONG, grants, hitless, leave_stale_flow, plug, remove, sweep
from tools.soak.comparison import differences

_LONG_OUTAGE = 240
# The server needs these to answer calls for ports and for sets.
_NEEDED_TABLES = ("ml2_port_binding_levels", "fastsg_followers")


def test_a_restart_writes_only_what_changed_meanwhile(scene, change, recovers):
    home = scene.home
    leaver = plug(scene)
    home.wait_quiet()
    with hitless(scene):
        with home.switch.flow_mods() as mods:
            assert home.agent.stop() == 0
            with home.agent.down():
                change.make()
                remove(scene, leaver)
                leave_stale_flow(scene)
                assert differences(scene.cloud)
            recovers()
        sweep(scene)

    assert change.is_in_force()
    # Two flows each for the new rule and the revoked one, and one for the member that left.
    assert sorted(mod.command for mod in grants(mods)) == 2 * ["ADD"] + 3 * ["DEL_STRICT"]
    added = [mod for mod in mods if mod.cookie == group_lookup.COOKIE and mod.command == "ADD"]
    # Those of the new rule, and the list of ports that the leaver was on.
    assert len(added) == 3
    assert [mod.table for mod in added].count(tables.BUCKET) == 1
    assert not [flow for flow in home.switch.flows() if leaver.mac in flow]


@pytest.mark.parametrize("is_on", [False, True])
def test_the_switch_looks_for_the_agent_every_second_unless_the_operator_says_otherwise(
    scene, is_on
):
    agent, switch = scene.home.agent, scene.home.switch
    usual = agent.settings
    with hitless(scene):
        try:
            with agent.down(gracefully=True):
                agent.settings = {
                    "fastsg": {**usual.get("fastsg", {}), "shortcut_reconnects": is_on}
                }
                switch.vsctl("clear", "Controller", "br-int", "max_backoff")
                switch.vsctl("clear", "Controller", "br-tun", "max_backoff")
                switch.vsctl("set", "Controller", "br-physnet", "max_backoff=2000")
        finally:
            agent.settings = usual

    def longest_wait(bridge):
        return switch.vsctl("get", "Controller", bridge, "max_backoff").strip()

    assert longest_wait("br-int") == longest_wait("br-tun") == ("1000" if is_on else "[]")
    assert longest_wait("br-physnet") == "2000"


def test_an_agent_killed_in_mid_change_leaves_no_half_bundle_and_then_completes_it(scene, recovers):
    home, members = scene.home, f"table={checks.MEMBER_TABLE}"
    before = home.switch.flows(members)
    with hitless(scene):
        with checks.in_mid_bundle(scene) as door:
            home.agent.kill()
        try:
            assert checks.has_only_whole_slices(scene, door, before)
            leave_stale_flow(scene)
        finally:
            home.agent.start()
        recovers()
        door.revoke()
        sweep(scene)


@contextlib.contextmanager
def failing_rpc(cloud):
    cloud.database.sql("RENAME TABLE " + ", ".join(f"{t} TO away_{t}" for t in _NEEDED_TABLES))
    try:
        yield
    finally:
        cloud.database.sql("RENAME TABLE " + ", ".join(f"away_{t} TO {t}" for t in _NEEDED_TABLES))


@contextlib.contextmanager
def hanging_rpc(cloud):
    with cloud.database.transaction() as holder:
        holder.execute("LOCK TABLES " + ", ".join(f"{t} WRITE" for t in _NEEDED_TABLES))
        yield


@contextlib.contextmanager
def impatient(agent):
    """A silent call costs a minute for each port and each retry, unless it is told otherwise."""
    usual = agent.settings
    timeouts = {"rpc_response_timeout": 2, "rpc_response_max_timeout": 2}
    agent.settings = {**usual, "DEFAULT": timeouts}
    try:
        yield
    finally:
        agent.settings = usual
        agent.kill()
        agent.start()


def outlast_retries_and_sweep(agent):
    end = time.monotonic() + (_LONG_OUTAGE if LONG else 0)
    agent.wait_logged("be retried anymore")
    agent.wait_logged("cleanup stale flows")
    time.sleep(max(0, end - time.monotonic()))


def test_a_restart_while_rpc_fails_keeps_the_last_rules(cloud, scene, change, recovers):
    home = scene.home
    port = home.bind(cloud.api.create_port(scene.network, [scene.group]))
    with hitless(scene):
        home.agent.kill()
        change.make()
        leave_stale_flow(scene)
        newcomer = home.plug(port, wait=False)
        to_newcomer = scene.client.to(newcomer, "udp", scene.allowed.port)
        with checks.tunnels_kept(scene):
            with failing_rpc(cloud):
                home.agent.start()
                outlast_retries_and_sweep(home.agent)
                assert "A sync failed and will be retried" in home.agent.log()
                assert change.revoked.path.passes(timeout=30)
                assert not to_newcomer.passes()
            recovers(to_newcomer)
            home.wait_active([newcomer])
            checks.wait_swept(scene)
        remove(scene, newcomer)
    assert change.is_in_force()


def test_a_restart_while_rpc_is_silent_keeps_the_last_rules(cloud, scene, change, recovers):
    """Both agents restart, and find no server at first. Then it takes calls but answers few.

    The agent with few ports gets through its retries.
    """
    agents = [scene.home.agent, scene.away.agent]
    with impatient(scene.away.agent), hitless(scene):
        for agent in agents:
            agent.kill()
        change.make()
        leave_stale_flow(scene)
        with checks.tunnels_kept(scene), hanging_rpc(cloud):
            with cloud.server.rpc.paused():
                for agent in agents:
                    agent.launch()
                scene.away.agent.wait_logged("cannot contact neutron server")
            outlast_retries_and_sweep(scene.away.agent)
            assert change.revoked.path.passes(timeout=30)
        recovers()
        sweep(scene)
    assert change.is_in_force()


@pytest.fixture
def with_neighbour(scene, tmp_path):
    """The agent's next start also loads another extension."""
    agent = scene.home.agent
    metadata = tmp_path / "neighbour-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: neighbour\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[neutron.agent.l2.extensions]\nneighbour = neighbour_extension:Neighbour\n"
    )
    (tmp_path / "neighbour_extension.py").symlink_to(
        Path(__file__).with_name("neighbour_extension.py")
    )
    settings, env = agent.settings, agent.env
    agent.settings = {**settings, "agent": {"extensions": "fastsg,neighbour"}}
    agent.env = env | {"PYTHONPATH": f"{tmp_path}:{env.get('PYTHONPATH', '')}"}
    yield
    agent.settings, agent.env = settings, env


def test_another_extensions_flows_and_ours_leave_each_other_alone(scene, with_neighbour, recovers):
    switch = scene.home.switch
    ours = switch.flows(f"cookie={group_lookup.COOKIE:#x}/-1")
    with hitless(scene), scene.home.agent.down():
        leave_stale_flow(scene)
    theirs = switch.flows("dl_src=02:00:00:00:00:07")
    assert len(theirs) == 6

    with hitless(scene):
        sweep(scene)
    assert switch.flows(f"cookie={group_lookup.COOKIE:#x}/-1") == ours
    # A repair compares the whole switch, and so meets their flows.
    switch.ofctl("add-flow", "br-int", f"table={OWNER_TABLE},priority=7,actions=drop")
    recovers()
    assert switch.flows("dl_src=02:00:00:00:00:07") == theirs
