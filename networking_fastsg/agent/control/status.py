"""The state of the host, for ``fastsg-ctl status`` and for the metrics."""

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
    ports, link, budget = host.ports, host.link, host.workshop.budget
    pending = [
        {
            "port": port_id,
            "age": max(0, now - since),
            "groups": sorted(_awaited(host, port_id)),
            "admitted": ports.wired[port_id].admitted,
        }
        for port_id, since in sorted(ports.waiting.items())
    ]
    parts = host.workshop.parts.values()
    return {
        "epoch": host.replica.epoch or None,
        "revision": link.revision,
        "last_sync_age": None if link.last_check is None else now - link.last_check,
        "switch_confirmed": engine.mirror.confirmed,
        "ports": len(ports.wired),
        "groups": len(host.groups.installed),
        "flows": len(host.ledger.flows),
        "pending_ports": pending,
        "pending_groups": sorted(host.groups.reaches.keys() - host.groups.installed),
        "loading_sets": sorted({part.key.name for part in parts if part.is_behind}),
        "flow_budget": budget.limit,
        "project_flows": dict(sorted((+budget.used).items())),
        "projects_past_budget": sorted(
            {project for part in parts if part.is_past_budget for project in part.projects}
        ),
        "ranked_groups": _ranked_groups(engine, host),
        "problems": sorted(problem.text for problem in host.problems.current.values()),
        "syncs": dict(link.counts),
        "counters": {name: engine.counters[name] for name in COUNTERS},
    }


def _awaited(host: Host, port_id: str) -> list[str]:
    wiring = host.ports.wired[port_id]
    return host.ports.pending(wiring) + host.ports.pending_ranked(wiring)


def _ranked_groups(engine: Engine, host: Host) -> list[dict[str, Any]]:
    """In the order of evaluation, each with the packets that it has matched here."""
    ranks = host.groups.ranks
    here = sorted(ranks.keys() & host.groups.installed, key=lambda it: (ranks[it].place, it))
    counts = engine.mirror.packet_counts(COUNT_TABLE) if here else {}
    return [
        {"group": it, **ranks[it]._asdict()}
        | {"packets": counts.get(priorities.count_flow(it, ranks[it]).key)}
        for it in here
    ]
