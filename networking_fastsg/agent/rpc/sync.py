"""Receives the server's updates, and makes the calls that the core asks for."""

import dataclasses
import functools
import queue
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import oslo_messaging
from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg import transport
from networking_fastsg.agent.engine import Engine, run_forever
from networking_fastsg.agent.rpc import health
from networking_fastsg.agent.rpc.question_limiter import BUSY, QuestionLimiter
from networking_fastsg.model import messages
from networking_fastsg.model.calls import (
    CheckReply,
    CheckRequest,
    ReadReply,
    ReadRequest,
    WatchReply,
    WatchRequest,
)
from networking_fastsg.model.encoding import MalformedMessage, Wire, decode, encode
from networking_fastsg.model.health import HostAnswer, HostQuestion
from networking_fastsg.model.messages import Broadcast
from networking_fastsg.model.traffic import RuleUses, TrafficAnswer, TrafficQuestion
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.sync.client import CallKind

LOG = logging.getLogger(__name__)

# A server that is working on a call keeps saying so; silence means that the call was lost.
# Without `retry`, oslo would wait for the broker in silence.
CALL_OPTIONS: dict[str, Any] = {"timeout": 60, "call_monitor_timeout": 5, "retry": 2}


class Answerers(NamedTuple):
    """These answer the server's questions."""

    verdict: Callable[[str, Mapping[str, str]], HostAnswer]
    traffic: Callable[[TrafficQuestion], TrafficAnswer]


class PortCopies(Protocol):
    """This is Neutron's own cache of ports, whose lost updates a check also heals."""

    def revisions(self) -> Mapping[str, int]: ...

    def refresh(self, held: Mapping[str, int], stored: Mapping[str, int]) -> None: ...


class UpdateEndpoint:
    """Takes the server's casts ``update`` and ``report``, and its questions."""

    target = oslo_messaging.Target(version=messages.AGENT_VERSION)

    def __init__(self, engine: Engine, answerers: Answerers) -> None:
        self._engine = engine
        self._answerers = answerers
        self._limiter = QuestionLimiter()

    def update(self, _context: Any, update: object = None) -> None:
        try:
            # An update for this host alone reads as a broadcast that lists no hosts.
            parsed = decode(Broadcast, update).for_host(cfg.CONF.host)
        except MalformedMessage as error:
            LOG.error("Ignoring a malformed update, and checking with the server: %s", error)
            self.report(_context)
        else:
            self._engine.post(lambda host, now: host.receive(parsed, now))

    def report(self, _context: Any) -> None:
        """Somebody wants to know what this host has applied, which a check tells."""
        self._engine.post(lambda host, _: host.sync_client.check_timer.soon())

    def explain(self, _context: Any, question: object) -> Wire:
        answer = self._limiter.run(lambda: self._answerers.verdict(*decode(HostQuestion, question)))
        return encode(answer or HostAnswer("", BUSY))

    def traffic(self, _context: Any, question: object) -> Wire:
        answer = self._limiter.run(
            lambda: self._answerers.traffic(decode(TrafficQuestion, question))
        )
        return encode(answer or TrafficAnswer(cause=BUSY))


