"""Tables that only put transactions in order, also across the nodes of a Galera cluster."""

import sqlalchemy as sa
from neutron_lib.db import model_base

from networking_fastsg.server.db.sets import ID_LENGTH

# Written by both sides of a race that a guard must decide: see `api.claims`.
claims = sa.Table(
    "fastsg_claims",
    model_base.BASEV2.metadata,
    # A security group or an address group.
    sa.Column("object_id", sa.String(ID_LENGTH), primary_key=True),
    sa.Column("slot", sa.Integer(), primary_key=True, autoincrement=False),
    # Galera hears nothing of an update that changes nothing.
    sa.Column("writes", sa.BigInteger(), nullable=False),
    # Whether a provider group has ever come to depend on the object.
    sa.Column("watched", sa.Boolean(), nullable=False),
    mysql_engine="InnoDB",
)

# A row for each transaction that keeps losing, and that others let go first: see `retrying`.
tickets = sa.Table(
    "fastsg_tickets",
    model_base.BASEV2.metadata,
    sa.Column("id", sa.String(ID_LENGTH), primary_key=True),
    mysql_engine="InnoDB",
)
