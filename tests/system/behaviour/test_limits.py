"""A host at and past the documented limits. The API would refuse the latter, so SQL loads them."""

import ipaddress
import re

import pytest

from networking_fastsg.sandbox import wait_until
from tests.system.behaviour.harness.frames import TCP
from tests.system.behaviour.harness.lab import UNFILTERED, rule


class Host:
    """Loaded ports on one host, a peer that can be anyone, and a bystander that must not suffer."""

    def __init__(self, lab):
        self.lab, self.bulk = lab, lab.cloud.bulk
        self.network = lab.network()
        self.anyone, self._bystander = lab.plug(
            lab.port(self.network, lab.away, **UNFILTERED),
            lab.port(self.network, lab.home, lab.group(rule("tcp", 80))),
        )

    def plug(self, groups, count=1):
        return self.lab.plug(*self.bulk.ports(self.network, groups, count, self.lab.home.host))

    def address_groups(self, cidrs):
        """In the order of their ids, which is the order in which a host looks them up."""
        groups = self.bulk.address_groups(self.lab.api.project, cidrs)
        self.lab.group_ids.update(group["id"] for group in groups)
        listed = [group | {"addresses": own} for group, own in zip(groups, cidrs, strict=True)]
        return sorted(listed, key=lambda group: group["id"])

    def rules(self, group, rules):
        remotes = dict.fromkeys(("remote_ip_prefix", "remote_group_id", "remote_address_group_id"))
        return self.bulk.rules(group, [remotes | each for each in rules])

    def expect(self, passing, dropped):
        web, other = (self.anyone.to(self._bystander, TCP, port) for port in (80, 81))
        self.lab.expect([*passing, web], [*dropped, other])


@pytest.fixture
def host(lab):
    mark = lab.home.switch.vswitchd.log_mark()
    yield Host(lab)
    assert "resubmit actions" not in lab.home.switch.vswitchd.log(since=mark)


def test_ten_thousand_rules_and_one_more(lab, host):
    group = lab.group()
    ports = range(2, 20_004, 2)
    rules = host.rules(group, [rule("tcp", port) for port in ports])
    [station] = host.plug([group])
    sample = [*ports[::20], ports[-1]]
    passing = [host.anyone.to(station, TCP, port) for port in sample]
    host.expect(passing, [host.anyone.to(station, TCP, port + 1) for port in sample])

    lab.api.delete("security_group_rule", rules[0]["id"])
    host.expect(passing[1:], passing[:1])


def test_250_groups_and_one_more(lab, host):
    groups = lab.groups(251)
    for number, group in enumerate(groups, start=1000):
        host.rules(group, [rule("tcp", number)])
    [station] = host.plug(groups)
    probes = [host.anyone.to(station, TCP, port) for port in range(1000, 1252)]
    host.expect(probes[:-1], probes[-1:])


def test_250_remote_sets_are_enforced_and_further_ones_allow_nothing(lab, host):
    remotes = host.address_groups([[f"10.1.{n // 200}.{n % 200}/32"] for n in range(260)])
    full, overfull = lab.groups(2)
    host.rules(full, [rule("tcp", 80, remote=remote) for remote in remotes[10:]])
    rules = host.rules(overfull, [rule("tcp", 80, remote=remote) for remote in remotes])
    sources = [remote["addresses"][0].removesuffix("/32") for remote in remotes]
    at_limit, past_limit = (
        [host.anyone.to(station, source=source) for source in sources]
        for [station] in (host.plug([full]), host.plug([overfull]))
    )
    host.expect(at_limit[10:] + past_limit[:250], at_limit[:10] + past_limit[250:])
    assert lab.log(lab.home).count(f"Group {overfull['id']} has more than 250 remote sets") == 1
    assert f"Group {full['id']} has more" not in lab.log(lab.home)

    lab.api.delete("security_group_rule", rules[0]["id"])
    host.expect(past_limit[1:251], past_limit[:1] + past_limit[251:])


def test_two_ports_of_one_host_that_each_use_every_lookup(lab, host):
    *empty, last = host.address_groups([[]] * 251)
    lab.api.change_addresses("add", last, "10.0.0.0/24")
    groups = sorted(lab.groups(4), key=lambda group: group["id"])
    # 3 * (2 + 2 * 250) + (2 + 2 * 246) = 2,000, and only the very last lookup allows.
    for group, remotes in zip(groups, [empty, empty, empty, [*empty[:245], last]], strict=True):
        rules = [rule("tcp", 80, egress=e, remote=r) for r in remotes for e in (False, True)]
        host.rules(group, rules)
    one, other = host.plug(groups, 2)
    host.expect([one.to(other), other.to(one)], [one.to(other, TCP, 81)])
    assert "lookups" not in lab.log(lab.home)


def test_past_its_lookups_a_port_keeps_the_groups_that_fit(lab, host):
    remotes = host.address_groups([["10.0.0.0/24"]] * 250)
    groups = dict(enumerate(lab.groups(5), start=1000))
    for port, group in groups.items():
        host.rules(group, [rule("tcp", port, remote=remote) for remote in remotes])
    [greedy] = host.plug(list(groups.values()))
    pattern = f"Port {greedy.id} needs more than 2000 lookups for ingress: .*"
    report = wait_until(lambda: re.findall(pattern, lab.log(lab.home)), "the report")[-1]
    left_out = [port for port, group in groups.items() if group["id"] in report]
    assert len(left_out) == 2
    [modest] = host.plug([groups[port] for port in left_out])
    host.expect(
        [host.anyone.to(greedy, TCP, port) for port in groups if port not in left_out]
        + [host.anyone.to(modest, TCP, port) for port in left_out],
        [host.anyone.to(greedy, TCP, port) for port in left_out],
    )

    lab.update(greedy, security_groups=[groups[port]["id"] for port in left_out])
    host.expect([host.anyone.to(greedy, TCP, port) for port in left_out], [])


def test_fifty_thousand_members_and_one_more(lab, host):
    crowd = lab.group()
    members = host.bulk.ports(lab.api.create_network("10.8.0.0/16"), [crowd], 50_001)
    [station] = host.plug([lab.group(rule("tcp", 80, remote=crowd))])
    addresses = [member["fixed_ips"][0]["ip_address"] for member in [*members[::100], members[-1]]]
    passing = [host.anyone.to(station, source=address) for address in addresses]
    beyond = str(ipaddress.ip_address(addresses[-1]) + 1)
    host.expect(passing, [host.anyone.to(station, source=beyond)])

    lab.api.delete("port", members[0]["id"])
    host.expect(passing[1:], passing[:1])

    sampled = f"ip,nw_src={addresses[-1]}"
    assert lab.home.switch.flows(sampled)
    lab.unplug(station)
    lab.api.delete("port", station.id)
    wait_until(lambda: not lab.home.switch.flows(sampled), "its flows to go", 300, interval=1)
    host.expect([], [])
