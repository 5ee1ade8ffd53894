"""Simulated hosts: the real RPC interface over the real broker, and nothing behind it.

One thread and one AMQP connection serve them all, and a host keeps only each set's digest and
size. Otherwise a thousand of them would measure themselves.
"""

import contextlib
import dataclasses
import functools
import heapq
import json
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import amqp

from networking_fastsg.model import messages
from networking_fastsg.model.calls import CheckReply, CheckRequest, ReadReply, ReadRequest
from networking_fastsg.model.encoding import decode, encode
from networking_fastsg.model.messages import Update
from networking_fastsg.model.scope_views import CLOUD_VIEW, view_of_host
from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.model.traffic import AUDITED, Record, Traffic, TrafficAnswer
from networking_fastsg.sandbox.backends.broker import Broker
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.waiting import wait_until

EXCHANGE = "neutron"
_BROADCASTS = f"{messages.BROADCAST_TOPIC}_fanout"
# An agent with the default sync_interval spaces its checks so.
CHECK_INTERVAL = (7.0, 10.0)
_JOINING_AT_ONCE = 2


def _open_envelope(message: Any) -> dict[str, Any]:
    return dict(json.loads(json.loads(message.body)["oslo.message"]))


def _in_envelope(content: Mapping[str, object]) -> Any:
    body = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(content)})
    return amqp.Message(body, content_type="application/json", content_encoding="utf-8")


@dataclasses.dataclass
class SimulatedHost:
    name: str
    epoch: str = ""
    revision: int = 0
    digests: dict[str, int] = dataclasses.field(default_factory=dict)
    revisions: dict[str, int] = dataclasses.field(default_factory=dict)
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    changed_at: float = 0
    updates: int = 0
    broadcasts: int = 0
    update_bytes: int = 0
    early: dict[int, Update] = dataclasses.field(default_factory=dict)

    def receive(self, update: Update) -> None:
        self.early[update.revision] = update
        self._advance()

    def was_read(self, reply: ReadReply) -> None:
        self.epoch, self.revision = reply.epoch, max(self.revision, reply.revision)
        for name, page in reply.pages.items():
            if not page.last:
                raise SandboxError(f"{name} is too large for a simulated host")
            if reply.revision >= self.revisions.get(name, 0):
                self._hold(name, page.digest, len(page.entries), reply.revision)
        self._advance()

    def checked(self, reply: CheckReply) -> None:
        self.revision = max(self.revision, reply.revision)

    def _advance(self) -> None:
        for revision, update in sorted(self.early.items()):
            is_done = bool(self.digests)
            for name in update.deltas.keys() & self.digests.keys():
                delta = update.deltas[name]
                follows = digest(delta.added, delta.removed, self.digests[name]) == delta.digest
                if follows and revision > self.revisions[name]:
                    size = self.sizes[name] + len(delta.added) - len(delta.removed)
                    self._hold(name, delta.digest, size, revision)
                is_done &= revision <= self.revisions[name]
            if is_done:
                del self.early[revision]

    def _hold(self, name: str, its_digest: int, size: int, revision: int) -> None:
        self.digests[name], self.sizes[name], self.revisions[name] = its_digest, size, revision
        self.revision, self.changed_at = max(self.revision, revision), time.monotonic()


