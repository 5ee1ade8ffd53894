"""Settings that real clouds give their database, on MariaDB."""

import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from networking_fastsg.server.publishing import store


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
    sql("CREATE TABLE scratch.securitygroups LIKE neutron.securitygroups")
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
