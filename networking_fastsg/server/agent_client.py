"""Makes the RPC client by which a server calls and casts to the agents."""

from typing import Any

import oslo_messaging

from networking_fastsg import transport
from networking_fastsg.model import messages


def create(retry: int, timeout: float | None = None) -> Any:
    target = oslo_messaging.Target(topic=messages.AGENT_TOPIC, version=messages.AGENT_VERSION)
    return oslo_messaging.get_rpc_client(transport.create(), target, timeout=timeout, retry=retry)
