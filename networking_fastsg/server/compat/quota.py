"""Lets a caller skip the check of the rule quota that Neutron makes for a new group's templates."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

from neutron.quota import QUOTAS

_waived = contextvars.ContextVar("fastsg_templates_waived", default=False)


def register() -> None:
    original = type(QUOTAS).quota_limit_check

    @functools.wraps(original)
    def check(context: Any, project_id: str, **deltas: int) -> None:
        if not (_waived.get() and deltas.keys() == {"security_group_rule"}):
            original(QUOTAS, context, project_id, **deltas)

    QUOTAS.quota_limit_check = check


@contextlib.contextmanager
def templates_waived(waived: bool) -> Iterator[None]:
    token = _waived.set(waived)
    try:
        yield
    finally:
        _waived.reset(token)
