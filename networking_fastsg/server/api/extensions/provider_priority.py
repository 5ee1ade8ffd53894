"""Announces the attributes that let a provider group block to Neutron's extension manager."""

from neutron_lib.api import extensions

from networking_fastsg.server.api.definitions import provider_priority


class Provider_priority(extensions.APIExtensionDescriptor):
    api_definition = provider_priority
