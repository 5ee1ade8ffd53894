"""Queue changes by project, fill sets in slices, track hosts by set, and record failures.

Every new column has a default, so servers of the revision before keep working.
"""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "e2a7c51d90f3"
down_revision = "8b3f62e4d1a7"


def upgrade() -> None:
    for table, column in (
        ("markers", sa.Column("detail", sa.String(64), nullable=False, server_default="")),
        ("markers", sa.Column("project_id", sa.String(64), nullable=False, server_default="")),
        ("markers", sa.Column("urgent", sa.Boolean(), nullable=False, server_default="0")),
        ("sets", sa.Column("filled_through", sa.String(64), nullable=False, server_default="")),
        ("hosts", sa.Column("rpc_version", sa.String(8), nullable=False, server_default="1.0")),
        ("followers", _revision_column("since_revision")),
        ("followers", _revision_column("applied_revision")),
        ("followers", sa.Column("failure", sa.String(255), nullable=False, server_default="")),
    ):
        op.add_column(f"fastsg_{table}", column)
    op.create_index("ix_fastsg_markers_queue", "fastsg_markers", ["urgent", "project_id"])
    op.create_index("ix_fastsg_markers_source", "fastsg_markers", ["kind", "source"])
    op.create_table(
        "fastsg_failures",
        sa.Column("source", sa.String(36), primary_key=True),
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("detail", sa.String(255), primary_key=True),
        sa.Column("set_name", sa.String(48), primary_key=True, index=True),
        sa.Column("cause", sa.String(255), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.DateTime(), nullable=False),
        **table_options(like="fastsg_sets.name"),
    )


def _revision_column(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
