"""Announces the status resources to Neutron's extension manager."""

from typing import Any

from neutron.api import extensions as neutron_extensions
from neutron.api.v2 import resource
from neutron_lib.api import extensions, faults

from networking_fastsg.server.api import definition, status


class Security_group_status(extensions.ExtensionDescriptor):
    def get_name(self) -> str:
        return "Security group status"

    def get_alias(self) -> str:
        return status.ALIAS

    def get_description(self) -> str:
        return "Tells which hosts enforce a security group's present rules and members."

    def get_updated(self) -> str:
        return definition.UPDATED_TIMESTAMP

    def get_required_extensions(self) -> list[str]:
        return definition.REQUIRED_EXTENSIONS

    def get_resources(self) -> list[Any]:
        group = {"member_name": "security_group", "collection_name": "security-groups"}
        return [
            neutron_extensions.ResourceExtension(
                path, resource.Resource(controller, faults.FAULT_MAP), parent
            )
            for path, controller, parent in (
                ("status", status.GroupStatusController(), group),
                ("security-group-publisher", status.PublisherController(), None),
            )
        ]
