"""Announces ``provider_class`` to Neutron's extension manager."""

from neutron_lib.api import extensions

from networking_fastsg.server.api.definitions import provider_class


# Neutron looks for the capitalised file name.
class Provider_class(extensions.APIExtensionDescriptor):
    api_definition = provider_class
