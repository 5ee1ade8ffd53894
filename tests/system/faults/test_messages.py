"""Messages are lost, repeated, reordered or malformed, and the broker goes away."""

import contextlib
import time

import pytest

from networking_fastsg.ctl.client import ask
from networking_fastsg.model import messages
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.ports.registry import HANDOVER
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import socket_of
from tests.system.faults.checks import LONG, Door, grants, hitless, plug, remove, waiting
from tools.bench.neutron import insert_markers
from tools.soak.comparison import wait_right
from tools.soak.interception import Updates, deliver, port_updates_lost
from tools.soak.scene import pin_neighbours

_PARTITION_SECONDS = 120 if LONG else 3


@pytest.fixture
def updates(cloud, scene):
    return Updates(cloud.broker, scene.home.host)


def catch(updates, *steps):
    """The update of each step, none of which reaches the host."""
    with updates.diverted():
        for count, step in enumerate(steps, start=1):
            step()
            wait_until(lambda count=count: len(updates.caught()) == count, "an update")
        return updates.caught()


def test_a_lost_update_is_noticed_at_the_next(scene, change, updates, recovers):
    with hitless(scene):
        catch(updates, change.revoked.revoke)
        change.granted.grant()
        recovers()
    assert change.is_in_force()


def test_a_lost_last_update_is_noticed_too(scene, change, updates, recovers):
    with hitless(scene):
        catch(updates, change.granted.grant, change.revoked.revoke)
        recovers()
    assert change.is_in_force()


def test_a_lost_port_update_is_noticed(cloud, scene, recovers):
    old, new = cloud.api.create_group(), cloud.api.create_group()
    vm = plug(scene, [old])
    revoked, granted = Door(scene, vm, old).open(), Door(scene, vm, new).grant()
    scene.home.wait_quiet()
    with hitless(scene), port_updates_lost(cloud.broker):
        cloud.api.set_groups(vm.port, [new])
        recovers(granted.path)
    assert revoked.is_shut()
    remove(scene, vm)


@pytest.mark.parametrize("lost", [False, True], ids=["update arrives", "update lost"])
def test_a_port_changes_groups_while_the_agents_loop_is_stuck(cloud, scene, recovers, lost):
    """As it is for a minute when the broker dies during one of the loop's own calls."""
    home, old, new = scene.home, cloud.api.create_group(), cloud.api.create_group()
    vm = plug(scene, [old])
    revoked, granted = Door(scene, vm, old).open(), Door(scene, vm, new).grant()
    port = home.bind(cloud.api.create_port(scene.network, [scene.group]))
    home.wait_quiet()
    with hitless(scene):
        with cloud.database.transaction() as holder:
            holder.execute("SELECT id FROM ports WHERE id = %s FOR UPDATE", [port["id"]])
            blocker = home.plug(port, wait=False)
            wait_until(lambda: waiting(cloud, "UPDATE ports"), "the loop's call to be held up")
            mark = home.agent.log_mark()
            with port_updates_lost(cloud.broker) if lost else contextlib.nullcontext():
                cloud.api.set_groups(vm.port, [new])
                assert granted.path.passes(timeout=40)
            assert revoked.is_shut()
            assert "rpc_loop - iteration" not in home.agent.log(mark)
        recovers()
    remove(scene, vm, blocker)


def test_a_port_that_swaps_groups_keeps_what_it_had_while_the_old_one_grows(
    cloud, scene, updates, recovers
):
    api, home, from_client = cloud.api, scene.home, {"remote_group_id": scene.group["id"]}
    old, new, friends = (api.create_group() for _ in range(3))
    leaver, stayer = plug(scene, [old]), plug(scene, [old])
    pin_neighbours(scene.client, leaver)
    kept, by_rule, by_member = (Door(scene, leaver, old) for _ in range(3))
    assert kept.grant(**from_client).path.passes(timeout=60)
    api.create_rule(new, "udp", kept.port)
    by_member.grant(remote_group_id=friends["id"])
    wait_right(cloud)
    home.wait_quiet()

    def join():
        api.set_groups(scene.client.port, [scene.group, friends])

    def awaits_the_new_group():
        return new["id"] in ask(str(socket_of(home)), {"command": "status"}, 60)["pending_groups"]

    with (
        kept.path.traffic(established=True, patience=10) as going_on,
        by_rule.path.traffic() as through_rule,
        by_member.path.traffic() as through_member,
    ):
        going_on.first_passed()
        # The host can then neither fetch the new group nor repair the old.
        with cloud.server.rpc.paused():
            growth = catch(updates, lambda: by_rule.grant(**from_client), join)
            time_is_up = time.monotonic() + HANDOVER
            api.set_groups(leaver.port, [new])
            wait_until(awaits_the_new_group, "the swap")
            updates.deliver(*growth)
            for door in (by_rule, by_member):
                assert scene.client.to(stayer, "udp", door.port).passes(timeout=30)
            assert ask(str(socket_of(home)), {"command": "verify"}, 60)["differences"] == 0
        recovers(kept.path)
    assert not [probe for probe in going_on.lost if probe.sent < time_is_up]
    assert not through_rule.passed + through_member.passed
    api.set_groups(scene.client.port, [scene.group])
    remove(scene, leaver, stayer)


