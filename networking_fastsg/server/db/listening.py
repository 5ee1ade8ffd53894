"""Registers listeners for SQLAlchemy's events."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api


def listen_once(target: Any, event: str, listener: Callable[..., None]) -> None:
    """Does nothing if the listener is registered already."""
    if not sa.event.contains(target, event, listener):
        db_api.sqla_listen(target, event, listener)
