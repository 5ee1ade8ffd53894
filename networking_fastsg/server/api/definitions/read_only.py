"""An API extension that only adds documents to read."""

from collections.abc import Sequence
from typing import Any

from neutron_lib.api import extensions

from networking_fastsg.server.api.definitions import provider_class
from networking_fastsg.server.compat.routes import ReadOnlyRoute


class ReadOnlyExtension(extensions.ExtensionDescriptor):
    name: str
    alias: str
    description: str
    routes: Sequence[ReadOnlyRoute]

    @classmethod
    def get_name(cls) -> str:
        return cls.name

    @classmethod
    def get_alias(cls) -> str:
        return cls.alias

    @classmethod
    def get_description(cls) -> str:
        return cls.description

    @classmethod
    def get_updated(cls) -> str:
        return provider_class.UPDATED_TIMESTAMP

    @classmethod
    def get_required_extensions(cls) -> list[str]:
        return provider_class.REQUIRED_EXTENSIONS

    @classmethod
    def get_resources(cls) -> list[Any]:
        return [route.for_mapper() for route in cls.routes]

    @classmethod
    def get_pecan_resources(cls) -> list[Any]:
        return [route.for_pecan() for route in cls.routes]
