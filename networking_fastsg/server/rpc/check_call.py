"""Answers ``check``: which of a host's sets and ports differ. It sends no entry."""

import functools

from networking_fastsg.model import calls
from networking_fastsg.model.calls import CheckReply, CheckRequest
from networking_fastsg.server.entries import store
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.hosts.subscriptions import Caller, HostView, Report, SetReport
from networking_fastsg.server.rpc import call_limiter, host_reads


def answer(host: str, request: CheckRequest) -> CheckReply:
    caller = Caller(host, request.epoch, request.revision)
    check = host_reads.HostCheck(host, request.port_revisions, functools.partial(report, request))
    view, stale_ports = host_reads.read_one(check)
    # A host that was forgotten follows its sets again. The others it follows by fetching them.
    begin = {*request.held, *request.failures} - view.followed.keys()
    end = [
        name
        for name in view.followed.keys() - request.names
        if request.covers(name) and view.followed[name].since_revision <= request.revision
    ]
    if begin or end or not view.knows(caller):
        with call_limiter.SINGLE_CHECKS.turn():
            subscriptions.follow(caller, begin, end[: calls.SETS_PER_CHECK], as_of=request.revision)
            with store.transaction() as db:
                view = subscriptions.read_view(db, host)
    differing = {
        name: view.followed[name].revision if name in view.followed else 0
        for name, digest in request.held.items()
        if view.digest(name) != digest
    }
    return CheckReply(view.epoch, view.revision, differing, stale_ports)


def report(request: CheckRequest, view: HostView) -> Report:
    by_set = {}
    for name, followed in view.followed.items():
        if not request.covers(name):
            continue
        failure = request.failures.get(name, "")[: calls.CAUSE_LENGTH]
        if name in request.held:
            is_current = request.held[name] == followed.digest
            is_current &= bool(failure) or name not in request.pending
        else:
            # The host has refused the group without fetching it.
            is_current = bool(failure)
        by_set[name] = SetReport(followed.revision, failure) if is_current else SetReport()
    ports = None if request.after else request.port_revisions
    return Report(request.switch_failing, by_set, ports)
