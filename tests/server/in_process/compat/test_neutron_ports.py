"""Neutron's own tests of ML2's ports, networks and l2population, with our shortcuts in place."""

import pytest
from neutron.tests.unit.plugins.ml2 import test_plugin, test_port_binding
from neutron.tests.unit.plugins.ml2.drivers.l2pop import test_mech_driver

from networking_fastsg import options
from networking_fastsg.server.compat import shortcuts

by_hand = pytest.mark.by_hand


class WithShortcuts:
    """Without the plugin, since these tests choose their own drivers and service plugins."""

    def setUp(self):
        options.register()
        super().setUp()
        shortcuts.register()


class TestBinding(WithShortcuts, test_port_binding.PortBindingTestCase):
    pass


class TestRevisions(WithShortcuts, test_plugin.TestMl2PortsV2WithRevisionPlugin):
    pass


@by_hand
class TestPorts(WithShortcuts, test_plugin.TestMl2DvrPortsV2):
    pass


@by_hand
class TestSegments(WithShortcuts, test_plugin.TestMultiSegmentNetworks):
    pass


@by_hand
class TestL2population(WithShortcuts, test_mech_driver.TestL2PopulationRpcTestCase):
    pass
