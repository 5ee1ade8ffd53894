"""Create our tables."""

import sqlalchemy as sa
from alembic import op

revision = "8b3f62e4d1a7"
down_revision = "5d1c0f7a92be"
branch_labels = ("expand",)


def upgrade() -> None:
    op.create_table(
        "fastsg_security_groups",
        sa.Column(
            "security_group_id",
            sa.String(36),
            sa.ForeignKey("securitygroups.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("provider_class", sa.String(16), nullable=False),
        mysql_engine="InnoDB",
    )
