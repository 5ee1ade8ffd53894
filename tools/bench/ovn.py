"""The scenario on plain OVN, with the port groups and ACLs that Neutron's OVN driver would make."""

import contextlib
import ipaddress
import json
import shutil
import socket
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from networking_fastsg.sandbox.computes.switch import Switch
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import MissingRequirement, SandboxError
from networking_fastsg.sandbox.machine import fabric, processes
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import Janitor, Site
from tools.bench import usage
from tools.bench.packets import Knock, Wire
from tools.bench.plan import Plan, System
from tools.bench.stage import LOCAL_CIDR, REMOTE_CIDR, STRANGER, Moments, Stage, timed

_PROGRAMS = {"ovn-northd": "ovn-central", "ovn-controller": "ovn-host", "ip": "iproute2"}
_LAYOUT = (
    "ls-add local",
    "ls-add remote",
    "lsp-add local uplink",
    "lsp-set-type uplink localnet",
    "lsp-set-addresses uplink unknown",
    f"lsp-set-options uplink network_name={fabric.PHYSNET}",
    "pg-add closed",
    "pg-add circle",
)
_ACLS = (
    ("closed", "to-lport", 1001, "outport == @closed && ip", "drop"),
    ("closed", "from-lport", 1001, "inport == @closed && ip", "drop"),
    ("circle", "to-lport", 1002, "outport == @circle && ip4.src == $circle_ip4", "allow-related"),
    ("circle", "from-lport", 1002, "inport == @circle && ip4", "allow-related"),
    ("circle", "from-lport", 1002, "inport == @circle && ip6", "allow-related"),
)

Operation = dict[str, Any]


class _Daemon(Service):
    def __init__(self, site: Site, switch: Switch, name: str, *command: object) -> None:
        super().__init__(site, switch.namespace, name)
        folders = {f"OVN_{kind}DIR": str(switch.folder) for kind in ("RUN", "DB", "LOG")}
        self.env |= switch.env | folders
        self._argv = [*command, "-vsyslog:off"]

    def _command(self) -> Sequence[object]:
        return self._argv

    def _ready(self) -> bool:
        return "|INFO|" in self.log()


def _mutation(table: str, name: str, verb: str, ports: Sequence[Sequence[str]]) -> Operation:
    mutations = [["ports", verb, ["set", ports]]]
    return {"op": "mutate", "table": table, "where": [["name", "==", name]], "mutations": mutations}