def test_reordered_updates_are_applied_in_order(scene, updates, recovers):
    door, last = Door(scene), Door(scene)
    with hitless(scene):
        # Paused, so that no sync of its own gets ahead of the updates.
        with scene.home.agent.paused():
            updates.deliver(*reversed(catch(updates, door.grant, door.revoke, last.grant)))
        recovers(last.path)
    assert door.is_shut()


def test_a_repeated_grant_does_not_undo_its_revocation(cloud, scene, updates):
    door, last = Door(scene), Door(scene)
    [grant] = catch(updates, door.grant)
    updates.deliver(grant)
    assert door.path.passes(timeout=60)
    door.revoke()
    wait_right(cloud)

    with hitless(scene), scene.home.switch.flow_mods() as mods, door.path.traffic() as traffic:
        updates.deliver(grant, grant)
        last.open()
    assert not traffic.passed
    assert len(grants(mods)) == 2  # Those of the last rule.


def test_a_change_made_during_a_partition_arrives_after_it(cloud, scene, change, recovers):
    with hitless(scene):
        with scene.home.partitioned():
            change.make()
            time.sleep(_PARTITION_SECONDS)
            assert change.revoked.path.passes(timeout=30)
        recovers()
    assert change.is_in_force()


def test_updates_that_die_with_the_broker_are_made_up_for(cloud, scene, change, recovers):
    with hitless(scene):
        with scene.home.partitioned():
            change.make()
            cloud.broker.kill()
        cloud.broker.start()
        recovers()
        Door(scene).open()
    assert change.is_in_force()


def test_a_broker_that_takes_no_message_holds_up_no_publisher(cloud, scene, recovers):
    """During a memory alarm a cast waits without end. So does Neutron's API, and SQL stands in."""
    doors = [Door(scene), Door(scene)]

    def is_published():
        return not cloud.database.sql("SELECT 1 FROM fastsg_markers WHERE kind != 'audit'")

    with hitless(scene):
        cloud.broker.control("set_vm_memory_high_watermark", "0")
        try:
            for door in doors:
                ports = {
                    "protocol": "udp",
                    "port_range_min": door.port,
                    "port_range_max": door.port,
                }
                [rule] = cloud.bulk.rules(scene.group, [ports])
                with cloud.database.transaction() as cursor:
                    insert_markers(cursor, SetKind.RULES, [rule["id"]])
                wait_until(is_published, "a rule to be published", 60)
            assert doors[0].is_shut()
        finally:
            cloud.broker.control("set_vm_memory_high_watermark", "0.4")
        recovers(*(door.path for door in doors))


@pytest.mark.parametrize(
    ("cast", "complaint"),
    [
        ({"args": {"update": "nonsense"}}, "malformed update"),
        ({"args": {"update": {"deltas": {"no such:set": {}}}}}, "malformed update"),
        ({"version": "9.0"}, "does not support RPC version 9.0"),
        ({"method": "unheard_of"}, "does not support RPC method unheard_of"),
    ],
    ids=["not a mapping", "fields missing", "unknown version", "unknown method"],
)
def test_the_agent_logs_a_bad_message_and_carries_on(scene, updates, cast, complaint):
    agent, mark = scene.home.agent, scene.home.agent.log_mark()
    with hitless(scene):
        updates.deliver({"method": "update", "version": "1.1", "args": {}} | cast)
        agent.wait_logged(complaint, mark, timeout=60)
        # A sync that happens to fetch the rule first would say nothing about the listener.
        wait_until(lambda: Door(scene).open() and "Applied revision" in agent.log(mark), "updates")


def test_the_server_logs_a_bad_message_and_carries_on(cloud, scene):
    rpc, mark = cloud.server.rpc, cloud.server.rpc.log_mark()
    check = {"method": "check", "version": "1.1", "args": {"host": "odd", "request": "nonsense"}}
    with hitless(scene):
        deliver(cloud.broker, messages.SERVER_TOPIC, check, check | {"version": "9.0"})
        rpc.wait_logged("expected a mapping, got str", mark, timeout=60)
        rpc.wait_logged("does not support RPC version 9.0", mark, timeout=60)
        group = cloud.api.create_group()
        vm = plug(scene, [group])
        Door(scene, vm, group).open()
    remove(scene, vm)


def test_a_rule_that_cannot_be_compiled_harms_no_other(cloud, scene, change, recovers):
    agent, mark = scene.home.agent, scene.home.agent.log_mark()
    with hitless(scene):
        rule = cloud.api.create_rule(scene.group, "dccp", 80)
        change.make()
        recovers()
    assert change.is_in_force()
    assert f"Rule {rule['id']} of group {scene.group['id']} allows nothing" in agent.log(mark)
    assert not scene.home.switch.flows("ip,nw_proto=33")
    cloud.api.delete("security_group_rule", rule["id"])
