"""Keeps every address of an address group where the API can show and remove it.

Neutron stores an address under the id in the request's URL, and then pairs addresses with their
group in Python. One that was added under another spelling is in the group to the database, and
so to our hosts, but no admin would see it and nobody could take it out.
"""

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_log import log as logging

from networking_fastsg.server.compat.models import AddressAssociation, AddressGroup

LOG = logging.getLogger(__name__)

_groups, _addresses = AddressGroup.__table__, AddressAssociation.__table__
_owner = _addresses.c.address_group_id


@db_api.retry_db_errors
def reveal() -> None:
    """Respells the rows that a server without fastsg stored. Their meaning stays the same."""
    hiding = (
        sa.select(_groups.c.id)
        .distinct()
        .join(_addresses, _owner == _groups.c.id)
        .where(_misspells(_groups.c.id))
    )
    with db_api.CONTEXT_WRITER.get_engine().begin() as db:
        # A plain read comes first. One update of the whole table would lock all of it at every
        # start.
        for own_id in db.scalars(hiding).all():
            hidden = _addresses.update().where(_owner == own_id, _misspells(sa.literal(own_id)))
            count = db.execute(hidden.values(address_group_id=own_id)).rowcount
            LOG.warning(
                "Address group %s had %d address(es) that the API did not show, because they were "
                "added under another spelling of its id. They are shown now: review them.",
                own_id,
                count,
            )


def _misspells(own_id: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    return sa.cast(_owner, sa.LargeBinary) != sa.cast(own_id, sa.LargeBinary)
