"""Mark the groups of a quarantine, and give them a list of servers."""

import sqlalchemy as sa
from alembic import op

from networking_fastsg.alembic_migrations import table_options

revision = "b85e3c2f7a10"
down_revision = "d61b8f04a3c9"

_GROUPS = "fastsg_security_groups"
# The groups that `openstack port quarantine` of version 0.2 has made, or would use.
_MARK = """
UPDATE fastsg_security_groups SET quarantine_action = 'deny'
WHERE provider_action = 'deny' AND ranked_scope IN ('ports', 'none') AND EXISTS (
    SELECT 1 FROM securitygroups g JOIN standardattributes a ON a.id = g.standard_attr_id
    WHERE g.id = security_group_id AND (
        a.description = 'Kept by `openstack port quarantine`'
        OR (g.name = 'quarantine' AND provider_priority = 0 AND ranked_scope = 'ports'
            AND provider_mode = 'enforce')))
"""


def upgrade() -> None:
    op.add_column(_GROUPS, sa.Column("quarantine_action", sa.String(16)))
    op.create_table(
        "fastsg_scoped_servers",
        sa.Column(
            "security_group_id",
            sa.String(36),
            sa.ForeignKey(f"{_GROUPS}.security_group_id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("server_id", sa.String(64), primary_key=True, index=True),
        **table_options(like="ports.id"),
    )
    op.execute(_MARK)
