"""The report, for a terminal and as reStructuredText."""

import collections
from collections.abc import Iterable, Iterator

from networking_fastsg.sandbox.bench import targets
from networking_fastsg.sandbox.bench.figures import Figure, Verdict
from networking_fastsg.sandbox.bench.plan import System
from networking_fastsg.sandbox.bench.results import Results


def by_size(results: Results, system: System, name: str) -> dict[int, Figure]:
    """One value of the member trials, at each size at which it was measured."""
    plan = results.plan
    return {
        members: Figure(f"{system}, {members:,} members", values)
        for members in (plan.small, plan.medium, plan.large, plan.huge)
        if (values := results.get(system, f"member/{members}/{name}"))
    }


def _preamble(results: Results) -> Iterator[str]:
    yield "; ".join(f"{name}: {value}" for name, value in results.machine.items()) + "."
    yield "Figures are medians, with the lowest and highest trial and the number of trials."
    yield "A negative time means that packets showed the change before the API replied."
    if results.plan.quick:
        yield "This is a quick run: its sizes are too small for the targets to mean anything."
    if results.runs > 1:
        yield f"The figures are merged from {results.runs} runs."


def text(results: Results) -> str:
    lines = list(_preamble(results))
    rows = targets.rows(results)
    for row in rows:
        lines += ["", f"[{row.verdict.upper()}] {row.title}"]
        lines += [f"      {figure}" for figure in row.figures]
        lines += [f"  --> {check}" for check in row.checks]
    for name, title in (
        ("from_commit", "Member added or removed, from the commit, at every size"),
        ("resolution", "Time between the two probes on either side of that change"),
    ):
        figures = [figure for s in System for figure in by_size(results, s, name).values()]
        lines += ["", title, *(f"      {figure}" for figure in figures)]
    for step, why in results.failures.items():
        lines += ["", f"FAILED {step}: {why}"]
    counts = collections.Counter(row.verdict for row in rows)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict)
    return "\n".join([*lines, "", f"Rows: {tally}. Took {sum(results.durations.values()):.0f} s."])


def _cell(lines: Iterable[object]) -> str:
    return "     - " + "\n       ".join(f"| {line}" for line in lines)


def restructured_text(results: Results) -> str:
    lines = [*_preamble(results), "", ".. list-table::", "   :header-rows: 1", ""]
    lines += ["   * - Measure", "     - Figures", "     - Targets", "     - Verdict"]
    for row in targets.rows(results):
        lines += [f"   * - {row.title}", _cell(row.figures), _cell(row.checks)]
        lines.append(f"     - **{row.verdict}**")
    return "\n".join(lines) + "\n"
