"""Measures each shortcut on and off, in two clouds that take turns."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import plugging
from tools.bench.neutron import NeutronStage, neutron_stage
from tools.bench.plan import PATIENCE
from tools.bench.stage import Record, timed

# The agent stays down until the switch waits its longest between two attempts to reach it.
_STOP_SECONDS = 5
_WAVES = 4
_WARM_UP_SECONDS = 3


class Waits:
    """Times what users wait for, in one cloud. Each method makes one trial."""

    def __init__(self, stage: NeutronStage) -> None:
        self.stage, self._api, plan = stage, stage.api, stage.plan
        self._numbers = itertools.count()
        self._small, self._large = self._api.create_group(), self._api.create_group()
        stage.cloud.bulk.rules(self._large, plugging.port_rules(plan.rules))
        cidrs = [f"100.64.{n // 256}.{n % 256}/32" for n in range(plan.huge)]
        self._addresses = stage.address_group(self._api, cidrs)
        stage.grow(plan.small)

    def create_port(self) -> float:
        return _seconds(self._api.create_port, self.stage.network, [self._large])

    def move_port(self) -> float:
        return _seconds(self.stage.toggle_visitor)

    def show_group(self) -> float:
        return _seconds(self._api.show, "security_group", self._large["id"])

    def add_rule(self) -> float:
        return _seconds(self._api.create_rule, self._large, "tcp", 1 + next(self._numbers))

    def add_rules(self) -> float:
        owner = {"security_group_id": self._api.create_group()["id"], "direction": "ingress"}
        rules = [{**it, **owner} for it in plugging.port_rules(self.stage.plan.small)]
        return _seconds(self._api.create_many, "security_group_rule", rules)

    def add_address(self) -> float:
        cidr = f"100.65.0.{next(self._numbers)}/32"
        return _seconds(self._api.change_addresses, "add", self._addresses, cidr)

    def restart(self, stop_seconds: float = 0) -> float:
        agent = self.stage.agent
        agent.kill()
        time.sleep(stop_seconds)
        started = time.monotonic()
        agent.launch()
        wait_until(lambda: "ports processed" in agent.log(), "the first pass", PATIENCE)
        return time.monotonic() - started

    def restart_after_stop(self) -> float:
        return self.restart(_STOP_SECONDS)

    def restart_after_boots(self) -> float:
        return self.restart()

    def boot_at_once(self) -> float:
        return self.boot_in_waves(1)

    def boot_in_waves(self, waves: int = _WAVES) -> float:
        """Each wave is plugged as soon as the one before is ACTIVE."""
        compute = self.stage.compute
        port = {
            "network_id": self.stage.network["id"],
            "device_owner": "compute:nova",
            "security_groups": [self._small["id"]],
            "binding:host_id": compute.host,
        }
        ports = self._api.create_many("port", [port] * self.stage.plan.local_ports)
        started = time.monotonic()
        for wave in range(waves):
            compute.plug_hollow(ports[wave::waves])
        return time.monotonic() - started


def _seconds(request: Callable[..., object], *arguments: object) -> float:
    requested, replied = timed(functools.partial(request, *arguments))
    return replied - requested


class Case(NamedTuple):
    shortcut: str
    # This process reads the option when it starts: "api", "rpc" or "agent".
    process: str
    trial: Callable[[Waits], float]

    @property
    def name(self) -> str:
        return f"{self.shortcut}, {self.trial.__name__.replace('_', ' ')}"


CASES = (
    Case("port_groups", "api", Waits.create_port),
    Case("group_reads", "api", Waits.show_group),
    Case("rule_writes", "api", Waits.add_rule),
    Case("rule_bulks", "api", Waits.add_rules),
    Case("address_groups", "api", Waits.add_address),
    Case("row_loads", "api", Waits.move_port),
    Case("port_reports", "rpc", Waits.restart),
    Case("reconnects", "agent", Waits.restart_after_stop),
    Case("single_report", "agent", Waits.boot_in_waves),
    # By now the host also has the ports of those boots.
    Case("port_fetches", "agent", Waits.restart_after_boots),
    Case("port_statuses", "rpc", Waits.boot_at_once),
)


def shortcuts(stage: NeutronStage, record: Record) -> None:
    with neutron_stage(stage.system, stage.plan) as other:
        clouds = {"on": Waits(stage), "off": Waits(other)}
        for case in CASES:
            _turn_off(other, case)
            is_request = case.process == "api"
            for waits in clouds.values() if is_request else ():
                _warm_up(case, waits)
            for _ in range(stage.plan.cold_trials if is_request else stage.plan.bursts):
                for state, waits in clouds.items():
                    record(**{f"{case.name}, {state}": case.trial(waits)})
                    waits.stage.settle()


def _warm_up(case: Case, waits: Waits) -> None:
    """Each worker's first request of a kind loads code and compiles queries."""
    deadline = time.monotonic() + _WARM_UP_SECONDS
    while time.monotonic() < deadline:
        case.trial(waits)


def _turn_off(stage: NeutronStage, case: Case) -> None:
    """Leaves this one shortcut off, and restarts each process whose options change."""
    server, compute = stage.cloud.server, stage.compute
    services = {"api": server.api, "rpc": server.rpc, "agent": compute.agent}
    options = {f"shortcut_{it.shortcut}": it.shortcut != case.shortcut for it in CASES}
    for owner in (server, compute.agent):
        owner.settings = {**owner.settings, "fastsg": options}
    if case.shortcut == "reconnects":
        for row in compute.switch.vsctl("--bare", "--columns=_uuid", "list", "Controller").split():
            compute.switch.vsctl("clear", "Controller", row, "max_backoff")
    before = CASES[max(CASES.index(case) - 1, 0)]
    for process in dict.fromkeys((before.process, case.process)):
        services[process].kill()
        services[process].start()
    stage.settle()
