"""The report, for a terminal and as reStructuredText."""

import collections
from collections.abc import Iterable, Iterator

from tools.bench import targets
from tools.bench.figures import Verdict
from tools.bench.results import Results


def _preamble(results: Results) -> Iterator[str]:
    yield "; ".join(f"{name}: {value}" for name, value in results.machine.items()) + "."
    yield "Figures are medians, with the worst trial and the number of trials."
    yield "Times are from the API request, unless the row says otherwise."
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
