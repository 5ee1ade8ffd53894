"""A node of the database or the broker fails, or a whole server. Changes are made meanwhile."""

import contextlib
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor

import amqp
import pytest

from networking_fastsg.sandbox import ApiError, wait_until
from networking_fastsg.sandbox.backends.broker_cluster import MESSAGE_LIMIT
from tests.system.faults.checks import Door, hitless, plug, remove
from tools.soak.comparison import wait_right
from tools.soak.rounds import epoch

PATIENCE = 240


@contextlib.contextmanager
def unharmed(scene):
    before = epoch(scene.cloud)
    with hitless(scene):
        yield
        wait_right(scene.cloud, PATIENCE)
    assert epoch(scene.cloud) == before


def until_accepted(request, already_done):
    def accepted():
        try:
            request()
        except ApiError as error:
            return error.status == already_done
        except (OSError, http.client.HTTPException):
            return False
        return True

    wait_until(accepted, "the API to accept a change", PATIENCE, interval=0.2)


@pytest.fixture
def takes_effect(change, record_property):
    """Makes a revocation and a grant as soon as the API lets it, and waits for the packets."""

    def make():
        started = time.monotonic()
        until_accepted(change.revoked.revoke, already_done=404)
        accepted = time.monotonic()
        wait_until(change.revoked.is_shut, "the revocation", PATIENCE)
        shut = time.monotonic()
        until_accepted(change.granted.grant, already_done=409)
        assert change.granted.path.passes(timeout=PATIENCE)
        assert change.revoked.is_shut()
        record_property("seconds_until_accepted", round(accepted - started, 1))
        record_property("seconds_until_shut", round(shut - accepted, 1))

    return make


def test_the_profile_has_what_it_says(cloud):
    assert [node.status("wsrep_cluster_size") for node in cloud.database.nodes] == ["3"] * 3
    listing = cloud.broker.control("list_queues", "--formatter=json", "name", "type", "members")
    ours = [queue for queue in json.loads(listing) if "fastsg" in queue["name"]]
    assert {(queue["type"], len(queue["members"])) for queue in ours} == {("quorum", 3)}
    assert [server.rpc.running for server in cloud.servers] == [True, True]
    with pytest.raises(amqp.PreconditionFailed, match="larger than"), cloud.broker.channel() as it:
        it.basic_publish_confirm(amqp.Message(b"x" * (MESSAGE_LIMIT + 1)), "", "nowhere")


def test_a_lagging_node_brings_nothing_back(cloud, scene, change):
    """The balancer fails over to a node that knows of neither a deleted rule nor a port's move."""
    database, old, new = cloud.database, cloud.api.create_group(), cloud.api.create_group()
    behind = database.nodes[2]
    vm = plug(scene, [old])
    left = Door(scene, vm, old).open()
    with unharmed(scene), contextlib.ExitStack() as lag:
        lag.enter_context(behind.lagging())
        change.revoked.revoke()
        cloud.api.set_groups(vm.port, [new])
        wait_until(lambda: left.is_shut() and change.revoked.is_shut(), "both to shut", PATIENCE)
        for server in cloud.servers:  # Then only a host's check has a reason to write.
            lag.enter_context(server.periodic.paused())
        # The other host's report would wait for the node, and this host's checks behind it.
        lag.enter_context(scene.away.agent.paused())
        with (
            left.path.traffic(0.05) as by_port,
            change.revoked.path.traffic(0.05) as by_rule,
            database.served_by(behind),
        ):
            assert cloud.api.show("port", vm.id)["security_groups"] == [old["id"]]
            wait_until(lambda: asks_to_catch_up(behind), "a check to notice the lag", PATIENCE)
            lag.close()
            wait_right(cloud, PATIENCE)
    assert by_port.probes
    assert not by_port.passed
    assert not by_rule.passed
    remove(scene, vm)


def test_a_lagging_node_calls_no_change_applied(cloud, scene, change):
    behind = cloud.database.nodes[2]

    def state():
        return cloud.api.status(scene.group)["status"]

    wait_until(lambda: state() == "applied", "the hosts to report", PATIENCE)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as client:
        for compute in cloud.computes:
            stack.enter_context(compute.agent.paused())
        with contextlib.ExitStack() as lag:
            lag.enter_context(behind.lagging())
            change.revoked.revoke()
            for server in cloud.servers:
                lag.enter_context(server.periodic.paused())
            stack.enter_context(cloud.database.served_by(behind))
            answer = client.submit(state)
            wait_until(lambda: answer.done() or asks_to_catch_up(behind), "the question", PATIENCE)
        assert answer.result() != "applied"


def asks_to_catch_up(node):
    query = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'INSERT%fastsg_tickets%'"
    return node.sql(query)


def test_a_broker_node_is_killed(cloud, scene, takes_effect):
    with unharmed(scene), busiest(cloud.broker).down():
        takes_effect()


def busiest(broker):
    """The node that leads most of our queues."""
    listing = broker.control("list_queues", "name", "leader").splitlines()
    leaders = [line.partition("@")[2] for line in listing if "fastsg" in line]
    return max(broker.nodes, key=lambda node: leaders.count(node.address))


@pytest.mark.by_hand
def test_a_broker_node_goes_silent(cloud, scene, takes_effect):
    with unharmed(scene), busiest(cloud.broker).cut_off():
        takes_effect()


@pytest.mark.by_hand
def test_a_galera_node_is_killed(cloud, scene, takes_effect):
    with unharmed(scene), cloud.database.nodes[0].down():
        takes_effect()


@pytest.mark.by_hand
def test_a_galera_node_is_cut_off(cloud, scene, takes_effect):
    first = cloud.database.nodes[0]
    with unharmed(scene), first.cut_off():
        takes_effect()
        assert not first.is_synced()


@pytest.mark.by_hand
def test_writes_land_on_all_nodes(cloud, scene, takes_effect):
    nodes = cloud.database.nodes

    def work(doors):
        for kept, dropped in doors:
            until_accepted(dropped.grant, already_done=409)
            until_accepted(kept.grant, already_done=409)
            # Another node may not have the rule yet.
            until_accepted(dropped.revoke, already_done=None)

    before = [int(node.status("wsrep_local_commits")) for node in nodes]
    shares = [[(Door(scene), Door(scene)) for _ in range(5)] for _ in range(4)]
    with unharmed(scene), cloud.database.served_by(*nodes), ThreadPoolExecutor(4) as clients:
        list(clients.map(work, shares))
        takes_effect()
    after = [int(node.status("wsrep_local_commits")) for node in nodes]
    assert all(now > then for now, then in zip(after, before, strict=True))
    for kept, dropped in (pair for share in shares for pair in share):
        assert kept.path.passes(timeout=30)
        assert dropped.is_shut()


@pytest.mark.by_hand
@pytest.mark.parametrize("number", [0, 1])
def test_a_server_dies(cloud, scene, takes_effect, number):
    with unharmed(scene), cloud.servers[number].down():
        takes_effect()
