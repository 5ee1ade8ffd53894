"""Keeps a broker that has gone silent from holding up those who cast."""

import queue
import threading
from collections.abc import Callable

from oslo_log import log as logging

LOG = logging.getLogger(__name__)


class CastQueue:
    """Runs casts in order, on a thread of its own.

    A cast waits for the broker's confirmation, and oslo.messaging has no timeout for that. It takes
    as long as the heartbeat when a node dies silently, and has no end during a memory alarm.
    """

    def __init__(self, name: str, backlog: int, patience: float = 1) -> None:
        self._casts: queue.Queue[tuple[Callable[[], None], threading.Event]]
        self._casts = queue.Queue(backlog)
        self._name = name
        self._patience = patience
        self._is_behind = False
        threading.Thread(target=self._run, name=f"fastsg-{name}", daemon=True).start()

    def deliver(self, cast: Callable[[], None]) -> None:
        """Waits a little for the cast, which lets changes pile up into fewer, larger messages."""
        done = threading.Event()
        try:
            self._casts.put_nowait((cast, done))
        except queue.Full:
            self._give_up("the broker does not answer")
        else:
            if not self._is_behind and not done.wait(self._patience):
                self._is_behind = True

    def _run(self) -> None:
        while True:
            cast, done = self._casts.get()
            try:
                cast()
            except Exception as error:
                self._give_up(repr(error))
            if self._casts.empty():
                self._is_behind = False
            done.set()

    def _give_up(self, cause: str) -> None:
        LOG.warning("Some %s were not sent, which hosts' checks make up for: %s", self._name, cause)
