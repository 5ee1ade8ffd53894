"""The RPC listener and periodic workers, as Neutron wants them from a plugin."""

from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg import options, transport
from networking_fastsg.model import calls, messages
from networking_fastsg.model.encoding import Wire, decode, encode
from networking_fastsg.model.traffic import RuleUses
from networking_fastsg.server.compat.workers import periodic
from networking_fastsg.server.diagnosis import reports
from networking_fastsg.server.publishing import failed_sources, periodic_jobs, views
from networking_fastsg.server.rpc import call_limiter, check_call, fetch_call
from networking_fastsg.server.traffic import usage

LOG = logging.getLogger(__name__)

_LEFTOVER_INTERVAL = 2
_METRICS_RETRY = 5
_UNCOUNTED_INTERVAL = 60

_may_refuse = oslo_messaging.expected_exceptions(call_limiter.TryLater)


class Endpoint:
    """Takes the agents' calls."""

    target = oslo_messaging.Target(version=messages.SERVER_VERSION)

    @_may_refuse
    def check(self, _context: Any, host: str, request: object) -> Wire:
        asked = decode(calls.CheckRequest, request)
        reply = check_call.answer(host, asked)
        reports.note(host, asked.health)
        return encode(reply)

    @_may_refuse
    def watch(self, _context: Any, host: str, request: object) -> Wire:
        with call_limiter.WATCHES.turn():
            return encode(views.watch(host, decode(calls.WatchRequest, request)))

    @_may_refuse
    def fetch(self, _context: Any, host: str, request: object) -> Wire:
        asked = decode(calls.ReadRequest, request)
        with (call_limiter.BULK_LOADS if asked.bulk else call_limiter.FETCHES).turn():
            return encode(fetch_call.answer(host, asked))

    @_may_refuse
    def repair(self, _context: Any, host: str, request: object) -> Wire:
        with call_limiter.REPAIRS.turn():
            return encode(fetch_call.answer(host, decode(calls.ReadRequest, request)))

    @_may_refuse
    def note_uses(self, _context: Any, host: str, request: object) -> None:
        with call_limiter.USES.turn():
            usage.note(decode(RuleUses, request).ages)


def start_rpc_listeners() -> list[Any]:
    # Neutron's serializer is left out, since these calls need no context and building one is slow.
    target = oslo_messaging.Target(topic=messages.SERVER_TOPIC, server=cfg.CONF.host)
    server = oslo_messaging.get_rpc_server(transport.create(), target, [Endpoint()])
    server.start()
    reports.start_writing()
    return [server]


def workers() -> list[Any]:
    options.register()
    conf = cfg.CONF.fastsg
    return [
        _every(_LEFTOVER_INTERVAL, periodic_jobs.publish_leftovers),
        _every(_LEFTOVER_INTERVAL, periodic_jobs.break_up_markers),
        _every(_LEFTOVER_INTERVAL, failed_sources.retry_due),
        _every(_LEFTOVER_INTERVAL, periodic_jobs.audit_if_requested),
        _every(conf.audit_interval, periodic_jobs.request_audit),
        _every(conf.retention / 4, periodic_jobs.collect),
        _every(conf.retention / 4, reports.collect),
        _every(_UNCOUNTED_INTERVAL, usage.note_uncounted_groups),
        _every(conf.audit_interval, usage.collect),
        *([_every(_METRICS_RETRY, serve_metrics)] if conf.server_metrics_port else []),
    ]


def serve_metrics() -> None:
    """As a periodic job it runs in one process, and is tried again while the port is taken."""
    from networking_fastsg.server.diagnosis import metrics  # Needs an extra.

    metrics.serve(cfg.CONF.fastsg.metrics_address, cfg.CONF.fastsg.server_metrics_port)


def _every(interval: float, job: Callable[[], None]) -> Any:
    def run() -> None:
        try:
            job()
        except Exception as error:
            LOG.error("The periodic job %s failed and will run again: %r", job.__name__, error)

    return periodic(run, interval, f"fastsg {job.__name__}")
