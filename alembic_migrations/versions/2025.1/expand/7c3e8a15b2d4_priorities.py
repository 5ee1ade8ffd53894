"""Give provider groups an action, a priority, a mode and a list of ports.

Older servers read any scope as an allow. So the scope of a group that uses these has a column of
its own, and a constraint keeps those servers from giving it one that they can see.
"""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "7c3e8a15b2d4"
down_revision = "4f9d2b7c6e15"

_GROUPS = "fastsg_security_groups"


def upgrade() -> None:
    for name, default in (
        ("provider_action", "allow"),
        ("provider_mode", "enforce"),
        ("ranked_scope", "none"),
    ):
        op.add_column(
            _GROUPS, sa.Column(name, sa.String(16), nullable=False, server_default=default)
        )
    op.add_column(_GROUPS, sa.Column("provider_priority", sa.Integer()))
    op.create_check_constraint(
        "ck_fastsg_security_groups_ranked",
        _GROUPS,
        "(provider_priority IS NULL AND provider_mode = 'enforce' AND ranked_scope = 'none')"
        " OR (provider_class = 'provider' AND provider_scope = 'none')",
    )
    op.create_table(
        "fastsg_scoped_ports",
        sa.Column(
            "security_group_id",
            sa.String(36),
            sa.ForeignKey(f"{_GROUPS}.security_group_id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column(
            "port_id",
            sa.String(36),
            sa.ForeignKey("ports.id", ondelete="CASCADE"),
            primary_key=True,
            index=True,
        ),
        **table_options(like="ports.id"),
    )
