"""The publisher's tables. None has a foreign key, so API requests never wait on them."""

import sqlalchemy as sa
from neutron_lib.db import model_base

from networking_fastsg.model.scope_views import LABEL_LENGTH

ID_LENGTH = 36
SET_NAME_LENGTH = 48
VALUE_LENGTH = 200
REQUEST_ID_LENGTH = ADDRESS_LENGTH = PROJECT_LENGTH = 64
CAUSE_LENGTH = 255
SWITCH_FAILING = "*"

_metadata = model_base.BASEV2.metadata
# The default is quoted, as MariaDB reports it. Alembic would take a plain "" for a difference.
_EMPTY = sa.text("''")

# A marker says that an object has changed. The transaction that changed it inserts the marker.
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
    # For an address group, this is the address that changed.
    sa.Column("detail", sa.String(ADDRESS_LENGTH), nullable=False, server_default=_EMPTY),
    # These two choose the marker's queue: who asked, and whether the source may have lost an entry.
    sa.Column("project_id", sa.String(PROJECT_LENGTH), nullable=False, server_default=_EMPTY),
    sa.Column("urgent", sa.Boolean(), nullable=False, server_default="0"),
    sa.Index("ix_fastsg_markers_queue", "urgent", "project_id"),
    sa.Index("ix_fastsg_markers_source", "kind", "source"),
    mysql_engine="InnoDB",
)

# This table has one row. Whoever changes sets, entries or followers updates it first, which
# serialises them.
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
    # This is the last revision that changed the set.
    sa.Column("revision", sa.BigInteger(), nullable=False),
    # This is false while the set's entries are still being filled in.
    sa.Column("ready", sa.Boolean(), nullable=False),
    # This is when a host last began or ceased to follow the set.
    sa.Column("used_at", sa.DateTime(), nullable=False),
    # This is the last source that was filled in.
    sa.Column("filled_through", sa.String(ADDRESS_LENGTH), nullable=False, server_default=_EMPTY),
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
    # This is the revision of the last update that was addressed to the host.
    sa.Column("sent_revision", sa.BigInteger(), nullable=False),
    # This release does not use it. Servers of 0.2 need the column while they run beside it.
    sa.Column("applied_revision", sa.BigInteger(), nullable=False, server_default="0"),
    # This is `SWITCH_FAILING` if the host cannot write to its switch.
    sa.Column("failed_groups", sa.Text()),
    sa.Column("seen_at", sa.DateTime(), nullable=False),
    sa.Column("rpc_version", sa.String(8), nullable=False, server_default="1.0"),
    mysql_engine="InnoDB",
)

followers = sa.Table(
    "fastsg_followers",
    _metadata,
    sa.Column("host", sa.String(255), primary_key=True),
    sa.Column("set_name", sa.String(SET_NAME_LENGTH), primary_key=True, index=True),
    # The host last asked for the set at this revision. A check from before then says nothing about
    # it.
    sa.Column("since_revision", sa.BigInteger(), nullable=False, server_default="0"),
    # These are the set's revision that the host's switch holds, and why the group allows less
    # there.
    sa.Column("applied_revision", sa.BigInteger(), nullable=False, server_default="0"),
    sa.Column("failure", sa.String(CAUSE_LENGTH), nullable=False, server_default=_EMPTY),
    mysql_engine="InnoDB",
)

# These are the labels that each host's own view of the scopes has.
watches = sa.Table(
    "fastsg_watches",
    _metadata,
    sa.Column("set_name", sa.String(SET_NAME_LENGTH), primary_key=True),
    sa.Column("label", sa.String(LABEL_LENGTH), primary_key=True, index=True),
    mysql_engine="InnoDB",
)

# Whatever cannot be published is set aside here, with a row for each set that lacks it.
failures = sa.Table(
    "fastsg_failures",
    _metadata,
    sa.Column("source", sa.String(ID_LENGTH), primary_key=True),
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("detail", sa.String(255), primary_key=True),
    sa.Column("set_name", sa.String(SET_NAME_LENGTH), primary_key=True, index=True),
    sa.Column("cause", sa.String(CAUSE_LENGTH), nullable=False),
    sa.Column("attempts", sa.Integer(), nullable=False),
    sa.Column("retry_at", sa.DateTime(), nullable=False),
    mysql_engine="InnoDB",
)

# Each row is a change to where a group applies, which a host has yet to confirm.
unconfirmed = sa.Table(
    "fastsg_unconfirmed",
    _metadata,
    sa.Column(
        "id",
        sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
        primary_key=True,
        autoincrement=True,
    ),
    sa.Column("host", sa.String(255), nullable=False, index=True),
    sa.Column("group_id", sa.String(ID_LENGTH), nullable=False, index=True),
    # This is the port that changed. It is empty if the host has let go of the group, or was
    # forgotten.
    sa.Column("port_id", sa.String(ID_LENGTH), nullable=False),
    # This is true once one check has shown that the host knows of the change.
    sa.Column("heard", sa.Boolean(), nullable=False, server_default="0"),
    mysql_engine="InnoDB",
)

# This holds what each host last said of itself. No publishing reads or locks it.
health = sa.Table(
    "fastsg_health",
    _metadata,
    sa.Column("host", sa.String(255), primary_key=True),
    sa.Column("checked_at", sa.DateTime(), nullable=False),
    # This is the last check at which the host knew of nothing that its switch lacked, or else its
    # first.
    sa.Column("caught_up_at", sa.DateTime(), nullable=False),
    sa.Column("behind", sa.Boolean(), nullable=False),
    # This is JSON. It is null if the host's report could not be read.
    sa.Column("report", sa.Text()),
    mysql_engine="InnoDB",
)
