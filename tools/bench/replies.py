"""Measures of the API alone."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tools.bench import plugging, usage
from tools.bench.neutron import Circle, NeutronStage, create_closed_circle
from tools.bench.plan import API_CLIENTS
from tools.bench.stage import Record, Turns, timed


def api(stage: NeutronStage, record: Record) -> Turns:
    """Ports join a group that the host follows. Its agent is paused, to leave only the server."""
    network = stage.api.create_network("10.3.0.0/22")
    group = create_closed_circle(stage.api)
    stage.compute.plug_many([stage.api.create_port(network, [group], stage.compute.host)])
    stage.settle()
    stage.agent.pause()

    def create(_: int) -> float:
        requested, replied = timed(lambda: stage.api.create_port(network, [group]))
        return replied - requested

    with ThreadPoolExecutor(max(API_CLIENTS)) as pool:
        list(pool.map(create, range(stage.plan.api_ports)))  # Warms both workers up.
    yield
    for clients in API_CLIENTS:
        count = stage.plan.api_ports * min(clients, 2)
        for _ in range(stage.plan.api_rounds):
            with ThreadPoolExecutor(clients) as pool:
                started = time.monotonic()
                latencies = list(pool.map(create, range(count)))
                record(**{f"rate_{clients}": count / (time.monotonic() - started)})
            for latency in latencies:
                record(**{f"latency_{clients}": latency})
            usage.wait_calm(stage.cloud.server.api.pids())
            yield
    circle = Circle(stage.cloud, "10.6.0.0/20")
    stage.cloud.bulk.ports(circle.network, [circle.group], stage.plan.medium)
    for _ in range(stage.plan.trials):
        moments = circle.toggle_visitor()
        record(member_reply=moments.replied - moments.requested)
        usage.wait_calm(stage.cloud.server.api.pids())
        yield


def requests(stage: NeutronStage, record: Record) -> Turns:
    """Times requests about a large group and a large address group.

    Only fastsg's host has a port in them.
    """
    api, plan, bulk = stage.api, stage.plan, stage.cloud.bulk
    group, lobby, rules = api.create_group(), api.create_group(), plugging.port_rules(plan.rules)
    cidrs = [f"100.64.{n // 256}.{n % 256}/32" for n in range(plan.huge + plan.trials)]
    addresses = stage.address_group(api, cidrs[plan.trials :])
    bulk.rules(group, [*rules[3:], {"remote_address_group_id": addresses["id"]}])
    visitors = bulk.ports(stage.network, [lobby], plan.trials)
    empty = [{"security_group_id": api.create_group()["id"]} for _ in range(plan.bursts)]
    lists = [api.create("address_group") for _ in range(plan.bursts)]
    added = cidrs[: plan.added_addresses]
    if not stage.system.polls:
        stage.compute.wait_active([plugging.create_and_plug(stage, [group])])
    kinds: dict[str, Callable[[int], object]] = {
        "create_port": lambda n: api.create_port(stage.network, [group]),
        "update_port": lambda n: api.set_groups(visitors[n], [group]),
        "show": lambda n: api.show("security_group", group["id"]),
        "list": lambda n: api.find("security_group", id=group["id"]),
        "add_address": lambda n: api.change_addresses("add", addresses, cidrs[n]),
        "add_addresses": lambda n: api.change_addresses("add", lists[n], *added),
        "bulk": lambda n: api.create_many(
            "security_group_rule", [{**it, **empty[n], "direction": "ingress"} for it in rules]
        ),
    }
    stage.settle()
    yield
    for name, request in kinds.items():
        is_large = name in ("add_addresses", "bulk")
        for trial in stage.phases(plan.bursts if is_large else plan.trials // 2 or 1):
            requested, replied = timed(functools.partial(request, trial))
            record(**{name: replied - requested})
            stage.settle()
            yield
