"""Neutron's own security-group and address-group API tests, with our drivers loaded."""

import pytest
from neutron.tests.unit.extensions import test_address_group
from neutron.tests.unit.plugins.ml2 import test_security_group as ml2_tests

from tests.server.in_process import base


class TestSecurityGroups(ml2_tests.TestMl2SecurityGroups, base.WithFastsg):
    """ML2's class inherits every test of ``test_securitygroup.TestSecurityGroups``."""


@pytest.mark.long
class TestServerRpc(ml2_tests.TestMl2SGServerRpcCallBack, base.WithFastsg):
    """What stock agents ask the server, and go on asking during a roll-out."""


class TestAddressGroups(test_address_group.TestAddressGroup, base.WithFastsg):
    pass
