"""Remember deleted stock agents, and find the ranked groups of a scope by an index."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "f3a6d92e5c48"
down_revision = "b85e3c2f7a10"


def upgrade() -> None:
    op.create_table(
        "fastsg_deleted_agents",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("heartbeat_timestamp", sa.DateTime(), nullable=False),
        **table_options(like="ports.id"),
    )
    op.create_index(
        "ix_fastsg_security_groups_ranked_scope", "fastsg_security_groups", ["ranked_scope"]
    )
