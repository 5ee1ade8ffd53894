"""A half-enabled server refuses to start. The missing migration is tested on the real one."""

import pytest
from neutron.plugins.ml2.plugin import Ml2Plugin
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_fastsg.server import startup
from tests.server.in_process import base


def test_plugin_without_the_mechanism_driver():
    with (
        pytest.raises(startup.StartupRefused, match=r"add fastsg to \[ml2\] mechanism_drivers"),
        base.running(mechanism_drivers=("logger",)),
    ):
        pass


def test_mechanism_driver_without_the_plugin():
    with (
        pytest.raises(startup.StartupRefused, match=r"add fastsg to \[DEFAULT\] service_plugins"),
        base.running(service_plugins=()),
    ):
        pass


def test_security_groups_turned_off():
    cfg.CONF.set_override("enable_security_group", False, group="SECURITYGROUP")
    with pytest.raises(startup.StartupRefused, match="enable_security_group"), base.running():
        pass


def test_a_neutron_that_breaks_the_contract(monkeypatch):
    monkeypatch.setattr(Ml2Plugin, "add_addresses", lambda self, context, id, addresses: None)
    with pytest.raises(startup.StartupRefused, match=r"lacks .*\.add_addresses\("), base.running():
        pass


def test_plugin_named_by_its_class():
    with base.running(service_plugins=("networking_fastsg.server.plugin.FastsgPlugin",)):
        assert directory.get_plugin("fastsg") is not None
