"""The private Neutron names that the agent relies on are there, and their loss is noticed."""

import subprocess
import sys

import pytest

AGENT = "from neutron.plugins.ml2.drivers.openvswitch.agent import ovs_neutron_agent as module"


def check_after(damage):
    """In a process of its own, since a refusal ends it."""
    check = "from networking_fastsg.agent.compat import contract; contract.require_classes()"
    program = f"{AGENT}; {damage}; {check}"
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=300
    )


def test_the_installed_neutron_keeps_the_contract():
    result = check_after("pass")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "damage",
    [
        "del module.OVSNeutronAgent._set_port_vlan",
        "module.OVSNeutronAgent._set_port_vlan = lambda self, port: None",
    ],
)
def test_a_changed_method_is_refused_by_name(damage):
    result = check_after(damage)
    assert result.returncode == 1
    assert "OVSNeutronAgent._set_port_vlan(port vlan)" in result.stderr
