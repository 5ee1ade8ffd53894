"""Another agent extension, which the agent loads. It writes its flows once."""

from neutron_lib.agent import l2_extension


class Neighbour(l2_extension.L2AgentExtension):
    def consume_api(self, agent_api):
        self._bridge = agent_api.request_int_br()

    def initialize(self, connection, driver_type):
        for table in (0, 60, 71, 82, 94, 200):
            self._bridge.install_drop(table_id=table, priority=7, eth_src="02:00:00:00:00:07")

    def handle_port(self, context, data):
        """It has no flows for a port."""

    def delete_port(self, context, data):
        """See `handle_port`."""
