"""What a soak prints, and its verdict."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from networking_fastsg.sandbox.soak import sizes
from networking_fastsg.sandbox.soak.rounds import Round


def of_round(played: Round) -> str:
    outcome = "; ".join(played.problems) or f"right after {played.recovery:.1f} s"
    measured = ", ".join(f"{name} {value:.0f}" for name, value in played.sizes.items())
    return f"{played.fault}: {outcome} ({measured})"


def summary(rounds: Sequence[Round]) -> Iterator[str]:
    yield f"{'fault':32} survived  median s  worst s     sent   lost  leaked"
    for fault in sorted({played.fault for played in rounds}):
        its = [played for played in rounds if played.fault == fault]
        times = [played.recovery for played in its]
        yield (
            f"{fault:32} {sum(not r.problems for r in its):4} /{len(its):2}"
            f" {statistics.median(times):9.1f} {max(times):8.1f} {sum(r.sent for r in its):8}"
            f" {sum(r.lost for r in its):6} {sum(r.leaked for r in its):7}"
        )
    yield f"Faults survived: {sum(not played.problems for played in rounds)} of {len(rounds)}"
    if len(rounds) < sizes.FEWEST_SAMPLES:
        yield f"Growth: not judged on fewer than {sizes.FEWEST_SAMPLES} rounds"
        return
    yield f"{'median by third of the run':32}    first   middle     last"
    for name, medians in sizes.thirds([played.sizes for played in rounds]).items():
        yield f"{name:32}" + "".join(f"{median:9.0f}" for median in medians)


def failures(rounds: Sequence[Round], differences: Mapping[str, int]) -> list[str]:
    found = [f"{played.fault}: {problem}" for played in rounds for problem in played.problems]
    found += [f"{kind} ({count})" for kind, count in differences.items()]
    if len(rounds) >= sizes.FEWEST_SAMPLES:
        found += [f"{name} grew" for name in sizes.growing([played.sizes for played in rounds])]
    return found
