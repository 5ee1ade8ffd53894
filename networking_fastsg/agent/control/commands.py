"""Carries out the agent's side of each command of ``fastsg-ctl``."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.agent.connection_limits import zone_reports
from networking_fastsg.agent.connection_limits.limiter import Limiter
from networking_fastsg.agent.control import differences, status
from networking_fastsg.agent.control.server import Command, CommandError
from networking_fastsg.agent.firewall import FastsgFirewallDriver
from networking_fastsg.agent.switch.connection import SwitchError
from networking_fastsg.agent.switch.flow_diff import Difference
from networking_fastsg.model.packet import Packet, PortAddresses
from networking_fastsg.pipeline.explain import unknowns
from networking_fastsg.pipeline.explain.verdicts import explain
from networking_fastsg.pipeline.explain.views import PortView
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports.port import Port

LOG = logging.getLogger(__name__)

_SYNC_POLL = 0.05


class Commands:
    def __init__(self, driver: FastsgFirewallDriver, limiter: Limiter) -> None:
        self._limiter = limiter
        self._driver = driver
        self._engine = driver.engine

    def by_name(self) -> dict[str, Command]:
        return {
            "status": lambda _: status.read(self._engine, self._limiter),
            "explain": self._explain,
            "verify": lambda _: differences.describe(self._verify(repair=False)),
            "resync": self._resync,
        }

    def _explain(self, asked: Mapping[str, str]) -> dict[str, Any]:
        def look(host: Host, _now: float) -> tuple[Port, PortAddresses, Packet, PortView, bool]:
            devices = self._driver.ports
            port_id = _find_port(asked.get("port_id", ""), host.ports.wired.keys() & devices.keys())
            addresses = PortAddresses.of(devices[port_id])
            try:
                packet = Packet.parse(asked, addresses)
            except ValueError as error:
                raise CommandError(str(error)) from None
            wiring = host.ports.wired[port_id]
            view = PortView.of(host, wiring, packet.direction)
            return (
                wiring.port,
                addresses,
                packet,
                view,
                zone_reports.has_no_room(host, wiring),
            )

        port, addresses, packet, view, has_no_room = self._engine.read(look)
        explanation = explain(view, addresses, packet)
        unknown = unknowns.of(view, addresses, packet, asked, explanation)
        if has_no_room:
            explanation = zone_reports.without_room(explanation, view, packet)
        return {
            "port": port.id,
            "direction": packet.direction,
            "packet": str(packet),
            **explanation._asdict(),
            "matches": [match._asdict() for match in explanation.matches],
            "unknown": unknown,
            "bridge": cfg.CONF.OVS.integration_bridge,
            "flow": packet.as_flow(port.ofport, port.vlan),
        }

    def _verify(self, repair: bool) -> Difference:
        try:
            return self._engine.verify(repair)
        except SwitchError as error:
            raise CommandError(f"cannot read the switch: {error}") from None

    def _resync(self, asked: Mapping[str, str]) -> dict[str, Any]:
        """The switch goes first, since it needs no server."""
        deadline = time.monotonic() + float(asked.get("wait", 0))
        LOG.info("Resyncing at the request of fastsg-ctl")
        engine = self._engine
        repaired = self._verify(repair=True).size
        if engine.read(lambda host, now: engine.reconciler.failing):
            raise CommandError("the switch has not taken the flows: see the agent's log")
        asked_at = engine.change(_check_soon)
        while not (synced := self._is_repaired(asked_at)) and time.monotonic() < deadline:
            time.sleep(_SYNC_POLL)
        revision = engine.read(lambda host, now: host.sync_client.revision)
        return {"repaired_flows": repaired, "synced": synced, "revision": revision}

    def _is_repaired(self, asked_at: float) -> bool:
        return self._engine.read(lambda host, now: host.sync_client.is_in_sync(since=asked_at))


def _check_soon(host: Host, now: float) -> float:
    host.sync_client.check_timer.soon("difference")
    return now


def _find_port(start: str, port_ids: Collection[str]) -> str:
    """Finds a port by its id, or by the start of it that a device's name holds."""
    found = [port_id for port_id in port_ids if start and port_id.startswith(start)]
    if not found:
        raise CommandError(f"no port {start!r} is plugged and up on this host")
    if len(found) > 1:
        raise CommandError(f"the ids of {len(found)} ports start with {start!r}")
    return found[0]
