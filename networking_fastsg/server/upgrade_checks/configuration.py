"""Finds settings that enable only half of fastsg, or that have no effect."""

from collections.abc import Iterator

from oslo_config import cfg

from networking_fastsg import options
from networking_fastsg.options import NAME
from networking_fastsg.server import startup
from networking_fastsg.server.compat import config
from networking_fastsg.server.compat.shortcuts import known


def of_server() -> Iterator[str]:
    config.register_server_options()
    has_plugin = not options.PLUGIN_NAMES.isdisjoint(cfg.CONF.service_plugins)
    has_driver = NAME in cfg.CONF.ml2.mechanism_drivers
    if not has_plugin and not has_driver:
        return
    if not has_plugin:
        yield "add fastsg to [DEFAULT] service_plugins"
    if not has_driver:
        yield "add fastsg to [ml2] mechanism_drivers, or give ML2's file with --config-file"
    if not cfg.CONF.SECURITYGROUP.enable_security_group:
        yield "set [securitygroup] enable_security_group = true"
    if missing := startup.missing_schema():
        yield f"run `neutron-db-manage upgrade heads` (missing: {', '.join(missing)})"


def of_agent() -> Iterator[str]:
    config.register_agent_options()
    has_extension = NAME in cfg.CONF.agent.extensions
    has_driver = cfg.CONF.SECURITYGROUP.firewall_driver in options.DRIVER_NAMES
    if has_driver and not has_extension:
        yield "add fastsg to [agent] extensions"
    if has_extension and not has_driver:
        yield "set [securitygroup] firewall_driver = fastsg"


def unused_shortcuts() -> Iterator[str]:
    options.register()
    for name, reason in known.fallen_back().items():
        yield f"Neutron's own code runs in place of shortcut_{name}: {reason}"
