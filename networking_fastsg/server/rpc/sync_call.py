"""Answers ``sync``, the one call of RPC 1.0: "here is what I hold and want".

Such an agent takes only whole sets, and installs a group only with the sets that it names. So a
reply may hold one large group, up to what the broker carries, and a little besides.
"""

import dataclasses
import functools
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from networking_fastsg.model import messages
from networking_fastsg.model.messages import ALL_GROUPS, SyncReply, SyncRequest
from networking_fastsg.model.sets import SetKind, kind_of
from networking_fastsg.server.db.sets import entries
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.hosts.subscriptions import Caller, HostView, Report, SetReport
from networking_fastsg.server.publishing import backfill, failures, notifier
from networking_fastsg.server.rpc import call_limiter, host_reads

# Bytes. RabbitMQ 4 refuses a message over 16 MiB.
LARGEST_GROUP = 15 << 20
_BESIDES = 900 << 10
# Of tenant groups, that may go along without holding up provider groups.
_TENANT_ROOM = 60_000
# The line break after an entry is escaped twice.
_BYTES_PER_BREAK = 3
_PASSES_PER_CALL = 20
_TEXT_LENGTH = 65_535


class _Parcel(NamedTuple):
    """A set that the host wants or holds wrong, with the sets that it names and the host lacks."""

    name: str
    names: frozenset[str]


def answer(host: str, request: SyncRequest) -> SyncReply:
    caller = Caller(host, messages.RPC_VERSION, request.epoch, request.revision)
    question = host_reads.Question(
        host, request.port_revisions, functools.partial(_report, request)
    )
    view, stale_ports = host_reads.look(question, at_once=bool(request.wanted or request.repair))
    complete = _cannot_wait_for_updates(view, request)
    resent = _differing(view, request) if complete else []
    if (
        resent
        or request.wanted
        or view.followed.keys() != request.held.keys()
        or not view.knows(caller)
    ):
        with (call_limiter.BULK_LOADS if request.bulk else call_limiter.FETCHES).turn():
            reply = _work(caller, view, request, complete)
    else:
        reply = SyncReply(view.epoch, view.revision, view.sent_revision, complete, {})
    return dataclasses.replace(reply, stale_ports=tuple(stale_ports))


def _cannot_wait_for_updates(view: HostView, request: SyncRequest) -> bool:
    """A busy set nearly always has an update on its way: that is no reason to send it whole."""
    return (
        request.repair
        or request.epoch != view.epoch
        or request.revision >= view.sent_revision
        or not view.followed.keys() >= request.held.keys()
    )


def _differing(view: HostView, request: SyncRequest) -> list[str]:
    return [name for name, digest in request.held.items() if view.digest(name) != digest]


def _work(caller: Caller, view: HostView, request: SyncRequest, complete: bool) -> SyncReply:
    host = caller.host
    with store.transaction() as db:
        providers = sources.provider_sets(db, request.wanted)
        tenant = [n for n in request.wanted if kind_of(n) is SetKind.RULES and n not in providers]
        resent = _differing(view, request) if complete else []
        parcels, too_large = _plan(db, host, request, resent, tenant)
    names = list(dict.fromkeys(name for parcel in parcels for name in sorted(parcel.names)))
    follow = {*request.held, *names}
    if follow != view.followed.keys() or not view.knows(caller):
        subscriptions.follow(caller, follow - view.followed.keys(), view.followed.keys() - follow)
    failed = backfill.fill_in(names, _PASSES_PER_CALL)

    with store.transaction() as db:
        view = subscriptions.read_view(db, host)
        complete |= request.epoch != view.epoch
        behind = set(_differing(view, request)) if complete else set()
        # Those that have changed since the plan.
        parcels += [_Parcel(name, frozenset([name])) for name in behind.difference(resent)]
        ready = [p for p in parcels if all(view.digest(name) is not None for name in p.names)]
        snapshots: dict[str, list[str]] = {name: [] for name in _pack(db, ready, too_large)}
        for name, entry in store.rows_of_sets(db, snapshots):
            snapshots[name].append(entry)
    for name in too_large:
        _note_too_large(host, name)
    if not (behind <= snapshots.keys() | failed or failed or too_large):
        # The host takes the reply for complete, and learns of the rest at its next check.
        notifier.prompt([host])
    deferred = tuple(name for name in tenant if name not in snapshots)
    return SyncReply(view.epoch, view.revision, view.sent_revision, complete, snapshots, deferred)


