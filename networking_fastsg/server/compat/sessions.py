"""Whose request a database session is working for."""

from typing import Any

from sqlalchemy import orm

CONTEXT_KEY = "using_context"


def context_of(session: orm.Session) -> Any:
    """That of the innermost transaction block. None outside any, and so during the commit."""
    return session.info.get(CONTEXT_KEY)
