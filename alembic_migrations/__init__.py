"""Database migrations, run by neutron-db-manage. They touch our own tables only."""

from typing import Any

VERSION_TABLE = "alembic_version_fastsg"


def is_ours(item: Any, name: str | None, kind: str, reflected: bool, compare_to: Any) -> bool:
    """Alembic's ``include_object``: compare our tables, and nobody else's."""
    return kind != "table" or str(name).startswith("fastsg_")
