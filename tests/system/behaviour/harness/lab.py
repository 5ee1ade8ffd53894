"""One test's project: its networks, groups and plugged ports, and the checks on them."""

import secrets
import time
from urllib.parse import urlencode

from networking_fastsg.sandbox import ComputeSpec, wait_until
from tests.system.behaviour.harness.frame_sender import Station, Wire
from tests.system.behaviour.harness.frames import PERMITTED_ETHERTYPE, SCTP, TCP, UDP
from tests.system.behaviour.harness.published import assert_published
from tests.system.behaviour.harness.reference import Reference

CIDRS = ("10.0.0.0/24", "fd00::/64")
UNFILTERED = {"port_security_enabled": False, "security_groups": [], "allowed_address_pairs": []}
COMPUTE = ComputeSpec(
    settings={"securitygroup": {"permitted_ethertypes": hex(PERMITTED_ETHERTYPE)}}
)
_PATIENCE = 45


def rule(protocol=None, low=None, high=None, *, egress=False, version=4, remote=None):
    """`remote` is a CIDR, a security group or an address group. One port needs no `high`."""
    is_icmp = str(protocol).lower() in ("icmp", "icmpv6", "ipv6-icmp", "1", "58")
    fields = {
        "direction": "egress" if egress else "ingress",
        "ethertype": f"IPv{version}",
        "protocol": protocol,
        "port_range_min": low,
        "port_range_max": low if high is None and not is_icmp else high,
    }
    if isinstance(remote, str):
        fields["remote_ip_prefix"] = remote
    elif remote:
        kind = "address_group" if "addresses" in remote else "group"
        fields[f"remote_{kind}_id"] = remote["id"]
    return fields


def any_traffic(**fields):
    return [rule(version=version, **fields) for version in (4, 6)]


def ids(*resources):
    return [resource["id"] for resource in resources]


