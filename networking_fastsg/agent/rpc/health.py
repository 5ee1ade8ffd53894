"""Describes the host to the server, for the list of hosts."""

import heapq
import importlib.metadata

from networking_fastsg.agent.connection_limits import zone_reports
from networking_fastsg.agent.switch.reconciler import Reconciler
from networking_fastsg.model.health import MOST_PROBLEMS, Health
from networking_fastsg.pipeline.host import Host

_VERSION = importlib.metadata.version("networking-fastsg")


def of(host: Host, reconciler: Reconciler, has_pending_sets: bool) -> Health:
    budget = host.set_loader.budget
    urgent = ["The switch does not take the firewall's flows"] if reconciler.failing else []
    # Rules that cannot be enforced may be many and lasting, and must not hide a full table.
    problems = [
        (not isinstance(subject, zone_reports.Subject), problem.text)
        for subject, problem in host.problems.current.items()
    ]
    first = [*urgent, *(text for _, text in heapq.nsmallest(MOST_PROBLEMS - len(urgent), problems))]
    return Health(
        version=_VERSION,
        behind=has_pending_sets or bool(host.replica.lags or host.ports.waiting),
        flows=len(host.desired.flows),
        largest_project_flows=max(budget.used.values(), default=0),
        flow_budget=budget.limit,
        pending_ports=len(host.ports.waiting),
        problem_count=len(urgent) + len(problems),
        problems=first,
    ).shortened()
