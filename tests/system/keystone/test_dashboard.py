"""The Horizon plugin in a real browser, as a tenant and as an admin, against real packets."""

import re
import subprocess
import sys

import pytest

from networking_fastsg.sandbox import example, wait_until
from networking_fastsg.sandbox.horizon import Horizon
from tests.system.end_to_end.observing import PATIENCE, wait_shut
from tests.system.keystone.browser import Browser

PANEL = "admin/provider_firewall/"
ODD = "<b>x</b> {{ 7|add:7 }} {$ 6*7 $}"


@pytest.fixture(scope="module")
def horizon(cloud):
    service = Horizon(cloud)
    service.create()
    service.start()
    yield service
    service.kill()
    assert "Traceback" not in service.log()


def logged_in(horizon, user):
    running = Browser(horizon)
    try:
        running.log_in(user)
        yield running
    finally:
        running.driver.quit()


@pytest.fixture(scope="module")
def browser(horizon):
    yield from logged_in(horizon, "admin")


@pytest.fixture(scope="module")
def tenants_browser(horizon):
    yield from logged_in(horizon, "demo")


@pytest.fixture(scope="module")
def booted(cloud):
    vms = example.boot(cloud, cloud.api.as_project("demo"))
    yield vms
    for host, vm in zip(cloud.computes, vms, strict=True):
        host.unplug(vm)


@pytest.fixture
def vms(cloud, admin, booted):
    example.add_policy_and_traffic(cloud, *booted)
    return booted


def firewall_of(vm):
    return f"project/networks/ports/{vm.id}/detail?tab=port_details__firewall"


def named(admin, name):
    [group] = admin.find("security_group", name=name)
    return group


def test_a_tenant_sees_the_rules_the_drops_and_why(cloud, admin, tenants_browser, vms):
    browser, (client, server) = tenants_browser, vms
    browser.open(f"project/networks/ports/{server.id}/detail")
    browser.click("#port_details a", "Firewall")
    rules = browser.rows("firewall_rules")
    assert [it[:4] for it in rules[:2]] == [["10", "Deny", "no-telnet", "Provider"]] * 2
    assert {tuple(it[1:4]) for it in rules[2:]} == {("Allow", "web", "Project")}
    assert rules[-1][4:9] == ["Ingress", "IPv4", "TCP", "80", "Members of clients"]
    assert {it[-1] for it in rules} == {"Applied"}
    drops = {it[4]: it[5] for it in browser.rows("firewall_drops") if it[2] == client.address()}
    no_rule = "No rule allows it"
    assert drops == {"23": "The provider denies it", "25": no_rule, "443": no_rule}
    assert "no-mail" not in browser.text()

    browser.click("#firewall_drops a", "Explain", row="The provider denies it")
    browser.wait_for("Deciding rule, in no-telnet: ingress IPv4 tcp port 23", "#fastsg-answer")
    browser.fill(direction="ingress", peer="client", port="443")
    browser.click("#fastsg-reach button")
    browser.wait_for("Near miss, in web, with another port", "#fastsg-answer")
    ends = browser.text("#fastsg-answer .panel-heading")
    assert re.fullmatch("Allowed Leaving client .*\nDropped Entering server .*port 443", ends)
    browser.screenshot("port-firewall", 1420)

    browser.fill(peer=f"../{ODD}")
    browser.click("#fastsg-reach button")
    browser.wait_for("No port has the name or ID '../<b>x</b> {{ 7|add:7 }}", ".alert-danger")
    assert "42" not in browser.text(".alert-danger")
    with cloud.computes[1].agent.paused():
        browser.open(firewall_of(server))
    assert "so its drops are not known" in browser.text("#firewall_drops")
    browser.open(PANEL)
    assert not browser.visible("table#groups")


def test_an_admin_sees_whom_an_audit_would_hurt_and_enforces_it(cloud, admin, browser, vms):
    client, server = vms
    mail = admin.create_rule(named(admin, "web"), "tcp", 25)
    path = client.to(server, "tcp", 25)
    assert path.passes(PATIENCE)
    audit = named(admin, "no-mail")
    wait_until(lambda: any(it["last_matched_at"] for it in admin.usage(audit)["rules"]), "a use")
    browser.open(PANEL)
    assert [it[:7] for it in browser.rows("groups")] == [
        ["10", "no-telnet", "Deny", "Enforce", "Whole cloud", "-", "Applied"],
        ["100", "no-mail", "Would deny", "Audit", "Whole cloud", "-", "Applied"],
    ]
    assert "The first group that matches a packet decides." in browser.text()
    browser.screenshot("provider-firewall", 620)
    browser.click("#groups a", "no-mail")
    matched = {it[2]: it[-1] for it in browser.rows("rules")}
    assert (matched["IPv4"].endswith(" ago"), matched["IPv6"]) == (True, "Never")
    browser.click("#provider_group a", "Who Would Be Hurt")
    assert [it[0] for it in browser.rows("projects")] == ["demo"]
    assert [it[:2] for it in browser.rows("ports")] == [["client", "demo"]]

    browser.click("#fastsg-enforce")
    browser.wait_for("It applies to every port of the cloud.", ".modal-body")
    assert re.search(r"demo: \d+ packets", browser.text(".modal-body"))
    admin.update("security_group", audit["id"], name=ODD)
    browser.click(".modal-footer [type=submit]")
    browser.wait_for("This has changed since it was shown", ".modal-body")
    assert path.passes(PATIENCE)
    browser.open(PANEL)
    browser.click("#groups a", "Enforce", row="<b>x</b> {{ 7|add:7 }}")
    browser.click(".modal-footer [type=submit]")
    browser.wait_for("This group denies.")
    assert browser.text(".detail-title").startswith("<b>x</b> {{ 7|add:7 }}")
    assert "42" not in browser.text(".detail-title")
    wait_shut(path)
    admin.delete("security_group_rule", mail["id"])

    browser.open(f"project/security_groups/{audit['id']}/")
    assert {it[0] for it in browser.rows("rules")} == {"Deny"}
    assert "This group denies." in browser.text(".alert-warning")
    assert "allow" not in browser.text("#content_body").lower()
    browser.open(f"project/security_groups/{audit['id']}/add_rule/")
    assert "allow" not in browser.text("#content_body").lower()
    browser.open(f"project/security_groups/{named(admin, 'web')['id']}/")
    assert "Add Rule" in browser.text("#rules")


