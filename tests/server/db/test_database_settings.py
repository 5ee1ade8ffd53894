"""Settings that real clouds give their database, on MariaDB."""

import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from networking_fastsg import options
from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox import wait_until
from networking_fastsg.server.entries import store
from networking_fastsg.server.entries.sources import Source
from networking_fastsg.server.publishing import failed_sources, periodic_jobs, publisher
from tests.fixtures import contention, races
from tests.fixtures.interleaving import database_set_to, status_of
from tests.fixtures.rest import refusal, scopes_removed
from tests.server.in_process.publishing.driver import Follower, sets_of


@pytest.fixture
def scratch(api_cloud):
    """The URL of an empty database whose default is utf8mb4."""
    database = api_cloud.database
    database.sql("CREATE DATABASE scratch CHARACTER SET utf8mb4")
    yield database.url.replace("/neutron?", "/scratch?")
    database.sql("DROP DATABASE scratch")


@pytest.mark.parametrize("after_a_failure", [False, True])
def test_the_migrations_follow_the_character_set_of_neutrons_tables(
    api_cloud, scratch, tmp_path, after_a_failure
):
    sql, config = api_cloud.database.sql, tmp_path / "neutron.conf"
    config.write_text(f"[database]\nconnection = {scratch}\n")
    for table in ("securitygroups", "ports", "standardattributes"):
        sql(f"CREATE TABLE scratch.{table} LIKE neutron.{table}")
    if after_a_failure:
        # All that a migration leaves when its first foreign key is refused.
        sql("CREATE TABLE scratch.alembic_version_fastsg (version_num VARCHAR(32) PRIMARY KEY)")
        sql("INSERT INTO scratch.alembic_version_fastsg VALUES ('5d1c0f7a92be')")

    manage = [Path(sys.executable).with_name("neutron-db-manage"), "--config-file", config]
    upgrade = [*manage, "--subproject", "networking-fastsg", "upgrade", "heads"]
    done = subprocess.run(upgrade, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

    def collations(schema):
        query = (
            "SELECT table_name, column_name, collation_name FROM information_schema.columns"
            " WHERE table_schema = %s AND table_name LIKE 'fastsg%%' ORDER BY 1, 2"
        )
        return sql(query, schema)

    assert collations("scratch") == collations("neutron")


def test_a_transaction_has_one_snapshot_where_the_default_is_read_committed(
    api_cloud, scratch, monkeypatch
):
    sql, count = api_cloud.database.sql, sa.text("SELECT COUNT(*) FROM numbers")
    sql("CREATE TABLE scratch.numbers (number INT)")
    default = {"init_command": "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"}
    engine = sa.create_engine(scratch, poolclass=sa.NullPool, connect_args=default)
    monkeypatch.setattr(store.db_api.CONTEXT_WRITER, "get_engine", lambda: engine)

    def rows_that_appear(transaction):
        with transaction as db:
            before = db.scalar(count)
            sql("INSERT INTO scratch.numbers VALUES (1)")
            return db.scalar(count) - before

    assert rows_that_appear(engine.begin()) == 1
    assert rows_that_appear(store.transaction()) == 0


def test_the_revision_does_not_run_out_of_retries_under_snapshot_isolation(api_cloud):
    with database_set_to(api_cloud.database, "snapshot-isolation"):
        contention.assert_slow_passes_win(api_cloud.database.url)


def test_calls_and_periodic_jobs_need_one_connection(api_cloud, tenant):
    options.register()
    sql, group = api_cloud.database.sql, tenant.create_group()
    port = tenant.create_port(tenant.create_network("10.0.0.0/24"), [group])
    address_group = tenant.create("address_group", addresses=["192.0.2.1/32"])
    (rules, members), addresses = sets_of(group), SetKind.ADDRESSES.of(address_group["id"])

    with contention.publishing_here(api_cloud.database.url) as host:
        follower = Follower(host, rules, members, addresses)
        assert follower.check(port_revisions={"gone": 1}).stale_ports == {"gone": -1}
        del follower.sets[addresses]
        follower.check()

        failed_sources.set_aside(Source(SetKind.MEMBERS, port["id"]), ValueError())
        sql("UPDATE fastsg_failures SET retry_at = '2000-01-01'")
        failed_sources.retry_due()
        assert not sql("SELECT 1 FROM fastsg_failures WHERE source = %s", port["id"])

        tenant.delete("address_group", address_group["id"])
        periodic_jobs.break_up_markers()
        publisher.publish()
        sql("DELETE FROM fastsg_entries WHERE set_name = %s", members)
        assert periodic_jobs.audit() == 2
        sql("UPDATE fastsg_sets SET used_at = '2000-01-01' WHERE name = %s", addresses)
        periodic_jobs.collect()
        assert not sql("SELECT 1 FROM fastsg_sets WHERE name = %s", addresses)


@pytest.fixture
def pool_of_one(api_cloud):
    server = api_cloud.server
    before = server.settings
    server.settings = {**before, "database": contention.POOL_OF_ONE}
    server.api.restart()
    yield
    server.settings = before
    server.api.restart()


@pytest.mark.long
def test_the_api_starts_and_works_with_one_connection(api_cloud, pool_of_one, admin, tenant):
    for prepare in races.RACES:
        race = prepare(admin, tenant)
        assert [status_of(it) for it in (race.admins, race.tenants)] == [200, 403]
    with scopes_removed(admin) as create_scoped:
        scoped = create_scoped(provider_exempt_projects=[admin.project])
        port = tenant.create_member(tenant.create_group())
        assert tenant.show("port", port["id"])["provider_security_groups"] == [scoped["id"]]
        assert tenant.show("security_group", scoped["id"])["provider_scope"] == "cloud"
        wait_until(lambda: tenant.status(scoped)["status"] == "applied", "publishing")
        with refusal(409):
            admin.delete("security_group", scoped["id"])
    assert "QueuePool" not in api_cloud.server.api.log()
