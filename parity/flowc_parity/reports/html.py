"""A report as one page that needs no network and runs no script."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any
from xml.etree.ElementTree import fromstring, tostring

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flowc.drawing.svg import svg
from flowc.ir.graph import FlowGraph
from flowc.terminal import harmless
from flowc_parity.checking import Verdict
from flowc_parity.coverage import Part, percentage
from flowc_parity.reports.report import Report
from flowc_parity.trace import Fact, Phase, Trace
from flowc_parity.values import clipped, readable

#: The most supersteps of a scenario that are shown, and the most characters of a value.
_STEPS, _WIDTH = 60, 400


#: A target's superstep: what was seen, its value, and whether the first target saw another.
Cell = list[tuple[str, str, bool]]


def html_report(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("flowc_parity"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(
        report=report, picture=_picture, rows=_rows, percentage=percentage
    )
    return harmless(page) + "\n"


def _picture(graph: FlowGraph, used: Collection[Part], verdict: Verdict | None = None) -> Markup:
    """The flow, with what was covered and, for a scenario, where its findings are."""
    paths = [finding.node for finding in verdict.findings if finding.node] if verdict else []
    marked = {
        name.partition("/")[0].partition("[")[0] for path in paths for name in path.split(", ")
    }
    root = fromstring(svg(graph))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # HTML knows SVG's namespace
        kinds, data = element.get("class", "").split(), element.attrib
        name = data.get("data-node") or data.get("data-from")
        if name not in graph.nodes:
            continue
        part = Part(graph.name, name, "node")
        if "routed" in kinds:
            part = part._replace(kind="label", label=data["data-label"])
        elif "exhausted" in kinds:
            part = part._replace(kind="exhaustion")
        kinds.append("covered" if part in used else "missed")
        element.set("class", " ".join(kinds + ["diverged"] * ("node" in kinds and name in marked)))
    return Markup(tostring(root, encoding="unicode"))


def _rows(verdict: Verdict) -> list[tuple[str, list[Cell]]]:
    """Each superstep on each target. Of a long run: the start, the findings and the end."""
    traces = [result.trace for result in verdict.results if result.outcome != "skipped"]
    steps: dict[tuple[int, int], dict[Fact, None]] = defaultdict(dict)
    for trace in traces:
        for fact in trace.facts:
            steps[fact.turn, fact.step][fact] = None
    order = sorted(steps)
    found = {(finding.turn or 1, finding.step) for finding in verdict.findings}
    shown = {*order[: _STEPS // 2], *order[-_STEPS // 2 :], *found}
    rows: list[tuple[str, list[Cell]]] = []
    for turn, step in order:
        if (turn, step) in shown:
            facts = sorted(steps[turn, step], key=lambda fact: (fact.phase, fact.node))
            name = f"{turn}.{step}" if verdict.scenario.turns else str(step)
            rows.append((name, [_cell(facts, trace, traces[0]) for trace in traces]))
        elif rows[-1][1]:
            rows.append(("…", []))
    return rows


def _cell(facts: list[Fact], trace: Trace, reference: Trace) -> Cell:
    lines = list(_lines(facts, trace, reference))
    differing = [line for line in lines if line[2]]
    if len(lines) > _STEPS:  # a wide Map
        lines = [*(differing or lines)[:_STEPS], ("…", "", False)]
    return lines


def _lines(facts: list[Fact], trace: Trace, reference: Trace) -> Iterator[tuple[str, str, bool]]:
    for fact in facts:
        values = trace.seen(fact)
        differs = values != reference.seen(fact)
        routine = fact.phase in (Phase.MERGE, Phase.NEXT) or values[:1] in (
            ['"runs"'],
            ['"attempt"'],
        )
        if differs or (values and not routine):
            shown: list[Any] = [readable(json.loads(value)) for value in values]
            text = ", ".join(json.dumps(value, ensure_ascii=False) for value in shown)
            label = " ".join(filter(None, [fact.path and f"{fact.path}:", fact.subject]))
            label += f" ({fact.field})" if fact.field else ""
            yield label, clipped(text or "(nothing)", _WIDTH), differs
