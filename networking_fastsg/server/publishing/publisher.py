"""Runs publishing passes and casts their updates. Each server process has one thread for it."""

import functools
import os
import threading
from collections.abc import Collection
from typing import Any

import oslo_messaging
from neutron_lib import rpc as n_rpc
from oslo_log import log as logging

from networking_fastsg.model import messages
from networking_fastsg.model.sets import kind_of, source_of
from networking_fastsg.server.publishing import revisions, sources

LOG = logging.getLogger(__name__)

# Sources refreshed in one pass when a whole set is filled in, so that other changes get a turn.
_CHUNK = 2_000
# Seconds. Beside a running request, each query of a pass waits 5 ms for Python's lock.
_HEAD_START = 0.025


def wake() -> None:
    """Publish soon, off the caller's thread. Wake-ups during a pass make one more pass."""
    _thread_of(os.getpid()).wake()


def publish(also: Collection[revisions.Source] = (), ready: Collection[str] = ()) -> None:
    updates = revisions.publish(also, ready)
    try:
        for host, update in updates.items():
            cast(host, "update", update=update.to_wire())
    except oslo_messaging.MessagingException as error:
        LOG.warning("An update was not sent; hosts will get it when they next sync: %s", error)


def publish_rows(rows: Collection[sources.Row], ready: Collection[str] = ()) -> None:
    """Refreshes the sources of these rows, in as many passes as it takes."""
    stale = sorted({(kind_of(name).value, source_of(entry)) for name, entry in rows})
    chunks = [stale[start : start + _CHUNK] for start in range(0, len(stale), _CHUNK)]
    for chunk in chunks[:-1]:
        publish(chunk)
    publish(chunks[-1] if chunks else (), ready)


def cast(host: str, method: str, **arguments: Any) -> None:
    target = oslo_messaging.Target(
        topic=messages.AGENT_TOPIC, server=host, version=messages.RPC_VERSION
    )
    # One retry covers a stale connection. To wait for the broker would only hold up the caller.
    oslo_messaging.get_rpc_client(n_rpc.TRANSPORT, target, retry=1).cast({}, method, **arguments)


class _Thread:
    def __init__(self) -> None:
        self._woken = threading.Event()
        self._idle = threading.Event()
        self._idle.set()
        threading.Thread(target=self._serve, name="fastsg-publisher", daemon=True).start()

    def wake(self) -> None:
        was_idle = self._idle.is_set()
        self._idle.clear()
        self._woken.set()
        if was_idle:
            self._idle.wait(_HEAD_START)

    def _serve(self) -> None:
        while self._woken.wait():
            self._woken.clear()
            try:
                publish()
            except Exception:
                LOG.exception("Publishing failed; the periodic worker will take over the markers")
            self._idle.set()


# Keyed by process id, since plugins are loaded before the fork and threads do not survive it.
@functools.cache
def _thread_of(_pid: int) -> _Thread:
    return _Thread()
