"""The state of the host, for ``fastsg-ctl status`` and for the metrics."""

import time
from typing import Any

from networking_fastsg.agent.engine import Engine
from networking_fastsg.agent.rpc import Syncer

COUNTERS = ("flow_mods", "drift", "switch_errors", "sync_errors")


def read(engine: Engine, syncer: Syncer) -> dict[str, Any]:
    host = engine.host
    with engine.lock:
        now = time.monotonic()
        pending = [
            {
                "port": port_id,
                "age": max(0, now - wiring.pending_since),
                "groups": sorted(host.ports.pending(wiring)),
                "admitted": wiring.admitted,
            }
            for port_id, wiring in sorted(host.ports.waiting.items())
        ]
        return {
            "epoch": host.replica.epoch or None,
            "revision": host.replica.revision,
            "last_sync_age": None if syncer.last_success is None else now - syncer.last_success,
            "switch_confirmed": engine.mirror.confirmed,
            "ports": len(host.ports.wired),
            "groups": len(host.groups.installed),
            "flows": len(host.ledger.flows),
            "pending_ports": pending,
            "pending_groups": sorted(set(host.ports.group_ids).difference(host.groups.installed)),
            "problems": sorted(host.problems.current.values()),
            "syncs": dict(host.syncs),
            "counters": {name: engine.counters[name] for name in COUNTERS},
        }