class Lab:
    def __init__(self, cloud):
        self.cloud = cloud
        self.home, self.away = cloud.computes
        self.api = cloud.api.as_project(secrets.token_hex(16), cloud.api.roles)
        self.wire = Wire()
        self.group_ids = set()
        self.verdicts = 0
        # The agents may log errors only by this logger.
        self.failing_logger = None
        self._passed, self._dropped = set(), set()
        self._plugged, self._ranked = [], set()
        self._log_marks = {compute: compute.agent.log_mark() for compute in cloud.computes}

    def network(self, **fields):
        return self.api.create_network(*CIDRS, **fields)

    def groups(self, count):
        """They have no rules."""
        groups = self.cloud.bulk.groups(self.api.project, count)
        self.group_ids.update(ids(*groups))
        return groups

    def group(self, *rules):
        [group] = self.groups(1)
        if rules:
            self.add_rules(group, *rules)
        return group

    def bulk_group(self, rules):
        """For more rules than the API makes quickly."""
        [group] = self.groups(1)
        self.cloud.bulk.rules(group, rules)
        return group

    def rank(self, group, action, priority, only=None, **settings):
        """Makes it a provider group of the project's ports, or of `only` those stations."""
        scope = {"provider_scope": "project"}
        if only is not None:
            scope = {"provider_scope": "ports", "provider_ports": [it.id for it in only]}
        rank = {"provider_action": action, "provider_priority": priority}
        self._ranked.add(group["id"])
        fields = {"provider_class": "provider"} | rank | scope | settings
        return self.api.update("security_group", group["id"], **fields)

    def lift_ranked(self):
        while self._ranked:
            self.api.update("security_group", self._ranked.pop(), provider_scope="none")

    def status(self, group, wanted):
        """None unless it is as wanted."""
        found = self.api.status(group)
        return found if found["status"] == wanted else None

    def wait_applied(self, *groups):
        wait_until(lambda: all(self.status(it, "applied") for it in groups), "groups to be applied")

    def add_rules(self, group, *rules):
        owned = [fields | {"security_group_id": group["id"]} for fields in rules]
        return self.api.create_many("security_group_rule", owned)

    def address_group(self, *cidrs):
        group = self.api.create("address_group", addresses=cidrs)
        self.group_ids.add(group["id"])
        return group

    def port(self, network, compute, *groups, **fields):
        """The request for a port, for `plug` or `boot`."""
        request = {"network_id": network["id"], "security_groups": ids(*groups)}
        return request | {"device_owner": "compute:nova", "binding:host_id": compute.host} | fields

    def boot(self, *ports):
        """A VM for each port, which is created first if it is only a request."""
        requests = [port for port in ports if "id" not in port]
        created = iter(self.api.create_many("port", requests) if requests else ())
        ports = [port if "id" in port else next(created) for port in ports]
        vms = {}
        for compute in self.cloud.computes:
            if local := [port for port in ports if port["binding:host_id"] == compute.host]:
                vms[compute] = compute.plug_many(local, wait=False)
                self._plugged += [(compute, vm) for vm in vms[compute]]
        for compute, local in vms.items():
            compute.wait_active(local)
        by_id = {vm.id: vm for local in vms.values() for vm in local}
        return [by_id[port["id"]] for port in ports]

    def attach(self, port):
        """A VM whose port may never become ACTIVE."""
        [compute] = (it for it in self.cloud.computes if it.host == port["binding:host_id"])
        [vm] = compute.plug_many([port], wait=False)
        self._plugged.append((compute, vm))
        return vm

    def plug(self, *ports):
        """A station for each port."""
        computes = {compute.host: compute for compute in self.cloud.computes}
        stations = [Station(computes[vm.port["binding:host_id"]], vm) for vm in self.boot(*ports)]
        for station in stations:
            self.wire.add(station)
        return stations

    def unplug(self, station):
        self.wire.remove(station)
        self._plugged.remove((station.compute, station.vm))
        station.compute.unplug(station.vm)

    def update(self, station, **fields):
        station.port = self.api.update("port", station.id, **fields)

    def remove_network(self, network):
        """With its ports. A physical network has room for only one flat one."""
        self.lift_ranked()
        for port in self.api.find("port", network_id=network["id"]):
            self.api.delete("port", port["id"])
        self.api.delete("network", network["id"])

    def log(self, compute):
        return compute.agent.log(since=self._log_marks[compute])

    def expect(self, passing=(), dropped=(), forget=True):
        """Waits until one round of all these probes has exactly this outcome."""
        passing, dropped = set(passing), set(dropped)
        assert not passing & dropped
        deadline, started = time.monotonic() + _PATIENCE, time.monotonic()
        while wrong := self._wrong(passing, dropped, forget):
            lines = sorted(f"{'dropped' if p in passing else 'passed'}: {p}" for p in wrong)
            report = "\n".join([f"{len(wrong)} wrong verdicts", *lines[:20]])
            # By the round's start: on an emulated switch, one round can take all the time.
            assert started < deadline, report
            time.sleep(0.2)
            started = time.monotonic()
        self._passed |= passing
        self._dropped |= dropped
        self.verdicts += len(passing | dropped)
        if self.cloud.spec.fastsg and self.group_ids:
            assert_published(self.cloud, self.group_ids)

    def _wrong(self, passing, dropped, forget):
        arrived = self.wire.passing(passing | dropped, forget)
        return (passing - arrived) | (dropped & self.wire.glimpsed)

    def expect_copies(self, probes, fences, wanted, optional=frozenset()):
        """Waits until each (probe, station) that is `wanted` is one copy, and no other arrives."""
        deadline, started = time.monotonic() + _PATIENCE, time.monotonic()
        while True:
            found = self.wire.copies(probes, fences)
            wrong = {it: 0 for it in wanted if it not in found}
            wrong |= {it: n for it, n in found.items() if n != 1 or it not in wanted | optional}
            if not wrong:
                self.verdicts += len(probes) * len(self.wire.stations)
                return
            lines = sorted(f"{n:g} copies at {at}: {probe}" for (probe, at), n in wrong.items())
            assert started < deadline, "\n".join([f"{len(wrong)} wrong", *lines[:20]])
            time.sleep(0.2)
            started = time.monotonic()

    def expect_only(self, passing, among):
        self.expect(passing, set(among).difference(passing))

    def expect_reference(self, probes):
        """Returns the probes that pass."""
        allows = Reference(self.api).allows
        passing = {p for p in probes if allows(p.sender.id, p.receiver.id, p.packet)}
        self.expect_only(passing, probes)
        return passing

    def is_said_to_pass(self, probe):
        """By the API's verdicts at both ends. None if they say that they do not know."""
        outcome = True
        for station, direction in ((probe.sender, "egress"), (probe.receiver, "ingress")):
            answer = self._verdict(station, direction, probe.packet)
            if answer["unknown"]:
                outcome = None
            elif answer["verdict"] != "allowed":
                return False
        return outcome

    def _verdict(self, station, direction, packet):
        ends = [(packet.source, packet.source_mac), (packet.destination, packet.destination_mac)]
        (address, mac), (peer, peer_mac) = ends if direction == "egress" else ends[::-1]
        asked = {"port_id": station.id, "direction": direction, "protocol": packet.protocol}
        asked |= {"address": address, "peer": peer, "peer_mac": peer_mac}
        if direction == "egress" or int(mac[:2], 16) & 1:
            asked["mac"] = mac
        if packet.is_icmp:
            asked["icmp_type"] = packet.port
        elif packet.protocol in (TCP, UDP, SCTP):
            asked |= {"port": packet.port, "source_port": packet.source_port or 20000}

        def answer():
            path = f"security-group-verdict?{urlencode(asked)}"
            found = self.api.request("GET", path)["security_group_verdict"]
            return found["host"]["answer"] != "different" and found

        return wait_until(answer, f"the host not to differ on {asked}", _PATIENCE)

    def prove_drops(self):
        """Shows that it was the firewall that dropped: without it, the same probes pass."""
        self.lift_ranked()
        stations = set(self.wire.stations)
        unproven = {p for p in self._dropped - self._passed if {p.sender, p.receiver} <= stations}
        for station in {end for probe in unproven for end in (probe.sender, probe.receiver)}:
            if station.port.get("port_security_enabled", True):
                self.update(station, **UNFILTERED)
        if unproven:
            counted = self.verdicts
            self.expect(passing=unproven)
            self.verdicts = counted

    def close(self):
        self.lift_ranked()
        for station in list(self.wire.stations):
            self.wire.remove(station)
        for compute in self.cloud.computes:
            compute.unplug(*(vm for host, vm in self._plugged if host is compute))
        self._plugged = []
