"""Announces the verdict and the list of hosts to Neutron's extension manager."""

from networking_fastsg.server.api.definitions.read_only import ReadOnlyExtension
from networking_fastsg.server.api.routes import hosts, verdict
from networking_fastsg.server.compat.routes import ReadOnlyRoute


class Security_group_diagnosis(ReadOnlyExtension):
    name = "Security group diagnosis"
    alias = verdict.ALIAS
    description = (
        "Tells why a port allows or drops a packet, and how each host's firewall is doing."
    )
    routes = (
        ReadOnlyRoute("security-group-verdict", verdict.of_packet),
        ReadOnlyRoute("security-group-hosts", hosts.listing),
    )
