"""Announces the attributes of a quarantine's groups to Neutron's extension manager."""

from neutron_lib.api import extensions

from networking_fastsg.server.api import quarantine_definition


class Provider_quarantine(extensions.APIExtensionDescriptor):
    api_definition = quarantine_definition
