"""``GET /security-groups/{id}/status`` tells the states of real hosts apart."""

import contextlib

import pytest

from networking_fastsg.sandbox import Driver, wait_until
from tests.end_to_end.observing import PATIENCE
from tests.server.rest import refusal
from tests.support.controls import change_driver


@pytest.fixture
def vms(cloud, project, applied):
    plugged = [compute.plug(project.port()) for compute in cloud.computes]
    applied(project.group)
    return plugged


@pytest.fixture
def becomes(admin, project):
    """Waits until the project's group has this status, and only these hosts in each state."""

    def wait(summary, **computes):
        wanted = {state: [c.host for c in group] for state, group in computes.items()}

        def reached():
            status = admin.status(project.group)
            hosts = {state: names for state, names in status["hosts"].items() if names}
            return status if hosts == wanted and not status["unpublished"] else None

        status = wait_until(reached, f"the status to be {wanted}", PATIENCE)
        assert status["status"] == summary
        assert status["counts"] == {state: len(names) for state, names in status["hosts"].items()}
        return status

    return wait


@contextlib.contextmanager
def long_silent(cloud, compute):
    """Spares the wait for Neutron to give up on an agent that has stopped reporting."""
    statement = "UPDATE agents SET heartbeat_timestamp = UTC_TIMESTAMP() - INTERVAL %s DAY"
    cloud.database.sql(f"{statement} WHERE host = %s", 1, compute.host)
    try:
        yield
    finally:
        cloud.database.sql(f"{statement} WHERE host = %s", 0, compute.host)


def test_a_silent_host_is_pending_and_then_unknown(cloud, project, vms, becomes):
    (home, away), (client, server) = cloud.computes, vms
    web = client.to(server, "tcp", 80)
    with away.agent.paused():
        project.api.create_rule(project.group, "tcp", 80)
        status = becomes("pending", applied=[home], pending=[away])
        assert not web.passes()
        del status["hosts"]
        assert project.api.status(project.group) == status
        with long_silent(cloud, away):
            becomes("unknown", applied=[home], unknown=[away])
    becomes("applied", applied=[home, away])
    assert web.passes(PATIENCE)


def test_a_new_member_is_part_of_the_status(cloud, project, vms, becomes, applied):
    home, away = cloud.computes
    remote = project.api.create_group()
    project.api.create_rule(project.group, "tcp", 80, remote_group_id=remote["id"])
    applied(project.group)
    with away.partitioned():
        project.api.set_groups({"id": vms[0].id}, [project.group, remote])
        becomes("pending", applied=[home], pending=[away])
    becomes("applied", applied=[home, away])
    assert vms[0].to(vms[1], "tcp", 80).passes(PATIENCE)


def test_a_rule_that_cannot_be_enforced_fails_its_group_only(cloud, admin, project, vms, becomes):
    other = project.api.create_group()
    project.api.set_groups({"id": vms[0].id}, [project.group, other])
    rule = project.api.create_rule(project.group, "dccp", 80)
    becomes("failed", failed=cloud.computes)
    wait_until(lambda: admin.status(other)["counts"]["applied"] == 1, "the other group")
    project.api.delete("security_group_rule", rule["id"])
    becomes("applied", applied=cloud.computes)


def run_driver(cloud, compute, driver):
    change_driver(compute, driver)

    def reported():
        (agent,) = cloud.api.find("agent", host=compute.host, binary="neutron-openvswitch-agent")
        return ("fastsg" in agent["configurations"]["extensions"]) == (driver == Driver.FASTSG)

    wait_until(reported, "the agent to report its extensions")


@pytest.mark.long
def test_a_stock_host_is_unknown_and_stops_a_scope(cloud, vms, becomes, scoped):
    home, away = cloud.computes
    try:
        run_driver(cloud, away, Driver.OPENVSWITCH)
        becomes("unknown", applied=[home], unknown=[away])
        with refusal(409, f"would ignore the scope: {away.host}\\. "):
            scoped()
    finally:
        run_driver(cloud, away, Driver.FASTSG)
    becomes("applied", applied=[home, away])
    assert scoped()["provider_scope"] == "cloud"
