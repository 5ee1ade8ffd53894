"""The service plugin: it serves the API, and gives the publisher its processes."""

from typing import Any

from neutron_lib.services import base

from networking_fastsg import options
from networking_fastsg.server import service, startup
from networking_fastsg.server.api import (
    definition,
    dhcp_guard,
    extensions,
    group_settings,
    guards,
    hidden_addresses,
    limits,
    port_changes,
    port_groups,
    port_guards,
    priority_definition,
    quarantine_definition,
    quarantine_guards,
    quarantine_marks,
    quarantined_servers,
    rule_quota,
    scope_definition,
    status,
    tenant_reading,
    verdict,
)
from networking_fastsg.server.compat import rest, shortcuts
from networking_fastsg.server.publishing import upkeep


class FastsgPlugin(base.ServicePluginBase):
    supported_extension_aliases = [  # noqa: RUF012 (Neutron declares it so)
        definition.ALIAS,
        scope_definition.ALIAS,
        priority_definition.ALIAS,
        quarantine_definition.ALIAS,
        status.ALIAS,
        verdict.ALIAS,
    ]

    def __init__(self) -> None:
        super().__init__()
        startup.require_mechanism_driver()
        startup.require_contract()
        startup.require_security_groups()
        startup.require_schema()
        rest.append_api_extensions_path(list(extensions.__path__))
        # First, so that the wrappers below go round them.
        shortcuts.register()
        group_settings.register()
        port_groups.register()
        port_changes.register()
        tenant_reading.register()
        guards.register()
        port_guards.register()
        quarantine_guards.register()
        quarantined_servers.register()
        quarantine_marks.register()
        dhcp_guard.register()
        limits.register()
        rule_quota.register()
        hidden_addresses.register()
        hidden_addresses.reveal()
        self.add_workers(service.workers())
        quarantine_marks.catch_up()
        # Changes made while the plugin was off left no markers.
        upkeep.request_audit()

    def start_rpc_listeners(self) -> list[Any]:
        return service.start_rpc_listeners()

    @classmethod
    def get_plugin_type(cls) -> str:
        return options.NAME

    def get_plugin_description(self) -> str:
        return "Provider security groups, and ordered delivery of security-group changes"
