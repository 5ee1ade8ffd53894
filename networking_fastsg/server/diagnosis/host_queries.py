"""Asks a port's host about a packet, without letting questions tie the API up."""

import functools
import math
import os
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from typing import Any, NamedTuple

from neutron_lib.api.definitions import portbindings
from oslo_log import log as logging

from networking_fastsg.model.encoding import decode, encode
from networking_fastsg.model.health import HostAnswer, HostQuestion
from networking_fastsg.server import agent_client, waiting
from networking_fastsg.server.diagnosis import host_list

LOG = logging.getLogger(__name__)

_LONGEST_WAIT = waiting.LONGEST
# This many questions may wait in each server process.
_MOST_WAITING = 2
_SILENT = HostAnswer("", "The host has not answered within a second")
_TOO_MANY = HostAnswer("", "Too many questions wait for hosts: ask again")
# Ports of these types pass no Open vSwitch bridge.
_BYPASSING = (portbindings.VNIC_DIRECT_PHYSICAL, portbindings.VNIC_BAREMETAL)
_SR_IOV = (portbindings.VIF_TYPE_HW_VEB, portbindings.VIF_TYPE_HOSTDEV_PHY)


class PortHost(NamedTuple):
    name: str
    # `cause` says why the host is not asked. Without one, `check_age` has the seconds since its
    # last check.
    cause: str = ""
    check_age: float = 0.0
    # True if something other than fastsg decides what the port passes.
    without_fastsg: bool = False


class HostQuerier:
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
            return _TOO_MANY
        answer: futures.Future[HostAnswer] = futures.Future()

        def call() -> None:
            try:
                question = encode(HostQuestion(port_id, packet))
                answer.set_result(decode(HostAnswer, self._call(host, question)))
                self._silent_since.pop(host, None)
            except Exception as error:
                LOG.info("Host %s has not answered about port %s: %r", host, port_id, error)
            finally:
                self._places.release()

        # oslo.messaging's timeout does not cover a broker that takes no message.
        threading.Thread(target=call, name="fastsg-question", daemon=True).start()
        try:
            return answer.result(_LONGEST_WAIT)
        except TimeoutError:
            self._silent_since[host] = time.monotonic()
            return _SILENT

    @functools.cached_property
    def _client(self) -> Any:
        return agent_client.create(retry=1, timeout=_LONGEST_WAIT)

    def _call(self, host: str, question: object) -> object:
        return self._client.prepare(server=host).call({}, "explain", question=question)


def host_of(port: Mapping[str, Any]) -> PortHost:
    name = port.get(portbindings.HOST_ID) or ""
    if not name:
        return PortHost(name, "The port is not bound to a host")
    states = host_list.read(host_list.Page(), only=[name])
    if not states:
        cause = "The port's host has no Open vSwitch agent, so none of this applies"
    elif states[0].driver == host_list.STOCK:
        cause = "The host runs a stock firewall driver, which ignores scopes"
    elif (
        port.get(portbindings.VNIC_TYPE) in _BYPASSING or port.get(portbindings.VIF_TYPE) in _SR_IOV
    ):
        cause = "The port is not bound to its host's Open vSwitch"
    else:
        return _with_fastsg(states[0])
    return PortHost(name, cause, without_fastsg=True)


def _with_fastsg(state: host_list.HostState) -> PortHost:
    if not state.alive:
        return PortHost(state.host, "The host's agent is down")
    if state.version is None or state.last_check_age is None:
        return PortHost(state.host, "The host's fastsg is too old to answer, or has yet to report")
    return PortHost(state.host, check_age=state.last_check_age)


def ask(context: Any, host: PortHost, port_id: str, packet: Mapping[str, str]) -> HostAnswer:
    """Waits for no host that is known not to answer."""
    if host.cause:
        return HostAnswer("", host.cause)
    with waiting.FOR_HOSTS.wait(context) as may_wait:
        if not may_wait:
            return _TOO_MANY
        return _querier(os.getpid()).ask(host.name, host.check_age, port_id, packet)


# This is keyed by process id, since threads and connections do not survive a fork.
@functools.cache
def _querier(_pid: int) -> HostQuerier:
    return HostQuerier()
