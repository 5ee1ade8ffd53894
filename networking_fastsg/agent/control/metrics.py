"""Serves the Prometheus endpoint. All but the latency is read at the scrape."""

import collections
import time
from collections.abc import Iterator, Mapping
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from networking_fastsg.agent.connection_limits.limiter import Limiter
from networking_fastsg.agent.control import status
from networking_fastsg.agent.engine import Engine
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.tables import ALL_TABLES

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
# A series that starts at 0 lets increase() see its first event.
_SYNC_REASONS = ("start", "fetch", "check", "gap", "difference")
_COUNTERS = {
    "flow_mods": ("fastsg_flow_mods", "Flow mods that the switch has confirmed."),
    "drift": ("fastsg_drift_flows", "Flows that were found to differ, and were repaired."),
    "recompute_differences": (
        "fastsg_recompute_differences",
        "Flows that differed from a fresh computation. Each is a fault in fastsg.",
    ),
    "switch_errors": ("fastsg_bundle_errors", "Writes to the switch that failed."),
    "sync_errors": ("fastsg_sync_errors", "Syncs with the server that failed."),
}


def serve(engine: Engine, limiter: Limiter, address: str, port: int) -> None:
    registry = prometheus_client.CollectorRegistry()
    registry.register(HostCollector(engine, limiter))
    latency = prometheus_client.Histogram(
        "fastsg_apply_seconds",
        "From receiving an update until the switch has confirmed it.",
        buckets=_LATENCY_BUCKETS,
        registry=registry,
    )
    prometheus_client.start_http_server(port, address, registry)
    engine.on_applied = latency.observe


class HostCollector(Collector):
    def __init__(self, engine: Engine, limiter: Limiter) -> None:
        self._engine = engine
        self._limiter = limiter
        self._started = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        state = status.read(self._engine, self._limiter)
        sync_age = state["last_sync_age"]
        ages = [port["age"] for port in state["pending_ports"]]
        for name, text, value in (
            ("revision", "The server's revision that this host holds.", state["revision"]),
            (
                "last_sync_age_seconds",
                "Since the last answered sync, or since the start if there was none.",
                time.monotonic() - self._started if sync_age is None else sync_age,
            ),
            ("ports", "Ports that are wired.", state["ports"]),
            ("pending_ports", "Ports that wait for a group.", len(ages)),
            ("oldest_pending_port_seconds", "The longest of those waits.", max(ages, default=0)),
            (
                "problems",
                "What the host cannot enforce, and limits that are reached.",
                len(state["problems"]),
            ),
            ("loading_sets", "Sets that the switch lacks some of.", len(state["loading_sets"])),
            ("flow_budget", "The flows that one project may have.", state["flow_budget"]),
            (
                "largest_project_flows",
                "The flows of the project that has most.",
                max(state["project_flows"].values(), default=0),
            ),
            (
                "projects_past_budget",
                "Projects of which something does not fit into the budget.",
                len(state["projects_past_budget"]),
            ),
            ("switch_confirmed", "1 if the switch took every write.", state["switch_confirmed"]),
        ):
            yield GaugeMetricFamily(f"fastsg_{name}", text, value)
        for counter, (name, text) in _COUNTERS.items():
            yield CounterMetricFamily(name, text, state["counters"][counter])

        syncs = CounterMetricFamily("fastsg_syncs", "Syncs that were begun.", labels=["reason"])
        for reason, count in (dict.fromkeys(_SYNC_REASONS, 0) | state["syncs"]).items():
            syncs.add_metric([reason], count)
        yield syncs

        text, labels = "Packets that a ranked group has matched.", ["group", "action", "mode"]
        matched = CounterMetricFamily("fastsg_matched_packets", text, labels=labels)
        for group in state["ranked_groups"]:
            if group["packets"] is not None:
                matched.add_metric([str(group[label]) for label in labels], group["packets"])
        yield matched
        yield self._flows()
        if state["connections"]:
            yield from _connections(state["connections"])

    def _flows(self) -> Metric:
        keys = self._engine.read(lambda host, _: list(host.desired.flows))
        counts = collections.Counter(map(of.table_of, keys))
        flows = GaugeMetricFamily("fastsg_flows", "Desired flows of fastsg.", labels=["table"])
        for table in sorted(ALL_TABLES):
            flows.add_metric([str(table)], counts[table])
        return flows


def _connections(state: Mapping[str, Any]) -> Iterator[Metric]:
    for name, text, value in (
        ("connection_table_size", "The entries that the table can hold.", state["table_size"]),
        ("connections", "The entries in the connection table.", state["entries"]),
        (
            "largest_project_connections",
            "The entries of the project that has most.",
            max(state["project_entries"].values(), default=0),
        ),
        (
            "projects_at_connection_limit",
            "Projects that can open no connection on one of their networks.",
            len(state["projects_at_limit"]),
        ),
        (
            "shared_networks_at_connection_limit",
            "Networks of several projects on which no connection can be opened.",
            len(state["shared_networks_at_limit"]),
        ),
    ):
        yield GaugeMetricFamily(f"fastsg_{name}", text, value)
