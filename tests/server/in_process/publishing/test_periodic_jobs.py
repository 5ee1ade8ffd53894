"""Audits, collection, and trouble with the database that is no source's fault."""

import contextlib
import itertools
import uuid

import pymysql
import pytest
import sqlalchemy as sa
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_db import exception as db_exc

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import locks
from networking_fastsg.server.db import sets as tables
from networking_fastsg.server.entries import retries, sources, store
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.publishing import backfill, periodic_jobs, publisher
from networking_fastsg.server.publishing.markers import backlog
from tests.server.in_process.base import statements
from tests.server.in_process.publishing.driver import Follower, addresses, load_addresses, sets_of
from tests.server.in_process.publishing.test_containment import run_sql, stored


def publish_address_groups(count, size=3):
    names = []
    for _ in range(count):
        with store.transaction() as db:
            attributes = sa.insert(StandardAttribute).values(resource_type="address_groups")
            [number] = db.execute(attributes).inserted_primary_key
            made = {"id": str(uuid.uuid4()), "standard_attr_id": number}
            db.execute(sa.insert(models.AddressGroup).values(made))
        names.append(load_addresses(made, addresses(size)))
    subscriptions.follow(subscriptions.Caller("host", "", 0), names)
    backfill.fill_in(names, passes=100)
    return names


def test_an_audit_of_ten_times_the_sets_takes_no_more_queries_and_ten_times_the_rows(
    database, sent, monkeypatch
):
    rows = []

    def counting(read):
        def counted(*arguments):
            found = list(read(*arguments))
            rows.extend(found)
            return found

        return counted

    def cost():
        rows.clear()
        with statements(database) as seen:
            assert periodic_jobs.audit() == 0
        return len(seen), len(rows)

    for module in (sources, store):
        monkeypatch.setattr(module, "rows_of_sets", counting(module.rows_of_sets))
    publish_address_groups(30)
    queries, rows_read = cost()
    assert rows_read == 2 * 30 * 3
    publish_address_groups(270)
    assert cost() == (queries, 10 * rows_read)


def test_an_audit_repairs_each_kind_of_damage_beside_a_set_that_cannot_be_read(sent, monkeypatch):
    monkeypatch.setattr(periodic_jobs, "_ENTRIES_PER_BATCH", 12)
    names = publish_address_groups(9)
    unreadable, lacking, surplus, misdigested = names[:4]
    host, read, asked = Follower("host", *names), sources.rows_of_sets, []
    load_addresses({"id": lacking.partition(":")[2]}, ["192.0.2.1/32"])
    owner = models.AddressAssociation.address_group_id
    run_sql(sa.delete(models.AddressAssociation).where(owner == surplus.partition(":")[2]))
    run_sql(tables.sets.update().filter_by(name=misdigested).values(digest="1"))

    def failing(db, some):
        asked.append(len(some))
        if unreadable in some:
            raise ValueError("unreadable")
        return read(db, some)

    with monkeypatch.context() as patch:
        patch.setattr(sources, "rows_of_sets", failing)
        assert periodic_jobs.audit() == 1 + 3 + 1
    assert max(asked) == 4
    host.take(sent)
    assert host.sets == {name: stored(name) for name in names}
    assert periodic_jobs.audit() == 0


def test_an_audit_that_loses_its_connection_is_run_again(sent, monkeypatch):
    [name] = publish_address_groups(1)
    run_sql(tables.sets.update().values(digest="1"))

    def lost(db, names):
        raise db_exc.DBConnectionError()

    with monkeypatch.context() as patch, pytest.raises(db_exc.DBConnectionError):
        patch.setattr(sources, "rows_of_sets", lost)
        periodic_jobs.audit_if_requested()
    periodic_jobs.audit_if_requested()
    assert Follower("host").fetch(name)


def test_a_whole_address_group_is_compared_only_on_a_node_that_has_caught_up(
    database, sent, monkeypatch
):
    """The stand-in for a lagging node catches up when it has committed a write."""
    [name] = publish_address_groups(1)
    host, group_id = Follower("host", name), name.partition(":")[2]
    before, read = [(name, entry) for entry in stored(name)], sources.rows_of_sets
    run_sql(sa.delete(models.AddressAssociation))
    with store.transaction() as db:
        backlog.add(db, {Source(SetKind.ADDRESSES, group_id): True})

    def lagging(db, names):
        return read(db, names) if any(it.startswith("INSERT") for it in seen) else before

    monkeypatch.setattr(sources, "rows_of_sets", lagging)
    with statements(database) as seen:
        periodic_jobs.break_up_markers()
    host.take(sent)
    assert host.sets == {name: set()}


@pytest.mark.parametrize("failed_commits", [1, 2, 3, 4, 5])
def test_a_node_that_refuses_commits_for_a_while_gets_no_source_set_aside(
    tenant, database, sent, failed_commits
):
    group = tenant.create_group()
    host, commits = Follower("host", *sets_of(group)), itertools.count()
    publisher.publish()
    tenant.create_rule(group, "tcp", 22)

    def refuse(connection, cursor, statement, *rest):
        if statement.startswith(("UPDATE", "INSERT")) and next(commits) < failed_commits:
            cause = pymysql.OperationalError(1180, "Got error 6 during COMMIT")
            raise sa.exc.OperationalError(statement, None, cause)

    sa.event.listen(database, "before_cursor_execute", refuse)
    try:
        for _ in range(failed_commits + 1):
            with contextlib.suppress(sa.exc.OperationalError, db_exc.DBError):
                publisher.publish()
    finally:
        sa.event.remove(database, "before_cursor_execute", refuse)
    assert run_sql(sa.select(tables.failures)) == []
    host.take(sent)
    assert host.sets == {name: stored(name) for name in sets_of(group)}


def test_the_claims_of_deleted_objects_are_collected(admin, tenant):
    kept, deleted = (
        tenant.change_addresses("add", tenant.create("address_group"), "192.0.2.1/32")
        for _ in range(2)
    )
    provider, remote = admin.create_provider_group(), tenant.create_group()
    admin.create_rule(provider, remote_group_id=remote["id"])
    tenant.delete("address_group", deleted["id"])
    tenant.delete("security_group", tenant.create_group()["id"])
    listed, gone = (tenant.create_member()["id"] for _ in range(2))
    admin.create_provider_group(provider_scope="ports", provider_ports=[listed, gone])
    admin.delete("port", gone)
    claimed = sa.select(locks.claims.c.object_id).distinct()
    assert len(run_sql(claimed)) == 6
    periodic_jobs.collect()
    assert {object_id for (object_id,) in run_sql(claimed)} == {kept["id"], remote["id"], listed}


def test_a_transaction_that_keeps_losing_holds_a_ticket_until_it_ends(server):
    held = []

    @store.retried
    def losing():
        held.append(len(run_sql(sa.select(locks.tickets))))
        if len(held) == 4:
            run_sql(locks.tickets.delete())  # As a server does that has waited too long.
        raise db_exc.DBDeadlock() if len(held) < 7 else ValueError()

    with pytest.raises(ValueError):
        losing()
    assert (held, run_sql(sa.select(locks.tickets))) == ([0, 0, 1, 1, 0, 1, 1], [])


def test_the_ticket_of_a_server_that_died_is_waited_for_once(server, monkeypatch):
    monkeypatch.setattr(retries, "_LONGEST_WAIT", 0.1)
    run_sql(locks.tickets.insert().values(id="dead"))
    publisher.publish()
    assert run_sql(sa.select(locks.tickets)) == []
