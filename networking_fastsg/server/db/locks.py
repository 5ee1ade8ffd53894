"""Tables that only put transactions in order, also across the nodes of a Galera cluster."""

import sqlalchemy as sa
from neutron_lib.db import model_base

from networking_fastsg.server.db.sets import ID_LENGTH

# Both sides of a race that a guard must decide write a row here: see `api.guard_locks`.
claims = sa.Table(
    "fastsg_claims",
    model_base.BASEV2.metadata,
    # This is the id of a security group, an address group or a port.
    sa.Column("object_id", sa.String(ID_LENGTH), primary_key=True),
    sa.Column("slot", sa.Integer(), primary_key=True, autoincrement=False),
    # Galera hears nothing of an update that changes nothing.
    sa.Column("writes", sa.BigInteger(), nullable=False),
    # This says whether a provider group has ever come to depend on the object.
    sa.Column("watched", sa.Boolean(), nullable=False),
    mysql_engine="InnoDB",
)

# A transaction that keeps losing adds a row here, and others let it go first: see
# `entries.retries`.
tickets = sa.Table(
    "fastsg_tickets",
    model_base.BASEV2.metadata,
    sa.Column("id", sa.String(ID_LENGTH), primary_key=True),
    mysql_engine="InnoDB",
)
