"""Finds how far one port's host is with each of the port's groups, in a fixed number of queries."""

import time
from collections.abc import Callable, Collection

import sqlalchemy as sa

from networking_fastsg.model.previous_release import SCOPES
from networking_fastsg.model.sets import SetKind, kind_of
from networking_fastsg.server import waiting
from networking_fastsg.server.db.sets import failures, unconfirmed
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.hosts.subscriptions import HostView
from networking_fastsg.server.publishing import publisher
from networking_fastsg.server.status import applied, unpublished


def states(
    host: str, group_ids: Collection[str], due: Collection[str], ask_to_wait: Callable[[], bool]
) -> dict[str, str]:
    """Gives each group a word of the status API. `due` are those that the host has to have."""
    if not host:
        return dict.fromkeys(group_ids, "unbound")
    is_alive = any(applied.agents_with_extension([host]).values())
    deadline, next_prompt, may_wait = time.monotonic() + waiting.LONGEST, 0.0, False
    while True:
        # A lagging node would call a change applied that it has not seen.
        with store.transaction(caught_up=not next_prompt) as db:
            found = _read(db, host, group_ids, due)
        if not is_alive:
            return {it: "absent" if state == "absent" else "unknown" for it, state in found.items()}
        if "pending" not in found.values():
            return found
        now, may_wait = time.monotonic(), may_wait or ask_to_wait()
        if now >= next_prompt:
            publisher.wake()
            applied.prompt([host], now, may_wait)
            next_prompt = now + applied.PROMPT_INTERVAL
        if now >= deadline or not may_wait:
            return found
        time.sleep(applied.POLL_INTERVAL)


def _read(
    db: sa.Connection, host: str, group_ids: Collection[str], due: Collection[str]
) -> dict[str, str]:
    view = subscriptions.read_view(db, host)
    remotes = sources.remote_sets(db, [SetKind.RULES.of(it) for it in group_ids])
    names = set(remotes).union(*remotes.values())
    behind = unpublished.among(db, names)
    set_aside = sa.select(failures.c.set_name).where(failures.c.set_name.in_([*names, SCOPES]))
    failed = set(db.scalars(set_aside))
    changed = sa.select(unconfirmed.c.group_id).where(unconfirmed.c.host == host).distinct()
    unconfirmed_groups = set(db.scalars(changed))
    scopes = [name for name in view.followed if kind_of(name) is SetKind.SCOPES]

    def state(group_id: str) -> str:
        rules = SetKind.RULES.of(group_id)
        own = {rules, *remotes[rules]}
        if not (group_id in due or group_id in unconfirmed_groups or rules in view.followed):
            return "absent"
        has_failure = _has(view, rules) and view.followed[rules].report.failure
        if view.switch_failing or has_failure or failed & {*own, SCOPES}:
            return "failed"
        is_done = len(scopes) > 1 and all(_has(view, name) for name in (*own, *scopes))
        is_settled = group_id not in unconfirmed_groups and behind.isdisjoint(own)
        return "applied" if is_done and is_settled else "pending"

    return {group_id: state(group_id) for group_id in group_ids}


def _has(view: HostView, name: str) -> bool:
    it = view.followed.get(name)
    return it is not None and it.digest is not None and it.revision <= it.report.applied_revision
