"""Announces the traffic records and the usage of rules to Neutron's extension manager."""

from networking_fastsg.server.api.definitions.read_only import ReadOnlyExtension
from networking_fastsg.server.api.routes import traffic
from networking_fastsg.server.compat.routes import ReadOnlyRoute


class Security_group_traffic(ReadOnlyExtension):
    name = "Security group traffic"
    alias = traffic.ALIAS
    description = "Tells what was dropped or audited, and when each rule last matched."
    routes = (
        ReadOnlyRoute("security-group-traffic", traffic.of_port_or_group),
        ReadOnlyRoute("usage", traffic.usage_of_group, parent="security_group"),
    )
