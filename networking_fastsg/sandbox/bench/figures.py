"""The arithmetic of the report: medians, spreads, ratios and verdicts."""

import enum
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from networking_fastsg.sandbox.bench.plan import FINE_INTERVAL

Unit = Callable[[float], str]


class Verdict(enum.StrEnum):
    MET = "met"
    MISSED = "missed"
    NOT_MEASURED = "not measured"

    @classmethod
    def of(cls, met: bool) -> "Verdict":
        return cls.MET if met else cls.MISSED

    @classmethod
    def overall(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        found = set(verdicts)
        return next((worst for worst in (cls.MISSED, cls.NOT_MEASURED) if worst in found), cls.MET)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def seconds(value: float) -> str:
    return f"{number(value)} s" if abs(value) >= 1 else f"{number(round(1000 * value, 1))} ms"


def size(value: float) -> str:
    for unit, factor in (("MB", 1e6), ("kB", 1e3)):
        if abs(value) >= factor:
            return f"{number(value / factor)} {unit}"
    return f"{number(round(value))} B"


@dataclass(frozen=True)
class Figure:
    label: str
    values: Sequence[float]
    unit: Unit = seconds
    # A trial that was given up has this value, and took longer than that.
    limit: float = math.inf

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def spread(self) -> tuple[float, float]:
        return min(self.values), max(self.values)

    @property
    def timed_out(self) -> bool:
        """Whether the median rests on a trial that was given up, and so is a lower bound."""
        return bool(self.values) and statistics.median_high(self.values) >= self.limit

    def show(self, value: float) -> str:
        return f"{'over ' if value >= self.limit else ''}{self.unit(value)}"

    def __str__(self) -> str:
        if not self.values:
            return f"{self.label}: not measured"
        text = f"{self.label}: {'over ' if self.timed_out else ''}{self.unit(self.median)}"
        if len(self.values) == 1:
            return f"{text} (n=1)"
        low, high = self.spread
        return f"{text} ({self.show(low)} to {self.show(high)}, n={len(self.values)})"


@dataclass(frozen=True)
class Check:
    """One part of a target."""

    target: str
    outcome: str
    verdict: Verdict

    def __str__(self) -> str:
        outcome = f"{self.outcome}, " if self.outcome else ""
        return f"{self.target}: {outcome}{self.verdict}"


def ratio(top: Figure, bottom: Figure) -> tuple[float, str] | None:
    """Of the medians, and in words. A time that the probes cannot resolve, which may be zero or
    negative, divides as their interval: the ratio is then a lower bound, and says so.
    """
    if not top.values or not bottom.values:
        return None
    if bottom.unit is seconds and bottom.median < FINE_INTERVAL:
        value = top.median / FINE_INTERVAL
        basis = f"{seconds(bottom.median)} is counted as {seconds(FINE_INTERVAL)}"
        return value, f"{number(value)}x ({basis})"
    if bottom.median <= 0:
        return None
    return top.median / bottom.median, f"{number(top.median / bottom.median)}x"


def compare(target: str, top: Figure, bottom: Figure, holds: Callable[[float], bool]) -> Check:
    if (found := ratio(top, bottom)) is None:
        return Check(target, "", Verdict.NOT_MEASURED)
    if top.timed_out or bottom.timed_out:
        return Check(target, "timed out", Verdict.MISSED)
    return Check(target, found[1], Verdict.of(holds(found[0])))


def at_least(target: str, top: Figure, bottom: Figure, factor: float) -> Check:
    return compare(target, top, bottom, lambda found: found >= factor)


def at_most(target: str, top: Figure, bottom: Figure, factor: float) -> Check:
    return compare(target, top, bottom, lambda found: found <= factor)


def bounded(target: str, figure: Figure, holds: Callable[[float], bool]) -> Check:
    if not figure.values:
        return Check(target, "", Verdict.NOT_MEASURED)
    return Check(target, figure.unit(figure.median), Verdict.of(holds(figure.median)))


def never_over(target: str, figure: Figure, most: float) -> Check:
    if not figure.values:
        return Check(target, "", Verdict.NOT_MEASURED)
    worst = max(figure.values)
    return Check(target, figure.show(worst), Verdict.of(worst <= most))


def always(target: str, figure: Figure, expected: float) -> Check:
    """For a count, which no trial may miss."""
    if not figure.values:
        return Check(target, "", Verdict.NOT_MEASURED)
    counts = sorted(set(figure.values))
    return Check(target, " or ".join(map(figure.unit, counts)), Verdict.of(counts == [expected]))
