"""The tables that say when each rule last matched."""

import sqlalchemy as sa
from neutron_lib.db import model_base

# This stands for every group.
ALL_GROUPS = "*"

# A host knows a rule only by its tag: see `model.traffic.rule_tag`.
rule_uses = sa.Table(
    "fastsg_rule_uses",
    model_base.BASEV2.metadata,
    sa.Column("tag", sa.String(8), primary_key=True),
    sa.Column("matched_at", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)

# Until this time, some of a group's traffic may have passed a host that counts no matches.
uncounted = sa.Table(
    "fastsg_uncounted",
    model_base.BASEV2.metadata,
    sa.Column("group_id", sa.String(36), primary_key=True),
    sa.Column("until", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)
