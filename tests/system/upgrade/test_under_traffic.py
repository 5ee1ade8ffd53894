"""One cloud goes from the release to the checkout: the database, the servers, then each agent.

The tests are its steps, in order. Packets flow throughout.
"""

import re
import types

import pytest

from networking_fastsg.sandbox import wait_until
from tests.fixtures.rest import refusal
from tests.system.end_to_end.observing import wait_shut
from tests.system.upgrade.rollout import Rollout, metric_names, released_cloud, schema_revisions
from tests.system.upgrade.scene import PATIENCE, Scene, wait_open
from tests.system.upgrade.streams import flowing
from tools.soak.interception import Updates

# The tests' own changes, though undone, move these on.
STAMPS = ("revision_number", "updated_at")
# The flows by which a sealed port finds a DHCP server. The release has none.
FINDS_A_SERVER = re.compile(r"metadata=0x[0-9a-f]{1,4}\b|arp_tpa=")
# A rule's flow is replaced in place by one that also names the rule.
RULE_TAG = re.compile(r",(load:\w+->NXM_NX_REG1\[\]|set_field:\w+->reg1)$")
PRINT_GRANT_TABLES = (
    "from networking_fastsg.pipeline import layout; print([*map(int, layout.GRANT_TABLES)])"
)


def published(cloud):
    return {tuple(row.values()) for row in cloud.database.sql("SELECT * FROM fastsg_entries")}


@pytest.fixture(scope="module")
def cloud(released):
    with released_cloud(released) as running:
        yield running


@pytest.fixture(scope="module")
def scene(cloud, released):
    return Scene(cloud, released)


@pytest.fixture(scope="module")
def rollout(cloud, released, current):
    return Rollout(cloud, released, current)


@pytest.fixture(scope="module", autouse=True)
def at_release(cloud, scene, rollout):
    rollout.assert_versions()
    assert "d61b8f04a3c9" in schema_revisions(cloud.database)
    home = cloud.computes[0]
    return types.SimpleNamespace(
        replies=scene.stored.replies(without=STAMPS),
        published=published(cloud),
        metrics=metric_names(home),
        status_keys=rollout.status_keys(home),
        hearing=scene.hearing_the_quarantined(),
    )


@pytest.fixture(scope="module", autouse=True)
def streams(scene):
    with flowing(scene.allowed, scene.multicast, scene.forbidden, scene.held) as running:
        yield running


@pytest.fixture
def new_servers(cloud, rollout):
    rollout.upgrade(*cloud.server.services)


def test_released_servers_work_on_the_new_schema(cloud, scene, rollout, streams):
    before = scene.stored.replies()
    rollout.migrate()
    assert scene.stored.replies() == before
    scene.grant_and_revoke()
    with scene.newcomer(cloud.computes[0]):
        streams.assert_unharmed()


@pytest.fixture(scope="module")
def quarantined_meanwhile(cloud, scene, released, rollout):
    """By the released client on the new schema, and at this step through a released server."""
    rollout.migrate()
    # Neutron's own policy keeps a member from deleting a port that has Nova's device owner.
    port = scene.tenant.create_port(scene.network, [], device_owner="")
    released.openstack(scene.admin, f"port quarantine {port['id']}")
    return port


def test_the_migration_marks_a_quarantine_that_was_renamed(cloud, scene, quarantined_meanwhile):
    rows = cloud.database.sql("SELECT * FROM fastsg_security_groups")
    marks = {row["security_group_id"]: row["quarantine_action"] for row in rows}
    assert (marks[scene.quarantine["id"]], marks[scene.deny["id"]]) == ("deny", None)


@pytest.mark.parametrize("kind", ["rpc", "api", "periodic"])
def test_servers_are_upgraded_one_kind_at_a_time(cloud, scene, rollout, streams, kind):
    before = scene.stored.replies()
    rollout.upgrade(getattr(cloud.server, kind))
    assert scene.stored.replies() == before
    scene.grant_and_revoke()
    with scene.newcomer(cloud.computes[0]):
        streams.assert_unharmed()


def test_a_released_agent_admits_a_pair_that_it_could_not_read_as_typed(
    scene, new_servers, streams
):
    tenant, path = scene.tenant, scene.visitor.to(scene.servers[0], "udp", 9000, version=6)
    members = tenant.create_group()
    rule = tenant.create_rule(
        scene.app, "udp", path.port, ethertype="IPv6", remote_group_id=members["id"]
    )
    pair = {"ip_address": "fd00::/ffff:ffff::"}
    port = tenant.create_port(scene.network, [members], allowed_address_pairs=[pair])
    wait_open(path)
    tenant.delete("security_group_rule", rule["id"])
    scene.admin.delete("port", port["id"])
    streams.assert_unharmed()


