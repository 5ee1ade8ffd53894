"""Bad entries and messages are refused with their cause."""

import ipaddress
import random

import netaddr
import pytest

from networking_fastsg.model.addresses import (
    Member,
    Prefix,
    link_local_entry,
    mac_behind,
    member_entry,
    parse_mac,
)
from networking_fastsg.model.encoding import MalformedMessage, decode, encode
from networking_fastsg.model.messages import Delta, Update
from networking_fastsg.model.rules import Rule, rule_entry
from tests.fixtures import spellings


def test_prefixes_agree_with_the_standard_library():
    rng = random.Random(1)
    for size in [4, 16] * 200:
        text = f"{ipaddress.ip_address(rng.randbytes(size))}/{rng.randint(0, 8 * size)}"
        expected, prefix = ipaddress.ip_network(text, strict=False), Prefix.parse(text)
        assert (prefix.packed, prefix.mask) == (
            expected.network_address.packed,
            expected.netmask.packed,
        )


def test_every_spelling_that_neutron_accepts_is_read_as_its_value():
    rng, tried = random.Random(1), 0
    for size in [4, 16] * 100:
        # Many zeros, which are what may be left out.
        mac, packed = (bytes(rng.choice([0, 2, 0xFA]) for _ in range(n)) for n in (6, size))
        length = rng.choice([0, 8 * size, rng.randint(0, 8 * size)])
        network = ipaddress.ip_network((packed, length), strict=False)
        for text in spellings.macs(rng, mac.hex(":")):
            assert parse_mac(text) == mac, text
            tried += 1
        for text in spellings.prefixes(rng, str(network)):
            assert Prefix.parse(text) == (network.network_address.packed, length), text
            tried += 1
    assert tried > 2_000


@pytest.mark.parametrize(("address", "keeps_mac"), [("1.2.3.4/0", True), ("10.0.0.0/8", False)])
def test_only_a_pair_for_all_addresses_keeps_its_mac(address, keeps_mac):
    member = Member.parse(member_entry("port", address, "FA:16:3E:00:00:01"))
    assert (member.mac is not None) == keeps_mac


def test_a_link_local_entry_has_the_address_of_its_mac():
    rng = random.Random(1)
    for mac in (rng.randbytes(6) for _ in range(100)):
        address = netaddr.EUI(mac.hex(":")).ipv6_link_local().packed
        member = Member.parse(link_local_entry("port", mac))
        assert member == Member("port", (address, 128), None, denies_only=True)
        assert mac_behind(address) == mac
    for other in ("fe80::1", "fd00::ff:fe00:1", "254.128.0.0"):
        assert mac_behind(ipaddress.ip_address(other).packed) is None


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (("IPv4", 136, 80, 80), "protocol 136"),
        (("IPv4", 58, 128, None), "protocol 58"),
        (("IPv4", None, 80, 80), "protocol None"),
        (("IPv4", "no such", None, None), "no_such"),
        (("IPv4", 256, None, None), "256"),
        (("IPv4", 6, 90, 80), "90 to 80"),
        (("IPv4", 6, 80, None), "80 to None"),
        (("IPv4", 1, None, 3), "ICMP"),
        (("IPv4", 1, 300, None), "ICMP"),
        (("IPv4", 6, None, None, "fd00::/8"), "fd00::/8"),
        (("IPv4", 6, None, None, "10.0.0.0/33"), "length"),
        (("IPv4", 6, None, None, None, "rules:x"), "remote"),
        (("ARP", None, None, None), "ethertype"),
    ],
)
def test_a_rule_that_cannot_be_matched_exactly_is_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Rule.parse(rule_entry("id", "ingress", *fields))


@pytest.mark.parametrize("protocol", [0, 43, 44, 51, 60])
@pytest.mark.parametrize(
    "rest", [(), (80, 80), (None, None, "nonsense"), (*[None] * 3, "members:x")]
)
def test_a_rule_for_an_extension_header_is_refused_and_stands_for_no_wider_one(protocol, rest):
    entry = rule_entry("id", "ingress", "IPv6", protocol, *rest)
    with pytest.raises(ValueError, match=rf"extension header \S+ \({protocol}\)"):
        Rule.parse(entry)
    assert Rule.widest(entry) == []
    [for_ipv4] = Rule.widest(rule_entry("id", "ingress", "IPv4", protocol, *rest[:2]))
    assert for_ipv4.protocol == protocol


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"revision": "2"}, "revision"),
        ({"epoch": None}, "epoch"),
        ({"deltas": {"members:x": []}}, "deltas"),
        ({"deltas": {"nonsense": encode(Delta([], [], 0))}}, "nonsense"),
        ({"deltas": {"members:x": {"added": "", "removed": "", "digest": "zz"}}}, "digest"),
        ({"request_ids": [1]}, "request_ids"),
    ],
)
def test_a_malformed_update_is_refused(change, cause):
    with pytest.raises(MalformedMessage, match=cause):
        decode(Update, encode(Update("e", 2, 1, {})) | change)


def test_keys_of_a_later_minor_version_are_ignored():
    update = Update("e", 2, 1, {"members:x": Delta(["a 10.0.0.1"], [], 7)})
    assert decode(Update, encode(update) | {"later": 1}) == update
