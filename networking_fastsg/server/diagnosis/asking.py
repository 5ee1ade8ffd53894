"""Asks a port's host about a packet, without letting questions tie the API up."""

import functools
import math
import os
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from typing import Any

import oslo_messaging
from oslo_log import log as logging

from networking_fastsg import transport
from networking_fastsg.model import messages
from networking_fastsg.model.health import EXPLAIN_VERSION, HostAnswer
from networking_fastsg.server.diagnosis import fleet

LOG = logging.getLogger(__name__)

# Seconds.
_PATIENCE = 1
# For each server process.
_MOST_WAITING = 2
_SILENT = HostAnswer("", "The host has not answered within a second")


class Asker:
    """An API worker may have one thread, so it waits for a silent host once and not again."""

    def __init__(self) -> None:
        self._places = threading.BoundedSemaphore(_MOST_WAITING)
        self._silent_since: dict[str, float] = {}

    def ask(
        self, host: str, check_age: float, port_id: str, packet: Mapping[str, str]
    ) -> HostAnswer:
        """`check_age` is the seconds since the host last showed that it is there."""
        if time.monotonic() - check_age <= self._silent_since.get(host, -math.inf):
            return HostAnswer("", "The host has been silent since an earlier question")
        if not self._places.acquire(blocking=False):
            return HostAnswer("", "Too many questions wait for hosts: ask again")
        answer: futures.Future[HostAnswer] = futures.Future()

        def call() -> None:
            try:
                question = {"port_id": port_id, "packet": dict(packet)}
                answer.set_result(HostAnswer.from_wire(self._call(host, question)))
                self._silent_since.pop(host, None)
            except Exception as error:
                LOG.info("Host %s has not answered about port %s: %r", host, port_id, error)
            finally:
                self._places.release()

        # oslo.messaging's timeout does not cover a broker that takes no message.
        threading.Thread(target=call, name="fastsg-question", daemon=True).start()
        try:
            return answer.result(_PATIENCE)
        except TimeoutError:
            self._silent_since[host] = time.monotonic()
            return _SILENT

    @functools.cached_property
    def _client(self) -> Any:
        target = oslo_messaging.Target(topic=messages.AGENT_TOPIC, version=EXPLAIN_VERSION)
        return oslo_messaging.get_rpc_client(transport.create(), target, timeout=_PATIENCE, retry=1)

    def _call(self, host: str, question: object) -> object:
        return self._client.prepare(server=host).call({}, "explain", question=question)


def ask(host: str, port_id: str, packet: Mapping[str, str]) -> HostAnswer:
    """Waits for no host that is known not to answer."""
    if not host:
        return HostAnswer("", "The port is not bound to a host")
    states = fleet.read(fleet.Page(), only=[host])
    if not states:
        return HostAnswer("", "The port's host has no Open vSwitch agent, so none of this applies")
    [state] = states
    if state.driver == fleet.STOCK:
        return HostAnswer("", "The host runs a stock firewall driver, which ignores scopes")
    if not state.alive:
        return HostAnswer("", "The host's agent is down")
    if state.version is None or state.last_check_age is None:
        return HostAnswer("", "The host's fastsg is too old to answer, or has yet to report")
    return _asker(os.getpid()).ask(state.host, state.last_check_age, port_id, packet)


# By process id, since threads and connections do not survive a fork.
@functools.cache
def _asker(_pid: int) -> Asker:
    return Asker()
