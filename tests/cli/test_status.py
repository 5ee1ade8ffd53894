"""``GET /security-groups/{id}/status`` tells the states of real hosts apart."""

import contextlib

import pytest

from networking_fastsg.model import limits
from networking_fastsg.sandbox import Driver, wait_until
from tests.fixtures.controls import change_driver
from tests.fixtures.rest import refusal
from tests.system.end_to_end.observing import PATIENCE, wait_published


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


def test_a_host_that_is_cut_off_counts_while_it_still_admits(
    cloud, admin, project, scoped, applied
):
    """Each group opens one port, and each is revoked in another way."""
    (home, away), api = cloud.computes, project.api
    unscoped, exempting = (scoped("project", project_id=project.id) for _ in range(2))
    detached, shared, naming, left = (api.create_group() for _ in range(4))
    revoked = [unscoped, exempting, detached, shared, naming]
    for port, group in enumerate(revoked, 80):
        admin.create_rule(
            group, "tcp", port, remote_group_id=left["id"] if group is naming else None
        )
    client = home.plug(project.port([project.group, left]))
    server = away.plug(project.port([detached, shared, naming]))
    away.plug(project.port([shared]))  # So the host goes on needing that one.
    paths = [client.to(server, "tcp", port) for port, _ in enumerate(revoked, 80)]
    for group, path in zip(revoked, paths, strict=True):
        applied(group)
        assert path.passes(PATIENCE)

    with away.partitioned():
        # Before any scope changes, which would hold up every group.
        api.set_groups(server.port, [naming])
        api.set_groups(client.port, [project.group])
        for group in (detached, shared, naming):
            assert admin.status(group)["status"] != "applied"
        admin.update("security_group", unscoped["id"], provider_scope="none")
        admin.update("security_group", exempting["id"], provider_exempt_projects=[project.id])
        wait_published(cloud)
        for group, path in zip(revoked, paths, strict=True):
            hosts = admin.status(group)["hosts"]
            assert away.host in hosts["pending"] + hosts["unknown"], path
            assert path.passes(PATIENCE)
    for group, path in zip(revoked, paths, strict=True):
        wait_until(lambda g=group: admin.status(g)["status"] == "applied", "a report", 2 * PATIENCE)
        assert not path.passes()


@pytest.mark.long
def test_a_group_that_a_scope_pushes_past_a_ports_lookups_fails(cloud, admin, project, scoped):
    remotes, groups = (cloud.bulk.groups(project.id, count) for count in (49, 20))
    assert len(groups) * limits.group_lookups(len(remotes)) == limits.MAX_LOOKUPS_PER_PORT
    for group in groups:
        cloud.bulk.rules(group, [{"remote_group_id": remote["id"]} for remote in remotes])
    cloud.computes[0].plug(project.port(groups))
    # A host drops tenant groups first, and of those the highest id.
    *_, kept, dropped = sorted(groups, key=lambda group: group["id"])

    def becomes(group, summary):
        def reached():
            status = admin.status(group)
            return status if status["status"] == summary and status["counts"][summary] else None

        return wait_until(reached, f"the group to be {summary}", PATIENCE)

    baseline = scoped("project", project_id=project.id)
    causes = becomes(dropped, "failed")["causes"]
    assert causes == ["A port needs more than 2000 lookups for ingress"]
    for group in (baseline, kept):
        becomes(group, "applied")
    admin.update("security_group", baseline["id"], provider_scope="none")
    becomes(dropped, "applied")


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
