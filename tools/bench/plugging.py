"""Measures of ports that are created through the API and plugged as soon as it replies."""

import time
from collections.abc import Mapping, Sequence

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.computes.vm import VM
from tools.bench import usage
from tools.bench.neutron import NeutronStage, create_closed_circle
from tools.bench.packets import Knock, wait_all_filtering
from tools.bench.plan import PATIENCE
from tools.bench.stage import STRANGER, Record

FIRST_RULE_PORT = 10_000
_FEW_RULES = 4


def port_rules(count: int) -> list[Mapping[str, object]]:
    """Returns rules that each open one UDP port to all."""
    ports = range(FIRST_RULE_PORT, FIRST_RULE_PORT + count)
    return [{"protocol": "udp", "port_range_min": port, "port_range_max": port} for port in ports]


def create_and_plug(stage: NeutronStage, groups: Sequence[Resource]) -> VM:
    project = groups[0]["project_id"]
    port = stage.api.create_port(stage.network, groups, stage.compute.host, project_id=project)
    return stage.compute.plug_many([port], wait=False)[0]


def seconds_to_active(stage: NeutronStage, vm: VM, timeout: float = PATIENCE) -> float:
    stage.compute.active_poll = 0.01
    return stage.compute.wait_active([vm], timeout) - vm.plugged_at


def _reporting_pids(stage: NeutronStage) -> list[int]:
    """Returns the processes that take an agent's report of its ports."""
    return stage.cloud.server.rpc.pids() + stage.cloud.database.pids()


def plug_in_turn(
    stage: NeutronStage, group: Resource, record: Record, names: tuple[str, str]
) -> None:
    """`names` are for the seconds from the plug to ACTIVE, and for the server's CPU in them."""
    vms, server = [], _reporting_pids(stage)
    try:
        for _ in stage.phases(stage.plan.trials_of(stage.system)):
            requested = time.monotonic()
            vms.append(vm := create_and_plug(stage, [group]))
            before = usage.cpu_seconds(server)
            values = seconds_to_active(stage, vm), usage.cpu_seconds(server) - before
            waited = vm.plugged_at + values[0] - requested
            record(**dict(zip(names, values, strict=True)), request_to_active=waited)
            stage.settle()
    finally:
        stage.compute.unplug(*vms)


def plug(stage: NeutronStage, record: Record, members: int) -> None:
    stage.grow(members)
    plug_in_turn(stage, stage.group, record, ("active", "server_cpu"))


def provider(stage: NeutronStage, record: Record) -> None:
    """Each port has a provider group, and a tenant group that no host has had before."""
    stage.populate()
    monitoring = stage.api.create_group("monitoring", provider_class="provider")
    stage.api.create_rule(monitoring, "udp", 9100)
    sizes = {"few": _FEW_RULES, "many": stage.plan.cold_rules}
    vms = []
    try:
        for trial in range(stage.plan.cold_trials):
            for name, count in sizes.items():
                tenant = stage.api.create_group()
                rules = port_rules(count - 2)  # It has two for egress.
                if trial:
                    stage.cloud.bulk.rules(tenant, rules)
                else:
                    its = {"security_group_id": tenant["id"], "direction": "ingress"}
                    stage.api.create_many("security_group_rule", [{**it, **its} for it in rules])
                stage.settle()
                vms.append(vm := create_and_plug(stage, [monitoring, tenant]))
                active = seconds_to_active(stage, vm)
                with stage.wire.lines([vm]) as [line]:
                    last_rule = Knock(STRANGER.source, FIRST_RULE_PORT + count - 3)
                    landed = line.wait_filtering(last_rule, STRANGER) - vm.plugged_at
                record(**{f"{name}_active": active, f"{name}_landed": landed})
    finally:
        stage.compute.unplug(*vms)


def burst(stage: NeutronStage, record: Record) -> None:
    """The last trial plugs the scenario's local ports, which stay for the measures that follow."""
    plan = stage.plan
    for _ in range(plan.bursts - 1):
        group = create_closed_circle(stage.api)
        member = stage.load_members(group, plan.small - plan.local_ports)
        stage.compute.unplug(*_plug_at_once(stage, record, group, member))
    stage.load(plan.small)
    stage.local_vms = _plug_at_once(stage, record, stage.group, stage.resident)


def _plug_at_once(stage: NeutronStage, record: Record, group: Resource, member: Knock) -> list[VM]:
    stage.wait_ports_down()
    stage.settle()
    port = {
        "network_id": stage.network["id"],
        "device_owner": "compute:nova",
        "security_groups": [group["id"]],
        "binding:host_id": stage.compute.host,
    }
    ports = stage.api.create_many("port", [port] * stage.plan.local_ports)
    server = _reporting_pids(stage)
    server_cpu = usage.cpu_seconds(server)
    vms = stage.compute.plug_many(ports, wait=False)
    with stage.wire.lines(vms) as lines:
        enforced = wait_all_filtering(lines, member, STRANGER, 240)
        active = stage.compute.wait_active(vms, 240)
        server_cpu = usage.cpu_seconds(server) - server_cpu
    plugged = vms[0].plugged_at
    record(enforced=enforced - plugged, active=active - plugged, server_cpu=server_cpu)
    return vms
