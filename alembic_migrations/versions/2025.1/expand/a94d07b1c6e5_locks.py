"""Add the tables that put transactions in order. Servers of the revision before ignore them."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "a94d07b1c6e5"
down_revision = "e2a7c51d90f3"


def upgrade() -> None:
    options = table_options(like="securitygroups.id")
    op.create_table(
        "fastsg_claims",
        sa.Column("object_id", sa.String(36), primary_key=True),
        sa.Column("slot", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("writes", sa.BigInteger(), nullable=False),
        sa.Column("watched", sa.Boolean(), nullable=False),
        **options,
    )
    op.create_table("fastsg_tickets", sa.Column("id", sa.String(36), primary_key=True), **options)
