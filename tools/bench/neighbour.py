"""What a quiet project notices of a noisy one on the same host: its revocations and new ports."""

import collections
import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from networking_fastsg.sandbox.errors import WaitTimeout
from tools.bench import plugging
from tools.bench.neutron import NeutronStage
from tools.bench.noise import Noisy
from tools.bench.packets import Knock, Stream
from tools.bench.stage import STRANGER, Record, timed

_CONTROL = Knock(STRANGER.source, plugging.FIRST_RULE_PORT)
# There are as many trials as a load leaves time for, since the worst may come at any point of it.
_UNTIL_LOADED = 1_000

# This says whether the condition holds. It is asked when a trial starts, since asking at its end
# would discard the very trials that had to wait for the load.
UnderWay = Callable[[], bool]


class _Quiet:
    """A project with a running port. A trial that runs out of time is recorded as the limit."""

    def __init__(self, stage: NeutronStage, record: Record) -> None:
        self.counted: collections.Counter[str] = collections.Counter()
        self._stage = stage
        self._record = record
        self._limit = stage.plan.neighbour_seconds
        self._api = stage.api.as_project("quiet")
        self._group = self._api.create_group()
        self._api.create_rule(self._group, "udp", _CONTROL.port)
        # Rules are made some trials ahead, so that a busy host is not waited for to add them.
        self._rules: collections.deque[tuple[str, Knock]] = collections.deque()
        self._udp_ports = itertools.count(_CONTROL.port + 1)
        for _ in range(stage.plan.slow_trials + 1):
            self._add_rule()
        self._vm = plugging.create_and_plug(stage, [self._group])
        stage.compute.wait_active([self._vm])
        self._kinds = itertools.cycle([self._revoke, self._plug])

    def take_turns(self, rounds: int, under_way: UnderWay, settle: bool = False) -> None:
        for _ in self._stage.phases(2 * rounds):
            if not under_way():
                return
            next(self._kinds)(under_way)
            if settle:
                self._stage.settle()

    def _add_rule(self) -> None:
        knock = Knock(STRANGER.source, next(self._udp_ports))
        self._rules.append((self._api.create_rule(self._group, "udp", knock.port)["id"], knock))

    def _revoke(self, under_way: UnderWay) -> None:
        rule_id, knock = self._rules[0]
        with (
            self._stage.wire.lines([self._vm]) as [line],
            Stream(line, knock, _CONTROL, self._stage.probe_interval) as stream,
        ):
            try:
                stream.edge(opens=True, timeout=self._limit)
            except WaitTimeout:
                if self._stage.system.polls:
                    return  # Its switch is stalled, so there is no last packet to time.
                raise
            if not under_way():
                return
            moments = timed(lambda: self._api.delete("security_group_rule", rule_id))
            try:
                last = stream.edge(opens=False, timeout=self._limit).when
            except WaitTimeout:
                last = time.monotonic()
        self._count("revoked", last - moments.replied)
        self._count("revoked_from_request", last - moments.requested)
        self._rules.popleft()
        self._add_rule()

    def _plug(self, under_way: UnderWay) -> None:
        vm = plugging.create_and_plug(self._stage, [self._api.create_group()])
        counts = under_way()
        try:
            active = plugging.seconds_to_active(self._stage, vm, self._limit)
        except WaitTimeout:
            active = self._limit
        if counts:
            self._count("active", active)

    def _count(self, name: str, seconds: float) -> None:
        self.counted[name] += 1
        self._record(**{name: min(seconds, self._limit)})


def _alone(stage: NeutronStage, record: Record, quiet: _Quiet, rounds: int) -> None:
    stage.settle()
    quiet.take_turns(rounds, lambda: True, settle=True)


def _beside_churn(stage: NeutronStage, record: Record, quiet: _Quiet, rounds: int) -> None:
    noisy = Noisy(stage)
    with noisy.churning(lambda rate: record(requests=rate)):
        quiet.take_turns(rounds, lambda: True)


def _beside_loads(stage: NeutronStage, record: Record, quiet: _Quiet, rounds: int) -> None:
    noisy = Noisy(stage)
    polls = stage.system.polls
    for loads_left in reversed(range(1 if polls else stage.plan.most_loads)):
        probes = noisy.load()
        with ThreadPoolExecutor(1) as thread:
            loading = thread.submit(noisy.seconds_to_enforce, probes)
            quiet.take_turns(rounds if polls else _UNTIL_LOADED, _until(loading.done))
        record(enforced=loading.result())
        if not loads_left or min(quiet.counted["revoked"], quiet.counted["active"]) >= rounds:
            return
        noisy.unload()


def _until(done: Callable[[], bool]) -> UnderWay:
    return lambda: not done()


# The load is last, since stock may never get over it.
CONDITIONS = {"quiet": _alone, "churn": _beside_churn, "load": _beside_loads}


def neighbour(stage: NeutronStage, record: Record, condition: str) -> None:
    """Measures on a host that has no other ports."""
    rounds = stage.plan.trials_of(stage.system)
    stage.api.update("network", stage.network["id"], shared=True)
    stage.wait_ports_down()
    try:
        CONDITIONS[condition](stage, record, _Quiet(stage, record), rounds)
    finally:
        stage.compute.unplug(*stage.compute.vms)
