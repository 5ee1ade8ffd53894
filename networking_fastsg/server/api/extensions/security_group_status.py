"""Announces the status resources to Neutron's extension manager."""

from typing import Any

from neutron_lib.api import extensions, faults

from networking_fastsg.server.api import definition, status
from networking_fastsg.server.compat import rest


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
        group = {"member_name": "security_group", "collection_name": "security-groups"}
        return [
            rest.ResourceExtension(
                path,
                rest.Resource(controller, faults.FAULT_MAP),
                parent,
                collection_methods={"update": "PUT", "delete": "DELETE"},
            )
            for path, controller, parent in (
                ("status", status.GroupStatusController(), group),
                ("security-group-publisher", status.PublisherController(), None),
            )
        ]
