"""Waits for hosts to apply a group."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from networking_fastsg.client import api

STATES = ("applied", "pending", "failed", "unknown")
_POLL_INTERVAL = 0.5


def of_group(network: Any, group_id: str) -> dict[str, Any]:
    return dict(api.get(network, f"/security-groups/{group_id}/status")["security_group_status"])


def of_groups(network: Any, group_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Takes one request, which waits for no host."""
    if not group_ids:
        return {}
    reply = api.get(network, "/security-group-statuses", security_group_id=group_ids)
    return {it["security_group_id"]: it for it in reply["security_group_statuses"]}


def poll(
    network: Any, group_id: str, timeout: float, is_done: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """Even a failed or unknown host may recover, so only success ends the wait early."""
    deadline = time.monotonic() + timeout
    while True:
        status = of_group(network, group_id)
        left = deadline - time.monotonic()
        if is_done(status) or left <= 0:
            return status
        time.sleep(min(left, _POLL_INTERVAL))


def is_applied(status: dict[str, Any]) -> bool:
    return bool(status["status"] == "applied")


def shortfall(status: dict[str, Any]) -> str:
    """Says in a few words what keeps a group from being applied."""
    counts = status["counts"]
    causes = [f"{counts[state]} {state}" for state in STATES[1:] if counts[state]]
    return ", ".join(causes + ["a change is not published yet"] * status["unpublished"])


def require_applied(network: Any, group_ids: Iterable[str], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for group_id in group_ids:
        status = poll(network, group_id, deadline - time.monotonic(), is_applied)
        if not is_applied(status):
            causes = "; ".join([shortfall(status), *status["causes"]])
            raise api.Error(f"It is stored, but group {group_id} is not applied: {causes}.")
