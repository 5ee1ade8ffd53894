"""The same story on fastsg and on the stock driver, told with real packets."""

import textwrap
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.computes.compute import Compute
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from networking_fastsg.sandbox.computes.probes import Path
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.spec import CloudSpec, ComputeSpec, Driver
from networking_fastsg.sandbox.waiting import wait_until

MEMBERS = 200
LOCAL_PORTS = 20
_APP_PORT = 8080
_MONITORING_PORT = 9100
_BACKUP_PORT = 9102

_NEXT = """
What to try next, on a cloud that stays up, with two VMs named client and server:

    eval "$(sudo tools/run up --example)"
    openstack security group explain --from client --to server --protocol tcp --dst-port 443
    openstack security group host list
    sudo tools/run down

doc/try.rst goes on from there."""

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Cost:
    """What one change costs."""

    # This runs from the API request until packets show the change.
    seconds: float
    flow_mods: int


class Story:
    """A server on `home`, and its clients on `away`, in groups of their own."""

    def __init__(self, cloud: Cloud, home: Compute, away: Compute, progress: Progress) -> None:
        self._cloud = cloud
        self._home = home
        self._away = away
        self._progress = progress
        self._tenant = cloud.api.as_project("demo")

    def tell(self) -> dict[str, Cost]:
        admin, tenant = self._cloud.api, self._tenant
        self._say("creating a provider group that admits monitoring, and a tenant group")
        network = tenant.create_network("10.0.0.0/22")
        classed = {"provider_class": "provider"} if self._cloud.spec.fastsg else {}
        provider = admin.create_group("monitoring", project_id=tenant.project, **classed)
        admin.create_rule(provider, "tcp", _MONITORING_PORT, project_id=tenant.project)
        app = tenant.create_group("app", **({"provider_class": "tenant"} if classed else {}))
        tenant.create_rule(app, remote_group_id=app["id"])
        outside = tenant.create_group("outside")
        self._say(f"giving the tenant group {MEMBERS} members")
        self._cloud.bulk.ports(network, [app], MEMBERS - LOCAL_PORTS - 1)
        neighbours = self._cloud.bulk.ports(network, [app], LOCAL_PORTS - 1, self._home.host)

        self._say(f"booting VMs on {self._home.host} and {self._away.host}")
        server = self._boot(self._home, network, [provider, app])
        ports = [tenant.create_port(network, [group]) for group in (app, outside)]
        member, stranger = self._away.plug_many(ports)

        self._expect("a member gets in", member.to(server, "tcp", _APP_PORT), passes=True)
        monitoring = stranger.to(server, "tcp", _MONITORING_PORT)
        self._expect("the provider group admits monitoring", monitoring, passes=True)
        knock = stranger.to(server, "tcp", _APP_PORT)
        self._expect("a stranger does not get in", knock, passes=False)

        self._say(f"plugging {LOCAL_PORTS - 1} more members into {self._home.host}")
        self._home.plug_many(neighbours)

        joined = self._change(stranger, [outside, app], knock, opens=True)
        self._expect("the stranger joins the group and gets in", knock, passes=True)
        left = self._change(stranger, [outside], knock, opens=False)
        self._expect("it leaves the group and is shut out", knock, passes=False)
        self._expect("the member still gets in", member.to(server, "tcp", _APP_PORT), passes=True)
        if self._home.agent.driver == Driver.FASTSG:
            self._show_operators_tools(server, member, stranger)
        return {"member added": joined, "member removed": left}

    def _show_operators_tools(self, server: VM, member: VM, stranger: VM) -> None:
        admin, backup = self._cloud.api, stranger.to(server, "tcp", _BACKUP_PORT)
        self._expect("nothing admits the backup service yet", backup, passes=False)
        self._say("giving every port of the project a provider group that does, by its scope")
        owner = {"project_id": self._tenant.project}
        baseline = admin.create_group("backup", provider_class="provider", **owner)
        admin.create_rule(baseline, "tcp", _BACKUP_PORT, **owner)
        admin.update("security_group", baseline["id"], provider_scope="project")

        hosts = self._wait_applied(baseline)["hosts"]
        states = "; ".join(f"{state} on {', '.join(on)}" for state, on in hosts.items() if on)
        self._say(f"its status: {states} (a stock host counts as unknown)")
        self._expect("the scope admits it, with no port changed", backup, passes=True)
        admin.update("security_group", baseline["id"], provider_scope="none")

        self._explain(server, member, "ALLOWED")
        self._explain(server, stranger, "DROPPED")

        self._say("denying the app's port on that one VM, whatever its own groups allow")
        settings = {"provider_action": "deny", "provider_priority": 10, "provider_scope": "ports"}
        deny = admin.create_group(
            "block", provider_class="provider", provider_ports=[server.id], **settings
        )
        admin.create_rule(deny, "tcp", _APP_PORT)
        self._wait_applied(deny)
        self._expect("the member is shut out", member.to(server, "tcp", _APP_PORT), passes=False)
        self._explain(server, member, "DROPPED")
        self._show_records(deny)
        admin.update("security_group", deny["id"], provider_scope="none")
        self._expect("it gets in once that is lifted", member.to(server, "tcp", _APP_PORT), True)

    def _show_records(self, deny: Resource) -> None:
        def recorded() -> list[Resource]:
            return list(self._cloud.api.traffic(security_group_id=deny["id"])["records"])

        for it in wait_until(recorded, "the deny's traffic records", interval=0.3):
            self._say(
                f"its traffic records: {it['packets']} packets {it['verdict']}, {it['protocol']} "
                f"from {it['peer']} to port {it['port']}, by rule {it['rule_id'][:8]}"
            )

    def _wait_applied(self, group: Resource) -> Resource:
        def applied_here() -> Resource | None:
            status = self._cloud.api.status(group)
            is_done = self._home.host in status["hosts"]["applied"] and not status["unpublished"]
            return status if is_done else None

        return wait_until(applied_here, "the scoped group to be applied")

    def _explain(self, server: VM, peer: VM, verdict: str) -> None:
        question = f"--peer {peer.address()} --protocol tcp --port {_APP_PORT}"
        answer = fastsg_ctl(self._home, "explain", server.id, *question.split())
        text = textwrap.indent(answer.stdout + answer.stderr, " " * 8).rstrip()
        self._say(f"fastsg-ctl explain {server.id[:11]} {question}\n{text}")
        if verdict not in text or "Confirmed" not in text:
            raise SandboxError(f"fastsg-ctl explain should have confirmed {verdict}")

    def _say(self, step: str) -> None:
        self._progress(f"{self._home.agent.driver}: {step}")

    def _boot(self, compute: Compute, network: Resource, groups: list[Resource]) -> VM:
        return compute.plug(self._tenant.create_port(network, groups))

    def _expect(self, claim: str, path: Path, passes: bool) -> None:
        if path.passes(timeout=20 if passes else 1) != passes:
            raise SandboxError(f"{self._home.agent.driver}: not true that {claim} ({path})")
        self._say(f"ok, {claim}")

    def _change(self, vm: VM, groups: list[Resource], path: Path, opens: bool) -> Cost:
        self._home.wait_quiet()
        with self._home.switch.flow_mods() as mods:
            with path.traffic(interval=0.002) as traffic:
                if not opens:
                    traffic.first_passed()
                requested = time.monotonic()
                self._tenant.set_groups(vm.port, groups)
                done = traffic.first_passed() if opens else traffic.last_passed(silence=3)
            self._home.wait_quiet()
        return Cost(done - requested, len(mods))


