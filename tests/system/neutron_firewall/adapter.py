"""What Neutron's firewall tests expect as ``self.firewall`` and ``self.tester``, on a sandbox.

Their rules go through the real API to the real agent, and their probes are the sandbox's.
"""

import contextlib
import types

from neutron.tests.common import conn_testers

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.probes import Path
from tests.system.behaviour.harness.lab import UNFILTERED

_PATIENCE = 30
_SILENCE = 0.5
_RULE_FIELDS = {
    "source_ip_prefix": "remote_ip_prefix",
    "destination_ip_prefix": "remote_ip_prefix",
}


class Firewall:
    """The driver interface. Each call returns once the switch has the change."""

    def __init__(self, lab):
        self._lab, self._api, self._host = lab, lab.api, lab.home
        self._groups, self._rules = {}, {}

    def defer_apply(self):
        return contextlib.nullcontext()

    def group(self, name):
        if name not in self._groups:
            self._groups[name] = self._lab.group()
        return self._groups[name]

    def update_security_group_rules(self, name, rules):
        group = self.group(name)
        for old in self._rules.pop(name, ()):
            with self._landing(group):
                self._api.delete("security_group_rule", old["id"])
        if rules:
            with self._landing(group):
                self._rules[name] = self._lab.add_rules(group, *map(self._rule, rules))

    def update_security_group_members(self, name, members):
        """The server finds them from the ports that have the group."""

    def update_port_filter(self, device):
        filtered = {
            "port_security_enabled": True,
            "security_groups": [self.group(name)["id"] for name in device["security_groups"]],
            "allowed_address_pairs": device.get("allowed_address_pairs", []),
        }
        wanted = filtered if device["port_security_enabled"] else UNFILTERED
        port = self._api.show("port", device["device"])
        if any(port[key] != value for key, value in wanted.items()):
            before = self._host.switch.flows()
            self._api.update("port", port["id"], **wanted)
            wait_until(lambda: self._host.switch.flows() != before, "the port's flows to change")
            self._host.wait_quiet()

    prepare_port_filter = update_port_filter

    def _rule(self, rule):
        fields = {_RULE_FIELDS.get(key, key): value for key, value in rule.items()}
        if "remote_group_id" in fields:
            fields["remote_group_id"] = self.group(fields["remote_group_id"])["id"]
        return fields

    @contextlib.contextmanager
    def _landing(self, group):
        """A host hears nothing of a group that none of its ports has."""
        bound = "SELECT 1 FROM securitygroupportbindings WHERE security_group_id = %s"
        before = self._host.switch.flows(f"reg11=0x{group['id'][-8:]}")
        yield
        if self._lab.cloud.database.sql(bound, group["id"]):
            wait_until(
                lambda: self._host.switch.flows(f"reg11=0x{group['id'][-8:]}") != before,
                "the group's flows to change",
            )
            self._host.switch.appctl("revalidator/wait")


