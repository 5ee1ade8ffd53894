"""`status`, `verify` and `resync` on a real agent, and its log of changes."""

import http.client
import json
import re
import socket
import stat
import sys

from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import socket_of


def test_status(scene):
    before = scene.json("status")
    scene.api.create_rule(scene.app, "tcp", 7001)
    wait_until(lambda: scene.json("status")["revision"] > before["revision"], "the revision")
    assert before["last_sync_age"] > 0
    assert any(scene.rules["dccp"] in problem for problem in before["problems"])
    assert f"  Rule {scene.rules['dccp']} of group {scene.app['id']}" in scene.run("status").stdout
    assert stat.S_IMODE(socket_of(scene.home).stat().st_mode) == 0o600


def test_verify_names_the_differences_and_resync_repairs_them(scene):
    switch = scene.home.switch

    def damage_and_verify():
        """Is tried again if the agent's own periodic repair comes first."""
        switch.ofctl("del-flows", "br-int", "table=113,tcp,tp_dst=9100")
        for cookie, address in ((group_lookup.COOKIE, "203.0.113.5"), (1, "203.0.113.0/24")):
            flow = f"cookie={cookie},table=114,priority=7,ip,nw_src={address},actions=drop"
            switch.ofctl("add-flow", "br-int", flow)
        done = scene.run("verify")
        is_whole = all(kind in done.stdout for kind in ("missing", "unwanted", "foreign"))
        return is_whole and scene.json("resync")["repaired_flows"] and done

    assert scene.json("verify")["differences"] == 0
    done = wait_until(damage_and_verify, "verify to see the damage")
    assert done.returncode == 1
    assert re.search("missing or altered: table=113 priority=10 .*tp_dst=9100", done.stdout)
    assert "unwanted: table=114 priority=7 eth_type=0x800,ip_src=203.0.113.5\n" in done.stdout
    assert re.search("foreign: table=114 .*ip_src=203.0.113.0/255.255.255.0", done.stdout)
    assert scene.run("verify").stdout == "The switch holds the desired flows.\n"
    assert switch.flows("table=113,tcp,tp_dst=9100")


def test_resync_asks_the_server_for_a_repair(scene):
    def repairs():
        syncs = scene.json("status")["syncs"]
        return sum(count for reason, count in syncs.items() if reason not in ("check", "fetch"))

    before = repairs()
    # A periodic check that is under way may do the work of one.
    assert any(scene.json("resync")["synced"] and repairs() > before for _ in range(3))


def test_the_commands_work_without_the_broker(scene):
    with scene.home.partitioned():
        assert not scene.json("resync", "--wait", 0.5, code=1)["synced"]
        assert scene.json("status")["last_sync_age"] >= 0.5
        assert scene.json("verify")["differences"] == 0
        assert scene.explain("ingress friend tcp --port 80")["confirmed"]
    assert scene.json("resync", "--wait", 120)["synced"]


def test_explain_reaches_a_switch_in_another_pid_namespace(scene):
    """As from the agent's container. A switch that was killed has left its socket too."""
    switch = scene.home.switch
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(switch.folder / "ovs-vswitchd.0.ctl"))
    ctl = [sys.executable, "-m", "networking_fastsg.ctl", "--socket", socket_of(scene.home)]
    question = scene.question("ingress friend tcp --port 80")
    answer = json.loads(switch.run("unshare", "--pid", "--fork", *ctl, *question, "--json"))
    assert answer["confirmed"] is True, answer["trace"]


def test_a_change_is_logged_once_with_the_id_of_its_request(scene):
    agent, mark = scene.home.agent, scene.home.agent.log_mark()
    rule = {"security_group_id": scene.app["id"], "direction": "ingress", "protocol": "47"}
    connection = http.client.HTTPConnection("127.0.0.1", scene.api.port, timeout=120)
    headers = {"X-Auth-Token": scene.api.token, "Content-Type": "application/json"}
    body = json.dumps({"security_group_rule": rule})
    connection.request("POST", "/v2.0/security-group-rules", body, headers)
    request_id = connection.getresponse().headers["X-Openstack-Request-Id"]
    connection.close()

    def lines():
        return re.findall(f"Applied revision .*{request_id}.*", agent.log(mark))

    wait_until(lines, "the change to be logged")
    scene.json("resync")
    [line] = lines()
    assert line.endswith(f"rules:{scene.app['id']} +1 -0")
