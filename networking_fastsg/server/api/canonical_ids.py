"""Finds what a request's id means.

To the database an id in another case, or with accents or trailing blanks, is the same id. Neutron
stores it as typed in the rows that refer to it, so never compare such an id in Python.
"""

from typing import Any

from neutron_lib.db import api as db_api
from neutron_lib.db import model_query


def visible_id(context: Any, model: Any, typed: object) -> str | None:
    """Returns the id as the object's own table spells it, or None if the caller cannot see it."""
    with db_api.CONTEXT_READER.using(context):
        found: list[str] = model_query.get_values(context, model, "id", {"id": [str(typed)]})
    return found[0] if found else None
