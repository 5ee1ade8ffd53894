"""A compute host: a switch, the OVS agent, and the part of Nova that plugs VMs."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.computes.agents import OvsAgent
from networking_fastsg.sandbox.computes.switch import Switch
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.machine.fabric import Fabric
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.server import Server
from networking_fastsg.sandbox.spec import ComputeSpec, Driver
from networking_fastsg.sandbox.waiting import wait_until


def _plugging(device: str, port: Resource, bridge: str, *settings: str) -> list[str]:
    """Returns what os-vif tells ovs-vsctl. The port has no tag until the agent acts."""
    ids = {"iface-id": port["id"], "attached-mac": port["mac_address"], "iface-status": "active"}
    arguments = ["--", "add-port", bridge, device, "--", "set", "Interface", device, *settings]
    return arguments + [f'external_ids:{key}="{value}"' for key, value in ids.items()]


class Compute:
    def __init__(self, number: int, spec: ComputeSpec, fabric: Fabric, server: Server) -> None:
        self._number = number
        self._fabric = fabric
        self._server = server
        self._database = server.database
        self._site = server.database.site
        self.host = f"compute{number}"
        self.namespace = self._site.namespace(self.host)
        self.switch = Switch(self._site, self.namespace, self.host, number, server.stack.datapath)
        self.agent = OvsAgent(self.switch, server, spec)
        self.vms: list[VM] = []
        # This many seconds pass between two looks at a booting port's status.
        self.active_poll = 0.1

    @property
    def services(self) -> list[Service]:
        return [*self.switch.services, self.agent]

    def create(self) -> None:
        self._fabric.add_host(self.namespace, self._number)
        self.switch.create()

    def plug(
        self,
        port: Resource,
        *,
        wait: bool = True,
        bind: bool = True,
        addresses: bool = True,
        ofport: int | None = None,
        bridge: str = "br-int",
    ) -> VM:
        """Boot a VM on a port.

        `bind` first binds the port to this host, `wait` waits until it is ACTIVE, and without
        `addresses` the guest has none until it asks for a lease.
        """
        [vm] = self._wire([self.bind(port) if bind else port], addresses)
        vm.boot()
        self.attach([vm], ofport, bridge)
        if wait:
            self.wait_active([vm])
        return vm

    def plug_many(self, ports: Sequence[Resource], *, wait: bool = True) -> list[VM]:
        """Plug ports in one switch transaction. A guest boots when it is first used."""
        vms = self._wire([self.bind(port) for port in ports], addresses=True)
        self.attach(vms)
        if wait:
            self.wait_active(vms, timeout=120 + 2 * len(vms))
        return vms

    def plug_hollow(self, ports: Sequence[Resource]) -> None:
        """Plug bound ports that have no guest, and stay until the cloud ends.

        The userspace datapath reads every device for each packet. A patch port costs it nothing.
        """
        arguments = []
        for port in ports:
            name = f"tap{port['id'][:11]}"
            arguments += _plugging(name, port, "br-int", "type=patch", "options:peer=nowhere")
        self.switch.vsctl(*arguments)
        self._wait_active([port["id"] for port in ports], 120 + 2 * len(ports))

    def unplug(self, *vms: VM) -> None:
        """Remove VMs from the host. Their ports stay in Neutron."""
        if not vms:
            return
        self.detach(vms)
        if self.switch.emulator:
            self.switch.emulator.remove_twins([vm.interface for vm in vms])
        self.namespace.ip(*(command for vm in vms for command in vm.unwiring()))
        for vm in vms:
            vm.destroy()
            self.vms.remove(vm)

    def bind(self, port: Resource) -> Resource:
        if port.get("binding:host_id") == self.host:
            return port
        return self._server.admin.update("port", port["id"], **{"binding:host_id": self.host})

    def _wire(self, ports: Sequence[Resource], addresses: bool) -> list[VM]:
        subnets = self._database.sql("SELECT id, cidr FROM subnets")
        lengths = {subnet["id"]: subnet["cidr"].partition("/")[2] for subnet in subnets}
        hybrid = self.agent.driver == Driver.IPTABLES_HYBRID
        vms = []
        for port in ports:
            fixed_ips = port["fixed_ips"] if addresses else []
            cidrs = [f"{ip['ip_address']}/{lengths[ip['subnet_id']]}" for ip in fixed_ips]
            guest = self._site.namespace(f"{self.host}-{port['id'][:11]}")
            vms.append(VM(port, self.namespace, guest, cidrs, hybrid))
        self.namespace.ip(*(command for vm in vms for command in vm.wiring()))
        if self.switch.emulator:
            self.switch.emulator.add_twins([vm.interface for vm in vms])
        self.vms += vms
        return vms

    def attach(self, vms: Sequence[VM], ofport: int | None = None, bridge: str = "br-int") -> None:
        """Put the VMs' devices on a bridge. With `detach`, this moves a VM to another ofport."""
        arguments = []
        for vm in vms:
            wanted = [f"ofport_request={ofport}"] if ofport else []
            arguments += _plugging(vm.interface, vm.port, bridge, *wanted)
        now = time.monotonic()
        self.switch.vsctl(*arguments)
        for vm in vms:
            vm.plugged_at = now

    def detach(self, vms: Sequence[VM]) -> None:
        self.switch.vsctl(
            *(word for vm in vms for word in ("--", "--if-exists", "del-port", vm.interface))
        )

    def ofport(self, vm: VM) -> int:
        return int(self.switch.vsctl("get", "Interface", vm.interface, "ofport"))

    def vlan_tag(self, vm: VM) -> int:
        """Returns the VLAN tag of the VM's port, or 0 if it has none."""
        return int(self.switch.vsctl("get", "Port", vm.interface, "tag").strip("[]") or 0)

    def wait_active(self, vms: Sequence[VM], timeout: float = 120) -> float:
        """Wait until Neutron has all these ports ACTIVE, and return the time."""
        return self._wait_active([vm.id for vm in vms], timeout)

    def _wait_active(self, ids: list[str], timeout: float) -> float:
        query = "SELECT id FROM ports WHERE id IN %s AND status = 'ACTIVE'"
        wait_until(
            lambda: len(self._database.sql(query, ids)) == len(ids),
            f"{len(ids)} port(s) on {self.host} to be ACTIVE",
            timeout,
            interval=self.active_poll if len(ids) == 1 else 0.1,
        )
        return time.monotonic()

    def wait_quiet(self, timeout: float = 120) -> None:
        """Wait until the agent has left the switch alone for longer than it takes to react."""
        self.switch.wait_quiet(1 if self.agent.driver == Driver.FASTSG else 3, timeout)

    @contextlib.contextmanager
    def partitioned(self) -> Iterator[None]:
        """Silently lose everything between this host and the broker. VMs are not affected."""
        self._fabric.set_managed(self._number, False)
        try:
            yield
        finally:
            self._fabric.set_managed(self._number, True)
