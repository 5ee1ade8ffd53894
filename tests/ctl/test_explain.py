"""`explain` against the trace of a real switch, and against packets."""

import json

import pytest

from networking_fastsg.ctl.main import main
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import socket_of
from tests.ctl.conftest import OPEN_MAC, PAIR_MAC

ALLOWED_BY_RULE = {
    "ingress 203.0.113.1 tcp --port 9100": "monitoring",
    "ingress friend tcp --port 80": "friends",
    "ingress friend6 6 --port 80": "friends6",
    f"ingress 203.0.113.1 tcp --port 80 --peer-mac {OPEN_MAC}": "friends",
    "ingress 192.0.2.127 tcp --port 22": "office",
    "ingress 198.51.100.200 udp --port 1000": "range",
    "ingress 198.51.100.200 udp --port 1999": "range",
    "ingress friend icmp": "ping",
    "ingress friend 112": "vrrp",
    "ingress friend 112 --address 224.0.0.18": "vrrp",
    "ingress friend sctp --port 3868": "sctp",
    "egress friend udp --port 53": "dns",
    "egress friend udp --port 53 --address 10.9.0.7": "dns",
    "egress friend6 icmp": "out6",
}
OTHERS = {
    "ingress 203.0.113.1 tcp --port 80": (False, "no-rule"),
    "ingress 192.0.2.128 tcp --port 22": (False, "no-rule"),
    "ingress 198.51.100.200 udp --port 999": (False, "no-rule"),
    "ingress 198.51.100.200 udp --port 2000": (False, "no-rule"),
    "ingress friend icmp --icmp-code 1": (False, "no-rule"),
    "ingress friend6 icmp": (False, "no-rule"),
    "ingress friend 33": (False, "no-rule"),
    "ingress friend udp --port 68 --source-port 1234": (False, "no-rule"),
    "egress friend tcp --port 53": (False, "no-rule"),
    "ingress friend udp --port 5353 --address 224.0.0.251": (False, "no-rule"),
    "ingress friend6 udp --port 5353 --address ff02::fb": (False, "no-rule"),
    "ingress friend udp --port 9 --address 255.255.255.255": (False, "no-rule"),
    "ingress friend udp --port 9 --mac ff:ff:ff:ff:ff:ff": (False, "no-rule"),
    "ingress friend 2 --address 224.0.0.1": (True, "built-in"),
    "ingress friend6 icmp --icmp-type 130 --address ff02::1": (True, "built-in"),
    "ingress friend6 icmp --icmp-type 130": (False, "no-rule"),
    "egress ff02::16 icmp --icmp-type 143 --address ::": (True, "built-in"),
    "egress 2001:db8::1 icmp --icmp-type 135": (False, "anti-spoofing"),
    "egress 224.0.0.251 udp --port 5353": (False, "no-rule"),
    "ingress friend udp --port 68": (True, "built-in"),
    "ingress friend6 udp --port 546": (True, "built-in"),
    "ingress friend6 icmp --icmp-type 134": (True, "built-in"),
    "egress 255.255.255.255 udp --port 67 --address 0.0.0.0": (True, "built-in"),
    "egress friend6 icmp --icmp-type 135": (True, "built-in"),
    "egress friend6 icmp --icmp-type 136": (True, "built-in"),
    "egress friend6 icmp --icmp-type 136 --address fd00::bad": (False, "anti-spoofing"),
    "egress friend6 icmp --icmp-type 134": (False, "anti-spoofing"),
    "egress friend udp --port 68": (False, "anti-spoofing"),
    "egress friend udp --port 53 --address 10.9.1.7": (False, "anti-spoofing"),
    f"egress friend udp --port 53 --mac {PAIR_MAC}": (False, "anti-spoofing"),
}


def verdict(answer):
    assert answer["confirmed"] is True, answer["trace"]
    return answer["allowed"], answer["reason"]


@pytest.mark.parametrize(("question", "rule"), ALLOWED_BY_RULE.items())
def test_the_rule_that_allows_is_named(scene, question, rule):
    answer = scene.explain(question)
    assert verdict(answer) == (True, "rule")
    assert [match["rule"] for match in answer["matches"]] == [scene.rules[rule]]


@pytest.mark.parametrize(("question", "expected"), OTHERS.items())
def test_a_packet_that_no_rule_allows(scene, question, expected):
    assert verdict(scene.explain(question)) == expected


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_an_unfiltered_port(scene, direction):
    answer = scene.explain(f"{direction} friend tcp --port 1", scene.unfiltered)
    assert verdict(answer) == (True, "unfiltered")


