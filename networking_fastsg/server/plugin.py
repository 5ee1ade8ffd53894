"""The service plugin: it serves the API, and gives the publisher its processes."""

from typing import Any

from neutron_lib.services import base

from networking_fastsg import options
from networking_fastsg.server import service, startup
from networking_fastsg.server.api import change_log, extensions
from networking_fastsg.server.api.definitions import (
    provider_class,
    provider_priority,
    provider_quarantine,
    provider_scope,
)
from networking_fastsg.server.api.groups import (
    address_edits,
    attributes,
    hidden_addresses,
    listed_ports,
    rule_quota,
    tenant_reads,
)
from networking_fastsg.server.api.guards import (
    dhcp_guard,
    group_guards,
    limits,
    log_guard,
    port_guards,
    port_limits,
    quarantine_guards,
)
from networking_fastsg.server.api.ports import port_changes, port_groups, port_hosts
from networking_fastsg.server.api.quarantine import marks, servers
from networking_fastsg.server.api.routes import effective_rules, status, traffic, verdict
from networking_fastsg.server.compat import pushes, rest, shortcuts
from networking_fastsg.server.db import stock_agents
from networking_fastsg.server.publishing import periodic_jobs


class FastsgPlugin(base.ServicePluginBase):
    supported_extension_aliases = [  # noqa: RUF012 (Neutron declares it so)
        provider_class.ALIAS,
        provider_scope.ALIAS,
        provider_priority.ALIAS,
        provider_quarantine.ALIAS,
        status.ALIAS,
        verdict.ALIAS,
        traffic.ALIAS,
        effective_rules.ALIAS,
    ]

    def __init__(self) -> None:
        super().__init__()
        startup.require_mechanism_driver()
        startup.require_contract()
        startup.require_security_groups()
        startup.require_schema()
        rest.append_api_extensions_path(list(extensions.__path__))
        # These come first, so that the wrappers below go round them.
        pushes.install(stock_agents.may_be_listening, port_hosts.of_change)
        shortcuts.register()
        address_edits.register()
        port_hosts.register()
        stock_agents.register()
        attributes.register()
        listed_ports.register()
        port_groups.register()
        port_changes.register()
        tenant_reads.register()
        group_guards.register()
        port_guards.register()
        quarantine_guards.register()
        servers.register()
        marks.register()
        dhcp_guard.register()
        limits.register()
        port_limits.register()
        rule_quota.register()
        log_guard.register()
        change_log.register()
        hidden_addresses.reveal()
        self.add_workers(service.workers())
        marks.catch_up()
        # Changes made while the plugin was off left no markers.
        periodic_jobs.request_audit()

    def start_rpc_listeners(self) -> list[Any]:
        return service.start_rpc_listeners()

    @classmethod
    def get_plugin_type(cls) -> str:
        return options.NAME

    def get_plugin_description(self) -> str:
        return "Provider security groups, and ordered delivery of security-group changes"