def report(results: Mapping[Driver, Mapping[str, Cost]]) -> str:
    row = "{:<16}{:<13}{:>10}{:>11}".format
    lines = [
        f"A group of {MEMBERS} that admits its own members, {LOCAL_PORTS} of them on the host.",
        "From the API request until packets show the change, in one trial:",
        "",
        row("change", "driver", "time", "flow mods"),
    ]
    for change in next(iter(results.values())):
        for driver, costs in results.items():
            cost = costs[change]
            lines.append(
                row(change, driver, f"{1000 * cost.seconds:,.0f} ms", f"{cost.flow_mods:,}")
            )
    return "\n".join(lines)


def run(progress: Progress) -> None:
    # Each driver has a turn as the server's host, while the other one hosts the clients.
    spec = CloudSpec(
        computes=[ComputeSpec(Driver.FASTSG), ComputeSpec(Driver.OPENVSWITCH)],
        settings={"fastsg": {"allow_scope_with_stock_agents": True}},
    )
    results = {}
    with Cloud(spec, progress=progress) as cloud:
        for home, away in (cloud.computes, reversed(cloud.computes)):
            results[home.agent.driver] = Story(cloud, home, away, progress).tell()
            for compute in cloud.computes:
                compute.unplug(*compute.vms)
        progress("Taking the cloud down")
    print(f"\n{report(results)}")
    for change, cost in results[Driver.FASTSG].items():
        if cost.flow_mods != 1:
            raise SandboxError(f"{change}: fastsg sent {cost.flow_mods} flow mods, not 1")
    print(_NEXT)
