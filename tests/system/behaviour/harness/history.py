"""A seeded random history of API calls, with probes after each and connections across it."""

import collections
import ipaddress
import itertools
import random

from networking_fastsg.sandbox import ApiError
from tests.system.behaviour.harness import frames, ruleless
from tests.system.behaviour.harness.conversations import Conversations
from tests.system.behaviour.harness.lab import UNFILTERED, ids, rule

# Few values, so that rules, members and probes keep running into each other.
_PORTS = (1, 79, 80, 81, 255, 256, 1000, 65535)
_CIDRS = {
    4: ("10.0.0.0/24", "10.0.0.8/30", "10.0.0.11/32", "10.0.0.13/31", "10.5.0.0/16", "10.5.1.0/24"),
    6: ("fd00::/64", "fd00::10/127", "fd00::12/128", "fd05::/32", "fd05::1:0/112"),
}
_PAIRS = ("10.5.0.0/16", "10.5.1.0/24", "10.5.1.1", "0.0.0.0/0", "fd05::1:0/112", "fd05::/32")
# Stock mistreats pairs that are nested or of length zero, as test_stock.py shows.
_APART = ("10.5.2.0/24", "10.5.1.0/24", "10.6.0.1", "10.7.0.0/16", "fd05::1:0/112", "fd06::/32")
_OUTSIDE = {4: ("10.5.1.1", "10.5.2.1", "10.6.0.1"), 6: ("fd05::1:1", "fd05::2:1", "fd06::1")}
_RULELESS_PER_STEP = 7


