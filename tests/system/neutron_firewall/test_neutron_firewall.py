"""Neutron's packet-level firewall tests, run from its package against fastsg."""

import ipaddress
import itertools

import pytest
from neutron.tests.functional.agent import test_firewall as upstream

from tests.system.behaviour.harness.lab import UNFILTERED, Lab
from tests.system.neutron_firewall import adapter

_IPTABLES = "it inspects the iptables driver's own rules"
_SOURCE_PORTS = "it needs a rule on source ports, which the API cannot express"
CANNOT_APPLY = {
    "test_rule_application_converges": _IPTABLES,
    "test_rule_ordering_correct": _IPTABLES,
    "test_next_port_closed": _SOURCE_PORTS,
    "test_connection_with_source_port_range": _SOURCE_PORTS,
}
_CASES = (upstream.FirewallTestCase, upstream.FirewallTestCaseIPv6)


def _tests():
    for case in _CASES:
        for name in (name for name in vars(case) if name.startswith("test_")):
            marks = [pytest.mark.skip(reason=CANNOT_APPLY[name])] if name in CANNOT_APPLY else []
            yield pytest.param(case, name, id=f"{case.__name__}.{name}", marks=marks)


@pytest.fixture(scope="module")
def lab(cloud):
    lab = Lab(cloud)
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def new_ports(lab):
    """Makes a test's two ports. The tests take the addresses after the VM's to be free."""
    subnets = {case: ipaddress.ip_interface(case.ip_cidr).network for case in _CASES}
    network = lab.api.create_network(*map(str, subnets.values()))
    offsets = itertools.count(5, 5)

    def requests(case, group):
        peer = subnets[case][next(offsets)]
        return (
            lab.port(network, lab.home, group, fixed_ips=[{"ip_address": str(peer + 1)}]),
            lab.port(network, lab.home, fixed_ips=[{"ip_address": str(peer)}], **UNFILTERED),
        )

    return requests


@pytest.mark.parametrize(("case", "name"), list(_tests()))
def test_upstream(lab, new_ports, case, name):
    test = case(name)
    # Not "openvswitch", for which Neutron skips some tests that do apply.
    test.firewall_name = "fastsg"
    test.firewall = adapter.Firewall(lab)
    group = test.FAKE_SECURITY_GROUP_ID
    vm, peer = lab.boot(*new_ports(case, test.firewall.group(group)))
    test.net_id = vm.port["network_id"]
    test.src_port_desc = test._create_port_description(
        vm.id, vm.addresses, vm.mac, [group], test.net_id
    )
    try:
        with adapter.Tester(lab.home, vm, peer) as test.tester:
            getattr(test, name)()
    finally:
        lab.close()
