"""Reads the sets and ports of the hosts that are checking, in batches, and stores their reports."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oslo_log import log as logging

from networking_fastsg.model.messages import UNKNOWN_PORT_REVISION
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.hosts.subscriptions import HostView, Report
from networking_fastsg.server.rpc import call_limiter
from networking_fastsg.server.rpc.batching import Batcher

LOG = logging.getLogger(__name__)

# Two reads for periodic checks are at least this many seconds apart.
_SPACING = 0.1


class HostCheck(NamedTuple):
    host: str
    port_revisions: Mapping[str, int]
    # This gives what the host's request amounts to, given the published state.
    report: Callable[[HostView], Report]


class HostRead(NamedTuple):
    view: HostView
    stale_ports: dict[str, int]


def read_one(check: HostCheck) -> HostRead:
    with call_limiter.CHECKS.turn():
        try:
            return _BATCHES.ask(check)
        except Exception as error:
            # One host's bad request must not fail the others.
            LOG.warning("A batch of checks failed; trying %s alone: %r", check.host, error)
    with call_limiter.SINGLE_CHECKS.turn():
        return read_all([check])[0]


def read_all(checks: Sequence[HostCheck]) -> list[HostRead]:
    with store.transaction() as db:
        views = subscriptions.read_views(db, [check.host for check in checks])
        current = sources.port_revisions(db, {p for it in checks for p in it.port_revisions})
    if older := {
        port_id
        for check in checks
        for port_id, held in check.port_revisions.items()
        if current.get(port_id, UNKNOWN_PORT_REVISION) < held
    }:
        # A host may go back to an older port only if the database really has.
        current = {port_id: it for port_id, it in current.items() if port_id not in older}
        current |= _certain_revisions(older)
    asked = list(zip(views, checks, strict=True))
    subscriptions.note_reports((view, check.report(view)) for view, check in asked)
    return [HostRead(view, _stale(check.port_revisions, current)) for view, check in asked]


def _certain_revisions(port_ids: set[str]) -> dict[str, int]:
    with store.transaction(caught_up=True) as db:
        return sources.port_revisions(db, port_ids)


def _stale(held: Mapping[str, int], current: Mapping[str, int]) -> dict[str, int]:
    stored = {port_id: current.get(port_id, UNKNOWN_PORT_REVISION) for port_id in held}
    return {port_id: revision for port_id, revision in stored.items() if revision != held[port_id]}


_BATCHES = Batcher(read_all, _SPACING)
