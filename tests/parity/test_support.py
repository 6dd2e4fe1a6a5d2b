"""The table in docs/support.md. `FLOWC_UPDATE_SUPPORT=1` runs every case again to write it."""

import os
import re
import sys
from itertools import groupby, product
from pathlib import Path

import pytest

from flowc_parity.canonical import CASES, check_case

PAGE = Path(__file__).parents[2] / "docs" / "support.md"
TABLE = re.compile(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)")
TARGETS = ["local", "langgraph", "adk", "temporal"]


def table(failures):
    rows = [["Cases", "What they check", *TARGETS], ["---"] * (2 + len(TARGETS))]
    for group, cases in groupby(CASES, lambda case: case.group):
        cases = list(cases)
        module = sys.modules[cases[0].build.__module__]
        link = f"[{group}](../parity/flowc_parity/canonical/cases/{group}.py)"
        passed = [sum((case, target) not in failures for case in cases) for target in TARGETS]
        rows.append([link, module.__doc__, *(f"{count}/{len(cases)}" for count in passed)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines += [f"\n`{case.name}` fails on {target}." for case, target in failures]
    return "\n".join(lines) + "\n"


@pytest.mark.timeout(3600)
async def test_the_table_is_current(request):
    if os.environ.get("FLOWC_UPDATE_SUPPORT") == "1":
        request.getfixturevalue("temporal")
        failures = []
        for target, case in product(TARGETS, CASES):
            found = await check_case(case, target)
            print(target, case.name, *found or ["ok"])
            failures += [(case, target)] if found else []
        page = TABLE.sub(lambda _: table(failures), PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")
    # Each cell is a test of its own elsewhere, so this is the only table that the suite allows.
    assert TABLE.search(PAGE.read_text(encoding="utf-8"))[0] == table([])
