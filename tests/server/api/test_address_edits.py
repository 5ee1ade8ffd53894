"""An edit of an address group is all or nothing, and costs what it changes."""

import contextlib

import pytest

from tests.fixtures.interleaving import SETTINGS, database_set_to, interleave
from tests.fixtures.rest import refusal
from tests.system.end_to_end.observing import queries_to

KIND = "address_group"


def cidrs(count, start=0):
    return [f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}/32" for n in range(start, start + count)]


def held(caller, group):
    return sorted(caller.show(KIND, group["id"])["addresses"])


@contextlib.contextmanager
def failing_at(database, write, row, address):
    database.sql(
        f"CREATE TRIGGER failing BEFORE {write} ON address_associations FOR EACH ROW "
        f"IF {row}.address = '{address}' THEN SIGNAL SQLSTATE '45000'; END IF"
    )
    try:
        with refusal(500):
            yield
    finally:
        database.sql("DROP TRIGGER failing")


def test_a_write_that_fails_near_the_end_leaves_nothing(api_cloud, tenant):
    database, first, more = api_cloud.database, cidrs(1_200), cidrs(1_200, start=2_000)
    with failing_at(database, "INSERT", "NEW", max(first)):
        tenant.create(KIND, addresses=first)
    assert tenant.find(KIND, project_id=tenant.project) == []

    group = tenant.create(KIND, addresses=first)
    with failing_at(database, "INSERT", "NEW", max(more)):
        tenant.change_addresses("add", group, *more)
    with failing_at(database, "DELETE", "OLD", max(first)):
        tenant.change_addresses("remove", group, *first)
    assert tenant.show(KIND, group["id"])["revision_number"] == group["revision_number"]
    assert held(tenant, group) == sorted(first)


@pytest.mark.parametrize(
    ("action", "last", "status", "message"),
    [
        ("add", "10.0.0.1", 400, "already exist"),
        ("add", "192.0.2.300", 400, "'192.0.2.300' is not an IP address or a CIDR"),
        ("add", "192.0.2.0/33", 400, "is not an IP address or a CIDR"),
        ("add", ["192.0.2.1"], 400, "must be a list of strings"),
        ("remove", "192.0.2.1", 404, "192.0.2.1/32'] not found"),
        ("remove", None, 400, "must be a list of strings"),
    ],
)
def test_one_refused_address_refuses_the_request(tenant, action, last, status, message):
    group = tenant.create(KIND, addresses=cidrs(5))
    others = cidrs(5, start=10) if action == "add" else cidrs(3)
    with refusal(status, message):
        tenant.change_addresses(action, group, *others, last)
    assert held(tenant, group) == cidrs(5)


def test_host_bits_and_repeats_are_dropped_and_the_revision_rises_by_one(tenant):
    group = tenant.create(KIND)
    added = tenant.change_addresses("add", group, "10.0.1.7/24", "10.0.1.0/24", "2001:DB8::1")
    assert sorted(added["addresses"]) == ["10.0.1.0/24", "2001:db8::1/128"]
    removed = tenant.change_addresses("remove", group, "10.0.1.9/24", "2001:db8:0::1/128")
    assert removed["addresses"] == []
    revisions = [it["revision_number"] - group["revision_number"] for it in (added, removed)]
    assert revisions == [1, 2]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(("action", "status"), [("add", 400), ("remove", 404)])
def test_of_two_edits_that_overlap_one_is_refused_whole(api_cloud, tenant, setting, action, status):
    one, shared, other = cidrs(3)
    group = tenant.create(KIND, addresses=[one, shared, other] if action == "remove" else [])
    with database_set_to(api_cloud.database, setting):
        outcome = interleave(
            api_cloud.database,
            lambda: tenant.change_addresses(action, group, one, shared),
            "INSERT ON fastsg_markers",
            lambda: tenant.change_addresses(action, group, shared, other),
        )
    assert outcome[:2] == (200, status)
    assert held(tenant, group) == ([other] if action == "remove" else [one, shared])


def test_an_edit_reads_the_list_once_and_a_refusal_does_not(api_cloud, tenant):
    def whole_reads(queries):
        reads = (" ".join(it.split()) for it in queries if it.startswith("SELECT address_assoc"))
        return [it for it in reads if "count(" not in it and ".address IN" not in it]

    group = tenant.create(KIND, addresses=cidrs(2_000))
    with queries_to(api_cloud) as adding:
        tenant.change_addresses("add", group, *cidrs(10, start=2_000))
    with queries_to(api_cloud) as refusing, refusal(400, "already exist"):
        tenant.change_addresses("add", group, *cidrs(1))
    with queries_to(api_cloud) as removing:
        tenant.change_addresses("remove", group, *cidrs(2_000))
    assert len(whole_reads(adding)) == 1
    assert whole_reads(refusing) == []
    assert len([it for it in removing if "address_associations" in it]) < 15
