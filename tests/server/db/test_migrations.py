"""Our migrations, run on MariaDB under a stock cloud that was already in use."""

import sqlalchemy as sa
from alembic import autogenerate, migration
from neutron.db.migration.models import head

from networking_fastsg import alembic_migrations
from networking_fastsg.server.db import groups, locks, rule_uses, sets, stock_agents  # noqa: F401


def test_server_refuses_to_start_before_the_migrations(upgrade):
    assert "The database lacks the fastsg migrations" in upgrade.refusal
    assert "fastsg_security_groups" in upgrade.refusal
    assert "neutron-db-manage upgrade heads" in upgrade.refusal
    assert "neutron-db-manage --subproject networking-fastsg upgrade heads" in upgrade.refusal


def test_models_match_the_migrations(api_cloud):
    options = {"include_object": alembic_migrations.is_ours, "compare_server_default": True}
    engine = sa.create_engine(api_cloud.database.url, poolclass=sa.NullPool)
    with engine.connect() as connection:
        context = migration.MigrationContext.configure(connection, opts=options)
        assert autogenerate.compare_metadata(context, head.get_metadata()) == []
        # Alembic compares neither of these.
        database = sa.inspect(connection)
        ours = [name for name in database.get_table_names() if name.startswith("fastsg_")]
        assert ours
        for name in ours:
            key = head.get_metadata().tables[name].primary_key.columns.keys()
            assert database.get_pk_constraint(name)["constrained_columns"] == key
            assert database.get_table_options(name)["mysql_engine"] == "InnoDB"


def test_only_our_tables_are_added_and_none_is_altered(upgrade):
    before, after = upgrade.schema_before, upgrade.schema_after
    assert {name: after[name] for name in before} == before
    added = after.keys() - before.keys() - {alembic_migrations.VERSION_TABLE}
    assert added
    assert all(name.startswith("fastsg_") for name in added)


def test_existing_groups_are_tenant_groups_and_can_be_promoted(upgrade, admin):
    group = admin.show("security_group", upgrade.group["id"])
    rules = group["security_group_rules"]
    assert len(rules) == len(upgrade.group["security_group_rules"]) == 3
    assert {item["provider_class"] for item in (group, *rules)} == {"tenant"}

    admin.update("security_group", group["id"], provider_class="provider")
    assert admin.show("security_group", group["id"])["provider_class"] == "provider"
    assert admin.show("port", upgrade.port["id"])["security_groups"] == [group["id"]]


def test_history_is_well_formed_and_needs_no_downtime(api_cloud):
    ours = ("--subproject", "networking-fastsg")
    assert "OK" in api_cloud.database.manage(*ours, "check_migration")
    assert "No offline migrations" in api_cloud.database.manage(*ours, "has_offline_migrations")
