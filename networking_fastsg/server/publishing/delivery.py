"""Casts to the agents."""

import functools
import json
import uuid
from collections.abc import Mapping
from typing import Any

import oslo_messaging
from kombu import entity, messaging
from neutron_lib import rpc as n_rpc
from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.model import messages

LOG = logging.getLogger(__name__)

# From here on, a connection of their own costs less than the broker's confirmations.
MANY_HOSTS = 50
_SOCKET_TIMEOUT = 10


def send(updates: Mapping[str, messages.Update]) -> None:
    if len(updates) >= MANY_HOSTS:
        try:
            _stream(updates)
            return
        except Exception as error:
            # Hosts drop what they get twice.
            LOG.warning("Cannot stream updates, and casting them one by one: %r", error)
    try:
        for host, update in updates.items():
            cast(host, "update", update=update.to_wire())
    except oslo_messaging.MessagingException as error:
        LOG.warning("An update was not sent; hosts will get it when they next sync: %s", error)


def cast(host: str, method: str, **arguments: Any) -> None:
    _client(n_rpc.TRANSPORT).prepare(server=host).cast({}, method, **arguments)


# Making a client empties oslo.config's cache for the whole process.
@functools.lru_cache(maxsize=1)
def _client(transport: Any) -> Any:
    target = oslo_messaging.Target(topic=messages.AGENT_TOPIC, version=messages.RPC_VERSION)
    # One retry covers a stale connection. To wait for the broker would only hold up the caller.
    return oslo_messaging.get_rpc_client(transport, target, retry=1)


def _stream(updates: Mapping[str, messages.Update]) -> None:
    """The same casts, without oslo's wait for the broker after each. A lost one heals anyway."""
    with _unconfirmed_connection(n_rpc.TRANSPORT) as connection:
        connection.connect()
        exchange = entity.Exchange(cfg.CONF.control_exchange)
        producer = messaging.Producer(connection, exchange, auto_declare=False)
        for host, update in updates.items():
            message = {
                "method": "update",
                "args": {"update": update.to_wire()},
                "version": messages.RPC_VERSION,
                "_unique_id": uuid.uuid4().hex,
            }
            envelope = {"oslo.version": "2.0", "oslo.message": json.dumps(message)}
            producer.publish(envelope, f"{messages.AGENT_TOPIC}.{host}")


def _unconfirmed_connection(transport: Any) -> Any:
    """To the broker that oslo uses now, with its credentials and TLS. Only private names tell."""
    timeouts = dict.fromkeys(("read_timeout", "write_timeout"), _SOCKET_TIMEOUT)
    with transport._driver._get_connection(retry=1) as pooled:
        return pooled.connection.connection.clone(transport_options=timeouts, heartbeat=0)
