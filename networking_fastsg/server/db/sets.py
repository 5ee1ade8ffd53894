"""The publisher's tables. None has a foreign key, so API requests never wait on them."""

import sqlalchemy as sa
from neutron_lib.db import model_base

ID_LENGTH = 36
SET_NAME_LENGTH = 48
VALUE_LENGTH = 200
REQUEST_ID_LENGTH = 64

_metadata = model_base.BASEV2.metadata

# "This object changed": inserted by the transaction that changed it.
markers = sa.Table(
    "fastsg_markers",
    _metadata,
    sa.Column(
        "id",
        sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
        primary_key=True,
        autoincrement=True,
    ),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("source", sa.String(ID_LENGTH), nullable=False),
    sa.Column("request_id", sa.String(REQUEST_ID_LENGTH)),
    sa.Column("created_at", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)

# One row. Whoever changes sets, entries or followers updates it first, which serialises them.
state = sa.Table(
    "fastsg_state",
    _metadata,
    sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.String(ID_LENGTH), nullable=False),
    sa.Column("revision", sa.BigInteger(), nullable=False),
    mysql_engine="InnoDB",
)

sets = sa.Table(
    "fastsg_sets",
    _metadata,
    sa.Column("name", sa.String(SET_NAME_LENGTH), primary_key=True),
    sa.Column("digest", sa.String(32), nullable=False),
    # The last revision that changed it.
    sa.Column("revision", sa.BigInteger(), nullable=False),
    # False while its entries are still being filled in.
    sa.Column("ready", sa.Boolean(), nullable=False),
    # When a host last began or ceased to follow it.
    sa.Column("used_at", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)

entries = sa.Table(
    "fastsg_entries",
    _metadata,
    sa.Column("set_name", sa.String(SET_NAME_LENGTH), primary_key=True),
    sa.Column("source", sa.String(ID_LENGTH), primary_key=True, index=True),
    sa.Column("value", sa.String(VALUE_LENGTH), primary_key=True),
    mysql_engine="InnoDB",
)

hosts = sa.Table(
    "fastsg_hosts",
    _metadata,
    sa.Column("host", sa.String(255), primary_key=True),
    # The revision of the last update addressed to it.
    sa.Column("sent_revision", sa.BigInteger(), nullable=False),
    # What it last reported: its switch holds this revision, except for these groups.
    sa.Column("applied_revision", sa.BigInteger(), nullable=False, server_default="0"),
    sa.Column("failed_groups", sa.Text()),
    sa.Column("seen_at", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)

followers = sa.Table(
    "fastsg_followers",
    _metadata,
    sa.Column("host", sa.String(255), primary_key=True),
    sa.Column("set_name", sa.String(SET_NAME_LENGTH), primary_key=True, index=True),
    mysql_engine="InnoDB",
)
