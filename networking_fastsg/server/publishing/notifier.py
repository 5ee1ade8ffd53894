"""Casts to the agents."""

import functools
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from networking_fastsg.model import messages
from networking_fastsg.model.encoding import encode
from networking_fastsg.model.scope_views import is_view
from networking_fastsg.server import agent_client
from networking_fastsg.server.publishing.cast_queue import CastQueue
from networking_fastsg.server.publishing.revisions import Outcome

_MOST_VIEW_ENTRIES = 2_000


def send(outcome: Outcome) -> None:
    """Never raises: the revision is committed, and a lost update heals."""
    if outcome.updates:
        _cast_queues(os.getpid()).updates.deliver(functools.partial(_cast_updates, outcome))


def prompt(hosts: Iterable[str]) -> None:
    """Has these hosts check now. It does not wait for the broker."""
    if names := list(hosts):
        _cast_queues(os.getpid()).prompts.deliver(functools.partial(_cast_prompts, names))


def _cast_updates(outcome: Outcome) -> None:
    if len(outcome.updates) >= messages.MANY_HOSTS and _fits_one_message(outcome):
        everyone = _client(os.getpid()).prepare(topic=messages.BROADCAST_TOPIC, fanout=True)
        everyone.cast({}, "update", update=encode(messages.Broadcast.of(outcome.updates)))
        return
    for host, update in outcome.updates.items():
        _cast(host, "update", update=encode(update))


def _fits_one_message(outcome: Outcome) -> bool:
    """A pass is bounded, but each host's view of the scopes has its own copy of a change."""
    deltas = {name: it for update in outcome.updates.values() for name, it in update.deltas.items()}
    of_views = (len(it.added) + len(it.removed) for name, it in deltas.items() if is_view(name))
    return sum(of_views) <= _MOST_VIEW_ENTRIES


def _cast_prompts(hosts: list[str]) -> None:
    for host in hosts:
        _cast(host, "report")


def _cast(host: str, method: str, **arguments: Any) -> None:
    _client(os.getpid()).prepare(server=host).cast({}, method, **arguments)


class _CastQueues(NamedTuple):
    """There are two queues, so that no question about a status holds up a revocation."""

    updates: CastQueue
    prompts: CastQueue


# These are keyed by process id, since threads and connections do not survive a fork.
@functools.cache
def _cast_queues(_pid: int) -> _CastQueues:
    return _CastQueues(
        CastQueue("updates", backlog=100), CastQueue("prompts", backlog=4, patience=0)
    )


@functools.cache
def _client(_pid: int) -> Any:
    # Two retries get past a stale connection and a dead node of a cluster.
    return agent_client.create(retry=2)
