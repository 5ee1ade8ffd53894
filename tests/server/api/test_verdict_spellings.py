"""The verdict's patterns for address pairs, on MariaDB, whose matching is not SQLite's."""

import pytest

MAC = "0a:16:3e:01:02:03"


@pytest.mark.parametrize(
    ("address", "inside", "outside"),
    [
        ("FD00:0000:000A:0::0001", {"peer": "fd00:0:a::1"}, {"peer": "fd00:a::1"}),
        ("fd00:0:a::1/FFFF:FFFF:FFFF::", {"peer": "fd00:0:a::9"}, {"peer": "fd00:0:b::9"}),
        ("0.0.0.0/0", {"peer": "192.0.2.1", "peer_mac": MAC}, {"peer": "192.0.2.1"}),
    ],
)
def test_a_pair_in_an_unusual_spelling_admits_its_addresses(admin, address, inside, outside):
    group = admin.create_group()
    for ethertype in ("IPv4", "IPv6"):
        admin.create_rule(group, remote_group_id=group["id"], ethertype=ethertype)
    pairs = [{"ip_address": address, "mac_address": "A16.3E01.203"}]
    port = admin.create_member(group, allowed_address_pairs=pairs)
    verdicts = [
        admin.verdict(port["id"], direction="ingress", protocol="icmp", **it)["verdict"]
        for it in (inside, outside)
    ]
    assert verdicts == ["allowed", "dropped"]
