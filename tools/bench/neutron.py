"""The scenario on a Neutron cloud with one compute."""

import contextlib
import functools
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox.api import Api, Resource
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.spec import CloudSpec, ComputeSpec, Driver
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import usage
from tools.bench.packets import Knock, Wire, to_monotonic
from tools.bench.plan import PATIENCE, Plan, System
from tools.bench.stage import LOCAL_CIDR, REMOTE_CIDR, STRANGER, Moments, Stage, timed

_CHANGE = re.compile(r"(INSERT INTO|DELETE FROM) (securitygroupportbindings|securitygrouprules)\b")


def knock_from(port: Resource) -> Knock:
    return Knock(port["fixed_ips"][0]["ip_address"])


def insert_markers(cursor: Any, kind: SetKind, ids: Iterable[str]) -> None:
    """Tells fastsg's publisher of rows written in SQL, as its capture would."""
    cursor.executemany(
        "INSERT INTO fastsg_markers (kind, source, created_at) VALUES (%s, %s, %s)",
        [(kind.value, id, time.strftime("%F %T", time.gmtime())) for id in ids],
    )


def create_closed_circle(api: Api) -> Resource:
    """Makes a group that admits its own members."""
    group = api.create_group()
    api.create_rule(group, remote_group_id=group["id"])
    return group


class Circle:
    """Such a group, a network for its members elsewhere, and a port there that joins and leaves."""

    def __init__(self, cloud: Cloud, cidr: str) -> None:
        self._cloud = cloud
        self.network = cloud.api.create_network(cidr)
        self.group, self.lobby = create_closed_circle(cloud.api), cloud.api.create_group("lobby")
        [self.visitor] = cloud.bulk.ports(self.network, [self.lobby], 1)
        self.visiting = False

    def toggle_visitor(self) -> Moments:
        self.visiting = not self.visiting
        groups = [self.lobby, self.group] if self.visiting else [self.lobby]
        return timed(lambda: self._cloud.api.set_groups(self.visitor, groups))