class OvnStage(Stage):
    visiting = False

    def __init__(self, plan: Plan, site: Site, outside: Namespace, switch: Switch) -> None:
        self._site = site
        self._northbound, southbound = (f"unix:{switch.folder}/{db}.sock" for db in ("nb", "sb"))
        controller = _Daemon(site, switch, "controller", "ovn-controller", switch.ovsdb.address)
        super().__init__(System.OVN, plan, Wire(outside, switch.namespace), switch, controller)
        databases = (f"--ovnnb-db={self._northbound}", f"--ovnsb-db={southbound}")
        self.daemons = [
            self._database("nb", self._northbound),
            self._database("sb", southbound),
            _Daemon(site, switch, "northd", "ovn-northd", *databases),
            controller,
        ]
        self._chassis = {
            "system-id": switch.host,
            "ovn-remote": southbound,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": fabric.tunnel_address(switch.number),
            "ovn-bridge-datapath-type": "netdev",
            "ovn-bridge-mappings": f"{fabric.PHYSNET}:br-{fabric.PHYSNET}",
        }
        self._free = {
            "local": ipaddress.IPv4Network(LOCAL_CIDR).hosts(),
            "remote": ipaddress.IPv4Network(REMOTE_CIDR).hosts(),
        }
        self._members = 0

    def _database(self, name: str, address: str) -> _Daemon:
        path = self.switch.folder / f"{name}.db"
        self.switch.run("ovsdb-tool", "create", path, f"/usr/share/ovn/ovn-{name}.ovsschema")
        return _Daemon(self._site, self.switch, name, "ovsdb-server", path, f"--remote=p{address}")

    def start(self) -> None:
        ids = (f'external_ids:{key}="{value}"' for key, value in self._chassis.items())
        self.switch.vsctl("set", "Open_vSwitch", ".", *ids)
        for daemon in self.daemons:
            daemon.start()
        self._nbctl(*" -- ".join(_LAYOUT).split())
        for acl in _ACLS:
            self._nbctl("acl-add", *acl)
        [self._visitor] = self._add_ports("remote", 1, ["closed"])
        self.visitor = Knock(self._visitor["address"])
        self.resident = Knock(self._add_ports("remote", 1)[0]["address"])
        self._plug(self._add_ports("local", self.plan.local_ports))

    def _nbctl(self, *arguments: object) -> None:
        self.switch.run("ovn-nbctl", f"--db={self._northbound}", "--timeout=110", *arguments)

    def _transact(self, operations: Sequence[Operation]) -> list[dict[str, Any]]:
        """Does without ovn-nbctl, which would first download the database."""
        request = {"method": "transact", "params": ["OVN_Northbound", *operations], "id": 0}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(120)
            connection.connect(self._northbound.removeprefix("unix:"))
            connection.sendall(json.dumps(request).encode())
            text = b""
            while not text or text.count(b"{") > text.count(b"}"):
                if not (data := connection.recv(1 << 20)):
                    raise SandboxError("the northbound database closed the connection")
                text += data
        if b'"error":"' in text:
            raise SandboxError(f"a northbound transaction failed: {text[-300:]!r}")
        return list(json.loads(text)["result"])

    def _add_ports(
        self, network: str, count: int, groups: Sequence[str] = ("closed", "circle")
    ) -> list[dict[str, Any]]:
        ports: list[dict[str, Any]] = []
        inserts = []
        for index in range(count):
            address = next(self._free[network])
            mac, name = (b"\xfa\x16" + address.packed).hex(":"), str(uuid.uuid4())
            ports.append({"id": name, "mac_address": mac, "address": str(address)})
            pair = f"{mac} {address}"
            row = {"name": name, "addresses": pair, "port_security": pair}
            inserts.append(
                {
                    "op": "insert",
                    "table": "Logical_Switch_Port",
                    "row": row,
                    "uuid-name": f"p{index}",
                }
            )
        names = [["named-uuid", f"p{index}"] for index in range(count)]
        joins = [_mutation("Port_Group", group, "insert", names) for group in groups]
        results = self._transact(
            [*inserts, _mutation("Logical_Switch", network, "insert", names), *joins]
        )
        self._members += count if "circle" in groups else 0
        return [port | result for port, result in zip(ports, results, strict=False)]

    def _plug(self, ports: Sequence[dict[str, Any]]) -> None:
        host = self.switch.namespace
        arguments = ["--may-exist", "add-br", "br-int"]
        arguments += ["--", "set", "Bridge", "br-int", "datapath_type=netdev", "fail_mode=secure"]
        for port in ports:
            port["fixed_ips"] = [{"ip_address": port["address"]}]
            vm = VM(port, host, self._site.namespace(port["id"][:11]), [], hybrid=False)
            self.local_vms.append(vm)
            arguments += ["--", "add-port", "br-int", vm.interface]
            arguments += ["--", "set", "Interface", vm.interface, f"external_ids:iface-id={vm.id}"]
        host.ip(*(command for vm in self.local_vms for command in vm.wiring()))
        self.switch.vsctl(*arguments)

    def grow(self, members: int) -> None:
        newest = self.resident
        if members > self._members:
            newest = Knock(self._add_ports("remote", members - self._members)[-1]["address"])
        self._nbctl("--wait=hv", "sync")
        with self.line() as line:
            line.wait_filtering(newest, STRANGER)
        self.settle()

    def toggle_visitor(self) -> Moments:
        verb = "delete" if self.visiting else "insert"
        change = _mutation("Port_Group", "circle", verb, [self._visitor["uuid"]])
        moments = timed(lambda: self._transact([change]))
        self.visiting = not self.visiting
        return moments

    def commit_time(self, moments: Moments) -> float:
        """Returns the time of the reply, which is the latest that the commit can have been."""
        return moments.replied

    def settle(self) -> None:
        usage.wait_calm(processes.labelled(f"{self._site.name}/"))

    def recover(self) -> str:
        return str(self._site.keep_logs())


@contextlib.contextmanager
def ovn_stage(plan: Plan) -> Iterator[OvnStage]:
    if missing := sorted(package for name, package in _PROGRAMS.items() if not shutil.which(name)):
        raise MissingRequirement(f"OVN needs system packages (apt-get install {' '.join(missing)})")
    site = Site(uuid.uuid4().hex[:6])
    site.create()
    with contextlib.ExitStack() as stack:
        stack.callback(Janitor(site).dismiss)
        stack.callback(site.destroy)
        outside, host = site.namespace("controller"), site.namespace("compute1")
        wires = fabric.Fabric(outside)
        wires.create()
        wires.add_host(host, 1)
        switch = Switch(site, host, "compute1", 1)
        switch.create()
        stage = OvnStage(plan, site, outside, switch)
        for service in (switch.ovsdb, switch.vswitchd, *stage.daemons):
            stack.callback(service.kill)
        stage.start()
        yield stage
