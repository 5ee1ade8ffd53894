"""What provider groups with a priority cost: on the data path, and for a cloud-wide block list."""

import ipaddress
import itertools
import random
import sys
import time
from pathlib import Path

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import connections, usage
from tools.bench.neutron import NeutronStage
from tools.bench.packets import Knock, Stream
from tools.bench.plan import PATIENCE, RANKED_GROUPS, SHORT_LIST, SYNCED_CHANGES
from tools.bench.stage import STRANGER, Record

_ROUNDS, _TRIALS = 3, 3
_LISTED = ipaddress.ip_network("100.64.0.0/10")
_BLOCKED_PORT = 25


def deny(stage: NeutronStage, record: Record) -> None:
    """None of the groups matches the traffic, so every connection is held against them all."""
    api, (last, *cidrs) = stage.api, _scattered(stage.plan.block_list)
    short, long = (api.create("address_group", addresses=it) for it in (cidrs[:SHORT_LIST], cidrs))
    groups = [_deny_group(stage, priority) for priority in range(RANKED_GROUPS)]
    _name(stage, groups[0], short)
    try:
        with connections.connecting(stage, group_count=1) as traffic:
            # They take turns, since the machine drifts by more than they may differ.
            for _ in range(_ROUNDS):
                for name, scope in (("without", "none"), ("with", "cloud")):
                    _set_scope(stage, groups, scope)
                    for _ in range(_TRIALS):
                        record(**{f"rate_{name}": traffic.rate()})
            traffic.empty_cache()
            for _ in range(_ROUNDS * _TRIALS):  # As much traffic as the long list gets.
                traffic.rate()
            record(megaflows_short=traffic.megaflows())

            requested = time.monotonic()
            _name(stage, groups[0], long)
            _wait_applied(stage, groups[0])
            record(enforced=time.monotonic() - requested)
            stage.settle()
            traffic.empty_cache()
            for _ in range(_ROUNDS * _TRIALS):
                record(rate_long=traffic.rate())
            record(megaflows_long=traffic.megaflows())

            with stage.switch.flow_mods() as mods:
                api.change_addresses("add", long, last)
                _wait_applied(stage, groups[0])
            record(flow_mods=len(mods))
    finally:
        _set_scope(stage, groups, "none")


def load_list(stage: NeutronStage, record: Record, size: int) -> None:
    """One request fills the list of a cloud-wide deny, and one empties it."""
    api, cidrs = stage.api, _scattered(size)
    group, addresses = _deny_group(stage, 0), api.create("address_group")
    api.create_rule(group, remote_address_group_id=addresses["id"])
    [vm] = stage.compute.plug_many([api.create_port(stage.network, [], stage.compute.host)])
    _set_scope(stage, [group], "cloud")
    for _ in range(stage.plan.restarts):
        for action, name in (("add", "loaded"), ("remove", "unloaded")):
            requested = time.monotonic()
            api.change_addresses(action, addresses, *cidrs)
            if action == "add":
                record(replied=time.monotonic() - requested)
            _wait_applied(stage, group)
            record(**{name: time.monotonic() - requested})
            stage.settle()
    _set_scope(stage, [group], "none")
    stage.compute.unplug(vm)


def sync(stage: NeutronStage, record: Record) -> None:
    """Both commands run as a user runs them, each in a process of its own."""
    size, changed = stage.plan.block_list, SYNCED_CHANGES // 2
    cidrs, file = _scattered(size + changed), stage.cloud.site.folder / "block-list"
    stage.api.create("address_group", name="feed", addresses=cidrs[:size])

    def seconds(*words: object) -> float:
        command = Path(sys.executable).with_name("openstack"), "address", "group", *words
        began = time.monotonic()
        processes.run(*command, env=stage.api.client_environment(), timeout=PATIENCE)
        return time.monotonic() - began

    seconds("show", "feed")  # The first run compiles the client.
    for trial in range(stage.plan.cold_trials):
        listed = cidrs[:size] if trial % 2 else cidrs[changed:]
        file.write_text("".join(f"{it} ; SBL{n}\n" for n, it in enumerate(listed)))
        record(sync=seconds("sync", "feed", file), show=seconds("show", "feed"))
        stage.settle()


