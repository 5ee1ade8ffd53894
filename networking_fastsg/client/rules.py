"""Reads a rule as the API gives it."""

from collections.abc import Mapping
from typing import Any


def remote(rule: Mapping[str, Any]) -> tuple[str, str] | None:
    """Returns the kind of the set that the rule names, and its id."""
    kinds = ("group", "address_group")
    return next(((it, found) for it in kinds if (found := rule.get(f"remote_{it}_id"))), None)
