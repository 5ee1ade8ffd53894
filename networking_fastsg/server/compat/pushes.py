"""Decides who gets the objects that ML2 pushes to agents.

Neutron casts every object to every host. Here a port also goes to the topics of its own hosts,
where fastsg's agents listen instead. Groups, rules and address groups are for stock agents alone,
and are not even loaded while there is none.
"""

import contextlib
import copy
import functools
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from neutron.api.rpc.callbacks import resources
from neutron.api.rpc.handlers import resources_rpc
from neutron.plugins.ml2 import ovo_rpc
from neutron_lib import exceptions
from oslo_log import log as logging
from oslo_messaging import MessageDeliveryFailure

from networking_fastsg.model import messages
from networking_fastsg.server.compat import wrap

LOG = logging.getLogger(__name__)

_FOR_STOCK = {resources.SECURITYGROUP, resources.SECURITYGROUPRULE, resources.ADDRESSGROUP}
# A stock agent's first report has this many looks to arrive, with this many seconds between them.
_LOOKS_FOR_REPORT, _PAUSE = 20, 0.25


class AgentNotRegistered(exceptions.NeutronException):
    message = (
        "No registered agent uses Neutron's own %(kind)s objects, so their changes are not pushed. "
        "Ask again once this agent has reported its state."
    )


class _Audience:
    """`install` puts the real answers here."""

    has_stock_agents: Callable[[], bool] = staticmethod(lambda: True)
    hosts_of_port: Callable[[str], Collection[str]] = staticmethod(lambda port_id: ())


def install(
    has_stock_agents: Callable[[], bool], hosts_of_port: Callable[[str], Collection[str]]
) -> None:
    """Call this before the shortcuts, which go round the same method."""
    _Audience.has_stock_agents, _Audience.hosts_of_port = has_stock_agents, hosts_of_port
    _replace_methods()


def is_wanted(kind: str) -> bool:
    if kind in _FOR_STOCK:
        # Pushing to nobody does no harm, and a push that is left out never heals.
        with contextlib.suppress(Exception):
            return _Audience.has_stock_agents()
    return True


# Neutron's classes outlive a plugin, so each is changed only once.
@functools.cache
def _replace_methods() -> None:
    wrap(ovo_rpc._ObjectChangeHandler, "dispatch_event", _dispatch)
    wrap(resources_rpc.ResourcesPullRpcCallback, "bulk_pull", _pull)


def _dispatch(original: Any, handler: Any, resource_id: str, *args: Any) -> None:
    kind = handler._obj_class.obj_name()
    if kind == resources.PORT:
        handler = copy.copy(handler)
        handler._resource_push_api = PortPusher(handler._resource_push_api, resource_id)
    if is_wanted(kind):
        original(handler, resource_id, *args)


def _pull(original: Any, callback: Any, context: Any, resource_type: str, **arguments: Any) -> Any:
    """An agent keeps what it pulls for ever, so it may pull only while changes are pushed."""
    for _ in range(_LOOKS_FOR_REPORT):
        if is_wanted(resource_type):
            return original(callback, context, resource_type, **arguments)
        time.sleep(_PAUSE)
    raise AgentNotRegistered(kind=resource_type)


class PortPusher(resources_rpc.ResourcesPushRpcApi):
    """Pushes one change of a port, as `neutrons` would and to its own hosts too."""

    def __init__(self, neutrons: Any, port_id: str) -> None:
        self.client, self._hosts = neutrons.client, list[str | None]()
        with _healed_by_checks():
            hosts = _Audience.hosts_of_port(port_id)
            self._hosts += hosts if len(hosts) < messages.MANY_HOSTS else [None]

    def _prepare_object_fanout_context(
        self, obj: Any, resource_version: str, rpc_version: str
    ) -> "_PortCasts":
        neutrons = super()._prepare_object_fanout_context(obj, resource_version, rpc_version)
        topics = {messages.port_topic(resource_version, host) for host in self._hosts}
        return _PortCasts(neutrons, topics)


class _PortCasts(NamedTuple):
    """Passes for the RPC client with which Neutron casts one version of a port."""

    neutrons: Any
    topics: set[str]

    def cast(self, *args: Any, **kwargs: Any) -> None:
        for topic in self.topics:
            # The broker removes a topic when its agent stops, and refuses the next cast to it.
            with _healed_by_checks(), contextlib.suppress(MessageDeliveryFailure):
                self.neutrons.prepare(topic=topic).cast(*args, **kwargs)
        self.neutrons.cast(*args, **kwargs)


@contextlib.contextmanager
def _healed_by_checks() -> Iterator[None]:
    """Our failure must not keep a port from stock agents, which have no check."""
    try:
        yield
    except Exception:
        LOG.exception("Cannot tell a port's hosts of a change; their next check will find it")
