"""Every spelling of a MAC or prefix that Neutron accepts means the same to the server."""

import ipaddress
import random
import re

import pytest
from neutron_lib.api import validators

from networking_fastsg.model.addresses import Member, Prefix
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.publishing import publisher
from tests.fixtures import spellings
from tests.fixtures.rest import refusal
from tests.server.in_process.publishing.driver import Follower

MAC, OTHER_MAC = "0a:16:3e:01:02:03", "0a:16:3e:01:02:04"
OPEN = ["0.0.0.0/0", "::/0"]
CIDRS = [
    *("10.1.2.3/32", "10.1.0.0/22"),
    *("fd00:0:a::b:0:c/128", "fd00:0:a::/50", "::ffff:10.1.2.3/128", "::ffff:10.1.0.0/112"),
]


@pytest.fixture(autouse=True)
def open_ipv6_pairs(monkeypatch):
    """Older releases of Neutron accept ::/0 as a pair, and their rows stay."""
    monkeypatch.setattr(validators, "validate_subnet_not_multicast", lambda _: None, raising=False)


def with_pairs(caller, port, *pairs):
    listed = [{"ip_address": address, "mac_address": mac} for address, mac in pairs]
    return caller.update("port", port["id"], allowed_address_pairs=listed)


def spelled_pairs(cidr):
    """Every spelling of the MAC and of the prefix is in one of them."""
    rng = random.Random(cidr)
    prefixes, macs = spellings.prefixes(rng, cidr), spellings.macs(rng, MAC)
    count = max(len(prefixes), len(macs))
    return [(prefixes[it % len(prefixes)], macs[it % len(macs)]) for it in range(count)]


def allows(admin, port, peer, mac=MAC):
    question = {"direction": "ingress", "protocol": "tcp", "port": 1}
    return admin.verdict(port["id"], peer=peer, peer_mac=mac, **question)["verdict"] == "allowed"


def is_read_by_0_2(entry):
    _, prefix, mac = entry.split(" ")
    length = re.fullmatch(r"[0-9a-f:.]+(?:/([0-9]+))?", prefix)
    needs_mac = length and length[1] and not int(length[1])
    return bool(length) and (not needs_mac or len(re.sub("[:.-]", "", mac)) == 12)


@pytest.mark.parametrize("cidr", CIDRS + OPEN)
def test_an_address_pair_is_published_and_judged_by_its_value(admin, sent, cidr):
    network = ipaddress.ip_network(cidr)
    group, members = admin.create_group(), admin.create_group()
    admin.create_rule(group, remote_group_id=members["id"], ethertype=f"IPv{network.version}")
    port, member = admin.create_member(group), admin.create_member(members)
    name = SetKind.MEMBERS.of(members["id"])
    host = Follower("compute", name)
    value = Member(
        member["id"],
        Prefix(network.network_address.packed, network.prefixlen),
        bytes.fromhex(MAC.replace(":", "")) if cidr in OPEN else None,
    )
    for pair in spelled_pairs(cidr):
        with_pairs(admin, member, pair)
        publisher.publish()
        host.take(sent)
        sent.clear()
        [entry] = host.sets[name]
        assert is_read_by_0_2(entry), pair
        assert Member.parse(entry) == value, pair
        # What 0.2 published and could read must not change in an upgrade.
        as_typed = " ".join([member["id"], *pair]).lower()
        assert (entry == as_typed) == is_read_by_0_2(as_typed), pair

        assert allows(admin, port, network[-1]), pair
        outsider = (network[-1], OTHER_MAC) if cidr in OPEN else (network[-1] + 1, MAC)
        assert not allows(admin, port, *outsider), pair


def test_two_spellings_of_a_pair_are_one_entry_until_both_are_gone(admin, sent):
    group = admin.create_group()
    member, name = admin.create_member(group), SetKind.MEMBERS.of(group["id"])
    pairs = [("::/0", MAC), ("::/+0", "a:16:3e:1:2:3")]
    with_pairs(admin, member, *pairs)
    host = Follower("compute", name)
    for left in (pairs, pairs[1:], pairs, []):
        with_pairs(admin, member, *left)
        publisher.publish()
        host.take(sent)
        sent.clear()
        assert host.sets[name] == ({f"{member['id']} ::/0 {MAC}"} if left else set())


@pytest.mark.parametrize("cidr", CIDRS[1::2])
def test_a_rules_prefix_and_a_listed_one_are_judged_by_their_value(admin, cidr):
    network = ipaddress.ip_network(cidr)
    ethertype = f"IPv{network.version}"
    by_prefix, by_list = admin.create_group(), admin.create_group()
    listed = admin.create("address_group", addresses=[])
    admin.create_rule(by_list, remote_address_group_id=listed["id"], ethertype=ethertype)
    ports = [admin.create_member(group) for group in (by_prefix, by_list)]
    for text in spellings.prefixes(random.Random(cidr), cidr):
        rule = admin.create_rule(by_prefix, remote_ip_prefix=text, ethertype=ethertype)
        admin.change_addresses("add", listed, text)
        for port in ports:
            assert allows(admin, port, network[-1]), text
            assert not allows(admin, port, network[-1] + 1), text
        admin.delete("security_group_rule", rule["id"])
        admin.change_addresses("remove", listed, text)


def test_a_port_may_send_from_its_pair_in_any_spelling(admin):
    port = admin.create_member(admin.create_group())
    question = {"direction": "egress", "peer": "fd00:1::1", "protocol": "icmp"}
    for pair in spelled_pairs("fd00:0:a::/50"):
        with_pairs(admin, port, pair)
        verdicts = [
            admin.verdict(port["id"], address="fd00:0:a::7", mac=mac, **question)["verdict"]
            for mac in (pair[1], OTHER_MAC)
        ]
        assert verdicts == ["allowed", "dropped"], pair


def test_another_spelling_is_no_change_of_a_guarded_ports_addresses(admin, tenant):
    named, deny = admin.create_provider_group(), admin.create_provider_group(provider_priority=1)
    admin.create_rule(deny, remote_group_id=named["id"])
    port = tenant.create_member()
    with_pairs(tenant, port, ("fd00::a", MAC))
    admin.set_groups(port, [named])
    for pair in spelled_pairs("fd00::a/128"):
        with_pairs(tenant, port, pair)
    for changed in (("fd00::b", MAC), ("fd00::a", OTHER_MAC)):
        with refusal(403):
            with_pairs(tenant, port, changed)
