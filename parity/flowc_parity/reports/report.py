"""All that one `flowc parity` found, and that as JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from flowc.ir.shape import shape_of
from flowc.state.codec import digest
from flowc.terminal import as_json
from flowc_parity.checking import TargetResult, Verdict
from flowc_parity.compare.coverage import Coverage, percentage
from flowc_parity.compare.values import masked
from flowc_parity.replay.driver import Stress
from flowc_parity.selection import Selection


@dataclass
class Report:
    selection: Selection
    stress: Stress
    fail_under: float = 0
    #: Whether runners were asked for, in place of the engines' own clients.
    runner: bool = False
    verdicts: list[Verdict] = field(default_factory=list)
    #: Each flow's coverage and verdicts. Several files may each have loaded one flow.
    flows: dict[str, tuple[Coverage, list[Verdict]]] = field(default_factory=dict)

    def add(self, verdict: Verdict) -> None:
        self.verdicts.append(verdict)
        graph = verdict.scenario.flow
        key = digest([graph.name, shape_of(graph)])
        coverage, verdicts = self.flows.setdefault(key, (Coverage(graph), []))
        verdicts.append(verdict)
        coverage.used |= verdict.results[0].trace.coverage.used

    @property
    def coverages(self) -> list[Coverage]:
        return [coverage for coverage, _ in self.flows.values()]

    @property
    def covered(self) -> float:
        return percentage(*self.coverages)

    @property
    def shortfall(self) -> str | None:
        if self.covered >= self.fail_under:
            return None
        return f"Coverage is {self.covered:g}%, which is under {self.fail_under:g}%."

    @property
    def passed(self) -> bool:
        return not self.shortfall and all(verdict.passed for verdict in self.verdicts)


def json_report(report: Report) -> str:
    flows = [
        {
            "flow": coverage.graph.name,
            "percent": percentage(coverage),
            "missed": [part._asdict() for part in coverage.missed],
        }
        for coverage in report.coverages
    ]
    data = {
        "passed": report.passed,
        "targets": report.selection.names,
        "left_out": report.selection.left_out,
        "seed": report.stress.shuffle,
        "restart": report.stress.restart,
        "coverage": {"percent": report.covered, "fail_under": report.fail_under, "flows": flows},
        "scenarios": [_scenario(verdict) for verdict in report.verdicts],
    }
    return as_json(data) + "\n"


def _scenario(verdict: Verdict) -> dict[str, Any]:
    scenario = verdict.scenario
    return {
        "flow": scenario.flow.name,
        "name": scenario.name,
        "file": scenario.file and scenario.file.as_posix(),
        "line": scenario.line,
        "passed": verdict.passed,
        "targets": {result.target: _target(result) for result in verdict.results},
    }


def _target(result: TargetResult) -> dict[str, Any]:
    return {
        "outcome": result.outcome,
        "native": result.trace.is_native,
        "fallback": result.fallback,
        "seconds": round(result.trace.seconds, 3),
        "findings": [asdict(finding) for finding in result.findings],
        "turns": [masked(turn.to_dict(), result.trace.secrets) for turn in result.trace.results],
    }
