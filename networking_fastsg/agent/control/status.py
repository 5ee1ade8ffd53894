"""Describes the state of the host, for ``fastsg-ctl status`` and for the metrics."""

from typing import Any

from networking_fastsg.agent.connection_limits.limiter import Limiter
from networking_fastsg.agent.engine import Engine
from networking_fastsg.pipeline.flows import priorities
from networking_fastsg.pipeline.flows.tables import COUNT_TABLE
from networking_fastsg.pipeline.host import Host

COUNTERS = ("flow_mods", "drift", "recompute_differences", "switch_errors", "sync_errors")


def read(engine: Engine, limiter: Limiter) -> dict[str, Any]:
    state = engine.read(lambda host, now: _describe(engine, host, now))
    return state | {"connections": limiter.status}


def _describe(engine: Engine, host: Host, now: float) -> dict[str, Any]:
    ports, sync_client, budget = host.ports, host.sync_client, host.set_loader.budget
    pending = [
        {
            "port": port_id,
            "age": max(0, now - since),
            "groups": sorted(_awaited(host, port_id)),
            "admitted": ports.wired[port_id].admitted,
        }
        for port_id, since in sorted(ports.waiting.items())
    ]
    flow_sets = host.set_loader.flow_sets.values()
    return {
        "epoch": host.replica.epoch or None,
        "revision": sync_client.revision,
        "last_sync_age": None if sync_client.last_check is None else now - sync_client.last_check,
        "switch_confirmed": engine.reconciler.confirmed,
        "ports": len(ports.wired),
        "groups": len(host.groups.installed),
        "flows": len(host.desired.flows),
        "pending_ports": pending,
        "pending_groups": sorted(host.groups.reaches.keys() - host.groups.installed),
        "loading_sets": sorted({flow_set.key.name for flow_set in flow_sets if flow_set.is_behind}),
        "flow_budget": budget.limit,
        "project_flows": dict(sorted((+budget.used).items())),
        "projects_past_budget": sorted(
            {
                project
                for flow_set in flow_sets
                if flow_set.is_past_budget
                for project in flow_set.projects
            }
        ),
        "ranked_groups": _ranked_groups(engine, host),
        "problems": sorted(problem.text for problem in host.problems.current.values()),
        "syncs": dict(sync_client.counts),
        "counters": {name: engine.counters[name] for name in COUNTERS},
    }


def _awaited(host: Host, port_id: str) -> list[str]:
    wiring = host.ports.wired[port_id]
    return host.ports.pending(wiring) + host.ports.pending_ranked(wiring)


def _ranked_groups(engine: Engine, host: Host) -> list[dict[str, Any]]:
    """Lists the ranked groups in the order of evaluation, with the packets each matched."""
    ranks = host.groups.ranks
    here = sorted(ranks.keys() & host.groups.installed, key=lambda it: (ranks[it].place, it))
    counts = engine.reconciler.packet_counts(COUNT_TABLE) if here else {}
    return [
        {"group": it, **ranks[it]._asdict()}
        | {"packets": counts.get(priorities.count_flow(it, ranks[it]).key)}
        for it in here
    ]