class NeutronStage(Stage):
    def __init__(self, system: System, plan: Plan, cloud: Cloud) -> None:
        self.cloud = cloud
        self.api = cloud.api
        [self.compute] = cloud.computes
        wire = Wire(cloud.controller, self.compute.namespace)
        super().__init__(system, plan, wire, self.compute.switch, self.compute.agent)
        self.network = self.api.create_network(LOCAL_CIDR, type="flat")
        # A network of their own keeps the other members out of the way of address allocation.
        self._circle = Circle(cloud, REMOTE_CIDR)
        self.group, self.visitor = self._circle.group, knock_from(self._circle.visitor)
        self.resident = self._newest = self.load_members(self.group, 1)
        # Stock hears nothing of rows written in SQL until its agent restarts.
        self.needs_restart = False
        self._populated = False
        self._loaded = 0

    def load_members(self, group: Resource, count: int, network: Resource | None = None) -> Knock:
        """Returns a probe from the last of them."""
        ports = self.cloud.bulk.ports(network or self._circle.network, [group], count)
        self.announce(SetKind.MEMBERS, ports)
        return knock_from(ports[-1])

    def address_group(self, api: Api, cidrs: Sequence[str]) -> Resource:
        """Stock's is written in SQL, since its API takes under 80 addresses a second."""
        if self.system is System.FASTSG:
            return api.create("address_group", addresses=cidrs)
        return self.cloud.bulk.address_groups(api.project, [cidrs])[0]

    def announce(self, kind: SetKind, rows: Sequence[Resource]) -> None:
        if self.system is System.FASTSG:
            with self.cloud.database.transaction() as cursor:
                insert_markers(cursor, kind, (row["id"] for row in rows))

    def load(self, members: int) -> None:
        """Brings the group to this size in the database, counting the ports yet to be plugged."""
        if members <= self._loaded:
            return
        self._loaded = members
        query = "SELECT COUNT(*) AS n FROM securitygroupportbindings WHERE security_group_id = %s"
        present = self.cloud.database.sql(query, self.group["id"])[0]["n"]
        missing = members - present - (0 if self.local_vms else self.plan.local_ports)
        if missing > 0:
            self._newest = self.load_members(self.group, missing)
            self.needs_restart = self.system.polls and bool(self.local_vms)

    def populate(self) -> None:
        """Plugs the group's local ports, unless a measure has done so."""
        if self.local_vms:
            return
        if self._populated:
            raise SandboxError("the group's ports could not be plugged earlier")
        self._populated = True
        count, host = self.plan.local_ports, self.compute.host
        ports = self.cloud.bulk.ports(self.network, [self.group], count, host)
        self.announce(SetKind.MEMBERS, ports)
        self.local_vms = self.compute.plug_many(ports)

    def grow(self, members: int) -> None:
        self.load(members)
        self.populate()
        if self.needs_restart:
            self.restart_agent()
        with self.line() as line:
            line.wait_filtering(self._newest, STRANGER)
        self.settle()

    def restart_agent(self) -> None:
        self.agent.kill()
        self.agent.start()
        self.needs_restart = False

    @property
    def visiting(self) -> bool:
        return self._circle.visiting

    def toggle_visitor(self) -> Moments:
        return self._circle.toggle_visitor()

    @contextlib.contextmanager
    def watching_commits(self) -> Iterator[None]:
        # Only as a table does the general log have microseconds.
        self.cloud.database.sql("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1")
        try:
            yield
        finally:
            self.cloud.database.sql("SET GLOBAL general_log = 0")

    def commit_time(self, moments: Moments) -> float:
        """Returns when the database received the COMMIT of the change."""
        with self.cloud.database.transaction() as cursor:
            cursor.execute(
                "SELECT UNIX_TIMESTAMP(event_time) AS at, thread_id, LEFT(argument, 60) AS text "
                "FROM mysql.general_log ORDER BY event_time"
            )
            statements = cursor.fetchall()
            cursor.execute("TRUNCATE mysql.general_log")
        writer = None
        for statement in statements:
            at = to_monotonic(float(statement["at"]))
            if at > moments.requested and _CHANGE.match(statement["text"]):
                writer = statement["thread_id"]
            elif statement["thread_id"] == writer and statement["text"] == "COMMIT":
                return at
        raise SandboxError("the database's general log does not show the change's commit")

    def wait_ports_down(self) -> None:
        """The agent reports unplugged ports one by one, and takes no new one meanwhile."""
        active = "SELECT 1 FROM ports WHERE status = 'ACTIVE'"
        wait_until(lambda: not self.cloud.database.sql(active), "ports to go down", PATIENCE, 0.5)

    def settle(self) -> None:
        pids = processes.labelled(f"{self.cloud.site.name}/")
        if self.system.polls:
            usage.wait_calm(self._server_pids)
            self._wait_idle_iteration()
        usage.wait_calm(pids)

    @functools.cached_property
    def _server_pids(self) -> list[int]:
        return [pid for service in self.cloud.server.services for pid in service.pids()]

    def _wait_idle_iteration(self) -> None:
        mark = self.agent.log_mark()

        def idle() -> set[str]:
            log = self.agent.log(mark)
            started, busy, completed = (
                set(re.findall(rf"iteration:(\d+) {event}", log))
                for event in ("started", "- ports processed", "completed")
            )
            return started & completed - busy

        wait_until(idle, "the agent's loop to have nothing to do", PATIENCE)

    def recover(self) -> str:
        logs = str(self.cloud.site.keep_logs())
        if not self.agent.running:
            self.restart_agent()
        return logs


@contextlib.contextmanager
def neutron_stage(system: System, plan: Plan) -> Iterator[NeutronStage]:
    """The stock systems get a server without fastsg's plugin and mechanism driver."""
    ours = system is System.FASTSG
    # It concerns only ports that have a provider group, and only one measure has those.
    settings = {"fastsg": {"tenant_wait": 0}} if ours else {}
    compute = ComputeSpec(Driver(system.value), settings)
    server = {"DEFAULT": {"rpc_ping_enabled": True}}
    with Cloud(CloudSpec([compute], fastsg=ours, api_workers=2, settings=server)) as cloud:
        yield NeutronStage(system, plan, cloud)
