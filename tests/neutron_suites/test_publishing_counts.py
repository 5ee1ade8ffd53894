"""What publishing and syncing cost in queries and messages."""

import pytest

from networking_fastsg.model.messages import SyncRequest
from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.server.publishing import revisions, sync
from tests.neutron_suites.base import statements


@pytest.fixture
def group(tenant):
    made = tenant.create_group()
    tenant.create_rule(made, remote_group_id=made["id"])
    return made


@pytest.fixture
def join(tenant):
    network = tenant.create_network("10.0.0.0/24")
    return lambda group: tenant.create_port(network, [group])


def follow(host, group):
    return sync.answer(host, SyncRequest("", 0, {}, (SetKind.RULES.of(group["id"]),)))


def test_a_pass_costs_the_same_for_any_number_of_changes_members_and_hosts(group, join, database):
    def queries(changes):
        for _ in range(changes):
            join(group)
        with statements(database) as seen:
            updates = revisions.publish()
        assert {len(delta.added) for u in updates.values() for delta in u.deltas.values()} == {
            changes
        }
        return len(updates), len(seen)

    follow("first", group)
    hosts, few = queries(changes=1)
    assert hosts == 1
    assert few <= 12
    for number in range(20):
        follow(f"host{number}", group)
    assert queries(changes=8) == (21, few)


def test_a_host_that_follows_nothing_changed_is_sent_nothing(tenant, group, join):
    follow("concerned", group)
    follow("bystander", tenant.create_group())
    join(group)
    assert revisions.publish().keys() == {"concerned"}


def test_a_check_at_rest_is_two_reads(group, join, database):
    ports = {port["id"]: port["revision_number"] for port in (join(group) for _ in range(3))}
    first = follow("host", group)
    held = {name: digest(entries) for name, entries in first.snapshots.items()}
    check = SyncRequest(first.epoch, first.revision, held, (), port_revisions=ports)
    sync.answer("host", check)  # Its acknowledgement, which is written.

    with statements(database) as seen:
        reply = sync.answer("host", check)
    assert (reply.snapshots, reply.stale_ports) == ({}, ())
    assert [query.split()[0] for query in seen if query != "BEGIN"] == ["SELECT", "SELECT"]
