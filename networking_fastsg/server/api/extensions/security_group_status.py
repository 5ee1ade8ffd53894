"""Announces the status resources to Neutron's extension manager."""

from networking_fastsg.server.api.definitions.read_only import ReadOnlyExtension
from networking_fastsg.server.api.routes import status
from networking_fastsg.server.compat.routes import ReadOnlyRoute


class Security_group_status(ReadOnlyExtension):
    name = "Security group status"
    alias = status.ALIAS
    description = "Tells which hosts enforce a security group's present rules and members."
    routes = (
        ReadOnlyRoute("status", status.of_group, parent="security_group"),
        ReadOnlyRoute("security-group-statuses", status.of_groups),
        ReadOnlyRoute("security-group-publisher", status.of_publisher),
    )
