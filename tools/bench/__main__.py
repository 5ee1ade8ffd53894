"""The `tools/run bench` command."""

import argparse
import dataclasses
import sys
from pathlib import Path

from networking_fastsg.sandbox import command_line, requirements
from networking_fastsg.sandbox.command_line import progress
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.stack import Datapath, Stack
from tools.bench import chart, report
from tools.bench.plan import QUICK, Measure, Plan, System
from tools.bench.results import Results, describe_machine, merged
from tools.bench.runner import Runner


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/run bench", description="Measure fastsg beside stock Neutron and OVN."
    )
    parser.set_defaults(run=_run)
    command_line.add_stack_options(parser)
    for option, kind in (("--systems", System), ("--measures", Measure)):
        names = [member.value for member in kind]
        parser.add_argument(
            option,
            nargs="+",
            choices=names,
            default=names,
            metavar="NAME",
            help=f"any of {', '.join(names)} (default: all)",
        )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument(
        "--trials",
        type=_positive,
        help="of a change on fastsg and OVN, and of the data path on every system "
        f"(default: {Plan.trials})",
    )
    parser.add_argument(
        "--slow-trials", type=_positive, help=f"on the stock drivers (default: {Plan.slow_trials})"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("bench.json"),
        metavar="JSON",
        help="where every sample goes, after each measure (default: %(default)s)",
    )
    parser.add_argument(
        "--report",
        type=Path,
        nargs="+",
        metavar="JSON",
        help="measure nothing, and report on these files; later ones override earlier ones",
    )
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the chart")
    parser.add_argument("--rst", type=Path, metavar="FILE", help="also write the table as reST")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    for path in (arguments.output, arguments.chart, arguments.rst):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise SandboxError(f"cannot write {path}: it is a folder, or its folder is missing")
    if arguments.report:
        results = merged([Results.load(path) for path in arguments.report])
    else:
        results = _measure(arguments)
    try:
        if arguments.rst:
            arguments.rst.write_text(report.restructured_text(results))
        if arguments.chart:
            chart.draw(results, arguments.chart)
    finally:
        print(report.text(results))
    if results.failures and not arguments.report:
        raise SandboxError(f"these steps failed: {', '.join(results.failures)}")


def _measure(arguments: argparse.Namespace) -> Results:
    requirements.check_root()
    if Stack.chosen().datapath != Datapath.USERSPACE:
        raise SandboxError("the benchmark runs only on the userspace datapath")
    plan = QUICK if arguments.quick else Plan()
    plan = dataclasses.replace(
        plan,
        trials=arguments.trials or plan.trials,
        slow_trials=arguments.slow_trials or plan.slow_trials,
        slow_seconds=plan.slow_seconds * (arguments.slow_trials or 1),
    )
    results = Results(plan, describe_machine())
    # By default another thread could keep the probes' thread waiting for 5 ms.
    sys.setswitchinterval(0.0005)
    runner = Runner(results, arguments.output, progress)
    runner.run([System(name) for name in dict.fromkeys(arguments.systems)], arguments.measures)
    if not results.durations:
        raise SandboxError("none of these measures is taken on these systems")
    progress(f"Every sample is in {arguments.output}")
    return results


if __name__ == "__main__":
    sys.exit(command_line.run(make_parser()))
