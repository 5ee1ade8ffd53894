"""One cloud goes from the release to the checkout: the database, the servers, then each agent.

The tests are its steps, in order. Packets flow throughout.
"""

import types

import pytest

from networking_fastsg.sandbox import ApiError, wait_until
from networking_fastsg.sandbox.soak.interception import Updates
from tests.end_to_end.observing import has_group, wait_shut
from tests.server.rest import refusal
from tests.upgrade.rollout import Rollout, metric_names, released_cloud
from tests.upgrade.scene import MISSPELT, PATIENCE, Scene, wait_open
from tests.upgrade.streams import flowing

# The tests' own changes, though undone, move these on.
STAMPS = ("revision_number", "updated_at")
PRINT_GRANT_TABLES = (
    "from networking_fastsg.pipeline import layout; print([*map(int, layout.GRANT_TABLES)])"
)


@pytest.fixture(scope="module")
def cloud(released):
    with released_cloud(released) as running:
        yield running


@pytest.fixture(scope="module")
def scene(cloud):
    return Scene(cloud)


@pytest.fixture(scope="module")
def rollout(cloud, released, current):
    return Rollout(cloud, released, current)


@pytest.fixture(scope="module", autouse=True)
def at_release(cloud, scene, rollout):
    rollout.assert_versions()
    home = cloud.computes[0]
    return types.SimpleNamespace(
        replies=scene.replies(without=STAMPS),
        metrics=metric_names(home),
        status_keys=rollout.status_keys(home),
    )


@pytest.fixture(scope="module", autouse=True)
def streams(scene):
    with flowing(scene.allowed, scene.forbidden, scene.held) as running:
        yield running


@pytest.fixture
def new_servers(cloud, rollout):
    rollout.upgrade(*cloud.server.services)


def test_the_release_lists_a_rule_in_upper_case_but_does_not_enforce_it(cloud, scene, streams):
    query = "SELECT security_group_id AS stored FROM securitygrouprules WHERE id = %s"
    assert cloud.database.sql(query, scene.misspelt["id"]) == [{"stored": scene.app["id"].upper()}]
    listed = scene.tenant.find("security_group_rule", security_group_id=scene.app["id"])
    assert scene.misspelt["id"] in [rule["id"] for rule in listed]
    # Changes arrive in order, so after these the rule is not merely late.
    scene.grant_and_revoke()
    assert not any(path.passes() for path in scene.visits(MISSPELT))
    streams.assert_unharmed()


def test_released_servers_work_on_the_new_schema(cloud, scene, rollout, streams):
    before = scene.replies()
    rollout.migrate()
    assert scene.replies() == before
    scene.grant_and_revoke()
    with scene.newcomer(cloud.computes[0]):
        streams.assert_unharmed()


@pytest.mark.parametrize("kind", ["rpc", "api", "periodic"])
def test_servers_are_upgraded_one_kind_at_a_time(cloud, scene, rollout, streams, kind):
    before = scene.replies()
    rollout.upgrade(getattr(cloud.server, kind))
    assert scene.replies() == before
    scene.grant_and_revoke()
    with scene.newcomer(cloud.computes[0]):
        streams.assert_unharmed()


def test_new_servers_enforce_the_rule_in_upper_case(scene, new_servers, streams):
    wait_open(*scene.visits(MISSPELT))
    streams.assert_unharmed()


def test_released_agents_get_a_new_group_and_report_it(cloud, scene, new_servers, streams):
    for compute in cloud.computes:
        with scene.newcomer(compute) as vm:
            [group_id] = vm.port["security_groups"]
            assert scene.admin.status({"id": group_id})["hosts"]["applied"] == [compute.host]
    scene.wait_applied(scene.app)
    assert scene.admin.status(scene.app)["hosts"]["applied"] == [c.host for c in cloud.computes]
    streams.assert_unharmed()


def test_a_released_agent_heals_a_lost_update(cloud, scene, new_servers, streams):
    updates, path = Updates(cloud.broker, cloud.computes[0].host), scene.visits()[0]

    def lost():
        return sum(cast["method"] == "update" for cast in updates.caught())

    with updates.diverted():
        rule = scene.tenant.create_rule(scene.app, "udp", path.port)
        wait_open(path)
        grants = wait_until(lost, "the grant to be lost")
        scene.tenant.delete("security_group_rule", rule["id"])
        wait_until(lambda: lost() > grants, "the revocation to be lost")
        wait_shut(path)
    scene.wait_applied(scene.app)
    streams.assert_unharmed()


