"""What a soak prints, and its verdict."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from tools.soak import sizes
from tools.soak.rounds import Round, Soak

# The cloud should be right again within this many seconds after a fault.
HEAL_TARGET = 15


def of_round(played: Round) -> str:
    timed = [f"right after {played.recovery:.1f} s"] if played.recovery < math.inf else []
    outcome = "; ".join([*timed, *played.problems])
    measured = ", ".join(f"{name} {value:.0f}" for name, value in played.sizes.items())
    return f"{played.fault}: {outcome} ({measured})"


def summary(rounds: Sequence[Round]) -> Iterator[str]:
    in_time = f"in {HEAL_TARGET} s"
    yield f"{'fault':32} survived  {in_time}  median s  worst s  look s     sent   lost  leaked"
    for fault in sorted({played.fault for played in rounds}):
        its = [played for played in rounds if played.fault == fault]
        times = [played.recovery for played in its]
        yield (
            f"{fault:32} {sum(not r.problems for r in its):4} /{len(its):2}"
            f" {sum(it <= HEAL_TARGET for it in times):4} /{len(its):2}"
            f" {statistics.median(times):9.1f} {max(times):8.1f}"
            f" {statistics.median(r.look for r in its):7.1f} {sum(r.sent for r in its):8}"
            f" {sum(r.lost for r in its):6} {sum(r.leaked for r in its):7}"
        )
    yield f"Faults survived: {sum(not played.problems for played in rounds)} of {len(rounds)}"
    late = sorted({played.fault for played in rounds if played.recovery > HEAL_TARGET})
    yield f"Faults that took over {HEAL_TARGET} s to heal: {', '.join(late) or 'none'}"
    if len(rounds) < sizes.FEWEST_SAMPLES:
        yield f"Growth: not judged on fewer than {sizes.FEWEST_SAMPLES} rounds"
        return
    yield f"{'median by third of the run':32}    first   middle     last"
    for name, medians in sizes.thirds([played.sizes for played in rounds]).items():
        yield f"{name:32}" + "".join(f"{median:9.0f}" for median in medians)


def of_changes(soak: Soak) -> Iterator[str]:
    for name, actor in soak.actors.items():
        yield f"Changes, {name}: {actor.changes.total()}, and {actor.failures} cut short"
    for name, denial in soak.denials.items():
        yield (
            f"Changes, {name}: {denial.changes.total()}, of them at least {denial.during_faults}"
            f" before their round's fault had ended, and {denial.failures} cut short"
        )
    api = soak.hostile_api
    yield f"Odd spellings that Neutron accepted: {api.accepted.total()} of {api.tried.total()}"
    for place, count in sorted(api.accepted.items()):
        yield f"  {place}: {count} of {api.tried[place]}"


def of_load(loads: Sequence[float], slowdown: float) -> Iterator[str]:
    median = statistics.median(loads)
    yield f"Load average: median {median:.1f}, from {min(loads):.1f} to {max(loads):.1f}"
    if slowdown > 1:
        yield (
            "Overloaded, so lost packets are counted but not judged: a starved userspace switch "
            "drops them. It still fails on a difference, a forbidden packet, growth, or a cloud "
            "that does not recover, since slowness excuses none of those."
        )


def failures(rounds: Sequence[Round], differences: Mapping[str, int]) -> list[str]:
    found = [f"{played.fault}: {problem}" for played in rounds for problem in played.problems]
    found += [f"{kind} ({count})" for kind, count in differences.items()]
    if len(rounds) >= sizes.FEWEST_SAMPLES:
        found += [f"{name} grew" for name in sizes.growing([played.sizes for played in rounds])]
    return found
