"""Every canonical case on every target that needs no server.

`FLOWC_NEW_PROCESSES=all` plays every case with several turns in new processes, on both stores.
"""

import os
import subprocess
import sys
from collections import defaultdict

import pytest
from support.case_results import check_as_stated

from flowc_parity.canonical import CASES, check_case
from flowc_parity.canonical.exact import exact
from flowc_parity.canonical.expected import facts_of

FULL = os.environ.get("FLOWC_NEW_PROCESSES") == "all"
PAUSING = [case for case in CASES if case.pauses]


def cases(wanted=lambda case: True):
    return pytest.mark.parametrize("case", [*filter(wanted, CASES)], ids=lambda case: case.name)


@cases()
async def test_case(case, target):
    await check_as_stated(case, target)


@pytest.mark.parametrize("engine", ["langgraph", "adk"])
@cases()
async def test_case_under_a_runner(case, engine):
    assert await check_case(case, engine, runner=True) == []


@cases(lambda case: case.resumes if FULL else case in PAUSING)
async def test_new_process_for_each_turn_on_sqlite(case, target):
    assert await check_case(case, target, runner=True, new_processes=True) == []


@cases(lambda case: case.resumes if FULL else case in PAUSING[::4])
async def test_new_process_for_each_turn_on_postgres(case, target, database):
    assert await check_case(case, target, runner=True, new_processes=True, store=database) == []


@pytest.mark.parametrize("engine", ["langgraph", "adk"])
@cases(lambda case: case.resumes if FULL else case in PAUSING[2::8])
async def test_new_process_for_each_turn_natively(case, engine, store):
    await check_as_stated(case, engine, new_processes=True, store=store)


async def events_by_subject(case, target):
    """Siblings' events interleave freely, but each visit's, call's and flow's have one order."""
    events, found = [], defaultdict(list)
    assert await check_case(case, target, runner=True, listeners=[events.append]) == []
    for event in events:
        result = event.result and (facts_of(event.result), event.result.pending)
        shown = (event.type, event.node, event.tool, event.data, event.error, result)
        found[event.id, event.path].append(exact(shown))
    return found


@cases(lambda case: not case.kills)
async def test_events_and_request_ids_are_the_same_on_every_target(case):
    local = await events_by_subject(case, "local")
    assert await events_by_subject(case, "langgraph") == local
    assert await events_by_subject(case, "adk") == local


async def test_a_failing_listener_fails_no_run(target, caplog):
    case = next(case for case in CASES if case.name == "partial_answers")
    assert await check_case(case, target, listeners=[lambda event: 1 / 0]) == []
    assert "A listener failed on node.paused" in caplog.text


def test_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


def test_the_cases_need_no_test_tools_or_engines():
    code = "import sys, flowc_parity.canonical; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"hypothesis", "pytest", "langgraph", "google.adk", "temporalio"} & set(loaded)
