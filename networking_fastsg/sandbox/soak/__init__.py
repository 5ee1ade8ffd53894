"""`fastsg-sandbox soak`: seeded churn with random faults, judged against Neutron's tables."""

import argparse
import math
from collections.abc import Callable

from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.spec import CloudSpec

# Short, so that unused sets are collected many times within a run.
_SPEC = CloudSpec(api_workers=2, settings={"fastsg": {"retention": 60}})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=_minutes, default=30, help="how long (default: 30)")
    parser.add_argument("--seed", type=int, default=1, help="of changes and faults (default: 1)")


def run(arguments: argparse.Namespace, progress: Callable[[str], None]) -> None:
    # These load Neutron, for which the other commands should not have to wait.
    from networking_fastsg.sandbox.soak import comparison, report
    from networking_fastsg.sandbox.soak.rounds import Soak
    from networking_fastsg.sandbox.soak.scene import Scene

    with Cloud(_SPEC, progress=progress) as cloud:
        progress("Plugging ports and creating groups")
        soak = Soak(Scene(cloud), arguments.seed)
        progress(f"Soaking for {arguments.minutes:g} minutes with seed {arguments.seed}")
        soak.run(60 * arguments.minutes, lambda played: progress(report.of_round(played)))
        differences = comparison.differences(cloud)
        print(*report.summary(soak.rounds), sep="\n")
        print(f"Changes: {soak.churn.changes.total()}, and {soak.churn.failures} cut short")
        print(f"Differences from Neutron's tables: {differences.total()}", flush=True)
        if failures := report.failures(soak.rounds, differences):
            raise SandboxError("\n  ".join(["the soak failed:", *failures]))


def _minutes(text: str) -> float:
    try:
        if 0 < (minutes := float(text)) < math.inf:
            return minutes
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of minutes")
