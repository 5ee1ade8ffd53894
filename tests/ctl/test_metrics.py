"""The Prometheus endpoints of a real agent and a real server, and the example alerts."""

import contextlib
import http.client
import json
import pathlib
import re
import subprocess
import types

import pytest
from prometheus_client.parser import text_string_to_metric_families

from networking_fastsg.agent.control.metrics import HostCollector
from networking_fastsg.model.rules import Direction, rule_entry
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.host import RECOMPUTE_INTERVAL
from networking_fastsg.sandbox import wait_until
from tests.fixtures.connection_table import PATIENCE, Pair, table_of_size
from tests.fixtures.rest import new_project
from tests.pipeline.simulation.faulty_switch import Agent
from tests.pipeline.simulation.host import make_port, some_id
from tests.system.behaviour.harness.lab import Lab

PORT = 9697
BUDGET = 1_500
ROOT = pathlib.Path(__file__).parents[2]
MANUAL, ALERTS = ROOT / "doc/monitoring.rst", ROOT / "etc/alerts.yaml"


def exposition(namespace):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)
    ) as connection:
        with namespace.entered():
            connection.connect()
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def samples_in(namespace):
    """By name and label values."""
    families = text_string_to_metric_families(exposition(namespace))
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([s.name, *s.labels.values()]): s.value for s in samples}


