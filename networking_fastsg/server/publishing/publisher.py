"""Runs publishing passes and sends their updates. Each server process has one thread for it."""

import functools
import os
import threading
from collections.abc import Collection

from oslo_log import log as logging

from networking_fastsg.model.sets import kind_of, source_of
from networking_fastsg.server.publishing import delivery, revisions, sources

LOG = logging.getLogger(__name__)

# Sources refreshed in one pass when a whole set is filled in, so that other changes get a turn.
_CHUNK = 2_000
# Seconds. Beside a running request, each query of a pass waits 5 ms for Python's lock.
_HEAD_START = 0.025


def wake(head_start: bool = True) -> None:
    """Publish soon, off the caller's thread. Wake-ups during a pass make one more pass."""
    _thread_of(os.getpid()).wake(_HEAD_START if head_start else 0)


def publish(also: Collection[revisions.Source] = (), ready: Collection[str] = ()) -> None:
    delivery.send(revisions.publish(also, ready))


def publish_rows(rows: Collection[sources.Row], ready: Collection[str] = ()) -> None:
    """Refreshes the sources of these rows, in as many passes as it takes."""
    stale = sorted({(kind_of(name).value, source_of(entry)) for name, entry in rows})
    chunks = [stale[start : start + _CHUNK] for start in range(0, len(stale), _CHUNK)]
    for chunk in chunks[:-1]:
        publish(chunk)
    publish(chunks[-1] if chunks else (), ready)


class _Thread:
    def __init__(self) -> None:
        self._woken = threading.Event()
        self._idle = threading.Event()
        self._idle.set()
        threading.Thread(target=self._serve, name="fastsg-publisher", daemon=True).start()

    def wake(self, head_start: float) -> None:
        was_idle = self._idle.is_set()
        self._idle.clear()
        self._woken.set()
        if was_idle:
            self._idle.wait(head_start)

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
