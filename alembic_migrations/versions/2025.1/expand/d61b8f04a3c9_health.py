"""Record what each host says of itself. Older servers do not know the table."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "d61b8f04a3c9"
down_revision = "7c3e8a15b2d4"


def upgrade() -> None:
    op.create_table(
        "fastsg_health",
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("checked_at", sa.DateTime(), nullable=False),
        sa.Column("caught_up_at", sa.DateTime(), nullable=False),
        sa.Column("behind", sa.Boolean(), nullable=False),
        sa.Column("report", sa.Text()),
        **table_options(like="fastsg_sets.name"),
    )