class Fleet:
    """Hosts that follow one group, and check in as often as agents do."""

    def __init__(self, channel: Any, count: int, group_id: str, ports: Mapping[str, int]) -> None:
        prefix = uuid.uuid4().hex[:8]
        self.hosts = [SimulatedHost(f"simulated-{prefix}-{index}") for index in range(count)]
        self.answers = 0
        self.cpu_seconds = 0.0
        # True if the checks go to oslo.messaging's own ping, which does nothing with them.
        self.pinging = False
        self._channel = channel
        self._group_id = group_id
        self._sets = (CLOUD_VIEW, SetKind.RULES.of(group_id), SetKind.MEMBERS.of(group_id))
        self._ports = ports
        self._reply_queue = f"reply_{prefix}"
        self._calls: dict[str, int] = {}
        self._unjoined = list(range(count))
        self._checks: list[tuple[float, int]] = []
        self._checking = False
        self._stopping = threading.Event()
        self._error: Exception | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._consume(self._reply_queue, self._on_reply)
        for host in self.hosts:
            own = f"{messages.AGENT_TOPIC}.{host.name}"
            for exchange, queue in ((EXCHANGE, own), (_BROADCASTS, f"{_BROADCASTS}_{host.name}")):
                self._consume(queue, functools.partial(self._on_update, host))
                self._channel.queue_bind(queue, exchange, queue)
        thread = threading.Thread(target=self._run, name="fleet", daemon=True)
        thread.start()
        try:
            self._wait(lambda: self._checking, "the simulated hosts to join", 180)
            yield
        finally:
            self._stopping.set()
            thread.join(30)

    def wait_members(self, count: int) -> float:
        """Returns when the last host came to hold this many members."""
        name = SetKind.MEMBERS.of(self._group_id)
        self._wait(
            lambda: all(host.sizes.get(name) == count for host in self.hosts),
            f"every simulated host to hold {count} members",
            60,
        )
        return max(host.changed_at for host in self.hosts)

    def wait_reported(self) -> None:
        """A host's first check tells the server what it has applied, so it is not one at rest."""
        self._wait(lambda: self.answers >= 2 * len(self.hosts), "a round of checks", 60)

    def _wait(self, condition: Callable[[], bool], what: str, timeout: float) -> None:
        wait_until(lambda: self._error or condition(), what, timeout)
        if self._error:
            raise SandboxError(f"the simulated hosts failed: {self._error!r}") from self._error

    def _consume(self, queue: str, callback: Callable[[Any], None]) -> None:
        self._channel.queue_declare(queue, exclusive=True)
        self._channel.basic_consume(queue, callback=callback, no_ack=True)

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._send_what_is_due()
                with contextlib.suppress(TimeoutError):
                    self._channel.connection.drain_events(timeout=0.02)
                self.cpu_seconds = time.thread_time()
        except Exception as error:  # Raised again on the thread that waits.
            self._error = error

    def _send_what_is_due(self) -> None:
        now = time.monotonic()
        while self._unjoined and len(self._calls) < _JOINING_AT_ONCE:
            self._sync(self._unjoined.pop())
        if not self._checking and not self._calls:
            spacing = sum(CHECK_INTERVAL) / 2 / len(self.hosts)
            self._checks = [(now + index * spacing, index) for index in range(len(self.hosts))]
            self._checking = True
        while self._checks and self._checks[0][0] <= now:
            self._sync(heapq.heappop(self._checks)[1])

    def _sync(self, index: int) -> None:
        host = self.hosts[index]
        request: CheckRequest | ReadRequest
        if wanted := {
            name: "" for name in (*self._sets, view_of_host(host.name)) if name not in host.digests
        }:
            method, request = "fetch", ReadRequest(host.epoch, host.revision, wanted, bulk=True)
        else:
            held = dict(host.digests)
            request = CheckRequest(host.epoch, host.revision, held, port_revisions=self._ports)
            method = "check"
        call_id = uuid.uuid4().hex
        self._calls[call_id] = index
        call = {
            "method": "oslo_rpc_server_ping" if self.pinging else method,
            "args": {"host": host.name, "request": encode(request)},
            "version": "1.0" if self.pinging else messages.SERVER_VERSION,
            "_msg_id": call_id,
            "_unique_id": call_id,
            "_reply_q": self._reply_queue,
            # This is the agent's value, since the server watches over such a call with a thread.
            "_timeout": 5,
        }
        self._channel.basic_publish(_in_envelope(call), EXCHANGE, messages.SERVER_TOPIC)

    def _on_reply(self, message: Any) -> None:
        reply = _open_envelope(message)
        if not reply["ending"]:  # The server is still at work.
            return
        index = self._calls.pop(reply["_msg_id"])
        host = self.hosts[index]
        if not reply["failure"]:
            self.answers += 1
            if "pages" in reply["result"]:
                host.was_read(decode(ReadReply, reply["result"]))
            elif reply["result"] != "pong":
                host.checked(decode(CheckReply, reply["result"]))
        elif "TryLater" not in reply["failure"]:
            raise SandboxError(f"a sync failed: {reply['failure'][:500]}")
        if self._checking:
            heapq.heappush(
                self._checks, (time.monotonic() + random.uniform(*CHECK_INTERVAL), index)
            )
        elif len(host.digests) <= len(self._sets):
            self._unjoined.append(index)

    def _answer_traffic(self, host: SimulatedHost, call: Mapping[str, Any]) -> None:
        record = Record(Traffic(AUDITED, "simulated", f"port on {host.name}"), 1, 0, 0)
        reply = {"result": encode(TrafficAnswer([record], age=60)), "failure": None, "ending": True}
        ids = {"_msg_id": call["_msg_id"], "_unique_id": uuid.uuid4().hex}
        self._channel.basic_publish(_in_envelope(reply | ids), "", call["_reply_q"])

    def _on_update(self, host: SimulatedHost, message: Any) -> None:
        content = _open_envelope(message)
        if content["method"] == "traffic":
            self._answer_traffic(host, content)
        if content["method"] != "update":
            return
        host.updates += 1
        host.broadcasts += message.delivery_info["exchange"] == _BROADCASTS
        host.update_bytes += len(message.body)
        host.receive(decode(Update, content["args"]["update"]))


@contextlib.contextmanager
def simulated(
    broker: Broker, count: int, group_id: str, ports: Mapping[str, int]
) -> Iterator[Fleet]:
    """`ports` are the revisions that each host names in its checks."""
    with broker.channel() as channel:
        channel.exchange_declare(_BROADCASTS, "fanout", durable=broker.durable)
        fleet = Fleet(channel, count, group_id, ports)
        with fleet.running():
            yield fleet
