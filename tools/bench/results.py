"""Every sample of a run, and its JSON file."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from networking_fastsg.sandbox import stack
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine.processes import run
from tools.bench.plan import Plan


@dataclasses.dataclass
class Results:
    plan: Plan
    machine: dict[str, str] = dataclasses.field(default_factory=dict)
    # These go by system, then by a name like "member/1000/from_reply". Times are in seconds.
    samples: dict[str, dict[str, list[float]]] = dataclasses.field(default_factory=dict)
    # These two go by system and step, like "fastsg member/1000".
    failures: dict[str, str] = dataclasses.field(default_factory=dict)
    durations: dict[str, float] = dataclasses.field(default_factory=dict)
    runs: int = 1

    def add(self, system: str, step: str, **values: float) -> None:
        for name, value in values.items():
            self.samples.setdefault(system, {}).setdefault(f"{step}/{name}", []).append(value)

    def get(self, system: str, name: str) -> list[float]:
        """Returns nothing for a step that failed, whose first trials may be its best ones."""
        if f"{system} {name.rpartition('/')[0]}" in self.failures:
            return []
        return self.samples.get(system, {}).get(name, [])

    def save(self, path: Path) -> None:
        scratch = path.with_name(f"{path.name}.new")
        scratch.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")
        scratch.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_text())
            plan = fields.pop("plan")
            return cls(Plan(**plan | {"memory_sizes": tuple(plan["memory_sizes"])}), **fields)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise SandboxError(f"cannot read {path} as benchmark results: {error}") from None


def merged(runs: Sequence[Results]) -> Results:
    """A step of a later run takes the place of the same step of an earlier one."""
    if len({results.plan.quick for results in runs}) > 1:
        raise SandboxError("a quick run and a full one cannot be merged")
    whole = Results(runs[-1].plan, runs[-1].machine, runs=sum(results.runs for results in runs))
    for results in runs:
        for system, samples in whole.samples.items():
            for name in list(samples):
                if f"{system} {name.rpartition('/')[0]}" in results.durations:
                    del samples[name]
        for system, samples in results.samples.items():
            whole.samples.setdefault(system, {}).update(samples)
        kept = {step: why for step, why in whole.failures.items() if step not in results.durations}
        whole.failures = kept | results.failures
        whole.durations |= results.durations
    return whole


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "cpu": f"{len(os.sched_getaffinity(0))} x {model[1] if model else platform.machine()}",
        "memory": f"{memory / 2**30:.0f} GiB",
        "load at the start": f"{os.getloadavg()[0]:.2f}",
        "profile": os.environ.get(stack.PROFILE_VARIABLE, stack.Profile.PLAIN),
        "datapath": stack.Stack.chosen().datapath,
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "Neutron": importlib.metadata.version("neutron"),
        **{
            name: run(program, "--version").splitlines()[0].split()[-1]
            for name, program in (("Open vSwitch", "ovs-vswitchd"), ("OVN", "ovn-northd"))
            if shutil.which(program)
        },
    }
