"""Neutron's L3 agent on a compute. The server needs the router plugin."""

from collections.abc import Sequence

from networking_fastsg.sandbox import Cloud, Compute
from networking_fastsg.sandbox.computes.agents import Agent


class L3Agent(Agent):
    def __init__(self, cloud: Cloud, compute: Compute, mode: str) -> None:
        super().__init__(compute.switch, cloud.server, "l3")
        self._mode = mode
        cloud.added_services.append(self)

    def _command(self) -> Sequence[object]:
        own = {
            "agent_mode": self._mode,
            "interface_driver": "openvswitch",
            "enable_metadata_proxy": False,
        }
        return self._with_private_namespaces("neutron-l3-agent", {"DEFAULT": own})

    def _ready(self) -> bool:
        return "L3 agent started" in self.log() and self._registered("neutron-l3-agent")
