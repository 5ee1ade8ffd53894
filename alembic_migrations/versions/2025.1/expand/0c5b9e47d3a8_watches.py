"""Record which projects', ports' and servers' scopes each host needs."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "0c5b9e47d3a8"
down_revision = "f3a6d92e5c48"


def upgrade() -> None:
    op.create_table(
        "fastsg_watches",
        sa.Column("set_name", sa.String(48), primary_key=True),
        sa.Column("label", sa.String(64), primary_key=True, index=True),
        **table_options(like="fastsg_sets.name"),
    )
