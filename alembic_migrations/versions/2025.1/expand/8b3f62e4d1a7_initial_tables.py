"""Create our tables."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "8b3f62e4d1a7"
down_revision = "5d1c0f7a92be"
branch_labels = ("expand",)


def upgrade() -> None:
    options = table_options(like="securitygroups.id")
    op.create_table(
        "fastsg_security_groups",
        sa.Column(
            "security_group_id",
            sa.String(36),
            sa.ForeignKey("securitygroups.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("provider_class", sa.String(16), nullable=False),
        sa.Column(
            "provider_scope", sa.String(16), nullable=False, server_default="none", index=True
        ),
        **options,
    )
    op.create_table(
        "fastsg_exempt_projects",
        sa.Column(
            "security_group_id",
            sa.String(36),
            sa.ForeignKey("fastsg_security_groups.security_group_id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("project_id", sa.String(255), primary_key=True),
        **options,
    )
    op.create_table(
        "fastsg_markers",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=True),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("source", sa.String(36), nullable=False),
        sa.Column("request_id", sa.String(64)),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        **options,
    )
    op.create_table(
        "fastsg_state",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("epoch", sa.String(36), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        **options,
    )
    op.create_table(
        "fastsg_sets",
        sa.Column("name", sa.String(48), primary_key=True),
        sa.Column("digest", sa.String(32), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("ready", sa.Boolean(), nullable=False),
        sa.Column("used_at", sa.DateTime(), nullable=False),
        **options,
    )
    op.create_table(
        "fastsg_entries",
        sa.Column("set_name", sa.String(48), primary_key=True),
        sa.Column("source", sa.String(36), primary_key=True, index=True),
        sa.Column("value", sa.String(200), primary_key=True),
        **options,
    )
    op.create_table(
        "fastsg_hosts",
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("sent_revision", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.Column("applied_revision", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("failed_groups", sa.Text()),
        **options,
    )
    op.create_table(
        "fastsg_followers",
        sa.Column("host", sa.String(255), primary_key=True),
        sa.Column("set_name", sa.String(48), primary_key=True, index=True),
        **options,
    )