def test_an_admin_quarantines_and_releases_and_the_tenant_is_told(
    admin, browser, tenants_browser, booted
):
    client, server = booted
    admin.update("port", server.id, device_id="a-server")
    path, tab = client.to(server, "tcp", 80), f"{PANEL}?tab=provider_firewall__quarantines"
    assert path.passes(PATIENCE)
    for kind, target in (("port", "server"), ("server", "a-server")):
        browser.open(tab)
        assert browser.rows("quarantines") == [["Nothing is quarantined."]]
        browser.click("#quarantines__action_quarantine")
        browser.fill(kind=kind, target=target)
        browser.click(".modal-footer [type=submit]")
        browser.wait_for(f"server ({server.address()}), of the project demo", ".modal-body")
        assert path.passes(PATIENCE)
        browser.click(".modal-footer [type=submit]")
        assert browser.rows("quarantines")[-1][:4] == ["Port", "server", server.address(), "demo"]
        assert not path.passes()
        if kind == "port":
            tenants_browser.open(firewall_of(server))
            assert "This port is quarantined." in tenants_browser.text(".alert-danger")
        browser.click("#quarantines a", "Release", row=server.address())
        browser.wait_for("will get back all traffic", ".modal-body")
        browser.click(".modal-footer [type=submit]")
        browser.wait_for("Nothing is quarantined.")
        assert path.passes(PATIENCE)


def test_pages_stay_small_and_cost_no_more_calls_in_a_large_cloud(
    cloud, admin, horizon, browser, vms
):
    def calls(path, table):
        mark = horizon.log_mark()
        browser.open(path)
        return len(browser.rows(table)), horizon.log(mark).count('"GET /v2.0/')

    port = f"admin/networks/ports/{vms[1].id}/detail?tab=port_details__firewall"
    few = calls(PANEL, "groups"), calls(port, "firewall_rules")
    large = admin.create_provider_group(provider_scope="cloud")
    idle = admin.create_many("security_group", [{"provider_class": "provider"}] * 50)
    ports = (
        {"protocol": "tcp", "port_range_min": n, "port_range_max": n} for n in range(1, 10_001)
    )
    cloud.bulk.rules(large, list(ports))
    many = calls(PANEL, "groups"), calls(port, "firewall_rules")
    assert [rows for rows, _ in many] == [50, 50]
    assert all(0 < after <= before for (_, before), (_, after) in zip(few, many, strict=True))
    browser.open(f"{PANEL}groups/{large['id']}/")
    browser.click("#rules a", "Next")
    browser.wait_for("Prev", "#rules")
    assert browser.rows("rules")[0][4] == "51"

    copy = (
        "INSERT INTO agents (id, agent_type, `binary`, topic, host, created_at, started_at,"
        " heartbeat_timestamp, configurations, `load`) SELECT UUID(), agent_type, `binary`, topic,"
        " CONCAT('gone', seq), created_at, started_at, '2020-01-01', configurations, 0"
        " FROM agents, seq_1_to_1000 WHERE host = 'compute1'"
    )
    cloud.database.sql(copy)
    try:
        browser.open(f"{PANEL}?tab=provider_firewall__hosts")
        assert [it[1] for it in browser.rows("hosts")] == ["Silent"] * 50
        browser.open(f"{PANEL}?tab=provider_firewall__hosts&hosts_from=1000")
        assert [it[0] for it in browser.rows("hosts")] == ["compute1", "compute2"]
    finally:
        cloud.database.sql("DELETE FROM securitygroups WHERE id IN %s", [it["id"] for it in idle])
        cloud.database.sql("DELETE FROM agents WHERE host LIKE %s", "gone%")
        cloud.database.sql(
            "DELETE FROM securitygrouprules WHERE security_group_id = %s", large["id"]
        )


def test_an_error_of_the_api_is_a_sentence_and_a_cloud_without_fastsg_shows_nothing(
    cloud, browser, booted
):
    browser.open(f"{PANEL}groups/00000000-0000-0000-0000-000000000000/")
    browser.wait_for("The network service answered with an error")
    server, port = cloud.server, f"admin/networks/ports/{booted[0].id}/detail"
    browser.open(port)
    assert "Firewall" in browser.text("#port_details")
    try:
        server.fastsg = False
        server.api.restart()
        browser.open(port)
        assert "Overview" in browser.text("#port_details")
        assert "Firewall" not in browser.text()
    finally:
        server.fastsg = True
        server.api.restart()


def test_the_plugin_loads_nothing_of_the_server_or_the_command_line(horizon):
    modules = (
        "networking_fastsg.dashboard.port_tab, networking_fastsg.dashboard.provider_firewall.urls"
    )
    program = f"import django, sys; django.setup(); import {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=horizon.env, text=True)
    assert "networking_fastsg.client.api" in loaded.split()
    assert {"neutron", "neutron_lib", "networking_fastsg.cli"}.isdisjoint(loaded.split())
