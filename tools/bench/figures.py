"""The arithmetic of the report: medians, spreads, ratios and verdicts."""

import enum
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Unit = Callable[[float], str]


class Verdict(enum.StrEnum):
    """The verdicts, from the best to the worst."""

    MET = "met"
    NOT_MEASURED = "not measured"
    MISSED = "missed"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def rate(value: float) -> str:
    return f"{number(value)}/s"


def share(value: float) -> str:
    """Rounds down, so that only the whole shows as 100%."""
    return f"{math.floor(round(10_000 * value, 6)) / 100:g}%"


def load(value: float) -> str:
    """Shows a share of a core, of which more is worse."""
    return f"{number(100 * value)}%"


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
    def worst(self) -> float:
        return min(self.values) if self.unit in (rate, share) else max(self.values)

    @property
    def timed_out(self) -> bool:
        """True if the median rests on a trial that was given up, and so is a lower bound."""
        return statistics.median_high(self.values) >= self.limit

    def show(self, value: float) -> str:
        return f"{'over ' if value >= self.limit else ''}{self.unit(value)}"

    def __str__(self) -> str:
        if not self.values:
            return f"{self.label}: not measured"
        median = f"{'over ' if self.timed_out else ''}{self.unit(self.median)}"
        worst = f"worst {self.show(self.worst)}, " if len(self.values) > 1 else ""
        return f"{self.label}: {median} ({worst}n={len(self.values)})"


@dataclass(frozen=True)
class Check:
    """One part of a target. `judge` gets the figures, and says what they show and if it is met."""

    target: str
    figures: Sequence[Figure]
    judge: Callable[..., tuple[str, bool]]

    @property
    def verdict(self) -> Verdict:
        if not all(figure.values for figure in self.figures):
            return Verdict.NOT_MEASURED
        return Verdict.MET if self.judge(*self.figures)[1] else Verdict.MISSED

    def __str__(self) -> str:
        is_measured = self.verdict is not Verdict.NOT_MEASURED
        outcome = f"{self.judge(*self.figures)[0]}, " if is_measured else ""
        return f"{self.target}: {outcome}{self.verdict}"


def ratio(target: str, top: Figure, bottom: Figure, low: float, high: float = math.inf) -> Check:
    """Checks the ratio of the two medians."""

    def judge(top: Figure, bottom: Figure) -> tuple[str, bool]:
        if top.timed_out or bottom.timed_out or bottom.median <= 0:
            return "no ratio", False
        return f"{number(found := top.median / bottom.median)}x", low <= found <= high

    return Check(target, [top, bottom], judge)


def usually(target: str, figure: Figure, most: float) -> Check:
    return Check(target, [figure], lambda it: (it.show(it.median), it.median <= most))


def never_over(target: str, figure: Figure, most: float) -> Check:
    return Check(target, [figure], lambda it: (it.show(it.worst), it.worst <= most))


def always(target: str, figure: Figure, expected: float) -> Check:
    """Checks a count, which no trial may miss."""
    counts = sorted(set(figure.values))
    return Check(
        target, [figure], lambda it: (" or ".join(map(it.unit, counts)), counts == [expected])
    )


def never_under(target: str, figure: Figure, least: float) -> Check:
    return Check(target, [figure], lambda it: (it.show(it.worst), it.worst >= least))
