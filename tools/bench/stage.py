"""The scenario, as every system offers it: a group that admits its own members."""

import abc
import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from networking_fastsg.sandbox.computes.switch import Switch
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.machine.service import Service
from tools.bench import usage
from tools.bench.packets import Knock, Line, Stream, Wire
from tools.bench.plan import COARSE_INTERVAL, FINE_INTERVAL, Plan, System

LOCAL_CIDR = "10.0.0.0/22"
REMOTE_CIDR = "10.1.0.0/16"
STRANGER = Knock("10.2.0.1")

_POLLING_INTERVAL = 2

# This takes one trial's values by name.
Record = Callable[..., None]
# Such a measure gives another cloud a turn once it is set up, and when it is idle after each trial.
Turns = Iterator[None]


class Moments(NamedTuple):
    requested: float
    replied: float


class Stage(abc.ABC):
    """`visitor` joins and leaves the group; `resident` is always in it. Both are elsewhere."""

    visitor: Knock
    resident: Knock

    def __init__(
        self, system: System, plan: Plan, wire: Wire, switch: Switch, agent: Service
    ) -> None:
        self.system = system
        self.plan = plan
        self.wire = wire
        self.switch = switch
        self.agent = agent
        self.local_vms: list[VM] = []
        self.probe_interval = COARSE_INTERVAL if system.polls else FINE_INTERVAL

    @property
    @abc.abstractmethod
    def visiting(self) -> bool: ...

    @abc.abstractmethod
    def grow(self, members: int) -> None:
        """Returns once the host enforces the group at this size."""

    @abc.abstractmethod
    def toggle_visitor(self) -> Moments: ...

    @abc.abstractmethod
    def commit_time(self, moments: Moments) -> float:
        """Returns when the latest change within `watching_commits` was committed."""

    @abc.abstractmethod
    def settle(self) -> None:
        """Returns once the system has done all that the latest change gave it to do."""

    @abc.abstractmethod
    def recover(self) -> str:
        """Makes ready for the next measure after a failed one; returns where the logs are."""

    def watching_commits(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def line(self) -> Iterator[Line]:
        with self.wire.lines(self.local_vms[:1]) as [line]:
            line.announce()
            yield line

    def phases(self, trials: int) -> Iterator[int]:
        """Starts each trial at a random point in its own share of the polling interval.

        `settle` ends just after a poll, or for a system that does not poll, at no fixed phase.
        """
        span = _POLLING_INTERVAL if self.system.polls else 0.05
        deadline = time.monotonic() + self.plan.slow_seconds
        for trial, share in enumerate(random.sample(range(trials), trials)):
            if self.system.polls and time.monotonic() > deadline:
                return
            time.sleep(span * (share + random.random()) / trials)
            yield trial

    def time_change(
        self,
        line: Line,
        knocks: tuple[Knock, Knock],
        opens: bool,
        change: Callable[[], Moments],
        count_flow_mods: bool,
    ) -> dict[str, float]:
        """Makes one trial.

        `knocks` are the probe that the change affects and one that always passes.
        """
        with self.switch.flow_mods() if count_flow_mods else contextlib.nullcontext() as mods:
            pids = self.agent.pids()
            with Stream(line, *knocks, self.probe_interval) as stream:
                stream.confirm(passing=not opens)
                cpu = usage.cpu_seconds(pids)
                moments = change()
                edge = stream.edge(opens)
            self.settle()
            cpu = usage.cpu_seconds(self.agent.pids()) - cpu
        return {
            "from_request": edge.when - moments.requested,
            "from_commit": edge.when - self.commit_time(moments),
            "from_reply": edge.when - moments.replied,
            "resolution": edge.resolution,
            "opens": opens,
            "cpu": cpu,
            **({} if mods is None else {"flow_mods": len(mods)}),
        }


def timed(request: Callable[[], object]) -> Moments:
    requested = time.monotonic()
    request()
    return Moments(requested, time.monotonic())


@contextlib.contextmanager
def repeating(*tasks: Callable[[], object]) -> Iterator[list[object]]:
    """Repeats each task on a thread of its own. The list gains an item for each round."""
    stopping = threading.Event()
    rounds: list[object] = []

    def repeat(task: Callable[[], object]) -> None:
        while not stopping.is_set():
            rounds.append(task())

    with ThreadPoolExecutor(len(tasks)) as clients:
        outcomes = clients.map(repeat, tasks)
        try:
            yield rounds
        finally:
            stopping.set()
    list(outcomes)  # Raises what a task has raised.
