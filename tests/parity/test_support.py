"""The tables in docs/support.md. `FLOWC_UPDATE_SUPPORT=1` plays every case to write them.

The second table lists the cases that do not pass natively. `test_case` here, and its twin for
Temporal, hold every case's real result to that list. This holds the counts to the same list.
"""

import os
from itertools import product

import pytest
from support.case_results import PAGE, STATED, TABLES, TARGETS, tables

from flowc_parity.canonical import CASES, play_case


@pytest.mark.timeout(3600)
async def test_the_counts_follow_from_the_results(request):
    results = STATED
    if os.environ.get("FLOWC_UPDATE_SUPPORT") == "1":
        request.getfixturevalue("temporal")
        results = {(t, case.name): await play_case(case, t) for t, case in product(TARGETS, CASES)}
        page = TABLES.sub(lambda _: tables(results), PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")
    assert {key: result for key, result in results.items() if result.differences} == {}
    assert TABLES.search(PAGE.read_text(encoding="utf-8"))[0] == tables(results)
