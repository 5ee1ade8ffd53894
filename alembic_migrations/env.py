"""Alembic's entry point, run by ``neutron-db-manage``."""

from typing import Any

from alembic import context
from neutron.db.migration import autogen
from neutron.db.migration.connection import DBConnection
from neutron.db.migration.models import head

from networking_fastsg.alembic_migrations import VERSION_TABLE, is_ours
from networking_fastsg.server.db import groups, locks, rule_uses, sets, stock_agents  # noqa: F401


def _run(**options: Any) -> None:
    context.configure(version_table=VERSION_TABLE, **options)
    with context.begin_transaction():
        context.run_migrations()


_database = context.config.neutron_config.database  # type: ignore[attr-defined]
if not context.is_offline_mode():
    with DBConnection(_database.connection, context.config.attributes.get("connection")) as _conn:
        _run(
            connection=_conn,
            target_metadata=head.get_metadata(),
            include_object=is_ours,
            process_revision_directives=autogen.process_revision_directives,
        )
elif _database.connection:
    _run(url=_database.connection)
else:
    _run(dialect_name=_database.engine)
