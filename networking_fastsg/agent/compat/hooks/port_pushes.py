"""Has the agent hear of its own ports only, and forget the others.

Neutron sends every port to every host, which is how a stock firewall learns of a group's members.
"""

import time
from collections.abc import Callable
from typing import Any

from neutron.agent import resource_cache
from neutron.agent import rpc as agent_rpc
from neutron.api.rpc.callbacks import resources
from neutron.api.rpc.callbacks.consumer import registry as consumers
from neutron.api.rpc.handlers import resources_rpc
from neutron.objects.ports import Port
from neutron_lib import rpc
from oslo_config import cfg

from networking_fastsg.agent.compat import wrap
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.compat.hooks.port_cache import PortCache
from networking_fastsg.model import messages
from networking_fastsg.pipeline.host import PREFETCH_LIFETIME

_FOR_STOCK = {resources.SECURITYGROUP, resources.SECURITYGROUPRULE, resources.ADDRESSGROUP}


def choose_topics() -> None:
    """Call this before the agent makes its cache."""
    api = agent_rpc.CacheBackedPluginApi
    api.RESOURCE_TYPES = [kind for kind in api.RESOURCE_TYPES if kind not in _FOR_STOCK]
    resource_cache.RemoteResourceWatcher._init_rpc_listeners = _listen


def _listen(watcher: Any) -> None:
    watcher._connection = connection = rpc.Connection()
    for kind in watcher.rcache.resource_types:
        consumers.register(watcher.resource_change_handler, kind)
        for topic in _topics(kind):
            connection.create_consumer(topic, [resources_rpc.ResourcesPushRpcCallback()], True)
    connection.consume_in_threads()


def _topics(kind: str) -> list[str]:
    if kind != resources.PORT:
        return [resources_rpc.resource_type_versioned_topic(kind)]
    return [messages.port_topic(Port.VERSION, host) for host in (cfg.CONF.host, None)]


class UnpluggedPorts:
    """Drops the cached ports that are not plugged here, since nothing may keep them up to date.

    One that is bound here is about to be plugged, and stays as long as its groups do.
    """

    def __init__(
        self, agent: Any, ports: PortCache, loop: Loop, on_dropped: Callable[[str], None]
    ) -> None:
        self._cache = agent.plugin_rpc.remote_resource_cache
        self._ports = ports
        self._on_dropped = on_dropped
        # For each revision of a port, this is when it was first seen unplugged.
        self._since: dict[tuple[str, int], float] = {}
        wrap(self._cache, "get_resources", self._ask_afresh)
        loop.after_sleep(self._drop)

    def _drop(self) -> None:
        now, since = time.monotonic(), {}
        for port in list(self._cache._type_cache(resources.PORT).values()):
            if self._ports.is_plugged(port.id):
                continue
            key = port.id, port.revision_number
            since[key] = self._since.get(key, now)
            if now - since[key] > PREFETCH_LIFETIME or not self._ports.is_bound_here(port):
                self._cache.record_resource_remove(resources.PORT, port.id)
                self._on_dropped(port.id)
        self._since = since

    def _ask_afresh(self, original: Any, rtype: str, filters: Any) -> Any:
        """`metadata_path` looks for DHCP ports on other hosts. The cache would ask only once."""
        try:
            return original(rtype, filters)
        finally:
            if rtype == resources.PORT:
                self._cache._satisfied_server_queries -= self._cache._get_query_ids(rtype, filters)
