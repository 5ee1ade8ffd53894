"""Takes messages out of the cloud's broker, and puts them in."""

import contextlib
import json
import uuid
from collections.abc import Iterator
from typing import Any

import amqp

from networking_fastsg.model import messages
from networking_fastsg.sandbox.backends.broker import Broker

# This is a call or cast as oslo.messaging sends it: method, version and args.
Message = dict[str, Any]

_EXCHANGE = "neutron"


class Updates:
    """The updates for one host."""

    def __init__(self, broker: Broker, host: str) -> None:
        self._broker = broker
        self._queue = f"{messages.AGENT_TOPIC}.{host}"
        self._trap = f"trap.{host}"
        self._caught: list[Message] = []

    @contextlib.contextmanager
    def diverted(self) -> Iterator[None]:
        """Keeps the updates from the host, and puts them in `caught`."""
        with self._broker.channel() as channel:
            channel.queue_declare(self._trap, auto_delete=False)
            channel.queue_bind(self._trap, _EXCHANGE, self._queue)
            channel.queue_unbind(self._queue, _EXCHANGE, self._queue)
        try:
            yield
        finally:
            with self._broker.channel() as channel:
                channel.queue_bind(self._queue, _EXCHANGE, self._queue)
                channel.queue_delete(self._trap)

    def caught(self) -> list[Message]:
        with self._broker.channel() as channel:
            while found := channel.basic_get(self._trap, no_ack=True):
                self._caught.append(json.loads(json.loads(found.body)["oslo.message"]))
        return list(self._caught)

    def deliver(self, *casts: Message) -> None:
        deliver(self._broker, self._queue, *casts)


def deliver(broker: Broker, queue: str, *casts: Message) -> None:
    with broker.channel() as channel:
        for cast in casts:
            # With its old id, oslo.messaging would drop a repeat before its endpoint saw it.
            inner = json.dumps(cast | {"_unique_id": uuid.uuid4().hex})
            body = json.dumps({"oslo.version": "2.0", "oslo.message": inner})
            message = amqp.Message(body, content_type="application/json", content_encoding="utf-8")
            channel.basic_publish(message, "", queue)


@contextlib.contextmanager
def port_updates_lost(broker: Broker) -> Iterator[None]:
    """Port objects reach no agent."""
    listing = broker.control("list_bindings", "source_name", "destination_name", "routing_key")
    bindings = [
        (queue, exchange, key)
        for exchange, queue, key in (line.split("\t") for line in listing.splitlines())
        if exchange.startswith(("neutron-vo-Port-", messages.port_topic("")))
    ]
    with broker.channel() as channel:
        for queue, exchange, key in bindings:
            # The exchange would delete itself with its last binding.
            channel.queue_declare(f"trap.{queue}", auto_delete=False)
            channel.queue_bind(f"trap.{queue}", exchange, key)
            channel.queue_unbind(queue, exchange, key)
    try:
        yield
    finally:
        with broker.channel() as channel:
            for queue, exchange, key in bindings:
                channel.queue_bind(queue, exchange, key)
                channel.queue_delete(f"trap.{queue}")
