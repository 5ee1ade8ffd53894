"""Keeps a switch that has no flows closed while the agent starts.

Such a switch drops everything. But the agent's first act is to make it forward everything, long
before it builds the firewall driver.
"""

from typing import Any

from neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native import br_int
from neutron_lib.plugins.ml2 import ovs_constants

from networking_fastsg.agent.compat import bridge
from networking_fastsg.agent.switch.connection import Connection
from networking_fastsg.pipeline.gate.entry import HOLD_FLOW


def hold_closed_at_start() -> None:
    """Acts only once. After a later restart of the switch, our flows go in before the agent's."""
    original = br_int.OVSIntegrationBridge.setup_default_table

    def hold_then_set_up(int_br: Any, *args: Any, **kwargs: Any) -> None:
        if not int_br.dump_flows(ovs_constants.CANARY_TABLE):
            Connection(bridge.datapath(int_br)).commit(dict([HOLD_FLOW]))
        br_int.OVSIntegrationBridge.setup_default_table = original
        original(int_br, *args, **kwargs)

    br_int.OVSIntegrationBridge.setup_default_table = hold_then_set_up
