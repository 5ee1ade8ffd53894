"""Makes fastsg's own connections to Neutron's broker, which notice a failure quickly."""

from typing import Any

import oslo_messaging
from oslo_config import cfg

# These are seconds. With oslo's 60 and 30, a revocation could wait a minute after the broker is
# back.
_RABBIT_OPTIONS = {
    "heartbeat_timeout_threshold": "10",
    "rabbit_interval_max": "2",
    # A reply to a host that has gone would hold its thread for a minute. Hosts ask again anyway.
    "kombu_missing_consumer_retry_timeout": "2",
}


def create() -> Any:
    url = oslo_messaging.TransportURL.parse(cfg.CONF)
    if url.transport.partition("+")[0] in ("rabbit", "kombu"):
        url.query = _RABBIT_OPTIONS | url.query
    return oslo_messaging.get_rpc_transport(cfg.CONF, url)
