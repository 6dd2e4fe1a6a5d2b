"""A report as JUnit XML: a suite for each flow, and a case for each scenario and target."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from flowc.terminal import escaped
from flowc_parity.reports.report import Report

_NOT_XML = re.compile("[\ufffe\uffff]")
#: The element that each attribute counts. Jenkins's junit-10 schema allows no other totals.
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error"}
_SUITE_TOTALS = _TOTALS | {"skipped": "skipped"}


def junit_report(report: Report) -> str:
    root = Element("testsuites", name="flowc parity")
    names = dict.fromkeys(coverage.graph.name for coverage in report.coverages)
    suites = {name: SubElement(root, "testsuite", name=name) for name in names}
    for verdict in report.verdicts:
        scenario = verdict.scenario
        for result in verdict.results:
            case = SubElement(
                suites[scenario.flow.name],
                "testcase",
                classname=scenario.flow.name,
                name=f"{scenario.name}[{result.target}]",
                time=f"{result.trace.seconds:.3f}",
            )
            if result.outcome == "skipped":
                SubElement(case, "skipped", message="The local run cannot be replayed.")
            elif result.findings:
                first = result.findings[0]
                failure = SubElement(case, "failure", message=first.headline, type=first.kind)
                failure.text = "\n\n".join(
                    map(str, filter(None, [scenario.place, *result.findings]))
                )
            if result.note:
                SubElement(case, "system-out").text = result.note
    if report.fail_under:
        suite = SubElement(root, "testsuite", name="coverage")
        case = SubElement(suite, "testcase", classname="coverage", name="coverage")
        if report.shortfall:
            missed = (part for coverage in report.coverages for part in coverage.missed)
            failure = SubElement(case, "failure", message=report.shortfall, type="coverage")
            failure.text = "\n".join(f"Missed {part}" for part in missed)
    for group in (root, *root):
        for total, tag in (_TOTALS if group is root else _SUITE_TOTALS).items():
            group.set(total, str(len(list(group.iter(tag)))))
    indent(root)
    # XML cannot hold most control characters, even escaped.
    text = _NOT_XML.sub("\ufffd", escaped(tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
