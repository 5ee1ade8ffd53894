"""Answers a host's "here is what I hold and want"."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from networking_fastsg.model.messages import UNKNOWN_PORT_REVISION, SyncReply, SyncRequest
from networking_fastsg.model.sets import SetKind, kind_of
from networking_fastsg.server.publishing import following, sources, store
from networking_fastsg.server.publishing.batching import Batcher
from networking_fastsg.server.publishing.following import HostView

# Entries of tenant groups that may go along in a reply without holding up provider groups.
_TENANT_BUDGET = 1_000

# Per process. Bulk loads have their own turn, so that they never keep a provider group waiting.
_ORDINARY_TURNS = threading.BoundedSemaphore(3)
_BULK_TURNS = threading.BoundedSemaphore(1)
# Beyond its pool, the database's connections cost many checks each, and a backlog feeds itself.
_LOOK_TURNS = threading.BoundedSemaphore(2)
_TURN_WAIT = 4
# Seconds between two reads for periodic checks, which nobody is waiting for.
_CHECK_SPACING = 0.1


class TryLater(Exception):
    """The host backs off and asks again."""


@dataclasses.dataclass(frozen=True)
class _Plan:
    follow: set[str]
    complete: bool
    # The wanted sets of tenant groups.
    tenant: list[str]


def answer(host: str, request: SyncRequest) -> SyncReply:
    view, stale_ports = _look(host, request)
    complete = _cannot_wait_for_updates(view, request)
    if _needs_work(view, request, complete):
        with _turn(_BULK_TURNS if request.bulk else _ORDINARY_TURNS):
            reply = _work(host, view, request, complete)
    else:
        reply = SyncReply(view.epoch, view.revision, view.sent_revision, complete, {})
    return dataclasses.replace(reply, stale_ports=stale_ports)


def _look(host: str, request: SyncRequest) -> tuple[HostView, tuple[str, ...]]:
    if not (request.wanted or request.repair):
        # If the batch fails, each tries alone: one host's bad request must not fail the others.
        with contextlib.suppress(Exception):
            return _CHECKS.ask((host, request))
    with _turn(_LOOK_TURNS):
        return _look_at_all([(host, request)])[0]


def _look_at_all(
    syncs: Sequence[tuple[str, SyncRequest]],
) -> list[tuple[HostView, tuple[str, ...]]]:
    """For each host, its view and its stale ports."""
    names, requests = zip(*syncs, strict=True)
    with store.transaction() as db:
        views = following.read_views(db, names)
        current = sources.port_revisions(db, {p for r in requests for p in r.port_revisions})
    following.note_reports(zip(names, views, requests, strict=True))
    return [(view, _stale_ports(r, current)) for view, r in zip(views, requests, strict=True)]


_CHECKS = Batcher(_look_at_all, _CHECK_SPACING)


def _stale_ports(request: SyncRequest, current: dict[str, int]) -> tuple[str, ...]:
    return tuple(
        port_id
        for port_id, revision in request.port_revisions.items()
        if current.get(port_id, UNKNOWN_PORT_REVISION) != revision
    )


def _cannot_wait_for_updates(view: HostView, request: SyncRequest) -> bool:
    """A busy set nearly always has an update on its way: that is no reason to send it whole."""
    return (
        request.repair
        or request.epoch != view.epoch
        or request.revision >= view.sent_revision
        or not view.followed.issuperset(request.held)
    )


def _needs_work(view: HostView, request: SyncRequest, complete: bool) -> bool:
    return (
        bool(request.wanted)
        or view.seen_at is None
        or view.is_behind(request)
        or view.followed != request.held.keys()
        or (complete and view.digests != request.held)
    )


@contextlib.contextmanager
def _turn(turns: threading.BoundedSemaphore) -> Iterator[None]:
    if not turns.acquire(timeout=_TURN_WAIT):
        raise TryLater("too many hosts are syncing")
    try:
        yield
    finally:
        turns.release()


def _work(host: str, view: HostView, request: SyncRequest, complete: bool) -> SyncReply:
    with store.transaction() as db:
        plan = _plan(db, view, request, complete)
    if plan.follow != view.followed or view.seen_at is None or view.is_behind(request):
        following.follow(host, plan.follow, request)
    if unchecked := plan.follow - view.digests.keys():
        following.fill_in(unchecked)
    return _read_reply(host, request, plan)


def _plan(db: sa.Connection, view: HostView, request: SyncRequest, complete: bool) -> _Plan:
    """Every rules set goes with the sets that it admits, so that a group can land whole."""
    held = set(request.held)
    differing = [name for name in held if view.digests.get(name) != request.held[name]]
    resent = differing if complete else []
    remotes = sources.remote_sets(db, [*request.wanted, *resent])
    providers = sources.provider_sets(db, request.wanted)

    follow = held.union(*(remotes[name] for name in resent))
    tenant = [n for n in request.wanted if kind_of(n) is SetKind.RULES and n not in providers]
    for name in set(request.wanted).difference(tenant).union(request.forced):
        follow |= {name} | remotes[name]

    sizes = sources.sizes(db, set(tenant).union(*(remotes[name] for name in tenant)) - follow)
    budget = _TENANT_BUDGET
    for name in tenant:
        extra = ({name} | remotes[name]) - follow
        size = sum(sizes[part] for part in extra)
        if size <= budget:
            budget -= size
            follow |= extra
    return _Plan(follow, complete, tenant)


def _read_reply(host: str, request: SyncRequest, plan: _Plan) -> SyncReply:
    with store.transaction() as db:
        view = following.read_view(db, host)
        if view.seen_at is None or not view.digests.keys() >= request.held.keys():
            raise TryLater("a set that the host holds is not published")
        complete = plan.complete or request.epoch != view.epoch
        snapshots: dict[str, list[str]] = {
            name: []
            for name, digest in view.digests.items()
            if name not in request.held or (complete and digest != request.held[name])
        }
        for name, entry in store.rows_of_sets(db, snapshots):
            snapshots[name].append(entry)
    deferred = tuple(name for name in plan.tenant if name not in snapshots)
    return SyncReply(view.epoch, view.revision, view.sent_revision, complete, snapshots, deferred)
