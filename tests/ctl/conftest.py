"""A server with rules of every kind, and the real `fastsg-ctl` on its host."""

import json

import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures.rest import Caller

PAIR_MAC, OPEN_MAC = "fa:16:3e:aa:00:01", "fa:16:3e:aa:00:02"


class Scene:
    def __init__(self, cloud):
        self.api = api = cloud.api
        self.home, self.away = cloud.computes
        self.network = network = api.create_network("10.0.0.0/24", "fd00::/64")
        self.provider = api.create_group(provider_class="provider")
        self.app, friends = api.create_group(), api.create_group()
        self.office = api.create("address_group", addresses=["192.0.2.0/25"])
        for rule in self.provider["security_group_rules"] + self.app["security_group_rules"]:
            api.delete("security_group_rule", rule["id"])
        ipv6, egress = {"ethertype": "IPv6"}, {"direction": "egress"}
        rules = {
            "friends": ports("tcp", 80) | {"remote_group_id": friends["id"]},
            "friends6": ports("tcp", 80) | {"remote_group_id": friends["id"]} | ipv6,
            "office": ports("tcp", 22) | {"remote_address_group_id": self.office["id"]},
            "range": ports("udp", 1000, 1999) | {"remote_ip_prefix": "198.51.100.7/24"},
            "ping": ports("icmp", 8, 0),
            "vrrp": {"protocol": "112"},
            "sctp": ports("sctp", 3868),
            "dccp": ports("dccp", 5000),
            "dns": ports("udp", 53) | egress,
            "out6": ipv6 | egress,
        }
        loaded = cloud.bulk.rules(self.app, list(rules.values()))
        self.rules = {name: rule["id"] for name, rule in zip(rules, loaded, strict=True)}
        self.rules["monitoring"] = api.create_rule(self.provider, "tcp", 9100)["id"]

        pair = {"ip_address": "10.9.0.0/24", "mac_address": PAIR_MAC}
        anyone = {"ip_address": "0.0.0.0/0", "mac_address": OPEN_MAC}
        server = api.create_port(network, [self.provider, self.app], allowed_address_pairs=[pair])
        friend = api.create_port(network, [friends], allowed_address_pairs=[anyone])
        unfiltered = api.create_port(network, [], port_security_enabled=False)
        self.server, self.unfiltered = self.home.plug_many([server, unfiltered])
        self.friend = self.away.plug(friend)
        self.wait_settled()

    def run(self, *arguments):
        return fastsg_ctl(self.home, *arguments)

    def json(self, *arguments, code=0):
        done = self.run(*arguments, "--json")
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    def explain(self, question, vm=None, code=0):
        return self.json(*self.question(question, vm), code=code)

    def question(self, question, vm=None):
        """From "DIRECTION PEER PROTOCOL OPTION...", where the peer may be the friend."""
        friend = {"friend": self.friend.address(), "friend6": self.friend.address(6)}
        direction, peer, protocol, *options = question.split()
        words = ["--direction", direction, "--peer", friend.get(peer, peer), "--protocol", protocol]
        return ["explain", (vm or self.server).id, *words, *options]

    def wait_settled(self):
        def is_settled():
            status = self.json("status")
            wired = status["ports"] >= len(self.home.vms)
            return wired and status["switch_confirmed"] and not status["pending_ports"]

        wait_until(is_settled, "the host to have all its groups", interval=0.2)


def ports(protocol, low, high=None):
    high = low if high is None else high
    return {"protocol": protocol, "port_range_min": low, "port_range_max": high}


@pytest.fixture(scope="package")
def scene(cloud):
    made = Scene(cloud)
    yield made
    made.home.unplug(made.server, made.unfiltered)
    made.away.unplug(made.friend)


@pytest.fixture
def admin(cloud):
    return Caller(cloud.api.port, cloud.api.secret)
