"""A report for the terminal, printed as it comes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from flowc.kernel.result import FlowResult
from flowc.terminal import counted, escaped, one_line
from flowc_parity.checking import Verdict
from flowc_parity.compare.coverage import percentage
from flowc_parity.replay.driver import Stress
from flowc_parity.reports.report import Report
from flowc_parity.selection import Selection

_MARKS = {"passed": "ok", "failed": "FAILED", "skipped": "-"}


def show(*lines: str) -> None:
    for line in lines:
        print(escaped(line), flush=True)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def indented(text: object) -> str:
    return textwrap.indent(str(text), "    ")


def show_row(cells: Iterable[str], title: str, selection: Selection) -> None:
    """The title comes last, so that the columns need not wait for the longest."""
    padded = (cell.ljust(max(len(n), 6)) for cell, n in zip(cells, selection.names, strict=True))
    show("  ".join([*padded, one_line(title)]).rstrip())


def show_heading(selection: Selection, stress: Stress) -> None:
    show(*(f"Left out {name}: {why}." for name, why in selection.left_out.items()))
    if stress.shuffle is not None:
        show(f"Shuffling completion order. To repeat it: --seed {stress.shuffle}")


def show_scenario(verdict: Verdict, selection: Selection) -> None:
    title = verdict.scenario.title + " (recorded)" * verdict.recorded
    cells = (_MARKS[result.outcome] + "*" * bool(result.note) for result in verdict.results)
    show_row(cells, title, selection)


def show_notes(notes: Iterable[str | None]) -> None:
    """What the stars in a table mean."""
    if lines := [f"* {note}" for note in dict.fromkeys(notes) if note]:
        show("", *lines)


def show_scenarios_summary(report: Report) -> None:
    show_notes(result.note for verdict in report.verdicts for result in verdict.results)
    failed = [verdict for verdict in report.verdicts if not verdict.passed]
    for verdict in failed:
        show("", f"{verdict.scenario.place}: {verdict.scenario.title}")
        show(*map(indented, verdict.findings))
    show("")
    show_coverage(report)
    total, targets = counted(len(report.verdicts), "scenario"), listed(report.selection.names)
    show(f"{len(failed)} of {total} failed." if failed else f"{total} passed on {targets}.")


def show_coverage(report: Report) -> None:
    for coverage in report.coverages:
        show(f"Coverage of {coverage.graph.name}: {percentage(coverage):g}%")
        show(*(indented(f"missed {part}") for part in coverage.missed))
    show(*filter(None, [report.shortfall]))


def show_flow(report: Report) -> None:
    """One flow and one input."""
    (verdict,), names = report.verdicts, report.selection.names
    for result in verdict.results:
        turns = result.trace.results
        ending = _ending(turns[-1]) if turns else "not run" if result.skipped else "broke off"
        show(f"{result.target.ljust(max(map(len, names)))}  {ending}{' *' * bool(result.note)}")
    show_notes(result.note for result in verdict.results)
    for finding in verdict.findings:
        show("", str(finding))
    if verdict.recorded:
        show("", f"Recorded. To replay it: --recording {verdict.scenario.recording}")
    if report.fail_under:
        show_coverage(report)
    if not verdict.passed:
        return
    last = verdict.results[0].trace.results[-1]
    if last.status == "paused":
        how = "--answer" if any(r.kind == "input" for r in last.pending) else "--approve-all"
        show("", f"{listed(names)} agree up to the pause. To compare the rest, give {how}.")
    else:
        show("", f"{listed(names)} agree at every step.")


def _ending(result: FlowResult[Any]) -> str:
    waiting = sorted({request.path for request in result.pending})
    where = f" at {listed(waiting[:5])}" if waiting else ""
    counts = f"{counted(result.steps, 'step')} and {counted(len(result.ledger), 'call')}"
    return f"{result.status}{where} after {counts}"
