"""Announces ``provider_scope`` to Neutron's extension manager."""

from neutron_lib.api import extensions

from networking_fastsg.server.api.definitions import provider_scope


class Provider_scope(extensions.APIExtensionDescriptor):
    api_definition = provider_scope
