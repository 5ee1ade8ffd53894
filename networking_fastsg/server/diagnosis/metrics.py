"""Serves the server's Prometheus endpoint. All is read at the scrape."""

import functools
from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from networking_fastsg.options import NAME
from networking_fastsg.server.compat.shortcuts import known
from networking_fastsg.server.diagnosis import host_list
from networking_fastsg.server.status import applied


@functools.cache
def serve(address: str, port: int) -> None:
    """Does nothing once it has succeeded."""
    registry = prometheus_client.CollectorRegistry()
    registry.register(CloudCollector())
    prometheus_client.start_http_server(port, address, registry)


class CloudCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        publisher, states = applied.of_publisher(), host_list.read(host_list.Page())
        for name, text, value in (
            (
                "publishing_lag_seconds",
                "For how long the oldest change has waited to be published.",
                publisher["oldest_marker_age"],
            ),
            (
                "failed_sources",
                "Rules, ports, addresses and sets that cannot be published.",
                publisher["failed_sources"],
            ),
            (
                "lagging_hosts",
                "Hosts that may have lacked a change for longer than agent_down_time.",
                sum(state.is_lagging for state in states),
            ),
            (
                "hosts_with_problems",
                "Hosts that cannot enforce something.",
                sum(bool(state.problem_count) for state in states),
            ),
        ):
            yield GaugeMetricFamily(f"fastsg_server_{name}", text, value)
        hosts = GaugeMetricFamily("fastsg_server_hosts", "Open vSwitch agents.", labels=["driver"])
        for driver in (NAME, host_list.STOCK):
            hosts.add_metric([driver], sum(state.driver == driver for state in states))
        yield hosts
        text = "1 if a shortcut is turned on, but Neutron's own code runs in its place."
        shortcuts = GaugeMetricFamily("fastsg_server_shortcut_fallen_back", text, labels=["name"])
        fallen_back = known.fallen_back()
        for name in known.NEUTRON_CODE:
            shortcuts.add_metric([name], name in fallen_back)
        yield shortcuts