def quarantine(stage: NeutronStage, record: Record) -> None:
    """The host grows from few ports and denies to many. All ports but one have no guest."""
    api, plan, compute = stage.api, stage.plan, stage.compute
    stage.local_vms = [vm] = compute.plug_many(
        [api.create_port(stage.network, [stage.group], compute.host)]
    )
    control = Knock(STRANGER.source, STRANGER.port + 1)
    listed = {"provider_class": "provider", "provider_scope": "ports", "provider_priority": 0}
    group = api.create_group("deny", provider_quarantine=True, provider_action="deny", **listed)
    exception = api.create_group("", provider_quarantine=True, provider_ports=[vm.id], **listed)
    api.create_rule(stage.group, "udp")
    api.create_rule(exception, "udp", control.port)
    for way, version in itertools.product(("ingress", "egress"), ("IPv4", "IPv6")):
        api.create_rule(group, direction=way, ethertype=version)
    port = {"network_id": stage.network["id"], "security_groups": [stage.group["id"]]}
    port |= {"device_owner": "compute:nova", "binding:host_id": compute.host}
    sizes = (1, 0), (plan.few_ports, plan.few_denies), (plan.many_ports, plan.many_denies)
    for (had_ports, had_denies), (ports, denies) in itertools.pairwise(sizes):
        _set_scope(stage, [_deny_group(stage, n + 1) for n in range(had_denies, denies)], "cloud")
        compute.plug_hollow(api.create_many("port", [port] * (ports - had_ports)))
        with stage.line() as line:
            for _ in stage.phases(plan.trials // 2):
                stage.settle()
                with Stream(line, STRANGER, control, stage.probe_interval) as stream:
                    stream.edge(opens=True)
                    requested, cpu = time.monotonic(), usage.cpu_seconds(stage.agent.pids())
                    api.update("security_group", group["id"], provider_ports_add=[vm.id])
                    _wait_applied(stage, group)
                    cpu = usage.cpu_seconds(stage.agent.pids()) - cpu
                    last = stream.edge(opens=False).when
                record(**{f"{ports}": last - requested, f"{ports}_cpu": cpu})
                api.update("security_group", group["id"], provider_ports_remove=[vm.id])
                _wait_applied(stage, group)


def _scattered(count: int) -> list[str]:
    numbers = random.Random(0).sample(range(_LISTED.num_addresses), count)
    return [f"{_LISTED[number]}/32" for number in numbers]


def _deny_group(stage: NeutronStage, priority: int) -> Resource:
    settings = {"provider_action": "deny", "provider_priority": priority}
    group = stage.api.create_group(f"deny-{priority}", provider_class="provider", **settings)
    for direction in ("ingress", "egress"):
        stage.api.create_rule(group, "tcp", _BLOCKED_PORT + priority, direction=direction)
        stage.api.create_rule(
            group, remote_ip_prefix=f"198.18.{priority}.0/24", direction=direction
        )
    return group


def _name(stage: NeutronStage, group: Resource, addresses: Resource) -> None:
    for direction in ("ingress", "egress"):
        stage.api.create_rule(group, remote_address_group_id=addresses["id"], direction=direction)


def _set_scope(stage: NeutronStage, groups: list[Resource], scope: str) -> None:
    for group in groups:
        stage.api.update("security_group", group["id"], provider_scope=scope)
    for group in groups:
        _wait_applied(stage, group)
    stage.settle()


def _wait_applied(stage: NeutronStage, group: Resource) -> None:
    wait_until(lambda: stage.api.status(group)["status"] == "applied", "the group", PATIENCE)
