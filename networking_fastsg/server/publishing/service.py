"""The publisher's RPC listener and periodic workers, as Neutron wants them from a plugin."""

from collections.abc import Callable
from typing import Any

import oslo_messaging
from neutron import worker
from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg import options, transport
from networking_fastsg.model import messages
from networking_fastsg.server.publishing import sync, upkeep

LOG = logging.getLogger(__name__)

_LEFTOVER_INTERVAL = 2


class SyncEndpoint:
    """Versions: 1.0, ``sync``."""

    target = oslo_messaging.Target(version=messages.RPC_VERSION)

    @oslo_messaging.expected_exceptions(sync.TryLater)
    def sync(self, _context: Any, host: str, request: object) -> messages.Wire:
        return sync.answer(host, messages.SyncRequest.from_wire(request)).to_wire()


def start_rpc_listeners() -> list[Any]:
    # Without Neutron's serializer: these calls need no context, and building one is slow.
    target = oslo_messaging.Target(topic=messages.SERVER_TOPIC, server=cfg.CONF.host)
    server = oslo_messaging.get_rpc_server(transport.create(), target, [SyncEndpoint()])
    server.start()
    return [server]


def workers() -> list[Any]:
    options.register()
    conf = cfg.CONF.fastsg
    return [
        _every(_LEFTOVER_INTERVAL, upkeep.publish_leftovers),
        _every(_LEFTOVER_INTERVAL, upkeep.audit_if_requested),
        _every(conf.audit_interval, upkeep.request_audit),
        _every(conf.retention / 4, upkeep.collect),
    ]


def _every(interval: float, job: Callable[[], None]) -> Any:
    def run() -> None:
        # An exception would end the worker's loop for good.
        try:
            job()
        except Exception as error:
            LOG.error("The periodic job %s failed and will run again: %r", job.__name__, error)

    periodic = worker.PeriodicWorker(run, interval, initial_delay=interval)
    periodic.desc = f"fastsg {job.__name__}"  # Neutron 27 does not take it as an argument.
    return periodic
