"""Measures of fastsg alone: many hosts, a host that is not concerned, and many members."""

import contextlib
import itertools
import json
import time
from collections.abc import Sequence
from typing import Any

from networking_fastsg.model import messages
from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox.api import Resource
from tools.bench import hosts, usage
from tools.bench.neutron import Circle, NeutronStage, create_closed_circle, insert_markers
from tools.bench.stage import STRANGER, Record, repeating

_PORTS_PER_HOST = 20
_BYSTANDER_CHANGES = 6


class _FarCircle(Circle):
    """A group that admits its own members, and that only simulated hosts follow."""

    def __init__(self, stage: NeutronStage) -> None:
        super().__init__(stage.cloud, "10.4.0.0/20")
        self._ports = stage.cloud.bulk.ports(self.network, [self.group], stage.plan.small)

    @property
    def members(self) -> int:
        return len(self._ports) + self.visiting

    def followed_by(self, count: int) -> contextlib.AbstractContextManager[hosts.Fleet]:
        revisions = {port["id"]: 0 for port in self._ports[:_PORTS_PER_HOST]}
        return hosts.simulated(self._cloud.broker, count, self.group["id"], revisions)


def fleet(stage: NeutronStage, record: Record) -> None:
    circle = _FarCircle(stage)
    joiners = stage.cloud.bulk.ports(circle.network, [circle.lobby], stage.plan.burst_changes + 1)
    with circle.followed_by(stage.plan.hosts) as followers:
        followers.wait_members(circle.members)
        followers.wait_reported()
        cores = _cores_at_rest(stage, followers)
        record(rest_cores=sum(cores.values()), **{f"rest_{n}": used for n, used in cores.items()})
        followers.pinging = True
        record(rest_floor=sum(_cores_at_rest(stage, followers).values()))
        followers.pinging = False
        with stage.watching_commits():
            for _ in stage.phases(stage.plan.fleet_trials):
                own_cpu = followers.cpu_seconds
                moments = circle.toggle_visitor()
                last = followers.wait_members(circle.members)
                record(
                    from_request=last - moments.requested,
                    from_commit=last - stage.commit_time(moments),
                    from_reply=last - moments.replied,
                    simulator_cpu=followers.cpu_seconds - own_cpu,
                )
        updates = [host.updates for host in followers.hosts]
        # SQL wakes no publisher, which would pass for coalescing. Requests about another port do.
        other, groups = joiners.pop(), itertools.cycle([[], [circle.lobby]])
        with repeating(lambda: stage.api.set_groups(other, next(groups))):
            ended = _join_one_by_one(stage, circle.group, joiners)
        last = followers.wait_members(circle.members + len(joiners))
        counts = (host.updates - was for host, was in zip(followers.hosts, updates, strict=True))
        record(burst_messages=max(counts), burst_last=last - ended)


def _cores_at_rest(stage: NeutronStage, followers: hosts.Fleet) -> dict[str, float]:
    """A server that falls behind is charged for the checks that it did not get to, too."""
    cloud = stage.cloud
    parts = {
        "rpc": [server.rpc for server in cloud.servers],
        "database": cloud.database.services,
        "broker": cloud.broker.services,
    }
    pids = {name: [pid for it in part for pid in it.pids()] for name, part in parts.items()}
    before = {name: usage.cpu_seconds(pids[name]) for name in pids}
    answers = followers.answers
    time.sleep(stage.plan.rest_seconds)
    due = len(followers.hosts) * stage.plan.rest_seconds / (sum(hosts.CHECK_INTERVAL) / 2)
    scale = max(1, due / max(1, followers.answers - answers)) / stage.plan.rest_seconds
    return {name: (usage.cpu_seconds(pids[name]) - before[name]) * scale for name in pids}


def _join_one_by_one(stage: NeutronStage, group: Resource, ports: Sequence[Resource]) -> float:
    """Makes a transaction for each, far faster than the API could. Returns the last one's time."""
    with stage.cloud.database.transaction() as cursor:
        for port in ports:
            cursor.execute(
                "INSERT INTO securitygroupportbindings SET port_id = %s, security_group_id = %s",
                (port["id"], group["id"]),
            )
            insert_markers(cursor, SetKind.MEMBERS, [port["id"]])
            cursor.connection.commit()
    return time.monotonic()


def bystander(stage: NeutronStage, record: Record) -> None:
    """Copies what the broker routes to the real host, while a group that it lacks changes."""
    stage.populate()
    circle = _FarCircle(stage)
    query = "SELECT resource_versions FROM agents WHERE host = %s"
    versions = json.loads(
        stage.cloud.database.sql(query, stage.compute.host)[0]["resource_versions"]
    )
    topic, host = messages.AGENT_TOPIC, stage.compute.host
    with circle.followed_by(1) as follower, stage.cloud.broker.channel() as channel:
        stage.settle()
        fanouts = [topic, *(messages.port_topic(versions["Port"], it) for it in (host, None))]
        own = {hosts.EXCHANGE: f"{topic}.{host}", **{f"{it}_fanout": "" for it in fanouts}}
        ours = _tap(channel, own)
        circle.toggle_visitor()  # The first cast makes Neutron's exchange.
        follower.wait_members(circle.members)
        stage.settle()
        first_bytes = follower.hosts[0].update_bytes
        neutrons = _tap(channel, {f"neutron-vo-Port-{versions['Port']}_fanout": ""})
        for _ in range(_BYSTANDER_CHANGES):
            circle.toggle_visitor()
            follower.wait_members(circle.members)
        stage.settle()
        record(
            ours=_drain(channel, ours) / _BYSTANDER_CHANGES,
            port_fanout=_drain(channel, neutrons) / _BYSTANDER_CHANGES,
            follower=(follower.hosts[0].update_bytes - first_bytes) / _BYSTANDER_CHANGES,
        )


def _tap(channel: Any, keys_by_exchange: dict[str, str]) -> str:
    queue: str = channel.queue_declare(exclusive=True).queue
    for exchange, key in keys_by_exchange.items():
        channel.queue_bind(queue, exchange, key)
    return queue


def _drain(channel: Any, queue: str) -> int:
    waiting = iter(lambda: channel.basic_get(queue, no_ack=True), None)
    return sum(len(message.body) for message in waiting)


def memory(stage: NeutronStage, record: Record) -> None:
    """Measures a fresh agent with one port, which has no freed memory to grow into."""
    stage.agent.kill()
    stage.compute.unplug(*stage.compute.vms)
    stage.local_vms = []
    stage.restart_agent()
    group, network = create_closed_circle(stage.api), stage.api.create_network("10.5.0.0/16")
    vms = stage.compute.plug_many(
        [stage.api.create_port(stage.network, [group], stage.compute.host)]
    )
    members = 1
    with stage.wire.lines(vms) as [line]:
        for size in stage.plan.memory_sizes:
            line.wait_filtering(stage.load_members(group, size - members, network), STRANGER)
            stage.settle()
            members = size
            record(**{str(size): usage.resident_bytes(stage.agent.pid)})
