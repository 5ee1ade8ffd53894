"""The sharing of the connection table, against a switch that holds to its limits."""

import random

import pytest

from networking_fastsg.pipeline.connection_limits import (
    SHARED,
    Accounts,
    Table,
    Zone,
    parse_zones,
    to_write,
)

SIZE = 100_000


class Host:
    def __init__(self, users, size=SIZE):
        """`users` has each zone's projects, one letter for each."""
        self.users, self.size = users, size
        self.accounts, self.limits, self.entries = Accounts(), {}, {}

    @property
    def total(self):
        return sum(self.entries.values())

    @property
    def table(self):
        zones = {
            zone: Zone(limit, self.entries.get(zone, 0)) for zone, limit in self.limits.items()
        }
        return Table(self.size, self.total, zones)

    def adjust(self):
        table = self.table
        self.accounts.update({zone: frozenset(it) for zone, it in self.users.items()}, table)
        written = to_write(self.accounts.limits(table), table)
        assert all(limit > 0 for limit in written.values())
        self.limits |= written
        return written

    def send(self, zone, flows=SIZE):
        had = self.entries.get(zone, 0)
        self.entries[zone] = had + max(
            0, min(flows, self.limits[zone] - had, self.size - self.total)
        )

    def flood(self, *zones, rounds=40):
        for _ in range(rounds):
            self.adjust()
            for zone in zones:
                self.send(zone)
        self.adjust()


@pytest.mark.parametrize("networks", [1, 2, 50, 1_000])
@pytest.mark.parametrize("all_busy", [False, True])
def test_a_project_alone_gets_four_fifths_however_many_networks_it_has(networks, all_busy):
    host = Host(dict.fromkeys(range(1, networks + 1), "a"))
    host.flood(*(host.users if all_busy else [1]))
    assert 0.78 * SIZE < host.total <= 0.8 * SIZE
    assert host.table.zones[1].is_full


def test_others_have_room_beside_a_project_at_its_limit():
    host = Host({1: "a", 2: "b", 3: "c"})
    host.flood(1)
    assert host.limits[2] == host.limits[3] == 0.16 * SIZE
    assert [zone for zone, it in host.table.zones.items() if it.is_full] == [1]


def test_two_busy_projects_end_up_even_as_their_entries_expire():
    host = Host({1: "a", 2: "b"})
    host.flood(1)
    for _ in range(100):
        host.entries = {zone: n * 9 // 10 for zone, n in host.entries.items()}
        host.flood(1, 2, rounds=1)
    assert host.entries[1] == pytest.approx(host.entries[2], rel=0.05)
    assert not host.table.is_full


def test_a_full_shared_network_leaves_room_for_another():
    host = Host({1: "ab", 2: "bc"})
    host.flood(1)
    assert host.entries[1] == pytest.approx(0.64 * SIZE, rel=0.02)
    assert host.table.zones[1].is_full
    host.flood(2)
    assert host.entries[2] > 0.1 * SIZE


@pytest.mark.parametrize("others", ["", "b"])
def test_leaving_a_network_for_a_new_one_gains_nothing(others):
    host = Host({})
    for zone in range(1, 30):
        host.users[zone] = "a" + others
        host.flood(zone)
        host.users = dict.fromkeys(host.users, others) if others else {}
    assert host.total <= 0.81 * SIZE


def test_a_zone_is_let_go_once_it_has_neither_ports_nor_entries():
    host = Host({1: "a", 2: "a", 3: "a"})
    host.flood(1)
    host.users = {3: "a"}
    host.adjust()
    assert host.accounts.drained(host.table) == [2]
    host.entries.clear()
    assert host.accounts.drained(host.table) == [1, 2]


def test_a_project_does_not_pay_for_the_last_user_of_its_zone():
    host = Host({1: "a"})
    host.flood(1)
    host.users = {1: "b"}
    host.adjust()
    assert host.limits[1] - host.entries[1] == 0.16 * SIZE
    host.entries.clear()
    host.adjust()
    assert host.limits[1] == 0.8 * SIZE


def test_a_network_is_shared_no_more_once_the_entries_of_that_time_have_gone():
    host = Host({1: "ab"})
    host.flood(1)
    host.users = {1: "b"}
    host.adjust()
    assert host.accounts.account_of(1) == SHARED
    host.entries.clear()
    host.adjust()
    assert host.accounts.account_of(1) == "b"


def test_small_changes_write_nothing():
    host = Host({1: "a", 2: "a", 3: "b"})
    host.entries = {1: 5_000, 2: 1_000, 3: 2_000}
    host.flood(rounds=1)
    host.send(1, 100)
    assert host.adjust() == {}
    host.send(1, 20_000)
    assert host.adjust().keys() == {1, 2, 3}


def test_a_count_that_linux_has_not_brought_down_takes_no_room_from_others():
    accounts, table = Accounts(), Table(SIZE, 0, {1: Zone(80_000, 3 * SIZE), 2: Zone(1, 0)})
    accounts.update({1: frozenset("a"), 2: frozenset("b")}, table)
    assert accounts.limits(table) == {1: 80_000, 2: 80_000}


@pytest.mark.parametrize("seed", range(40))
def test_no_history_lets_one_project_fill_the_table(seed):
    """It floods, and makes and leaves networks, private and shared. The others are modest."""
    rng = random.Random(seed)
    host = Host({1: "b", 2: "c"}, size=rng.choice([20_000, 262_144, 3_000_000]))
    for zone in range(3, 200):
        own = [it for it, projects in host.users.items() if "a" in projects]
        if rng.random() < 0.5:
            host.users[zone] = rng.choice(["a", "a", "ab", "ac"])
        if own and rng.random() < 0.3:
            left = rng.choice(own)
            if others := host.users.pop(left).replace("a", ""):
                host.users[left] = others
        host.adjust()
        for it, projects in host.users.items():
            if "a" in projects and rng.random() < 0.6:
                host.send(it, rng.choice([10, host.size // 20, host.size]))
        assert not host.table.is_full
        for it in (1, 2):
            assert host.limits[it] > host.entries.get(it, 0)
            host.entries[it] = 0
            host.send(it, rng.randrange(host.size // 1_000))
        if rng.random() < 0.2:
            host.entries = {it: int(n * rng.random()) for it, n in host.entries.items()}


def test_only_the_zones_of_local_vlans_are_ours():
    listing = "default limit=0\n" + "".join(f"zone={z},limit=9,count=3\n" for z in (0, 7, 4097))
    assert parse_zones(listing) == {7: Zone(9, 3)}
