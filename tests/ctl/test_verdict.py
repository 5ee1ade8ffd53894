"""The API's verdict and list of hosts, against a real host."""

import importlib.metadata

import pytest

from networking_fastsg.sandbox import wait_until
from tests.ctl.test_explain import ALLOWED_BY_RULE, OTHERS

PATIENCE = 90


@pytest.fixture
def ask(admin, scene):
    """Asks until the host's answer is as wanted, since a busy machine may be slow once."""

    def ask(question, host="same", vm=None):
        _, port_id, *words = scene.question(question, vm)
        asked = {k[2:].replace("-", "_"): v for k, v in zip(words[::2], words[1::2], strict=True)}

        def answer():
            found = admin.verdict(port_id, **asked)
            return found["host"]["answer"] == host and found

        return wait_until(answer, f"the host's answer to be {host}", PATIENCE, interval=0.5)

    return ask


def test_server_and_host_answer_as_the_switch_does(scene, ask):
    for question, rule in ALLOWED_BY_RULE.items():
        answer = ask(question)
        assert (answer["verdict"], answer["reason"]) == ("allowed", "rule"), question
        assert [it["id"] for it in answer["rules"]] == [scene.rules[rule]], question
    for question, (allowed, reason) in OTHERS.items():
        unknown = scene.explain(question)["unknown"]
        answer = ask(question, host="silent" if unknown else "same")
        assert answer["unknown"] == unknown, question
        assert answer["verdict"] == ("allowed" if allowed else "dropped"), question
        assert answer["reason"] == answer["host"].get("reason", reason) == reason, question
    assert ask("egress friend tcp --port 1", vm=scene.unfiltered)["reason"] == "unfiltered"


def test_the_tool_says_what_it_does_not_know(scene):
    printed = scene.run(*scene.question("ingress 203.0.113.1 tcp --port 80")).stdout
    assert "NOT KNOWN: it depends on the peer's MAC" in printed
    assert "ConfirmedFlows" not in printed


def test_a_host_that_has_missed_a_change_differs(cloud, scene, ask):
    """In SQL, so that no host hears of it. This one still admits an address that has gone."""
    question = "ingress 192.0.2.5 tcp --port 22"
    move = "UPDATE address_associations SET address = %s WHERE address_group_id = %s"
    cloud.database.sql(move, "192.0.2.128/25", scene.office["id"])
    try:
        answer = ask(question, host="different")
    finally:
        cloud.database.sql(move, "192.0.2.0/25", scene.office["id"])
    assert (answer["verdict"], answer["host"]["verdict"]) == ("dropped", "allowed")
    assert answer["host"]["name"] == scene.home.host


def test_a_silent_host_is_waited_for_once_and_lags_until_it_is_back(admin, scene, ask):
    def host():
        return admin.hosts()[scene.home.host]

    def is_not_asked():
        return "earlier question" in ask(question, host="silent")["host"]["cause"]

    question = "ingress friend tcp --port 7100"
    assert ask(question)["verdict"] == "dropped"
    with scene.home.agent.paused():
        rule = scene.api.create_rule(scene.app, "tcp", 7100)
        assert [it["id"] for it in ask(question, host="silent")["rules"]] == [rule["id"]]
        wait_until(is_not_asked, "the server to stop asking")
        first = wait_until(lambda: host()["lag"], "the host to lag")
        wait_until(lambda: host()["lag"] > first, "its lag to grow")
    assert ask(question)["verdict"] == "allowed"
    wait_until(lambda: host()["lag"] == 0, "the host to catch up", PATIENCE)


def test_a_host_reports_its_flows_and_problems(admin, scene):
    def is_current():
        host, own = admin.hosts()[scene.home.host], scene.json("status")
        return (host["flows"], host["problems"]) == (own["flows"], own["problems"][:5]) and host

    host = wait_until(is_current, "the host's report", PATIENCE, interval=1)
    assert (host["driver"], host["alive"], host["pending_ports"]) == ("fastsg", True, 0)
    assert host["version"] == importlib.metadata.version("networking-fastsg")
    assert 0 < host["largest_project_flows"] < host["flow_budget"]
    assert any(scene.rules["dccp"] in text for text in host["problems"])
