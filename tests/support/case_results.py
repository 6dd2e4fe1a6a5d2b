"""What docs/support.md says of each canonical case, and the check that it is so."""

import re
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import pytest

from flowc_parity.canonical import CASES, play_case
from flowc_parity.canonical.driver import CaseResult

PAGE = Path(__file__).parents[2] / "docs" / "support.md"
TABLES = re.compile(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)")
TARGETS = ["local", "langgraph", "adk", "temporal"]
PASSED = CaseResult([])


def stated():
    """The result of each (target, case's name) that the page does not count as passed."""
    rows = re.findall(r"(?m)^\| (\w+) \| (.+) \| (`.+`) \|$", PAGE.read_text(encoding="utf-8"))
    return {
        (target, name): CaseResult([], reason)
        for target, reason, names in rows
        for name in re.findall(r"`(\w+)`", names)
    }


STATED = stated()


async def check_as_stated(case, target, **options):
    """What a client cannot express is a strict expected failure, and must pass under a runner."""
    expected = STATED.get((target, case.name), PASSED)
    found = await play_case(case, target, **options)
    assert found == expected, f"It gives {found}, and {PAGE.name} says {expected}."
    if expected.fallback:
        pytest.xfail(expected.fallback)


def tables(results):
    counts = [["Cases", "What they check", *TARGETS]]
    for group, cases in groupby(CASES, lambda case: case.group):
        cases = list(cases)
        about = sys.modules[cases[0].build.__module__].__doc__
        link = f"[{group}](../parity/flowc_parity/canonical/cases/{group}.py)"
        passed = [
            sum(results.get((target, case.name), PASSED) == PASSED for case in cases)
            for target in TARGETS
        ]
        counts.append([link, about, *(f"{count}/{len(cases)}" for count in passed)])
    names = defaultdict(list)
    for target in TARGETS:
        for case in CASES:
            if (result := results.get((target, case.name), PASSED)) != PASSED:
                why = "It fails." if result.differences else result.fallback
                names[target, why].append(f"`{case.name}`")
    rest = [[*key, ", ".join(cases)] for key, cases in names.items()]
    return f"{_table(counts)}\n{_table([['Target', 'Why it is not counted', 'Cases'], *rest])}"


def _table(rows):
    head, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *body])
