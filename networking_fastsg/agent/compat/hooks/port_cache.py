"""The agent's cache of Port objects, as the firewall needs it."""

import collections
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from neutron.agent import rpc as agent_rpc
from neutron.api.rpc.callbacks import resources
from neutron.objects.ports import Port
from neutron_lib import constants, context
from neutron_lib.callbacks import registry
from neutron_lib.utils import net
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import uuidutils

from networking_fastsg.agent.compat import wrap
from networking_fastsg.agent.compat.bridge import Device
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.engine import run_forever
from networking_fastsg.agent.rpc.sync import CALL_OPTIONS
from networking_fastsg.model.ids import folded
from networking_fastsg.model.messages import UNKNOWN_PORT_REVISION

LOG = logging.getLogger(__name__)

_PORTS_PER_PULL = 20


class _Stale(NamedTuple):
    """Holds a port's revision here and in the database, when they were compared."""

    held: int
    stored: int


class PortCache:
    def __init__(self, agent: Any, loop: Loop) -> None:
        self._agent = agent
        self._loop = loop
        self._cache = agent.plugin_rpc.remote_resource_cache
        self._to_pull: dict[str, _Stale] = {}
        self._failed_pulls: collections.Counter[str] = collections.Counter()
        # These ports are gone or were never cached. Each has the revision at which a check found
        # that.
        self._to_evict: dict[str, int] = {}
        self._has_work = threading.Event()
        run_forever("fastsg-ports", self._pull_stale)
        loop.after_sleep(self._evict_stale)
        if cfg.CONF.fastsg.shortcut_port_fetches:
            wrap(agent.plugin_rpc, "get_devices_details_list_and_failed_devices", self._fetch_first)
        # Stock would look through all local ports whenever any port of the cloud changes.
        registry.unsubscribe_all(agent.sg_plugin_rpc._handle_sg_member_update)
        registry.unsubscribe_all(agent.sg_plugin_rpc._handle_sg_member_delete)

    def cached(self, port_id: str) -> Any:
        """Returns the cached port, and never asks the server."""
        return self._cache._type_cache(resources.PORT).get(port_id)

    def is_plugged(self, port_id: str) -> bool:
        return port_id in self._agent.vifname_to_ofport_map

    def is_bound_here(self, port: Any) -> bool:
        hosts = {folded(binding.host) for binding in port.bindings}
        return self._is_migrating_in(port) or folded(self._agent.host) in hosts

    def device(self, port: Any) -> Device:
        trusted = net.is_port_trusted({"device_owner": port.device_owner})
        return {
            "id": port.id,
            "device": port.id,
            "device_id": port.device_id or "",
            "device_owner": port.device_owner,
            "project_id": port.project_id or "",
            "network_id": port.network_id,
            "mac_address": str(port.mac_address),
            "fixed_ips": sorted(str(ip.ip_address) for ip in port.fixed_ips),
            "allowed_address_pairs": [
                {"mac_address": str(pair.mac_address), "ip_address": str(pair.ip_address)}
                for pair in port.allowed_address_pairs
            ],
            "port_security_enabled": not trusted
            and getattr(port.security, "port_security_enabled", True),
            "security_groups": sorted(port.security_group_ids),
            "migrating_in": self._is_migrating_in(port),
        }

    def revisions(self) -> dict[str, int]:
        plugged = filter(uuidutils.is_uuid_like, list(self._agent.vifname_to_ofport_map))
        return {port_id: self._revision(port_id) for port_id in plugged}

    def refresh(self, held: Mapping[str, int], stored: Mapping[str, int]) -> None:
        for port_id, revision in stored.items():
            if UNKNOWN_PORT_REVISION in (held[port_id], revision):
                self._to_evict[port_id] = held[port_id]
                self._loop.wake()
            else:
                self._to_pull[port_id] = _Stale(held[port_id], revision)
        self._has_work.set()

    def _revision(self, port_id: str) -> int:
        return getattr(self.cached(port_id), "revision_number", UNKNOWN_PORT_REVISION)

    def _fetch_first(
        self,
        get_details: Callable[..., Any],
        context: Any,
        devices: Collection[str],
        agent_id: str,
        host: str | None = None,
        agent_restarted: bool = False,
    ) -> Any:
        """Fetches the unknown ports, and then their networks, in batches.

        One that is still missing is asked for alone afterwards.
        """
        unknown = [port_id for port_id in devices if not self.cached(port_id)]
        try:
            # A single port that is left over is fetched by Neutron's own call.
            for start in range(0, len(unknown) - 1, _PORTS_PER_PULL):
                for port in self._read(unknown[start : start + _PORTS_PER_PULL]):
                    self._cache.record_resource_update(
                        context, resources.PORT, port, agent_restarted
                    )
            self._fetch_networks(devices)
        except Exception as error:
            LOG.warning("Cannot read new ports together, so each is read alone: %r", error)
        return get_details(context, devices, agent_id, host, agent_restarted)

    def _fetch_networks(self, port_ids: Collection[str]) -> None:
        named = {port.network_id for port in map(self.cached, port_ids) if port}
        unknown = sorted(named - self._cache._type_cache(resources.NETWORK).keys())
        for start in range(0, len(unknown) - 1, _PORTS_PER_PULL):
            some = tuple(unknown[start : start + _PORTS_PER_PULL])
            self._cache.get_resources(resources.NETWORK, {"id": some})

    def _pull_stale(self) -> None:
        """Pulls the stale ports on a thread of its own.

        The agent's loop would wait a minute for a call that died with the broker.
        """
        self._has_work.wait()
        self._has_work.clear()
        for port_id in [it for it in self._failed_pulls if not self.is_plugged(it)]:
            del self._failed_pulls[port_id]
        while stale := self._take_next_pull():
            try:
                self._pull(stale)
            except Exception as error:
                LOG.warning("Cannot read ports again, until the next check: %r", error)
                self._failed_pulls.update(stale.keys())
            else:
                for port_id in stale:
                    del self._failed_pulls[port_id]

    def _take_next_pull(self) -> dict[str, _Stale]:
        """Chooses the next ports to pull.

        Any port of a failed pull may have caused the failure, say by its size, so those go alone
        and last.
        """
        waiting = sorted(self._to_pull.copy(), key=self._failed_pulls.__getitem__)
        together = [port_id for port_id in waiting if not self._failed_pulls[port_id]]
        return {it: self._to_pull.pop(it) for it in together[:_PORTS_PER_PULL] or waiting[:1]}

    def _read(self, port_ids: Collection[str]) -> list[Any]:
        """Neutron's own call would wait for minutes if the broker refused the reply."""
        options = CALL_OPTIONS | {"timeout": cfg.CONF.rpc_response_timeout}
        primitives = self._cache._puller.client.prepare(**options).call(
            context.get_admin_context(),
            "bulk_pull",
            resource_type=resources.PORT,
            version=Port.VERSION,
            filter_kwargs={"id": list(port_ids)},
        )
        return list(map(Port.clean_obj_from_primitive, primitives))

    def _pull(self, stale: dict[str, _Stale]) -> None:
        """The answer may come from a lagging database node. The cache refuses an older port."""
        admin = context.get_admin_context()
        for port in self._read(stale):
            held, stored = stale[port.id]
            if stored <= port.revision_number < held == self._revision(port.id):
                # The database was restored.
                self._cache.record_resource_remove(resources.PORT, port.id)
            self._cache.record_resource_update(admin, resources.PORT, port)

    def _evict_stale(self) -> None:
        reported = [self._to_evict.popitem() for _ in range(len(self._to_evict))]
        # A port that was pulled or pushed since the check stays. Otherwise a check during a long
        # pass of the loop would cause another such pass, for ever.
        stale = [port_id for port_id, revision in reported if revision == self._revision(port_id)]
        for port_id in stale:
            # A restored database can bring back a port that the cache has seen deleted.
            self._cache._deleted_ids_by_type[resources.PORT].discard(port_id)
            self._cache.record_resource_remove(resources.PORT, port_id)
        self._loop.process(stale)

    def _is_migrating_in(self, port: Any) -> bool:
        host = self._agent.host
        return bool(agent_rpc.migrating_to_host(port.bindings, host)) or any(
            folded(binding.host) == folded(host) and binding.status == constants.INACTIVE
            for binding in port.bindings
        )
