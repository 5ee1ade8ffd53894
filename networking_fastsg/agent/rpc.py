"""The agent's side of the RPC interface: it receives updates and syncs."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any, Protocol

import oslo_messaging
from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg import transport
from networking_fastsg.agent.engine import Engine, run_forever
from networking_fastsg.model import messages
from networking_fastsg.model.messages import SyncReply, SyncRequest, Update

LOG = logging.getLogger(__name__)

# A server that is working on a call keeps saying so; silence means that the call was lost.
# Without `retry`, oslo would wait for the broker in silence.
CALL_OPTIONS: dict[str, Any] = {"timeout": 60, "call_monitor_timeout": 5, "retry": 2}


class PortCopies(Protocol):
    """Neutron's own cache of ports, whose lost updates a sync also heals."""

    def revisions(self) -> Mapping[str, int]: ...

    def refresh(self, stale_revisions: Mapping[str, int]) -> None: ...


class UpdateEndpoint:
    """Versions: 1.0, ``update`` and ``report``."""

    target = oslo_messaging.Target(version=messages.RPC_VERSION)

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def update(self, _context: Any, update: object = None) -> None:
        try:
            parsed = Update.from_wire(update)
        except messages.MalformedMessage as error:
            LOG.error("Ignoring a malformed update, and checking with the server: %s", error)
            self.report(_context)
        else:
            self._engine.receive(parsed)

    def report(self, _context: Any) -> None:
        """Somebody wants to know what this host has applied, which any sync tells."""
        with self._engine.event() as (host, _):
            host.check_soon()


class Syncer:
    """Makes the syncs that the core asks for, one at a time."""

    def __init__(self, engine: Engine, ports: PortCopies) -> None:
        self._engine = engine
        self._ports = ports
        self._transport = transport.create()
        self._client = oslo_messaging.get_rpc_client(
            self._transport,
            oslo_messaging.Target(topic=messages.SERVER_TOPIC, version=messages.RPC_VERSION),
            **CALL_OPTIONS,
        )
        self.last_success: float | None = None

    def start(self) -> None:
        target = oslo_messaging.Target(topic=messages.AGENT_TOPIC, server=cfg.CONF.host)
        endpoints = [UpdateEndpoint(self._engine)]
        self._server = oslo_messaging.get_rpc_server(self._transport, target, endpoints)
        self._server.start()
        run_forever("fastsg-sync", self._step)

    def stop(self) -> None:
        self._server.stop()
        self._server.wait()

    def _step(self) -> None:
        # The engine's timers set this at every deadline.
        self._engine.changed.wait()
        with self._engine.lock:
            self._engine.changed.clear()
            request = self._engine.host.next_request(time.monotonic())
            confirmed = self._engine.mirror.confirmed
        if request is None:
            return
        if not confirmed:
            request = dataclasses.replace(request, failed_groups=(messages.ALL_GROUPS,))
        try:
            self._sync(request)
        except Exception as error:
            _log_failure(error)
            with self._engine.event() as (host, now):
                self._engine.counters["sync_errors"] += 1
                host.sync_failed(now)

    def _sync(self, request: SyncRequest) -> None:
        revisions = self._ports.revisions()
        wire = dataclasses.replace(request, port_revisions=revisions).to_wire()
        reply = SyncReply.from_wire(self._client.call({}, "sync", host=cfg.CONF.host, request=wire))
        with self._engine.event() as (host, now):
            host.answered(request, reply, now)
            self.last_success = now
        if request.epoch and reply.epoch != request.epoch:
            LOG.warning("The server's state was rebuilt or rewound: reading all ports again")
            self._ports.refresh(self._ports.revisions())
        elif reply.stale_ports:
            self._ports.refresh({port_id: revisions[port_id] for port_id in reply.stale_ports})


def _log_failure(error: Exception) -> None:
    if isinstance(error, oslo_messaging.MessagingTimeout | oslo_messaging.MessageUndeliverable):
        LOG.warning(
            "No Neutron server answers fastsg's sync. Is fastsg in the server's service_plugins, "
            "and is its RPC server running? Known rules stay in force; new ports stay closed."
        )
    elif isinstance(error, oslo_messaging.MessagingException | messages.MalformedMessage):
        LOG.warning("A sync failed and will be retried: %s", str(error).partition("\n")[0])
    else:
        LOG.exception("A sync failed and will be retried")