class Syncer:
    """Makes the calls that the core asks for, with a thread for each kind of call."""

    def __init__(self, engine: Engine, ports: PortCopies, answerers: Answerers) -> None:
        self._engine = engine
        self._answerers = answerers
        self._ports = ports
        self._transport = transport.create()
        self._client = oslo_messaging.get_rpc_client(
            self._transport,
            oslo_messaging.Target(topic=messages.SERVER_TOPIC, version=messages.SERVER_VERSION),
            **CALL_OPTIONS,
        )
        self._requests: dict[
            CallKind, queue.SimpleQueue[CheckRequest | ReadRequest | WatchRequest]
        ] = {call_kind: queue.SimpleQueue() for call_kind in CallKind}
        self._servers: list[Any] = []

    def start(self) -> None:
        endpoints = [UpdateEndpoint(self._engine, self._answerers)]
        for topic in (messages.AGENT_TOPIC, messages.BROADCAST_TOPIC):
            target = oslo_messaging.Target(topic=topic, server=cfg.CONF.host)
            self._servers.append(oslo_messaging.get_rpc_server(self._transport, target, endpoints))
            self._servers[-1].start()
        for call_kind in CallKind:
            run_forever(f"fastsg-{call_kind}", functools.partial(self._make_call, call_kind))
        self._engine.after_turn = self._hand_out
        self._engine.post(self._hand_out)

    def stop(self) -> None:
        for server in self._servers:
            server.stop()
        for server in self._servers:
            server.wait()

    def report_uses(self, uses: RuleUses) -> None:
        self._call("note_uses", encode(uses))

    def _hand_out(self, host: Host, now: float) -> None:
        reconciler = self._engine.reconciler
        if watch := host.next_watch(now):
            self._requests[CallKind.WATCH].put(watch)
        for call_kind in (CallKind.REPAIR, CallKind.FETCH, CallKind.BULK):
            if read := host.next_read(call_kind, now):
                self._requests[call_kind].put(read)
        if check := host.next_check(reconciler.confirmed, reconciler.failing, now):
            own = encode(health.of(host, reconciler, bool(check.pending)))
            self._requests[CallKind.CHECK].put(dataclasses.replace(check, health=own))

    def _make_call(self, call_kind: CallKind) -> None:
        request = self._requests[call_kind].get()
        try:
            if isinstance(request, CheckRequest):
                epoch = self._check(request)
            elif isinstance(request, WatchRequest):
                epoch = self._watch(request)
            else:
                epoch = self._read(call_kind, request)
        except Exception as error:
            _log_failure(error)
            self._engine.post(functools.partial(self._note_failure, call_kind))
            return
        if request.epoch and epoch != request.epoch:
            LOG.warning("The server's state was rebuilt or rewound: reading all ports again")
            revisions = self._ports.revisions()
            self._ports.refresh(revisions, revisions)

    def _check(self, request: CheckRequest) -> str:
        revisions = {} if request.after else self._ports.revisions()
        wire = encode(dataclasses.replace(request, port_revisions=revisions))
        reply = decode(CheckReply, self._call("check", wire))
        self._engine.post(lambda host, now: host.checked(request, reply, now))
        if reply.stale_ports:
            self._ports.refresh(revisions, reply.stale_ports)
        return reply.epoch

    def _watch(self, request: WatchRequest) -> str:
        reply = decode(WatchReply, self._call("watch", encode(request)))
        self._engine.post(lambda host, now: host.watched(request, reply, now))
        return reply.epoch

    def _read(self, call_kind: CallKind, request: ReadRequest) -> str:
        method = "repair" if call_kind is CallKind.REPAIR else "fetch"
        reply = decode(ReadReply, self._call(method, encode(request)))
        self._engine.post(lambda host, now: host.was_read(call_kind, request, reply, now))
        return reply.epoch

    def _call(self, method: str, request: object) -> object:
        return self._client.call({}, method, host=cfg.CONF.host, request=request)

    def _note_failure(self, call_kind: CallKind, host: Host, now: float) -> None:
        self._engine.counters["sync_errors"] += 1
        host.sync_client.failed(call_kind, now)


def _log_failure(error: Exception) -> None:
    if isinstance(error, oslo_messaging.MessagingTimeout | oslo_messaging.MessageUndeliverable):
        LOG.warning(
            "No Neutron server answers fastsg's sync. Is fastsg in the server's service_plugins, "
            "and is its RPC server running? Known rules stay in force; new ports stay closed."
        )
    elif "UnsupportedVersion" in (type(error).__name__, getattr(error, "exc_type", "")):
        LOG.warning(
            "A Neutron server runs an older fastsg than this agent: upgrade all servers first. "
            "Known rules stay in force; new ports stay closed."
        )
    elif isinstance(error, oslo_messaging.MessagingException | MalformedMessage):
        LOG.warning("A sync failed and will be retried: %s", str(error).partition("\n")[0])
    else:
        LOG.exception("A sync failed and will be retried")