def test_packets_do_as_explained(scene):
    for port, passes in ((80, True), (81, False)):
        assert scene.explain(f"ingress friend tcp --port {port}")["allowed"] is passes
        assert scene.friend.to(scene.server, "tcp", port).passes(20 if passes else 1) is passes


def test_the_text_names_the_group_its_class_and_the_member(scene):
    def text(question):
        return scene.run(*scene.question(question)).stdout

    assert f"of provider group {scene.provider['id']}" in text("ingress friend tcp --port 9100")
    assert f"member {scene.office['id']} (192.0.2.0/25)" in text("ingress 192.0.2.1 tcp --port 22")
    friend = text("ingress friend tcp --port 80")
    assert f"of tenant group {scene.app['id']}: ingress IPv4 tcp port 80 from the members" in friend
    assert f"through member {scene.friend.id} ({scene.friend.address()}/32)" in friend
    assert friend.endswith("Confirmed by the switch's trace.\n")
    stranger = text("ingress 203.0.113.1 tcp --port 80 --peer-mac fa:16:3e:aa:00:99")
    assert "DROPPED: no rule allows it" in stranger
    assert f"rule {scene.rules['friends']} admits only the members" in stranger
    assert f"rule {scene.rules['dccp']} cannot be enforced" in stranger


def test_a_switch_that_does_otherwise_is_called_out(scene):
    # In a table that fastsg does not repair.
    drop = "table=0,priority=999,tcp,nw_src=203.0.113.99"
    question = "ingress 203.0.113.99 tcp --port 9100"
    scene.home.switch.ofctl("add-flow", "br-int", f"{drop},actions=drop")
    try:
        done = scene.run(*scene.question(question))
    finally:
        scene.home.switch.ofctl("--strict", "del-flows", "br-int", drop)
    assert done.returncode == 1
    assert "THE SWITCH DISAGREES: it drops this packet" in done.stdout
    assert "priority 999" in done.stdout
    assert verdict(scene.explain(question)) == (True, "rule")


def test_without_a_trace_the_answer_is_not_confirmed(scene, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OVS_RUNDIR", str(tmp_path))
    command = ["--socket", str(socket_of(scene.home)), *scene.question("ingress friend icmp")]
    assert main(command) == 0
    assert "NOT CONFIRMED by the switch" in capsys.readouterr().out
    main([*command, "--json"])
    answer = json.loads(capsys.readouterr().out)
    assert (answer["allowed"], answer["confirmed"]) == (True, None)


def test_a_port_is_found_by_the_start_of_its_id(scene):
    question = ["--peer", "10.0.0.1", "--protocol", "icmp"]
    assert scene.json("explain", scene.server.id[:11], *question)["port"] == scene.server.id


def test_an_unknown_port_or_a_bad_address_takes_one_line(scene):
    for question, vm, error in (
        ("ingress friend icmp", scene.friend, f"no port '{scene.friend.id}' is plugged and up"),
        ("ingress 10.0.0.256 icmp", scene.server, "'10.0.0.256' is not an IP address"),
    ):
        done = scene.run(*scene.question(question, vm))
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert error in done.stderr


def test_a_pending_group(cloud, scene):
    late = scene.api.create_group()
    scene.api.create_rule(late, "tcp", 443)
    question = "ingress friend tcp --port 443"
    cloud.server.rpc.pause()
    try:
        scene.api.set_groups(scene.server.port, [scene.provider, scene.app, late])
        wait_until(lambda: scene.json("status")["pending_groups"] == [late["id"]], "the group")
        assert verdict(scene.explain(question)) == (False, "pending")
        [port] = scene.json("status")["pending_ports"]
        assert (port["port"], port["groups"]) == (scene.server.id, [late["id"]])
        assert f" s for {late['id']}\n" in scene.run("status").stdout
    finally:
        cloud.server.rpc.resume()
    scene.wait_settled()
    assert verdict(scene.explain(question)) == (True, "rule")


def test_a_scoped_group(scene):
    baseline = scene.api.create_group(provider_class="provider", project_id="ctl-scope")
    scene.api.create_rule(baseline, "tcp", 9200, project_id="ctl-scope")
    port = scene.api.create_port(scene.network, [], project_id="ctl-scope")
    vm, question = scene.home.plug(port), "ingress friend tcp --port 9200"
    try:
        assert verdict(scene.explain(question, vm)) == (False, "no-rule")
        scene.api.update("security_group", baseline["id"], provider_scope="project")
        [match] = wait_until(lambda: scene.explain(question, vm)["matches"], "the scope")
        assert (match["group"], match["group_kind"]) == (baseline["id"], "scoped provider")
        assert verdict(scene.explain(question, vm)) == (True, "rule")
    finally:
        scene.api.update("security_group", baseline["id"], provider_scope="none")
        scene.home.unplug(vm)