def _plan(
    db: sa.Connection, host: str, request: SyncRequest, resent: list[str], tenant: list[str]
) -> tuple[list[_Parcel], list[str]]:
    """The small parcels and then at most one large one; and the sets that are too large."""
    asked = [*resent, *request.wanted]
    resting = failures.among(db, [failures.of_reply(name, host) for name in asked], resting=True)
    asked = [name for name in asked if failures.of_reply(name, host) not in resting]
    remotes = sources.remote_sets(db, asked)
    sizes = sources.sizes(db, set(asked).union(*remotes.values()))
    broken = failures.among(db, [*map(failures.of_set, sizes)], resting=True)

    def size(names: Collection[str]) -> int:
        return sum(sizes[n].characters + _BYTES_PER_BREAK * sizes[n].entries for n in names)

    small, large, too_large = [], [], []
    room = {True: _TENANT_ROOM, False: _BESIDES // 2}
    for name in sorted(asked, key=lambda name: name in tenant):
        names, is_tenant = frozenset({name} | (remotes[name] - request.held.keys())), name in tenant
        if name in resent and size(names) > room[is_tenant]:
            # It may have lost a rule, which must not wait for the sets of a new one.
            names = frozenset([name])
        if size(names) <= room[is_tenant]:
            room[is_tenant] -= size(names)
            small.append(_Parcel(name, names))
        elif size(names) > LARGEST_GROUP:
            too_large.append(name)
        elif (not is_tenant or name in request.forced) and broken.isdisjoint(
            map(failures.of_set, names)
        ):
            large.append(_Parcel(name, names))
    return small + large[:1], too_large


def _pack(db: sa.Connection, parcels: list[_Parcel], too_large: list[str]) -> set[str]:
    """By their true sizes: the plan could not see how many addresses a port has."""
    length = sa.func.length(entries.c.source) + 1 + sa.func.length(entries.c.value)
    query = sa.select(entries.c.set_name, sa.func.sum(length + _BYTES_PER_BREAK))
    names = {name for parcel in parcels for name in parcel.names}
    rows = db.execute(query.where(entries.c.set_name.in_(names)).group_by(entries.c.set_name))
    sizes = {name: int(size) for name, size in rows}
    packed: set[str] = set()
    room, has_large = _BESIDES, False
    for parcel in parcels:
        size = sum(sizes.get(name, 0) for name in parcel.names - packed)
        if size > LARGEST_GROUP:
            too_large.append(parcel.name)
        elif size <= room:
            room -= size
            packed |= parcel.names
        elif not has_large:
            has_large = True
            packed |= parcel.names
    return packed


@store.retried
def _note_too_large(host: str, name: str) -> None:
    cause = (
        f"With its sets, {name} is over {LARGEST_GROUP >> 20} MiB, which is too large for an agent "
        "that has not been upgraded"
    )
    with store.next_revision() as revision:
        failures.record(revision.db, failures.of_reply(name, host), [name], cause)


def _report(request: SyncRequest, view: HostView) -> Report:
    failed = " ".join(request.failed_groups)
    by_set = {
        name: SetReport(it.revision if request.held.get(name, -1) == it.digest else 0)
        for name, it in view.followed.items()
    }
    applied = _applied_revision(view, request)
    return Report(
        applied,
        failed if len(failed) < _TEXT_LENGTH else ALL_GROUPS,
        by_set,
        request.port_revisions,
    )


def _applied_revision(view: HostView, request: SyncRequest) -> int:
    """For all its sets at once, which is what a server of RPC 1.0 reads."""
    if request.epoch != view.epoch or request.revision > view.revision:
        return 0
    has_all = view.followed.keys() <= request.held.keys()
    if request.revision < view.sent_revision:
        return request.revision if has_all and not request.repair else 0
    in_step = has_all and all(it.digest == request.held[n] for n, it in view.followed.items())
    # Revisions that did not concern the host would otherwise cause a write at every check.
    return max((it.revision for it in view.followed.values()), default=0) if in_step else 0
