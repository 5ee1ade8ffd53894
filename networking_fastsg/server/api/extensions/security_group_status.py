"""Announces the status resources to Neutron's extension manager."""

from typing import Any

from neutron_lib.api import extensions

from networking_fastsg.server.api import definition, status
from networking_fastsg.server.compat.routes import ReadOnlyRoute

_ROUTES = (
    ReadOnlyRoute("status", status.of_group, parent="security_group"),
    ReadOnlyRoute("security-group-publisher", status.of_publisher),
)


class Security_group_status(extensions.ExtensionDescriptor):
    @classmethod
    def get_name(cls) -> str:
        return "Security group status"

    @classmethod
    def get_alias(cls) -> str:
        return status.ALIAS

    @classmethod
    def get_description(cls) -> str:
        return "Tells which hosts enforce a security group's present rules and members."

    @classmethod
    def get_updated(cls) -> str:
        return definition.UPDATED_TIMESTAMP

    @classmethod
    def get_required_extensions(cls) -> list[str]:
        return definition.REQUIRED_EXTENSIONS

    @classmethod
    def get_resources(cls) -> list[Any]:
        return [route.for_mapper() for route in _ROUTES]

    @classmethod
    def get_pecan_resources(cls) -> list[Any]:
        return [route.for_pecan() for route in _ROUTES]
