"""What publishing and syncing cost in queries and messages."""

import pytest

from networking_fastsg.model.messages import SyncRequest, Update
from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.server.publishing import delivery, publisher, revisions, sync
from networking_fastsg.server.publishing.batching import Batcher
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


def test_updates_that_cannot_be_streamed_are_cast(monkeypatch, server):
    """The tests' transport is not RabbitMQ's, so it has no connection to copy."""
    sent = []
    monkeypatch.setattr(delivery, "cast", lambda host, method, update: sent.append(host))
    updates = {f"host{n}": Update("epoch", 2, 1, {}) for n in range(delivery.MANY_HOSTS)}
    delivery.send(updates)
    assert sent == list(updates)


def check_after(reply, **fields):
    held = {name: digest(entries) for name, entries in reply.snapshots.items()}
    return SyncRequest(reply.epoch, reply.revision, held, (), **fields)


def verbs(seen):
    return [query.split()[0] for query in seen if query != "BEGIN"]


def test_a_check_at_rest_is_two_reads(group, join, database):
    ports = {port["id"]: port["revision_number"] for port in (join(group) for _ in range(3))}
    check = check_after(follow("host", group), port_revisions=ports)
    sync.answer("host", check)  # Its acknowledgement, which is written.

    with statements(database) as seen:
        reply = sync.answer("host", check)
    assert (reply.snapshots, reply.stale_ports) == ({}, ())
    assert verbs(seen) == ["SELECT", "SELECT"]


def test_a_batch_of_checks_is_two_reads_and_a_write_and_each_gets_its_own_answer(
    tenant, group, join, database
):
    port = join(group)
    current, stale = ({port["id"]: port["revision_number"] - behind} for behind in (0, 1))
    checks = [
        ("one", check_after(follow("one", group), port_revisions=current)),
        ("Two", check_after(follow("Two", tenant.create_group()), port_revisions=stale)),
        ("stranger", SyncRequest("", 0, {})),
    ]
    with statements(database) as seen:
        views, stale_ports = zip(*sync._look_at_all(checks), strict=True)
    assert verbs(seen) == ["SELECT", "SELECT", "UPDATE"]
    assert [view.digests for view in views] == [check.held for _, check in checks]
    assert [view.seen_at is None for view in views] == [False, False, True]
    assert stale_ports == ((), (port["id"],), ())


def test_a_check_whose_batch_fails_is_answered_alone(group, monkeypatch):
    first = follow("host", group)
    monkeypatch.setattr(sync, "_CHECKS", Batcher(lambda checks: 1 / 0, spacing=0))
    assert sync.answer("host", check_after(first)).revision == first.revision


def test_only_the_creation_of_a_port_does_not_stand_back_for_the_publisher(tenant, group, join):
    publisher.wake.reset_mock()
    port = join(group)
    assert publisher.wake.call_args.kwargs == {"head_start": False}
    tenant.set_groups(port, [])
    assert publisher.wake.call_args.kwargs == {"head_start": True}
