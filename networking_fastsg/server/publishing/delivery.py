"""Casts to the agents."""

import functools
from collections.abc import Iterable
from typing import Any

import oslo_messaging
from neutron_lib import rpc as n_rpc
from oslo_log import log as logging

from networking_fastsg.model import messages
from networking_fastsg.model.messages import Update
from networking_fastsg.server.publishing.revisions import Outcome

LOG = logging.getLogger(__name__)

# Each cast waits for the broker. For this many hosts, one fanout cast goes to all hosts instead.
MANY_HOSTS = 50


def send(outcome: Outcome) -> None:
    """Never raises: the revision is committed, and a lost update heals."""
    updates = dict(outcome.updates)
    try:
        if len(outcome.listeners) >= MANY_HOSTS:
            merged = _merged([updates.pop(host) for host in outcome.listeners])
            everyone = _client(n_rpc.TRANSPORT).prepare(topic=messages.BROADCAST_TOPIC, fanout=True)
            everyone.cast({}, "update", update=merged.to_wire())
        for host, update in updates.items():
            _cast(host, "update", update=update.to_wire())
    except Exception as error:
        LOG.warning("An update was not sent; hosts will get it when they next check: %r", error)


def prompt(hosts: Iterable[str]) -> None:
    """Has them check now."""
    try:
        for host in hosts:
            _cast(host, "report")
    except oslo_messaging.MessagingException as error:
        LOG.warning("Cannot prompt hosts to report: %s", error)


def _merged(updates: list[Update]) -> Update:
    deltas = {name: delta for update in updates for name, delta in update.deltas.items()}
    first = updates[0]
    return Update(first.epoch, first.revision, 0, deltas, first.request_ids)


def _cast(host: str, method: str, **arguments: Any) -> None:
    _client(n_rpc.TRANSPORT).prepare(server=host).cast({}, method, **arguments)


# Making a client empties oslo.config's cache for the whole process.
@functools.lru_cache(maxsize=1)
def _client(transport: Any) -> Any:
    target = oslo_messaging.Target(topic=messages.AGENT_TOPIC, version=messages.RPC_VERSION)
    # One retry covers a stale connection. To wait for the broker would only hold up the caller.
    return oslo_messaging.get_rpc_client(transport, target, retry=1)