class Tester(conn_testers.ConnectionTester):
    """`vm` is the port under test. Its peer is not filtered, unless a test gives it a group."""

    def __init__(self, compute, vm, peer):
        super().__init__(ip_cidr=None)
        self._switch = compute.switch
        self.vm_port_id, self.peer_port_id = vm.id, peer.id
        self._timeout = _PATIENCE
        self._held, self._pings = {}, {}
        self.bridge = types.SimpleNamespace(add_flow=self._add_flow)
        self._vm, self._peer = _Machine(vm), _Machine(peer)

    def flush_arp_tables(self):
        for guest in (self._vm.guest, self._peer.guest):
            guest.namespace.ip("neighbour flush dev eth0")

    def assert_no_connection(self, *arguments, **fields):
        with self._expecting_silence():
            super().assert_no_connection(*arguments, **fields)

    def assert_no_established_connection(self, *arguments, **fields):
        with self._expecting_silence():
            super().assert_no_established_connection(*arguments, **fields)

    def establish_connection(self, direction, protocol, src_port=None, dst_port=None):
        connection = self._path(direction, protocol, src_port, dst_port).connect(_PATIENCE)
        self.addCleanup(connection.close)
        self._held[direction, protocol, src_port, dst_port] = connection

    def assert_established_connection(self, direction, protocol, src_port=None, dst_port=None):
        if not self._held[direction, protocol, src_port, dst_port].works(self._timeout):
            raise conn_testers.ConnectionTesterException("the connection is cut")

    def start_sending_icmp(self, direction):
        self._pings[direction] = self._path(direction, self.ICMP).traffic().__enter__()

    def stop_sending_icmp(self, direction):
        self._pings[direction].__exit__()

    def get_sent_icmp_packets(self, direction):
        return len(self._pings[direction].probes)

    def get_received_icmp_packets(self, direction):
        return len(self._pings[direction].passed)

    def assert_net_unreachable(self, direction, destination):
        assert direction == self.EGRESS
        # The peer has no route beyond its subnet, so that is as far as the ping gets.
        self._peer.guest.namespace.ip("route delete 0.0.0.0/0")
        ping = f"ping -n -c 1 -w {_PATIENCE} {destination} || true"
        assert "Destination Net Unreachable" in self._vm.guest.namespace.run("sh", "-c", ping)

    @contextlib.contextmanager
    def _expecting_silence(self):
        self._timeout = _SILENCE
        try:
            yield
        finally:
            self._timeout = _PATIENCE

    def _ends(self, direction):
        return (self._peer, self._vm) if direction == self.INGRESS else (self._vm, self._peer)

    def _path(self, direction, protocol, src_port=None, dst_port=None):
        client, server = self._ends(direction)
        port = 0 if protocol == self.ICMP else dst_port or 5000
        if src_port:
            client.guest.silence()  # It may have been the server on that port.
        if port:
            server.guest.listen(port)
        return Path(client.guest.namespace, server.ip, protocol, port, "", src_port or 0)

    def _test_transport_connectivity(self, direction, protocol, src_port, dst_port):
        path = self._path(direction, protocol, src_port, dst_port)
        if not path.passes(self._timeout):
            raise conn_testers.ConnectionTesterException(f"no answer: {path}")

    _test_icmp_connectivity = _test_transport_connectivity

    def _test_arp_connectivity(self, direction, protocol, src_port, dst_port):
        client, server = self._ends(direction)
        self.flush_arp_tables()
        ask = f"neighbour replace {server.ip} dev eth0 use"

        def resolved():
            return server.guest.mac in client.guest.namespace.ip(ask, f"neighbour show {server.ip}")

        wait_until(resolved, f"an ARP reply from {server.ip}", self._timeout)

    def _add_flow(self, table, actions, **match):
        priority = match.pop("priority")
        fields = ",".join(f"{key}={value}" for key, value in match.items())
        flow = f"table={table},priority={priority},{fields}"
        self._switch.ofctl("add-flow", "br-int", f"{flow},actions={actions}")
        self.addCleanup(self._switch.ofctl, "--strict", "del-flows", "br-int", flow)


class _Machine:
    """Stands in for Neutron's ``FakeMachine``."""

    def __init__(self, guest):
        self.guest = guest
        self.ip = guest.addresses[0]
        self.port = types.SimpleNamespace(
            name="eth0", link=types.SimpleNamespace(address=guest.mac)
        )
        guest.boot()

    def _set_cidr(self, cidr):
        old, self.ip = self.ip, cidr.partition("/")[0]
        if old != self.ip:
            length = cidr.partition("/")[2]
            self.guest.namespace.ip(
                f"address delete {old}/{length} dev eth0", f"address add {cidr} dev eth0"
            )

    def _set_mac(self, mac):
        self.guest.namespace.ip(f"link set dev eth0 address {mac}")
        self.port.link.address = mac

    ip_cidr = property(fset=_set_cidr)
    mac_address = property(fset=_set_mac)

    def set_default_gateway(self, address):
        self.guest.namespace.ip(f"route replace default via {address}")

    def execute(self, command, privsep_exec=False):
        return self.guest.namespace.run(*command)
