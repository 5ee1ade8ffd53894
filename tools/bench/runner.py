"""Runs the steps of each system in turn. One that fails is noted, and the others go on."""

import contextlib
import functools
import itertools
import statistics
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from networking_fastsg.sandbox.errors import SandboxError
from tools.bench import (
    blocking,
    changes,
    connections,
    elsewhere,
    multicast,
    neighbour,
    plugging,
    records,
    replies,
    scale,
    shortcuts,
)
from tools.bench.neutron import neutron_stage
from tools.bench.ovn import ovn_stage
from tools.bench.plan import Measure, Plan, System
from tools.bench.results import Results
from tools.bench.stage import Stage

Progress = Callable[[str], None]


class Step(NamedTuple):
    measure: Measure
    take: Callable[..., Any]
    # The first one, a size or a condition, is part of the step's name.
    arguments: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return "/".join(map(str, (self.measure, *self.arguments[:1])))


def steps(system: System, plan: Plan) -> Iterator[Step]:
    """Yields the steps in the order in which they build on each other.

    A peer has only those in which it has a target.
    """
    ours = system is System.FASTSG
    compared = ours or system is System.OPENVSWITCH
    if compared:
        yield Step(Measure.BURST, plugging.burst)
    yield Step(Measure.MEMBER, changes.member, (plan.small,))
    if ours:
        yield Step(Measure.RESTART, changes.restart, (plan.small, plan.restarts))
    if compared:
        yield Step(Measure.RESTART, changes.restart, (plan.medium, plan.restarts if ours else 1))
    yield Step(Measure.MEMBER, changes.member, (plan.medium,))
    if compared:
        yield Step(Measure.PLUG, plugging.plug, (plan.medium,))
        yield Step(Measure.RESTART, changes.restart, (plan.large, 1))
    if system is not System.IPTABLES_HYBRID:
        yield Step(Measure.MEMBER, changes.member, (plan.large if system.polls else plan.huge,))
    if ours:
        yield Step(Measure.RESTART, changes.restart, (plan.huge, plan.restarts))
        yield Step(Measure.MEMBER, changes.member, (plan.most,))
    if compared:
        yield Step(Measure.RULE, changes.rule)
    if ours:
        yield Step(Measure.PROVIDER, plugging.provider)
        yield Step(Measure.BYSTANDER, scale.bystander)
        yield Step(Measure.FLEET, scale.fleet)
        yield Step(Measure.MEMORY, scale.memory)
        for size in (plan.block_list // 10, plan.block_list):
            yield Step(Measure.DENY, blocking.load_list, (size,))
        yield Step(Measure.DENY, blocking.deny)
        yield Step(Measure.SYNC, blocking.sync)
        yield Step(Measure.SHORTCUTS, shortcuts.shortcuts)
        yield Step(Measure.QUARANTINE, blocking.quarantine)
        yield Step(Measure.RECORDS, records.cost)
        yield Step(Measure.RECORDS, records.question, (plan.hosts,))
    if compared:
        for count in (plan.hosts // 10, plan.hosts) if ours else (plan.hosts,):
            yield Step(Measure.LIFE, elsewhere.vm_life, (count,))
        yield Step(Measure.UNINVOLVED, elsewhere.uninvolved)
        for condition in neighbour.CONDITIONS:
            yield Step(Measure.NEIGHBOUR, neighbour.neighbour, (condition,))


def steps_in_turns(plan: Plan) -> Iterator[Step]:
    """For these, fastsg's cloud and stock's run at once: the machine's speed drifts."""
    yield Step(Measure.API, replies.api)
    yield Step(Measure.DATAPATH, connections.datapath, (1,))
    yield Step(Measure.DATAPATH, connections.datapath, (plan.many_groups,))
    yield Step(Measure.MULTICAST, multicast.multicast, (plan.local_ports,))
    yield Step(Measure.MULTICAST, multicast.multicast, (plan.many_receivers,))
    yield Step(Measure.REQUESTS, replies.requests)


class Runner:
    def __init__(self, results: Results, output: Path, progress: Progress) -> None:
        self._results = results
        self._output = output
        self._progress = progress

    def run(self, systems: Sequence[System], measures: Collection[Measure]) -> None:
        pair = [it for it in systems if it in (System.FASTSG, System.OPENVSWITCH)]
        for step in steps_in_turns(self._results.plan):
            if pair and step.measure in measures:
                self._take_turns(pair, step)
        # Each of these has a cloud of its own, so that its figures do not depend on what else was
        # measured.
        apart = [Measure.DENY, Measure.NEIGHBOUR, Measure.SHORTCUTS, Measure.QUARANTINE]
        apart += Measure.LIFE, Measure.UNINVOLVED, Measure.RECORDS
        for system in systems:
            self._run_steps(system, set(measures).difference(apart))
            for measure in apart:
                self._run_steps(system, set(measures) & {measure})

    def _take_turns(self, systems: Sequence[System], step: Step) -> None:
        with self._attempt(systems, step.name), contextlib.ExitStack() as stack:
            turns = []
            for system in systems:
                stage = stack.enter_context(neutron_stage(system, self._results.plan))
                turns.append(stack.enter_context(contextlib.closing(self._take(step, stage))))
            list(itertools.zip_longest(*turns))

    def _take(self, step: Step, stage: Stage) -> Any:
        record = functools.partial(self._results.add, stage.system, step.name)
        return step.take(stage, record, *step.arguments)

    def _run_steps(self, system: System, measures: Collection[Measure]) -> None:
        plan = self._results.plan
        chosen = [step for step in steps(system, plan) if step.measure in measures]
        if not chosen:
            return
        stage: Stage | None = None
        with contextlib.ExitStack() as stack:
            with self._attempt([system], "start"):
                start = ovn_stage(plan) if system is System.OVN else neutron_stage(system, plan)
                stage = stack.enter_context(start)
            if stage is None:
                return
            for step in chosen:
                with self._attempt([system], step.name, stage):
                    self._take(step, stage)
            with self._attempt([system], "stop"):
                stack.close()

    @contextlib.contextmanager
    def _attempt(
        self, systems: Sequence[System], name: str, stage: Stage | None = None
    ) -> Iterator[None]:
        keys = [f"{system} {name}" for system in systems]
        self._progress(", ".join(keys))
        started = time.monotonic()
        try:
            yield
        except Exception as error:
            expected = isinstance(error, SandboxError)
            lines = traceback.format_exception_only(error) if expected else [traceback.format_exc()]
            if stage:
                try:
                    lines.append(f"The logs are in {stage.recover()}")
                except (SandboxError, OSError) as further:
                    lines.append(f"Could not recover: {further}")
            reason = "".join(lines).strip()
            self._results.failures |= dict.fromkeys(keys, reason)
            self._progress(f"{', '.join(keys)} FAILED: {reason}")
        except KeyboardInterrupt:
            self._results.failures |= dict.fromkeys(keys, "interrupted")
            raise
        else:
            for system in systems:
                self._show_medians(system, name)
        finally:
            self._results.durations |= dict.fromkeys(keys, round(time.monotonic() - started, 1))
            self._results.save(self._output)

    def _show_medians(self, system: System, step: str) -> None:
        medians = [
            f"{name.rpartition('/')[2]} {statistics.median(values):.4g}"
            for name, values in self._results.samples.get(system, {}).items()
            if name.startswith(f"{step}/") and not name.endswith("/opens")
        ]
        if medians:
            self._progress(f"    {', '.join(medians)}")
