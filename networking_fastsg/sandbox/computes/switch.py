"""One compute's Open vSwitch."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence

from networking_fastsg.sandbox.computes.flowmods import FlowMods
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine import fabric
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.qemu import emulator, emulator_client
from networking_fastsg.sandbox.spec import Settings
from networking_fastsg.sandbox.stack import Datapath
from networking_fastsg.sandbox.waiting import wait_until

_UNDERLAY_BRIDGE = f"br-{fabric.UNDERLAY}"
_PHYSNET_BRIDGE = f"br-{fabric.PHYSNET}"
_OVSDB_PORT = 6640


class Switch:
    def __init__(
        self,
        site: Site,
        namespace: Namespace,
        host: str,
        number: int,
        datapath: Datapath = Datapath.USERSPACE,
    ) -> None:
        self.namespace = namespace
        self.host = host
        self.number = number
        self.datapath = datapath
        self.datapath_type = "system" if datapath == Datapath.KERNEL else "netdev"
        self.folder = site.folder / host
        self.env = {f"OVS_{kind}DIR": str(self.folder) for kind in ("RUN", "DB", "LOG", "SYSCONF")}
        tool_env = site.environment(f"{host}-tools")
        self.emulator = None
        if datapath == Datapath.KERNEL and emulator.is_needed():
            agent_address = fabric.management_address(number)
            self.emulator = emulator.Emulator(site, namespace, host, agent_address)
            self.env["PATH"] = f"{self.emulator.programs}:{tool_env['PATH']}"
        # This is where ovs-vswitchd runs, and has its devices.
        self.machine = self.emulator or namespace
        self._tool_env = tool_env | self.env
        self.ovsdb = Ovsdb(site, self)
        self.vswitchd = Vswitchd(site, self)
        self._recordings = 0

    @property
    def services(self) -> list[Service]:
        return [service for service in (self.emulator, self.ovsdb, self.vswitchd) if service]

    def client_settings(self) -> Settings:
        """Returns the settings that point an agent at this switch."""
        settings = {"ovsdb_connection": self.ovsdb.address, "datapath_type": self.datapath_type}
        if self.emulator:
            settings["of_listen_address"] = fabric.management_address(self.number)
        return {"ovs": settings}

    def create(self) -> None:
        self.folder.mkdir()
        if self.emulator:
            self.emulator.create()
            self.emulator.start()
            self.emulator.add_twins([fabric.UNDERLAY, fabric.PHYSNET])
            # The agent insists on seeing its tunnel address.
            self.namespace.ip(f"address add {fabric.tunnel_address(self.number)}/32 dev lo")
        self.run("ovsdb-tool", "create", self.folder / "conf.db")
        self.ovsdb.start()
        self.vsctl("--no-wait", "init")
        self._add_bridge(fabric.PHYSNET)
        if self.datapath == Datapath.KERNEL:
            self.machine.ip(
                f"link set dev {fabric.UNDERLAY} arp on",
                f"address add {fabric.tunnel_address(self.number)}/24 dev {fabric.UNDERLAY}",
            )
        else:
            self._add_bridge(fabric.UNDERLAY)
            hwaddr = f'other_config:hwaddr="{fabric.tunnel_mac(self.number)}"'
            self.vsctl("--no-wait", "set", "Bridge", _UNDERLAY_BRIDGE, hwaddr)
        self.vswitchd.start()

    def _add_bridge(self, device: str) -> None:
        self.vsctl(
            *f"--no-wait add-br br-{device} -- add-port br-{device} {device}".split(),
            *f"-- set Bridge br-{device} datapath_type={self.datapath_type}".split(),
        )

    def run(self, *command: object, stdin: str = "") -> str:
        """Run a command on this host, with the OVS tools pointed at this switch."""
        return run(*self.namespace.command(*command), stdin=stdin, env=self._tool_env)

    def vsctl(self, *arguments: object) -> str:
        return run("ovs-vsctl", "--timeout=60", *arguments, env=self._tool_env).strip()

    def ofctl(self, *arguments: object, stdin: str = "") -> str:
        return run("ovs-ofctl", "-O", "OpenFlow14", *arguments, stdin=stdin, env=self._tool_env)

    def appctl(self, *arguments: object) -> str:
        return run("ovs-appctl", "--timeout=60", *arguments, env=self._tool_env)

    def flows(self, match: str = "", bridge: str = "br-int", stats: bool = False) -> list[str]:
        """Returns the flows as ovs-ofctl prints them, sorted. `match` is like "table=72"."""
        flags = ["--no-names", "--stats" if stats else "--no-stats"]
        lines = self.ofctl(*flags, "dump-flows", bridge, match).splitlines()
        return sorted(line.strip() for line in lines if "actions=" in line)

    def flow_count(self, match: str = "") -> int:
        """Counts the flows of br-int without listing them."""
        return int(self.ofctl("dump-aggregate", "br-int", match).rpartition("flow_count=")[2])

    def unread_frames(self) -> dict[str, int]:
        """Counts, by device, the frames that a userspace switch was too slow to take in."""
        sockets = self.run("ss", "--packet", "--all", "--memory", "--oneline", "--no-header")
        return {name: int(count) for name, count in re.findall(r"\*:(\S+) .*,d(\d+)\)", sockets)}

    @contextlib.contextmanager
    def flow_mods(self) -> Iterator[FlowMods]:
        """Record the flow mods that br-int is sent. Logging them slows the switch a little."""
        # The log does not name the bridge, but the agent gives each bridge its own cookie.
        foreign = {
            int(flow.partition(",")[0].removeprefix("cookie="), 16)
            for bridge in set(self.vsctl("list-br").split()) & {"br-tun", _PHYSNET_BRIDGE}
            for flow in self.flows(bridge=bridge)
            if flow.startswith("cookie=")
        }
        recording = FlowMods(self.vswitchd.log_path, foreign)
        self.appctl("vlog/disable-rate-limit", "vconn")
        self.appctl("vlog/set", "vconn:console:dbg")
        self._recordings += 1
        try:
            yield recording
        finally:
            self._recordings -= 1
            if self.vswitchd.running and not self._recordings:
                self.appctl("vlog/set", "vconn:console:info")
            recording.close()

    def wait_quiet(self, quiet: float, timeout: float = 120) -> None:
        """Return once br-int has been sent no flow mod for `quiet` seconds."""
        with self.flow_mods() as mods:
            count, since = 0, time.monotonic()

            def is_quiet() -> bool:
                nonlocal count, since
                if (latest := len(mods)) != count:
                    count, since = latest, time.monotonic()
                return time.monotonic() - since >= quiet

            wait_until(is_quiet, f"the switch of {self.host} to be quiet", timeout)


class _Daemon(Service):
    def __init__(self, site: Site, switch: Switch, kind: str) -> None:
        super().__init__(site, switch.namespace, f"{switch.host}-{kind}")
        self.env |= switch.env
        self._switch = switch


class Ovsdb(_Daemon):
    def __init__(self, site: Site, switch: Switch) -> None:
        super().__init__(site, switch, "ovsdb")
        self.address = f"unix:{switch.folder}/db.sock"

    def _command(self) -> Sequence[object]:
        database = self._switch.folder / "conf.db"
        remotes = [f"--remote=p{self.address}"]
        if self._switch.emulator:
            remotes.append(f"--remote=ptcp:{_OVSDB_PORT}:{emulator_client.OUTSIDE}")
        return ["ovsdb-server", database, *remotes, "-vsyslog:off"]

    def _ready(self) -> bool:
        return "ovsdb-server (Open vSwitch)" in self.log()


class Vswitchd(_Daemon):
    def __init__(self, site: Site, switch: Switch) -> None:
        super().__init__(site, switch, "vswitchd")

    def _command(self) -> Sequence[object]:
        command = ["ovs-vswitchd", "--pidfile", "-vsyslog:off"]
        if self._switch.datapath == Datapath.USERSPACE:
            command.append("--disable-system")
        if self._switch.emulator:
            return [*emulator.STAND_IN, *command, f"tcp:{emulator_client.OUTSIDE}:{_OVSDB_PORT}"]
        return [*command, self._switch.ovsdb.address]

    def _ready(self) -> bool:
        if "ovs-vswitchd (Open vSwitch)" not in self.log():
            return False
        return self._switch.datapath == Datapath.KERNEL or self._route_tunnels()

    def _route_tunnels(self) -> bool:
        self.namespace.ip(
            f"address replace {fabric.tunnel_address(self._switch.number)}/24 "
            f"dev {_UNDERLAY_BRIDGE}",
            f"link set dev {_UNDERLAY_BRIDGE} up",
        )
        try:
            # OVS forgets the routes that it has from the kernel for a moment whenever a device
            # comes or goes, and drops tunnelled packets then, as it does when a neighbour expires.
            route = f"{fabric.tunnel_address(0)}/24"
            self._switch.appctl("ovs/route/add", route, _UNDERLAY_BRIDGE)
        except SandboxError:  # It has not seen the address yet.
            return False
        self._switch.appctl("tnl/neigh/aging", 3600)
        return True

    def restart_keeping_flows(self) -> None:
        """Restart, and put the flows back before the agent can connect."""
        switch = self._switch
        saved = {name: switch.flows(bridge=name) for name in switch.vsctl("list-br").split()}
        self.stop()
        # flow-restore-wait would not do: when that ends, OVS 3.1 flushes each bridge with a
        # controller.
        self.namespace.ip("link set lo down")
        try:
            self.start()
            for name, flows in saved.items():
                switch.ofctl("--bundle", "add-flows", name, "-", stdin="\n".join(flows))
        finally:
            self.namespace.ip("link set lo up")
