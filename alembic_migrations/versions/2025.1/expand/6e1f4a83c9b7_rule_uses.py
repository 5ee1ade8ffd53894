"""Record when each rule last matched, and from when that is known."""

import sqlalchemy as sa
from alembic import op
from oslo_utils import timeutils

from networking_fastsg.alembic_migrations import table_options

revision = "6e1f4a83c9b7"
down_revision = "0c5b9e47d3a8"


def upgrade() -> None:
    op.create_table(
        "fastsg_rule_uses",
        sa.Column("tag", sa.String(8), primary_key=True),
        sa.Column("matched_at", sa.DateTime(), nullable=False),
        **table_options(like="securitygroups.id"),
    )
    uncounted = op.create_table(
        "fastsg_uncounted",
        sa.Column("group_id", sa.String(36), primary_key=True),
        sa.Column("until", sa.DateTime(), nullable=False),
        **table_options(like="securitygroups.id"),
    )
    now = op.inline_literal(timeutils.utcnow().strftime("%Y-%m-%d %H:%M:%S"))
    op.execute(uncounted.insert().values(group_id=op.inline_literal("*"), until=now))
