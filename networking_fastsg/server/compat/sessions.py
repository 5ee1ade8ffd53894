"""Finds whose request a database session is working for."""

from typing import Any

from sqlalchemy import orm

CONTEXT_KEY = "using_context"


def context_of(session: orm.Session) -> Any:
    """Returns the innermost transaction block's context. During the commit there is none."""
    return session.info.get(CONTEXT_KEY)
