"""Announces ``provider_scope`` to Neutron's extension manager."""

from neutron_lib.api import extensions

from networking_fastsg.server.api import scope_definition


class Provider_scope(extensions.APIExtensionDescriptor):
    api_definition = scope_definition
