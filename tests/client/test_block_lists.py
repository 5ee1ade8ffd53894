"""Block lists as they are published, and the order of the edits that follow from one."""

import ipaddress
import random

import pytest

from networking_fastsg.client import api, block_lists

PUBLISHED = (
    b"\xef\xbb\xbf; Last-Modified: today\r\n"
    b"# caf\xe9\n\n"
    b"198.51.100.0/24 ; SBL1\r\n"
    b"198.51.100.128/25\n"
    b"  203.0.113.7\t# one host\r"
    b"203.0.113.7/32\n"
    b"192.0.2.77/26\n"
    b"2001:DB8:0::/48\n"
    b"2001:db8::1"
)


def cleaned(content, *never, force=False):
    listed = block_lists.parse(content, "list", force)
    return list(map(str, block_lists.simplified(listed, map(ipaddress.ip_network, never))))


def test_a_published_list_is_read_and_the_operators_ranges_are_cut_out():
    ends = ["203.0.113.7/32", "2001:db8::/48"]
    assert cleaned(PUBLISHED) == ["192.0.2.64/26", "198.51.100.0/24", *ends]
    kept = cleaned(PUBLISHED, "192.0.0.0/16", "198.51.100.64/26")
    assert kept == ["198.51.100.0/26", "198.51.100.128/25", *ends]


@pytest.mark.parametrize(
    ("content", "cause", "can_be_forced"),
    [
        (b"192.0.2.1\n<html>\n", "list:2: '<html>' is not an address", False),
        (b"192.0.2.1-192.0.2.9\n", "list:1: ", False),
        (b"010.0.0.1\n", "list:1: ", False),
        (b"fe80::1%eth0\n", "list:1: ", False),
        (b"# only this\n", "has no addresses", True),
        (b"192.0.2.1\n0.0.0.0/0\n", "list:2: 0.0.0.0/0 has every address", True),
        (b"::/0\n", "has every address", True),
        (b"192.0.2.1\n198.51.100.0/2", "list:2: 198.51.100.0/2 looks cut off", True),
    ],
)
def test_a_broken_download_is_refused(content, cause, can_be_forced):
    with pytest.raises(api.Error, match=cause):
        cleaned(content)
    if can_be_forced:
        assert len(cleaned(content, force=True)) <= 1


def test_neutrons_own_spelling_is_no_difference():
    wanted = block_lists.parse(b"::ffff:192.0.2.1\n", "list")
    assert block_lists.difference(["::ffff:192.0.2.1/128"], wanted) == ([], [])


@pytest.mark.parametrize("seed", range(40))
def test_an_address_on_both_lists_stays_listed_even_in_a_full_group(seed, monkeypatch):
    chance = random.Random(seed)

    def some():
        spans = ((chance.randrange(1024), chance.randrange(28, 33)) for _ in range(40))
        return block_lists.simplified(ipaddress.ip_network(it, strict=False) for it in spans)

    def covered(prefixes):
        return {address for it in prefixes for address in ipaddress.ip_network(it)}

    old, new = some(), some()
    monkeypatch.setattr(block_lists, "MAX_MEMBERS", limit := chance.choice([52, 100]))
    held, on_both = set(map(str, old)), covered(old) & covered(new)
    edits = list(block_lists.edits(len(held), *block_lists.difference(held, new)))
    assert limit < 100 or edits[0].how == "add"
    for how, addresses in edits:
        held = held.union(addresses) if how == "add" else held.difference(addresses)
        assert len(held) <= limit
        assert on_both <= covered(held)
    assert held == set(map(str, new))