def promtool(*arguments, stdin=""):
    done = subprocess.run(
        ["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


def listeners(compute):
    lines = compute.namespace.run("ss", "--no-header", "-ltn", f"sport = {PORT}").splitlines()
    return [line.split()[3] for line in lines]


@pytest.fixture(scope="module")
def scrape(scene):
    def restart(settings):
        agent.settings = settings
        agent.kill()
        agent.start()
        scene.wait_settled()

    agent, usual = scene.home.agent, scene.home.agent.settings
    assert not listeners(scene.home)
    try:
        own = {"metrics_port": PORT, "project_flow_budget": BUDGET}
        restart({**usual, "fastsg": {**usual.get("fastsg", {}), **own}})
        yield lambda: samples_in(scene.home.namespace)
    finally:
        restart(usual)


def test_the_endpoint_is_on_loopback_and_names_no_group(scene, scrape):
    assert listeners(scene.home) == [f"127.0.0.1:{PORT}"]
    assert not [name for name in scrape() if re.search("[0-9a-f]{8}-", name)]


def test_a_change_is_timed_and_its_flows_are_counted(scene, scrape):
    before = scrape()
    scene.api.create_rule(scene.app, "tcp", 7002)
    timed = "fastsg_apply_seconds_count"
    wait_until(lambda: scrape()[timed] > before[timed], "the change to be timed")
    after = scrape()
    for name in ("fastsg_apply_seconds_sum", "fastsg_revision", "fastsg_flow_mods_total"):
        assert after[name] > before[name]
    for table in (60, 113, 114):
        flows = scene.home.switch.flows(f"table={table},cookie={group_lookup.COOKIE}/-1")
        assert after[f"fastsg_flows {table}"] == len(flows) > 0
    assert after["fastsg_syncs_total start"] >= 1
    assert after["fastsg_problems"] >= 1


def test_drift_is_counted(scene, scrape):
    before = scrape()["fastsg_drift_flows_total"]
    scene.home.switch.ofctl("add-flow", "br-int", "table=114,priority=7,actions=drop")
    scene.json("resync")
    assert scrape()["fastsg_drift_flows_total"] > before


def test_a_difference_from_a_fresh_computation_is_counted_and_heals(monkeypatch):
    """In this process, since only a fault in fastsg makes one."""

    def count_after_comparing():
        agent.now += RECOMPUTE_INTERVAL
        agent.run(5)
        families = HostCollector(agent.engine, types.SimpleNamespace(status=None)).collect()
        values = {sample.name: sample.value for it in families for sample in it.samples}
        return values["fastsg_recompute_differences_total"]

    agent, group = Agent(monkeypatch.setattr), some_id("group")
    agent.server.change({f"rules:{group}": [rule_entry("ssh", "ingress", "IPv4", 6, 22, 22)]})
    agent.wire(make_port("port", 1, [group]))
    agent.engine.change(lambda host, now: host.all_ports_seen(now))
    agent.run(5)
    assert count_after_comparing() == 0
    lost = group_lookup.group_flow(Direction.INGRESS, group, [])
    agent.engine.change(lambda host, _: host.desired.release([lost]))
    assert lost.key not in agent.switch.flows
    assert count_after_comparing() == 1
    assert lost.key in agent.switch.flows
    assert count_after_comparing() == 1


def test_a_refused_bundle_is_counted(scene, scrape):
    switch, before = scene.home.switch, scrape()["fastsg_bundle_errors_total"]
    switch.vsctl(
        *["--", "--id=@full", "create", "Flow_Table", "flow_limit=1", "overflow_policy=refuse"],
        *["--", "set", "Bridge", "br-int", "flow_tables:113=@full"],
    )
    try:
        scene.api.create_rule(scene.app, "tcp", 7003)
        wait_until(lambda: scrape()["fastsg_bundle_errors_total"] > before, "the refusal")
        assert scrape()["fastsg_switch_confirmed"] == 0
        assert "NOT CONFIRMED" in scene.run("status").stdout
    finally:
        switch.vsctl("remove", "Bridge", "br-int", "flow_tables", 113)
    wait_until(lambda: scrape()["fastsg_switch_confirmed"], "the switch to take the rule")


def test_a_pending_port_and_a_silent_server_show_their_age(cloud, scene, scrape):
    age, late = "fastsg_oldest_pending_port_seconds", scene.api.create_group()
    cloud.server.rpc.pause()
    try:
        assert scrape()[age] == 0
        scene.api.set_groups(scene.server.port, [scene.provider, scene.app, late])
        wait_until(lambda: scrape()["fastsg_pending_ports"] == 1, "the port to wait")
        first, second = scrape(), scrape()
    finally:
        cloud.server.rpc.resume()
    for name in (age, "fastsg_last_sync_age_seconds"):
        assert second[name] > first[name]
    wait_until(lambda: scrape()[age] == 0, "the group to arrive")
    scene.api.set_groups(scene.server.port, [scene.provider, scene.app])


def test_what_is_past_the_budget_allows_nothing_and_is_shown(cloud, admin, scene, scrape):
    tenant = admin.as_project(new_project())
    network, group = tenant.create_network("10.1.0.0/24"), tenant.create_group()
    vm, peer = scene.home.plug_many([tenant.create_port(network, [group]) for _ in range(2)])
    cidrs = [f"10.1.{n >> 8}.{n & 255}/32" for n in range(BUDGET)]
    [addresses] = cloud.bulk.address_groups(tenant.project, [cidrs])
    tenant.create_rule(group, "udp", 1, remote_address_group_id=addresses["id"])
    tenant.create_rule(group, "udp", 2)
    try:
        wait_until(lambda: scrape()["fastsg_projects_past_budget"] == 1, "the metric")
        assert peer.to(vm, "udp", 2).passes(timeout=60)
        assert not peer.to(vm, "udp", 1).passes()
        assert scene.json("status")["projects_past_budget"] == [tenant.project]
        answer = scene.explain(f"ingress {peer.address()} udp --port 1", vm)
        assert (answer["reason"], answer["confirmed"]) == ("budget", True)
        [cause] = wait_until(lambda: tenant.status(group)["causes"], "the status to fail")
        assert f"budget of {BUDGET} flows" in cause
        assert f"of project {tenant.project}: {cause}" in scene.home.agent.log()
    finally:
        scene.home.unplug(vm, peer)


def test_a_project_at_its_limit_of_connections_is_counted(cloud, scene, scrape):
    def is_counted():
        pair.flood(1_000)
        found = scrape()
        return found.get("fastsg_projects_at_connection_limit") == 1 and found

    with table_of_size(scene.home, 1_000), contextlib.closing(Lab(cloud)) as lab:
        pair = Pair(lab, lab.network())
        assert not scrape().get("fastsg_projects_at_connection_limit")
        found = wait_until(is_counted, "the metric", PATIENCE, interval=0.5)
        size, used = found["fastsg_connection_table_size"], found["fastsg_connections"]
        assert 500 < found["fastsg_largest_project_connections"] <= used < size == 1_000
        wait_until(
            lambda: is_counted() and "AT THEIR LIMIT: 1" in scene.run("status").stdout,
            "the status",
            PATIENCE,
        )


@pytest.fixture
def audited(admin, scene):
    """A deny in audit mode of what the friend may send to the server."""
    settings = {"provider_action": "deny", "provider_priority": 5, "provider_mode": "audit"}
    group = scene.api.create_group(provider_class="provider", **settings)
    scene.api.create_rule(group, "tcp", 80)
    ports = {"provider_scope": "ports", "provider_ports": [scene.server.id]}
    scene.api.update("security_group", group["id"], **ports)
    wait_until(lambda: admin.status(group)["status"] == "applied", "the audit to start")
    yield group
    scene.api.update("security_group", group["id"], provider_scope="none", provider_ports=[])
    scene.api.delete("security_group", group["id"])
    wait_until(lambda: not scene.json("status")["ranked_groups"], "the audit to end")


def test_what_an_audit_matches_passes_and_is_counted_apart(admin, scene, scrape, audited):
    matched = f"fastsg_matched_packets_total deny {audited['id']}"
    counter, web = f"{matched} audit", scene.friend.to(scene.server, "tcp", 80)
    assert scrape()[counter] == 0
    assert web.passes(timeout=30)
    wait_until(lambda: scrape()[counter] > 0, "the packets to be counted")
    assert "would be denied by" in scene.run(*scene.question("ingress friend tcp --port 80")).stdout

    # The switch adds the packets of its cached flows to a counter only from time to time.
    scene.home.switch.appctl("revalidator/purge")
    scene.api.update("security_group", audited["id"], provider_mode="enforce")
    wait_until(lambda: admin.status(audited)["status"] == "applied", "the deny to start")
    assert {k: v for k, v in scrape().items() if matched in k} == {f"{matched} enforce": 0}
    assert not web.passes()
    wait_until(lambda: scrape()[f"{matched} enforce"] > 0, "the drops to be counted")


@pytest.fixture(scope="module")
def scrape_server(cloud):
    def listens():
        return cloud.controller.run("ss", "--no-header", "-ltn", f"sport = {PORT}")

    server, usual = cloud.server, cloud.server.settings
    assert not listens()
    server.settings = {**usual, "fastsg": {**usual.get("fastsg", {}), "server_metrics_port": PORT}}
    server.periodic.kill()
    server.periodic.start()
    server.settings = usual
    wait_until(listens, "the server's endpoint", 120)
    return lambda: samples_in(cloud.controller)


def test_the_server_counts_hosts_problems_and_a_host_that_lags(cloud, scene, scrape_server):
    wait_until(lambda: scrape_server()["fastsg_server_hosts_with_problems"] >= 1, "the DCCP rule")
    found = scrape_server()
    assert (found["fastsg_server_hosts fastsg"], found["fastsg_server_hosts stock"]) == (2, 0)
    assert found["fastsg_server_lagging_hosts"] == found["fastsg_server_failed_sources"] == 0
    assert found["fastsg_server_shortcut_fallen_back rule_bulks"] == 0

    def lags_since_long_ago():
        long_ago = "UPDATE fastsg_health SET caught_up_at = '2000-01-01' WHERE host = %s"
        cloud.database.sql(long_ago, scene.home.host)
        return scrape_server()["fastsg_server_lagging_hosts"] == 1

    with scene.home.agent.paused():
        scene.api.create_rule(scene.app, "tcp", 7004)
        wait_until(lags_since_long_ago, "the host to lag")
    wait_until(lambda: not scrape_server()["fastsg_server_lagging_hosts"], "it to catch up")


def test_the_manual_and_its_alerts_name_the_metrics_that_are_served(
    cloud, scene, scrape, scrape_server, audited
):
    def families(names):
        return {re.sub("_(bucket|count|sum)$", "", name.split()[0]) for name in names}

    served = families(name for name in scrape() | scrape_server() if "_created" not in name)
    assert families(re.findall(r"fastsg_\w+", MANUAL.read_text())) == served
    assert families(re.findall(r"fastsg_\w+", ALERTS.read_text())) < served
    promtool("check", "metrics", stdin=exposition(cloud.controller))


def test_promtool_accepts_the_alerts_and_they_fire_only_in_trouble(tmp_path):
    def case(alert, series, good, bad, summary):
        fired = [{"exp_annotations": {"summary": summary}}]
        return {
            "interval": "1m",
            "input_series": [{"series": series, "values": f"{good}x10 {bad}x10"}],
            "alert_rule_test": [
                {"eval_time": "10m", "alertname": alert, "exp_alerts": []},
                {"eval_time": "20m", "alertname": alert, "exp_alerts": fired},
            ],
        }

    promtool("check", "rules", ALERTS)
    cases = [
        case(
            "FastsgPublishingLags",
            *("fastsg_server_publishing_lag_seconds", 2, 45),
            "Changes are stored but reach no host.",
        ),
        case(
            "FastsgHostsLag",
            *("fastsg_server_lagging_hosts", 0, 1),
            "See openstack security group host list.",
        ),
        case(
            "FastsgRecomputeDiffers",
            *("fastsg_recompute_differences_total", 0, 3),
            "A fault in fastsg. Report it with the agent's log.",
        ),
        case(
            "FastsgOutOfSync",
            *("fastsg_last_sync_age_seconds", 9, 300),
            "Revocations may not be reaching this host.",
        ),
    ]
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.json")
