"""Reports many ports as down beside the agent's loop, which would wait for the server's work."""

import threading
import time
from collections.abc import Collection
from typing import Any

from oslo_log import log as logging

from networking_fastsg.agent.compat import wrap
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.engine import run_forever

LOG = logging.getLogger(__name__)

_PORTS_PER_CALL = 3
# The agent itself gives up on a port after as many tries.
_MOST_TRIES = 5
_RETRY_PAUSE = 2.0


class DownReports:
    def __init__(self, agent: Any, loop: Loop) -> None:
        self._agent = agent
        self._send = agent.plugin_rpc.update_device_list
        # These ports have yet to be reported. Each has the tries that are left.
        self._waiting: dict[str, int] = {}
        self._sending = threading.Lock()
        self._has_work = threading.Event()
        self._is_removing = False
        wrap(agent, "treat_devices_removed", self._remove)
        wrap(agent.plugin_rpc, "update_device_list", self._report)
        run_forever("fastsg-down-reports", self._send_waiting)
        loop.on_exit(self._send_rest)

    def _remove(self, original: Any, devices: Collection[str]) -> Any:
        self._is_removing = len(devices) > _PORTS_PER_CALL
        try:
            return original(devices)
        finally:
            self._is_removing = False

    def _report(
        self,
        original: Any,
        context: Any,
        devices_up: Collection[str],
        devices_down: Collection[str],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self._is_removing:
            self._waiting.update(dict.fromkeys(devices_down, _MOST_TRIES))
            self._has_work.set()
            return {"devices_down": [], "failed_devices_down": []}
        if devices_up and self._waiting:
            # l2population takes the host for one that still has the networks of those ports.
            kwargs["refresh_tunnels"] = True
        if back := [port_id for port_id in devices_up if port_id in self._waiting]:
            # Nova waits for such a port to go down and come up, in that order.
            self._send_down(back, is_last_try=True)
        return original(context, devices_up, devices_down, *args, **kwargs)

    def _send_waiting(self) -> None:
        self._has_work.wait()
        self._has_work.clear()
        while some := list(self._waiting)[:_PORTS_PER_CALL]:
            if not self._send_down(some):
                time.sleep(_RETRY_PAUSE)

    def _send_rest(self) -> None:
        self._send_down(list(self._waiting))

    def _send_down(self, port_ids: Collection[str], is_last_try: bool = False) -> bool:
        """Returns False if some of them failed."""
        agent = self._agent
        with self._sending:
            due = [port_id for port_id in port_ids if port_id in self._waiting]
            try:
                reply = due and self._send(agent.context, [], due, agent.agent_id, agent.conf.host)
                failed = set(reply["failed_devices_down"] if reply else ())
            except Exception as error:
                LOG.warning("Cannot report ports %s as down: %r", due, error)
                failed = set(due)
            for port_id in due:
                tries = self._waiting.pop(port_id) - 1
                if port_id in failed and tries and not is_last_try:
                    self._waiting[port_id] = tries
        return not failed