def test_released_agents_get_a_new_group_and_report_it(cloud, scene, new_servers, streams):
    for compute in cloud.computes:
        with scene.newcomer(compute) as vm:
            [group_id] = vm.port["security_groups"]
            assert scene.admin.status({"id": group_id})["hosts"]["applied"] == [compute.host]
    scene.wait_applied(scene.app)
    assert scene.admin.status(scene.app)["hosts"]["applied"] == [c.host for c in cloud.computes]
    streams.assert_unharmed()


def test_both_clients_release_what_the_released_one_has_quarantined(
    scene, released, current, quarantined_meanwhile, new_servers
):
    admin, port_id = scene.admin, quarantined_meanwhile["id"]
    for client in (current, released):
        with refusal(403, "quarantined"):
            scene.tenant.delete("port", port_id)
        [group] = admin.find("security_group", name="quarantine", provider_quarantine=True)
        client.openstack(admin, f"port release {port_id}")
        assert admin.show("security_group", group["id"])["provider_ports"] == []
        admin.update("security_group", group["id"], provider_scope="none")
        admin.delete("security_group", group["id"])
        if client is current:
            released.openstack(admin, f"port quarantine {port_id}")
    scene.tenant.delete("port", port_id)


def test_a_released_agent_quarantines_a_port_that_joins_a_server(
    cloud, scene, new_servers, streams
):
    admin, group_id = scene.admin, scene.quarantine["id"]
    admin.update("security_group", group_id, provider_servers_add=["server"])
    with scene.newcomer(cloud.computes[0]) as vm:
        rule = scene.tenant.create_rule({"id": vm.port["security_groups"][0]}, "udp", 9001)
        path = scene.visitor.to(vm, "udp", rule["port_range_min"])
        wait_open(path)
        admin.update("port", vm.id, device_id="server")
        wait_shut(path)
        lists = {"provider_servers_remove": ["server"], "provider_ports_remove": [vm.id]}
        admin.update("security_group", group_id, **lists)
        wait_open(path)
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


@pytest.mark.parametrize("number", [0, 1], ids=["first", "second"])
def test_agents_are_upgraded_one_at_a_time(
    cloud, scene, released, rollout, new_servers, streams, number
):
    compute = cloud.computes[number]
    switch, tables = compute.switch, released.python("-c", PRINT_GRANT_TABLES)

    def rules_and_members():
        flows = (flow for table in tables for flow in switch.flows(f"table={table}"))
        return sorted(RULE_TAG.sub("", flow) for flow in flows if not FINDS_A_SERVER.search(flow))

    rollout.wait_settled(compute)
    before = rules_and_members()
    assert any(before)
    stale = "cookie=0x57a1e,table=60,priority=1,dl_src=02:00:00:00:00:01,actions=drop"
    switch.ofctl("add-flow", "br-int", stale)
    with switch.flow_mods() as mods:
        rollout.upgrade(compute.agent)
        rollout.wait_settled(compute)
    written = [mod.text for mod in mods if mod.table in tables]
    is_new = FINDS_A_SERVER.search, RULE_TAG.search
    assert [
        it for it in written if not it.startswith("ADD") or not any(f(it) for f in is_new)
    ] == []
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


def test_stored_data_is_whole(cloud, scene, at_release, all_new, streams):
    assert scene.stored.replies(without=STAMPS) == at_release.replies
    assert at_release.published
    assert at_release.published - published(cloud) == set()
    streams.assert_unharmed()


def test_a_quarantine_of_the_released_client_is_sealed(scene, at_release, all_new):
    assert at_release.hearing == {"server", "vm"}
    assert scene.hearing_the_quarantined() == {"server"}


def test_an_agent_runs_with_the_removed_option_in_its_file(cloud, scene, current, all_new):
    home = cloud.computes[0]
    assert re.search(r"^stateless *= *true", home.agent.config_path.read_text(), re.I | re.M)
    wait_until(
        lambda: scene.admin.hosts()[home.host]["version"] == current.number,
        "the new agent to report",
        PATIENCE,
        0.2,
    )


def test_a_host_still_has_the_releases_metrics_and_status(cloud, rollout, at_release, all_new):
    home = cloud.computes[0]
    assert at_release.metrics
    assert at_release.metrics - metric_names(home) == set()
    assert at_release.status_keys - rollout.status_keys(home) == set()
