"""Registers Neutron's own options, for a program that has not loaded what defines them."""

from neutron.conf.agent import agent_extensions_manager, securitygroups_rpc
from neutron.conf.plugins.ml2 import config as ml2_config


def register_server_options() -> None:
    ml2_config.register_ml2_plugin_opts()
    securitygroups_rpc.register_securitygroups_opts()


def register_agent_options() -> None:
    agent_extensions_manager.register_agent_ext_manager_opts()
    securitygroups_rpc.register_securitygroups_opts()
