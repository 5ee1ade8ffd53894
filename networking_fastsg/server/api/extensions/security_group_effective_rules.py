"""Announces a port's effective rules to Neutron's extension manager."""

from networking_fastsg.server.api.definitions.read_only import ReadOnlyExtension
from networking_fastsg.server.api.routes import effective_rules
from networking_fastsg.server.compat.routes import ReadOnlyRoute


class Security_group_effective_rules(ReadOnlyExtension):
    name = "Effective security group rules"
    alias = effective_rules.ALIAS
    description = "Lists the rules that apply to a port, and whether its host has them."
    routes = (ReadOnlyRoute("security-group-effective-rules", effective_rules.of_port),)
