"""Neutron's agents on a compute."""

import re
from collections.abc import Sequence
from pathlib import Path

from networking_fastsg.sandbox import settings
from networking_fastsg.sandbox.computes.switch import Switch
from networking_fastsg.sandbox.machine import fabric, unprivileged
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.server import Server, neutron_command
from networking_fastsg.sandbox.spec import ComputeSpec, Settings


class Agent(Service):
    """`settings` may be changed; the agent reads them when it next starts."""

    def __init__(self, switch: Switch, server: Server, kind: str) -> None:
        super().__init__(server.database.site, switch.namespace, f"{switch.host}-{kind}")
        self.env |= switch.env
        self.settings: Settings = {}
        self.config_path = switch.folder / f"{kind}.conf"
        self._switch = switch
        self._server = server

    def _write_config(self, *own: Settings) -> Path:
        return settings.write(
            self.config_path,
            settings.common(self._switch.host, self._switch.folder),
            self._server.broker.client_settings(),
            self._switch.client_settings(),
            *own,
            self.settings,
        )

    def _with_private_namespaces(self, program: str, own: Settings) -> Sequence[object]:
        """`ip netns exec` gives the agent its own mounts, so no one else sees its namespaces."""
        private = 'mount -t tmpfs tmpfs /run/netns && exec "$@"'
        return ["sh", "-c", private, "sh", *neutron_command(program, self._write_config(own))]

    def _registered(self, program: str) -> bool:
        query = "SELECT 1 FROM agents WHERE host = %s AND `binary` = %s"
        return bool(self._server.database.sql(query, self._switch.host, program))


class OvsAgent(Agent):
    """The OVS agent, which is ready once its loop has made one pass."""

    def __init__(self, switch: Switch, server: Server, spec: ComputeSpec) -> None:
        super().__init__(switch, server, "agent")
        self.driver = spec.driver
        self.settings = spec.settings
        self.unprivileged = server.stack.unprivileged_agents
        self._home = switch.folder / "agent-home"
        if self.unprivileged:
            self.env |= {"HOME": str(self._home), "TMPDIR": str(self._home)}

    def _command(self) -> Sequence[object]:
        address = fabric.tunnel_address(self._switch.number)
        own = settings.ovs_agent(self.driver, address, self._server.logging)
        if not self.unprivileged:
            return neutron_command("neutron-openvswitch-agent", self._write_config(own))
        config = self._write_config(own, {"agent": {"root_helper": unprivileged.ROOT_HELPER}})
        folder = self._switch.folder
        self._home.mkdir(exist_ok=True)
        for writable in (folder, self._home):
            unprivileged.share(writable, 0o1770)
        unprivileged.share(config, 0o640)
        # Deployments let the agent into the switch's database, and not into its control socket.
        unprivileged.share(folder / "db.sock", 0o660)
        command = neutron_command("neutron-openvswitch-agent", config)
        return unprivileged.command(command, self.env, [folder], self.site.folder / self.name)

    def _ready(self) -> bool:
        looped = re.search(r"rpc_loop - iteration:\d+ completed", self.log())
        return bool(looped) and self._registered("neutron-openvswitch-agent")


class DhcpAgent(Agent):
    """Stopping it also ends its dnsmasq processes and their namespaces."""

    def __init__(self, switch: Switch, server: Server) -> None:
        super().__init__(switch, server, "dhcp")

    def _command(self) -> Sequence[object]:
        dnsmasq_config = self._switch.folder / "dnsmasq.conf"
        dnsmasq_config.write_text("user=root\n")  # Nobody else can read the cloud's folder.
        own = settings.dhcp_agent(dnsmasq_config)
        return self._with_private_namespaces("neutron-dhcp-agent", own)

    def _ready(self) -> bool:
        synced = "Synchronizing state complete" in self.log()
        return synced and self._registered("neutron-dhcp-agent")
