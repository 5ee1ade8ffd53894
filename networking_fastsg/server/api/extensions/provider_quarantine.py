"""Announces the attributes of a quarantine's groups to Neutron's extension manager."""

from neutron_lib.api import extensions

from networking_fastsg.server.api.definitions import provider_quarantine


class Provider_quarantine(extensions.APIExtensionDescriptor):
    api_definition = provider_quarantine
