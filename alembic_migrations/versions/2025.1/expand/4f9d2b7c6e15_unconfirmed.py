"""Record the changes that a host has yet to confirm. Older servers do not know the table."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "4f9d2b7c6e15"
down_revision = "a94d07b1c6e5"


def upgrade() -> None:
    op.create_table(
        "fastsg_unconfirmed",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            primary_key=True,
            autoincrement=True,
        ),
        sa.Column("host", sa.String(255), nullable=False, index=True),
        sa.Column("group_id", sa.String(36), nullable=False, index=True),
        sa.Column("port_id", sa.String(36), nullable=False),
        sa.Column("heard", sa.Boolean(), nullable=False, server_default="0"),
        **table_options(like="fastsg_sets.name"),
    )