class History:
    def __init__(self, lab, seed, ports, stateless=False):
        """With `stateless`, two of the groups are."""
        self._lab, self._api, self._random = lab, lab.api, random.Random(seed)
        self._asking, self._kinds = random.Random(seed), itertools.cycle(ruleless.KINDS)
        self._said = collections.Counter()
        self._network = lab.network()
        self._next_address = iter(range(10, 100))
        self._groups = lab.groups(5)
        self._stateless = {group["id"] for group in self._groups[:2] if stateless}
        for group_id in self._stateless:
            self._api.update("security_group", group_id, stateful=False)
        # Stock loses fragments, and cuts a connection only when its opener sends.
        self._is_fastsg = lab.cloud.spec.fastsg
        self._conversations = Conversations(lab, self._random)
        self._lists = [lab.address_group(*self._some_cidrs()) for _ in range(2)]
        self._rules, self._bystanders, self._ranked, self._providers = [], [], [], []
        for group in self._groups:
            self._add_rules(group, 8)
        computes = lab.cloud.computes
        self._stations = lab.plug(*(self._port(computes[n % 2]) for n in range(ports)))
        self._ranked = lab.groups(4 if self._is_fastsg else 0)
        if self._ranked:
            self._api.update("security_group", self._groups[-1]["id"], provider_class="provider")
            self._providers = self._groups[-1:]
        for group in self._ranked:
            self._rerank(group)
            self._add_rules(group, 4)

    def run(self, steps, probes):
        changes = [
            *(self._add_rules, self._delete_rule, self._regroup) * 2,
            self._change_pairs,
            self._change_fixed_ips,
            self._change_list,
            self._add_or_delete_member,
            self._replace_group,
            self._toggle_port_security,
            self._replace_port,
            *[self._rerank] * (3 if self._ranked else 0),
        ]
        self._random.shuffle(changes)
        passed = tried = 0
        for step in range(steps + 1):
            if step:
                change = changes[step % len(changes)]
                print(f"step {step}: {change.__name__}")
                self._live_through(change)
            batch = {self._probe() for _ in range(probes)}
            passing = self._lab.expect_reference(batch)
            if self._is_fastsg:
                self._hold_verdicts_against(passing, batch - passing)
                self._hold_verdicts_without_rules()
            passed += len(passing)
            tried += len(batch)
        print(f"{passed} of {tried} probes passed")
        assert 0.03 < passed / tried < 0.97, "this history tests only one verdict"
        print(f"later packets: {dict(self._conversations.counts)}")
        assert not self._is_fastsg or self._conversations.counts.keys() >= {"passed", "dropped"}
        print(f"said of the traffic that needs no rule: {dict(self._said)}")
        assert not self._is_fastsg or min(self._said[True], self._said[False]) > self._said[None]
        self._lab.prove_drops()

    def _hold_verdicts_against(self, passing, dropped):
        """The API's answers, for a few packets whose fate has been seen."""
        for probes, expected in ((passing, True), (dropped, False)):
            for probe in self._asking.sample(sorted(probes, key=str), min(2, len(probes))):
                assert self._lab.is_said_to_pass(probe) is expected, probe

    def _hold_verdicts_without_rules(self):
        """Here the API says first what will happen, and the packets are held to that."""
        probes = [ruleless.probe(kind, self._stations, self._asking) for kind in self._next_kinds()]
        said = {probe: self._lab.is_said_to_pass(probe) for probe in probes}
        self._lab.expect(*({it for it in said if said[it] is fate} for fate in (True, False)))
        self._said.update(said.values())

    def _next_kinds(self):
        return itertools.islice(self._kinds, _RULELESS_PER_STEP)

    def _live_through(self, change):
        if not self._is_fastsg:
            change()
            return
        self._conversations.begin([self._probe() for _ in range(600)])
        before = list(self._stations)
        change()
        self._conversations.go_on(dict(zip(before, self._stations, strict=True)))

    def _some_groups(self, least, most):
        """Neutron lets no port have both kinds."""
        kind = self._random.choice(self._groups)["id"] in self._stateless
        alike = [group for group in self._groups if (group["id"] in self._stateless) == kind]
        return self._some(alike, least, min(most, len(alike)))

    def _some(self, values, least, most):
        return self._random.sample(values, self._random.randint(least, most))

    def _some_cidrs(self):
        cidrs = self._some(_CIDRS[4] + _CIDRS[6], 1, 4)
        return [str(ipaddress.ip_network(cidr, strict=False)) for cidr in cidrs]

    def _fixed_ips(self):
        number = next(self._next_address)
        return [{"ip_address": f"10.0.0.{number}"}, {"ip_address": f"fd00::{number}"}]

    def _pairs(self, name):
        own_mac = {"mac_address": f"02:00:00:00:05:{name.rpartition('.')[2]}"}
        if not self._is_fastsg:  # Stock goes on dropping for such a MAC when port security is off.
            own_mac = {}
        cidrs = self._some(_PAIRS if self._is_fastsg else _APART, 0, 2)
        return [{"ip_address": cidr} | self._random.choice([{}, own_mac]) for cidr in cidrs]

    def _port(self, compute):
        fixed = self._fixed_ips()
        fields = {"fixed_ips": fixed, "allowed_address_pairs": self._pairs(fixed[0]["ip_address"])}
        return self._lab.port(self._network, compute, *self._some_groups(1, 3), **fields)

    def _rerank(self, group=None):
        choice = self._random.choice
        self._lab.rank(
            group or choice(self._ranked),
            choice(("allow", "deny", "deny", "pass")),
            self._random.randrange(3),
            only=choice([None, self._some(self._stations, 0, 4)]),
            provider_mode=choice(("enforce", "enforce", "enforce", "audit")),
        )

    def _rule(self, group):
        choice = self._random.choice
        version = choice((4, 6))
        protocol = choice((None, None, "tcp", "6", "udp", "sctp", "icmp", "gre", "112"))
        numbers = ()
        if protocol == "icmp":
            echo = frames.ECHO[version][1]
            numbers = choice([(), (echo,), (echo, 0), (echo, 1), (13,), (0,)])
        elif protocol in ("tcp", "6", "udp", "sctp"):
            numbers = sorted(self._some(_PORTS, 0, 2))
        groups = self._groups
        if group in self._ranked:
            groups = [it for it in groups if it in self._providers] or self._lists
        remote = choice(choice([[None], _CIDRS[version], self._lists, groups, groups]))
        return rule(
            protocol, *numbers, egress=choice((False, True)), version=version, remote=remote
        )

    def _add_rules(self, group=None, count=3):
        group = group or self._random.choice(self._groups + self._ranked)
        for _ in range(20):
            try:
                self._rules += self._lab.add_rules(
                    group, *(self._rule(group) for _ in range(count))
                )
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        raise AssertionError("every draw had a duplicate rule")

    def _delete_rule(self):
        for _ in range(2):
            doomed = self._rules.pop(self._random.randrange(len(self._rules)))
            self._api.delete("security_group_rule", doomed["id"])

    def _filtered_station(self):
        return self._random.choice([s for s in self._stations if s.port["port_security_enabled"]])

    def _regroup(self):
        groups = self._some_groups(0, 4)
        self._lab.update(self._filtered_station(), security_groups=ids(*groups))

    def _change_pairs(self):
        station = self._filtered_station()
        self._lab.update(station, allowed_address_pairs=self._pairs(min(station.addresses())))

    def _change_fixed_ips(self):
        station = self._random.choice(self._stations)
        kept = self._random.choice([[], station.port["fixed_ips"]])
        self._lab.update(station, fixed_ips=kept + self._fixed_ips())

    def _change_list(self):
        group = self._random.choice(self._lists)
        old = set(self._api.show("address_group", group["id"])["addresses"])
        new = set(self._some_cidrs())
        for verb, cidrs in (("add", new - old), ("remove", old - new)):
            if cidrs:
                self._api.change_addresses(verb, group, *cidrs)

    def _add_or_delete_member(self):
        if self._bystanders:
            self._api.delete("port", self._bystanders.pop()["id"])
        else:
            unbound = self._port(self._lab.home) | {"binding:host_id": ""}
            self._bystanders.append(self._api.create("port", **unbound))

    def _replace_group(self):
        """Deleting a group also deletes the rules of others that name it."""
        doomed = self._groups.pop(self._random.randrange(len(self._groups)))["id"]
        self._groups.append(self._lab.group())
        if doomed in self._stateless:
            self._stateless.add(self._groups[-1]["id"])
            self._api.update("security_group", self._groups[-1]["id"], stateful=False)
        self._add_rules(self._groups[-1], 8)
        for port in self._api.find("port", network_id=self._network["id"]):
            if doomed in port["security_groups"]:
                groups = {*port["security_groups"], self._groups[-1]["id"]} - {doomed}
                self._api.update("port", port["id"], security_groups=list(groups))
        self._api.delete("security_group", doomed)
        self._rules = [
            kept
            for kept in self._rules
            if doomed not in (kept["security_group_id"], kept["remote_group_id"])
        ]

    def _toggle_port_security(self):
        station = self._stations[0]
        groups = ids(*self._some_groups(1, 3))
        filtered = {"port_security_enabled": True, "security_groups": groups}
        self._lab.update(
            station, **UNFILTERED if station.port["port_security_enabled"] else filtered
        )

    def _replace_port(self):
        """By one that has its addresses and its MAC, and its groups or others."""
        number = self._random.randrange(1, len(self._stations))
        old = self._stations[number]
        self._lab.unplug(old)
        self._api.delete("port", old.id)
        groups = self._random.choice([old.port["security_groups"], ids(*self._some_groups(0, 3))])
        kept = {it: old.port[it] for it in ("fixed_ips", "mac_address", "allowed_address_pairs")}
        alive = [group for group in self._groups if group["id"] in groups]
        request = self._lab.port(self._network, old.compute, *alive, **kept)
        [self._stations[number]] = self._lab.plug(request)

    def _probe(self):
        choice = self._random.choice
        sender, receiver = self._random.sample(self._stations, 2)
        version = choice((4, 6))
        port = min(max(choice(_PORTS) + choice((-1, 0, 0, 1)), 1), 65535)
        service = choice(
            [(frames.TCP, port), (frames.UDP, port)] * 4
            + [frames.ECHO[version], (frames.ICMP, 13) if version == 4 else frames.ECHO[6]]
            + [(frames.SCTP, port), (choice((frames.GRE, frames.VRRP)), 0)]
        )
        fields = {}
        for end, station in (("source", sender), ("destination", receiver)):
            fields[end] = choice(sorted(station.addresses(version)))
            if self._random.random() < 0.25:
                pairs = station.port["allowed_address_pairs"]
                fields[end] = choice(_OUTSIDE[version])
                macs = [station.port["mac_address"], *sorted(p["mac_address"] for p in pairs)]
                fields[f"{end}_mac"] = choice(macs)
        if fields["source"] == fields["destination"]:
            del fields["destination"]
        may_fragment = service[0] == frames.UDP or service == frames.ECHO[version]
        if may_fragment and self._is_fastsg and self._random.random() < 0.06:
            fields["size"] = 3000
        return sender.to(receiver, *service, **fields)
