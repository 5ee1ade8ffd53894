"""What publishing and checking cost in queries, rows and messages."""

import functools
from unittest import mock

import pytest
import sqlalchemy as sa
from oslo_config import cfg

from networking_fastsg.agent.rpc.sync import UpdateEndpoint
from networking_fastsg.model import calls, messages
from networking_fastsg.model.calls import CheckRequest
from networking_fastsg.model.encoding import decode, encode
from networking_fastsg.model.messages import Broadcast, Update
from networking_fastsg.sandbox import wait_until
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.publishing import notifier, publisher
from networking_fastsg.server.rpc import check_call, host_reads
from networking_fastsg.server.rpc.batching import Batcher
from tests.server.in_process.base import statements
from tests.server.in_process.publishing.driver import (
    MEBIBYTE,
    Follower,
    addresses,
    load_addresses,
    sets_of,
    size_on_wire,
)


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
    return Follower(host, *sets_of(group))


def test_a_pass_costs_the_same_for_any_number_of_changes_members_and_hosts(
    group, join, database, sent
):
    def queries(changes):
        for _ in range(changes):
            join(group)
        with statements(database) as seen:
            publisher.publish()
        updates = sent.pop().updates
        assert {len(d.added) for u in updates.values() for d in u.deltas.values()} == {changes}
        return len(updates), len(seen)

    follow("first", group)
    publisher.publish()
    hosts, few = queries(changes=1)
    assert hosts == 1
    assert few <= 15
    for number in range(20):
        follow(f"host{number}", group)
    assert queries(changes=8) == (21, few)


def test_a_host_that_follows_nothing_changed_is_sent_nothing(tenant, group, join, sent):
    follow("concerned", group)
    follow("bystander", tenant.create_group())
    join(group)
    publisher.publish()
    assert [outcome.updates.keys() for outcome in sent] == [{"concerned"}]


def test_many_hosts_get_one_broadcast(group, join, monkeypatch):
    for number in range(messages.MANY_HOSTS):
        follow(f"host{number}", group)
    client = mock.Mock()
    monkeypatch.setattr(notifier, "_client", lambda pid: client)
    join(group)
    publisher.publish()
    wait_until(lambda: client.prepare.return_value.cast.called, "the cast")
    assert client.prepare.call_args_list == [mock.call(topic=messages.BROADCAST_TOPIC, fanout=True)]


def test_a_broadcast_tells_each_host_of_its_own_previous_update(
    tenant, group, join, sent, monkeypatch
):
    other = tenant.create_group()
    for number in range(messages.MANY_HOSTS):
        follow(f"Host{number}", group)
    follow("Host0", other)
    for joined in (group, other, group):
        join(joined)
        publisher.publish()
    client = mock.Mock()
    monkeypatch.setattr(notifier, "_client", lambda pid: client)
    notifier._cast_updates(sent[2])
    [cast] = client.prepare().cast.call_args_list

    def previous_at(host):
        cfg.CONF.set_override("host", host)
        core = mock.Mock()
        UpdateEndpoint(mock.Mock(post=lambda job: job(core, 0)), None).update({}, **cast.kwargs)
        return core.receive.call_args.args[0].previous

    first, second, _ = (outcome.updates["Host0"].revision for outcome in sent)
    assert [previous_at(it) for it in ("host0", "HOST1", "bystander")] == [second, first, 0]
    # An agent that does not know of the hosts' list reads only this.
    assert cast.kwargs["update"]["previous"] == 0


def test_two_hosts_with_one_key_both_get_the_larger_previous_revision():
    wire = encode(Broadcast.of({"host": Update("", 9, 7, {}), "HOST": Update("", 9, 3, {})}))
    assert decode(Broadcast, wire).for_host("host").previous == 7


def test_pages_name_the_last_update_that_the_host_was_sent(tenant, group, join, sent):
    host, other = follow("host", group), tenant.create_group()
    follow("other", other)
    for joined in (group, other):
        join(joined)
        publisher.publish()
    reply = host.read({sets_of(other)[0]: ""})
    assert reply.previous == sent[0].updates["host"].revision < reply.revision


def test_a_large_set_comes_in_bounded_replies_and_one_more_address_costs_one(
    tenant, sent, monkeypatch
):
    address_group = tenant.create("address_group")
    name = load_addresses(address_group, addresses(5_000))
    host = Follower("host")
    assert host.read({name: ""}, bulk=False).outlines[name].size == 5_000
    host.fetch(name)
    assert len(host.sets[name]) == 5_000
    assert max(len(page.entries) for it in host.replies for page in it.pages.values()) == (
        calls.ENTRIES_PER_REPLY
    )
    assert max(map(size_on_wire, host.replies)) < MEBIBYTE / 4

    rows_read = []

    def counting(read, *arguments):
        rows = list(read(*arguments))
        rows_read.extend(rows)
        return rows

    for module in (sources, store):
        counted = functools.partial(counting, module.rows_from_sources)
        monkeypatch.setattr(module, "rows_from_sources", counted)
    tenant.change_addresses("add", address_group, "192.0.2.1/32")
    publisher.publish()
    [outcome] = sent
    assert rows_read == [(name, *outcome.updates["host"].deltas[name].added)]