def test_nothing_of_the_release_takes_a_ranked_group_for_an_allow(
    cloud, scene, rollout, new_servers, streams
):
    admin, path = scene.admin, scene.visits()[0]
    deny = {"provider_action": "deny", "provider_priority": 1, "provider_mode": "audit"}
    group = admin.create_provider_group(provider_scope="cloud", **deny)
    admin.create_rule(group, "udp", path.port)
    with refusal(409, "would not enforce"):
        admin.update("security_group", group["id"], provider_mode="enforce")
    assert admin.status(group)["hosts"]["unknown"] == [it.host for it in cloud.computes]

    with rollout.back_at_release(cloud.server.api):
        assert admin.show("security_group", group["id"])["provider_scope"] == "none"
        with pytest.raises(ApiError):
            admin.update("security_group", group["id"], provider_scope="cloud")
        scene.grant_and_revoke()
    assert not path.passes()
    assert not any(has_group(compute, group) for compute in cloud.computes)
    assert admin.show("security_group", group["id"]).items() >= deny.items()
    admin.update("security_group", group["id"], provider_scope="none")
    streams.assert_unharmed()


@pytest.fixture
def too_large(cloud, scene):
    """A group whose four address groups, each within the limit, fit into no message together."""
    [group] = cloud.bulk.groups(scene.tenant.project, 1)
    prefix = "2001:1db8:aaaa:bbbb:cccc:dddd"
    cidrs = [
        [f"{prefix}:{0x1000 + part:x}:{0x1000 + n:x}/128" for n in range(50_000)]
        for part in range(4)
    ]
    remotes = cloud.bulk.address_groups(scene.tenant.project, cidrs)
    rules = [{"ethertype": "IPv6", "remote_address_group_id": remote["id"]} for remote in remotes]
    cloud.bulk.rules(group, rules)
    return group


def test_a_group_too_large_for_a_released_agent_fails_alone(
    cloud, scene, new_servers, too_large, streams
):
    home = cloud.computes[0]

    def failure():
        status = scene.admin.status(too_large)
        return status if status["status"] == "failed" else None

    with scene.newcomer(home) as vm:
        scene.tenant.set_groups(vm.port, [{"id": vm.port["security_groups"][0]}, too_large])
        assert wait_until(failure, "the group to fail", 2 * PATIENCE, interval=0.5)["causes"]
        scene.grant_and_revoke()
        with scene.newcomer(home):
            assert failure()
            assert not has_group(home, too_large)
    streams.assert_unharmed()


@pytest.mark.parametrize("number", [0, 1], ids=["first", "second"])
def test_agents_are_upgraded_one_at_a_time(
    cloud, scene, released, rollout, new_servers, streams, number
):
    compute = cloud.computes[number]
    switch, tables = compute.switch, released.python("-c", PRINT_GRANT_TABLES)

    def rules_and_members():
        return [switch.flows(f"table={table}") for table in tables]

    rollout.wait_settled(compute)
    before = rules_and_members()
    assert any(before)
    stale = "cookie=0x57a1e,table=60,priority=1,dl_src=02:00:00:00:00:01,actions=drop"
    switch.ofctl("add-flow", "br-int", stale)
    with switch.flow_mods() as mods:
        rollout.upgrade(compute.agent)
        rollout.wait_settled(compute)
    assert [mod.text for mod in mods if mod.table in tables] == []
    assert rules_and_members() == before

    scene.grant_and_revoke()
    with scene.newcomer(compute):
        # Neutron's sweep of stale flows is the last act of a restart.
        wait_until(lambda: not switch.flows("cookie=0x57a1e/-1"), "the sweep", PATIENCE, 0.3)
    streams.assert_unharmed()


@pytest.fixture
def all_new(cloud, rollout, new_servers):
    for compute in cloud.computes:
        rollout.upgrade(compute.agent)
        rollout.wait_settled(compute)


def test_stored_data_is_whole(scene, at_release, all_new, streams):
    assert scene.replies(without=STAMPS) == at_release.replies
    streams.assert_unharmed()


def test_a_host_still_has_the_releases_metrics_and_status(cloud, rollout, at_release, all_new):
    home = cloud.computes[0]
    assert at_release.metrics
    assert at_release.metrics - metric_names(home) == set()
    assert at_release.status_keys - rollout.status_keys(home) == set()
