"""The agent extension. It connects the firewall's engine to RPC and to the agent's loop."""

from typing import Any

from neutron_lib import constants
from neutron_lib.agent import l2_extension
from neutron_lib.callbacks import events, registry
from neutron_lib.plugins.ml2 import ovs_constants
from oslo_config import cfg

from networking_fastsg.agent import control, startup
from networking_fastsg.agent.compat import contract, empty_switch, reconnects
from networking_fastsg.agent.compat.hooks import port_cache, port_pushes, shutdown
from networking_fastsg.agent.compat.hooks.loop import Loop
from networking_fastsg.agent.compat.hooks.port_events import PortEvents
from networking_fastsg.agent.rpc.explain_endpoint import VerdictAnswerer
from networking_fastsg.agent.rpc.sync import Answerers, Syncer
from networking_fastsg.agent.traffic.recorder import Recorder
from networking_fastsg.agent.traffic.rule_uses import UseReporter


class FastsgAgentExtension(l2_extension.L2AgentExtension):
    def __init__(self) -> None:
        # Extensions are built before the agent subscribes to anything, or writes any flow.
        port_pushes.choose_topics()
        if startup.has_firewall_driver():
            empty_switch.hold_closed_at_start()

    def initialize(self, connection: Any, driver_type: str) -> None:
        if driver_type != ovs_constants.EXTENSION_DRIVER_TYPE:
            startup.refuse(f"fastsg needs the OVS agent, not {driver_type}.")
        startup.require_firewall_driver()
        contract.require_classes()
        registry.subscribe(self._agent_built, constants.AGENT_TYPE_OVS, events.AFTER_INIT)

    def handle_port(self, context: Any, data: Any) -> None:
        """Does nothing.

        It is too late to wire the port: the agent has put it on its network by now.
        """

    def delete_port(self, context: Any, data: Any) -> None:
        """Does nothing, because the agent tells the firewall driver too."""

    def _agent_built(self, _resource: str, _event: str, agent: Any, payload: Any = None) -> None:
        with startup.refusing_on_error("fastsg cannot attach to this agent"):
            self._attach(agent)

    def _attach(self, agent: Any) -> None:
        contract.require_agent(agent)
        driver = agent.sg_agent.firewall
        loop = Loop(agent)
        ports = port_cache.PortCache(agent, loop)
        recorder = Recorder(driver.engine, driver.connect)
        driver.on_ports_changed = recorder.note_ports_changed
        answerers = Answerers(VerdictAnswerer(driver).answer, recorder.answer)
        syncer = Syncer(driver.engine, ports, answerers)
        # Neutron's registry holds its subscribers weakly.
        self._port_events = PortEvents(agent, driver, loop, ports)
        shutdown.exit_with_loop(agent, loop)
        loop.on_exit(syncer.stop)
        driver.engine.start()
        syncer.start()
        recorder.start()
        UseReporter(driver.connect, syncer.report_uses).start()
        control.start(driver)
        if cfg.CONF.fastsg.shortcut_reconnects:
            reconnects.shorten_backoff(agent.int_br)