def test_the_largest_check_fits_into_a_message():
    names = [f"addresses:{number:036}" for number in range(calls.SETS_PER_CHECK)]
    ports = {f"{number:036}": 10**9 for number in range(5_000)}
    failures = dict.fromkeys(names, "x" * calls.CAUSE_LENGTH)
    held = dict.fromkeys(names, (1 << 128) - 1)
    assert size_on_wire(CheckRequest("", 1, held, names, failures, True, ports)) < MEBIBYTE


def verbs(seen):
    return [query.split()[0] for query in seen if query != "BEGIN"]


def test_a_check_at_rest_is_two_reads(group, join, database):
    ports = {port["id"]: port["revision_number"] for port in (join(group) for _ in range(3))}
    host = follow("host", group)
    host.check()  # Its acknowledgement, which is written.

    with statements(database) as seen:
        reply = host.check(port_revisions=ports)
    assert (reply.differing, reply.stale_ports) == ({}, {})
    assert verbs(seen) == ["SELECT", "SELECT"]


def test_a_batch_of_checks_is_two_reads_and_a_write_and_each_gets_its_own_answer(
    tenant, group, join, database
):
    port = join(group)
    current, stale = ({port["id"]: port["revision_number"] - behind} for behind in (0, 1))
    checks = {
        "one": follow("one", group).request(port_revisions=current),
        "Two": follow("Two", tenant.create_group()).request(port_revisions=stale),
        "stranger": CheckRequest("", 0, {}),
    }
    batch = [
        host_reads.HostCheck(
            host, check.port_revisions, functools.partial(check_call.report, check)
        )
        for host, check in checks.items()
    ]
    with statements(database) as seen:
        views, stale_ports = zip(*host_reads.read_all(batch), strict=True)
    # The third read is of the tickets, as before every write.
    assert verbs(seen) == ["SELECT", "SELECT", "SELECT", "UPDATE"]
    digests = [{name: view.digest(name) for name in view.followed} for view in views]
    assert digests == [check.held for check in checks.values()]
    assert [view.seen_at is None for view in views] == [False, False, True]
    assert stale_ports == ({}, current, {})


def test_a_port_that_a_lagging_node_shows_older_or_not_at_all_is_not_stale(
    group, join, database, monkeypatch
):
    """The stand-in for such a node catches up when it has committed a write, as Galera's does."""
    old, new = join(group), join(group)
    held = {port["id"]: port["revision_number"] for port in (old, new)}
    host, read = follow("host", group), sources.port_revisions
    host.check()

    def lagging(db, port_ids):
        if "INSERT" in verbs(seen):
            return read(db, port_ids)
        return {old["id"]: held[old["id"]] - 1}

    monkeypatch.setattr(sources, "port_revisions", lagging)
    with statements(database) as seen:
        assert host.check(port_revisions=held).stale_ports == {}
        restored = host.check(port_revisions={old["id"]: 99, "gone": 1}).stale_ports
    assert restored == {old["id"]: held[old["id"]], "gone": -1}


def test_a_check_whose_batch_fails_is_answered_alone(group, monkeypatch):
    host = follow("host", group)
    monkeypatch.setattr(host_reads, "_BATCHES", Batcher(lambda checks: 1 / 0, spacing=0))
    assert host.check().differing == {}


def test_a_check_does_not_end_what_the_host_has_fetched_since(tenant, group, join, sent):
    host = follow("host", group)
    name = sets_of(group)[1]
    del host.sets[name]
    without_it = host.request()
    host.fetch(name)
    check_call.answer("host", without_it)
    join(group)
    publisher.publish()
    assert len(sent) == 1

    del host.sets[name]
    host.check()
    join(group)
    publisher.publish()
    assert len(sent) == 1


@pytest.mark.parametrize("sources_of_them", [1, 1_000])
def test_removing_many_entries_takes_a_few_trips_to_the_database(database, sources_of_them):
    rows = [("members:some", f"port{n % sources_of_them} 10.0.0.0/{n}") for n in range(1_000)]
    kept = [("members:other", rows[0][1]), ("members:some", "port0 10.0.0.1/32")]
    trips = []

    def count(connection, cursor, statement, parameters, context, many):
        if statement.startswith("DELETE"):
            trips.append(len(parameters) if many else 1)

    with store.transaction() as db:
        store.write_rows(db, added=rows + kept, removed=[])
        sa.event.listen(db, "before_cursor_execute", count)
        store.write_rows(db, added=[], removed=rows)
        assert sorted(store.rows_of_sets(db, ["members:some", "members:other"])) == kept
    assert 0 < sum(trips) <= 5


def test_a_list_is_not_counted_again_for_each_call_of_its_first_fetch(tenant, database):
    name = load_addresses(tenant.create("address_group"), addresses(5_000))
    with statements(database) as seen:
        host = Follower("host", name)
    assert len(host.replies) > 3
    assert not [query for query in seen if "count(" in query]
