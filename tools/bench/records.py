"""What the traffic records cost: on the data path, in a scan, and in a question to many hosts."""

import socket
import time
from collections.abc import Callable

from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import connections, hosts, usage
from tools.bench.neutron import NeutronStage
from tools.bench.plan import FINE_INTERVAL
from tools.bench.stage import Record, repeating

_ROUNDS, _TRIALS = 3, 5
# The switch reads a device about this fast without losing frames.
_SCAN_RATE, _SCAN_BURST = 6_000, 30


def cost(stage: NeutronStage, record: Record) -> None:
    """On and off take turns, each after a restart of the agent."""
    with connections.connecting(stage, group_count=1) as traffic:
        [(address, _)] = traffic.listeners
        for _ in range(_ROUNDS):
            for state in ("off", "on"):
                _switch_records(stage, state == "on")
                for _ in range(_TRIALS):
                    record(**{f"rate_{state}": traffic.rate()})
                stage.settle()
                traffic.empty_cache()
                began, cpu = time.monotonic(), usage.cpu_seconds(stage.agent.pids())
                _scan(traffic.client, address, stage.plan.scanned_ports)
                cpu = usage.cpu_seconds(stage.agent.pids()) - cpu
                record(**{f"scan_cpu_{state}": cpu / (time.monotonic() - began)})
                record(**{f"scan_megaflows_{state}": traffic.megaflows()})
            [server] = (it for it in stage.compute.vms if it.address() == address)
            time.sleep(1)  # The switch's counters lag.
            found = stage.api.traffic(port_id=server.id, by="port")
            counted = sum(it["packets"] for it in found["records"]) + found["unrecorded"]
            record(scan_counted=counted / stage.plan.scanned_ports)
        _revocations(stage, record, lambda: _scan(traffic.client, address, _SCAN_RATE // 2))


def _revocations(stage: NeutronStage, record: Record, scan: Callable[[], None]) -> None:
    """Another project deletes a rule, in turn on a quiet host and during a scan."""
    api = stage.api.as_project("other")
    network, group = api.create_network("10.9.0.0/24"), api.create_group()
    client, server = stage.compute.plug_many([api.create_port(network, [group]) for _ in range(2)])
    path = client.to(server, "udp", 7)
    for _ in range(stage.plan.cold_trials):
        for name, task in (("quiet", lambda: time.sleep(0.1)), ("scan", scan)):
            rule = api.create_rule(group, "udp", 7)
            with repeating(task), path.traffic(FINE_INTERVAL) as probes:
                probes.first_passed()
                requested = time.monotonic()
                api.delete("security_group_rule", rule["id"])
                record(**{f"revoked_{name}": probes.last_passed() - requested})
    stage.compute.unplug(client, server)


def _switch_records(stage: NeutronStage, is_on: bool) -> None:
    agent = stage.compute.agent
    own = {**agent.settings.get("fastsg", {}), "record_traffic": is_on}
    agent.settings = {**agent.settings, "fastsg": own}
    stage.restart_agent()
    wait_until(lambda: ("meter=" in stage.switch.ofctl("dump-meters", "br-int")) == is_on, "meters")
    stage.settle()


def _scan(scanner: VM, address: str, count: int) -> None:
    began = time.monotonic()
    with scanner.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        for port in range(1, count + 1):
            sock.sendto(b"", (address, port))
            if not port % _SCAN_BURST:
                time.sleep(max(0, began + port / _SCAN_RATE - time.monotonic()))


def question(stage: NeutronStage, record: Record, count: int) -> None:
    """Each simulated host answers with one record."""
    deny = {"provider_action": "deny", "provider_priority": 1, "provider_scope": "cloud"}
    group = stage.api.create_group(
        "audit", provider_class="provider", provider_mode="audit", **deny
    )
    with hosts.simulated(stage.cloud.broker, count, group["id"], {}) as fleet:
        fleet.wait_reported()
        for _ in range(stage.plan.bursts):
            began = time.monotonic()
            found = stage.api.traffic(security_group_id=group["id"])
            record(seconds=time.monotonic() - began, silent=found["silent_hosts"])
            if len(found["records"]) + found["silent_hosts"] < len(fleet.hosts):
                raise SandboxError("the answer neither has nor misses some hosts")
    stage.api.update("security_group", group["id"], provider_scope="none")
