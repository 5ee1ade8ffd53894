"""The `tools/run soak` command."""

import argparse
import math
import sys

from networking_fastsg.sandbox import command_line
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.command_line import progress
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.spec import CloudSpec, ComputeSpec
from tools.soak import comparison, load, report
from tools.soak.rounds import Soak
from tools.soak.scene import Scene

# This is short, so that unused sets are collected many times within a run.
_RETENTION = 60


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/run soak", description="Churn with random faults, then check every switch."
    )
    parser.set_defaults(run=_run)
    command_line.add_stack_options(parser)
    parser.add_argument("--minutes", type=_minutes, default=30, help="how long (default: 30)")
    parser.add_argument("--seed", type=int, default=1, help="of changes and faults (default: 1)")
    parser.add_argument(
        "--load",
        type=_load,
        default=0,
        metavar="N",
        help="keep the machine's load average near N with busy processes, and wait longer",
    )
    return parser


def _run(arguments: argparse.Namespace) -> None:
    slowdown = load.slowdown(arguments.load)
    with Cloud(_spec(slowdown), progress=progress) as cloud:
        progress("Plugging ports and creating groups")
        soak = Soak(Scene(cloud, slowdown), arguments.seed)
        progress(f"Soaking for {arguments.minutes:g} minutes with seed {arguments.seed}")
        with load.held_at(arguments.load) as loads:
            soak.run(60 * arguments.minutes, lambda played: progress(report.of_round(played)))
            differences = comparison.differences(cloud)
        print(*report.summary(soak.rounds), *report.of_changes(soak), sep="\n")
        print(*report.of_load(loads, slowdown), sep="\n")
        print(f"Differences from Neutron's tables: {differences.total()}", flush=True)
        if failures := report.failures(soak.rounds, differences):
            raise SandboxError("\n  ".join(["the soak failed:", *failures]))


def _spec(slowdown: float) -> CloudSpec:
    """Two of Neutron's own waits are stretched too: past them, it fails a port's binding or
    gives up on the switch. All of fastsg's stay as they are.
    """
    server = {"agent_down_time": round(75 * slowdown)}
    compute = ComputeSpec(settings={"ovs": {"ovsdb_timeout": round(10 * slowdown)}})
    settings = {"DEFAULT": server, "fastsg": {"retention": _RETENTION}}
    return CloudSpec([compute] * 2, api_workers=2, settings=settings)


def _minutes(text: str) -> float:
    try:
        if 0 < (minutes := float(text)) < math.inf:
            return minutes
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of minutes")


def _load(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of tasks")
    return int(text)


if __name__ == "__main__":
    sys.exit(command_line.run(make_parser()))
