"""Database migrations, run by neutron-db-manage. They touch our own tables only."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

VERSION_TABLE = "alembic_version_fastsg"


def is_ours(item: Any, name: str | None, kind: str, reflected: bool, compare_to: Any) -> bool:
    """Alembic's ``include_object``: compare our tables, and nobody else's."""
    return kind != "table" or str(name).startswith("fastsg_")


def table_options(like: str) -> dict[str, Any]:
    """For a new table whose ids must compare as the column ``table.column`` does.

    Old clouds keep Neutron's tables in another character set than the database's default, and a
    foreign key needs its parent's.
    """
    options = {"mysql_engine": "InnoDB"}
    if context.is_offline_mode() or op.get_bind().dialect.name not in ("mysql", "mariadb"):
        return options
    query = sa.text(
        "SELECT character_set_name, collation_name FROM information_schema.columns"
        " WHERE table_schema = DATABASE() AND table_name = :table AND column_name = :column"
    )
    table, column = like.split(".")
    charset, collation = op.get_bind().execute(query, {"table": table, "column": column}).one()
    return options | {"mysql_charset": charset, "mysql_collate": collation}
