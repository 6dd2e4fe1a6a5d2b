"""A report as one page that needs no network and runs no script."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from xml.etree.ElementTree import fromstring, tostring

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flowc.drawing.svg import svg
from flowc.ir.graph import FlowGraph
from flowc.terminal import escaped
from flowc_parity.checking import Verdict
from flowc_parity.compare.coverage import Part, percentage
from flowc_parity.compare.trace import Fact, Phase, Trace
from flowc_parity.compare.values import clipped
from flowc_parity.reports.report import Report

#: The most that is shown: supersteps of a scenario, lines of a superstep, characters of a value.
_STEPS, _LINES, _WIDTH = 60, 60, 400


#: A target's superstep: what was seen, its value, and whether the first target saw another.
Cell = list[tuple[str, str, bool]]


_drawn = lru_cache(maxsize=32)(svg)  # each scenario colours its own copy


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
    return escaped(page) + "\n"


def _picture(graph: FlowGraph, used: Collection[Part], verdict: Verdict | None = None) -> Markup:
    """The flow, with what was covered and, for a scenario, where its findings are."""
    paths = [finding.node for finding in verdict.findings if finding.node] if verdict else []
    marked = {
        name.partition("/")[0].partition("[")[0] for path in paths for name in path.split(", ")
    }
    root = fromstring(_drawn(graph))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # HTML knows SVG's namespace
        kinds, data = element.get("class", "").split(), element.attrib
        name = data.get("data-node") or data.get("data-from")
        if name is None or name not in graph.nodes:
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
            facts = sorted(steps[turn, step], key=lambda fact: fact.moment)
            name = "end" if facts[0].phase == Phase.END else str(step)
            name = f"{turn}.{name}" if verdict.scenario.turns else name
            rows.append((name, _cells(facts, traces)))
        elif rows[-1][1]:
            rows.append(("…", []))
    return rows


def _cells(facts: list[Fact], traces: list[Trace]) -> list[Cell]:
    """The same lines for each target: those that differ, and those that are not routine."""
    differing = {f for f in facts if any(t.seen(f) != traces[0].seen(f) for t in traces)}
    shown = [f for f in facts if f in differing or not _is_routine(f, traces[0])]
    more: Cell = []
    if len(shown) > _LINES:  # a wide Map
        shown, more = ([f for f in shown if f in differing] or shown)[:_LINES], [("…", "", False)]
    return [[_line(fact, trace, traces[0]) for fact in shown] + more for trace in traces]


def _is_routine(fact: Fact, trace: Trace) -> bool:
    only_counted = not fact.field and trace.seen(fact)[:1] in (['"runs"'], ['"attempt"'])
    return only_counted or fact.phase in (Phase.MERGE, Phase.NEXT)


def _line(fact: Fact, trace: Trace, reference: Trace) -> tuple[str, str, bool]:
    values = trace.seen(fact)
    text = ", ".join(json.dumps(value, ensure_ascii=False) for value in trace.readable(fact))
    label = f"{fact.path}: {fact.subject}" if fact.path else fact.subject
    label += f" ({fact.field})" if fact.field else ""
    return label, clipped(text or "(nothing)", _WIDTH), values != reference.seen(fact)
