"""The shared checks, on a real server. `FLOWC_TEMPORAL_FULL=1` runs all under runners too."""

import asyncio
import os
from pathlib import Path

import pytest
from support.case_results import PASSED, STATED, check_as_stated
from support.shapes import SHAPES

from flowc import Approve
from flowc.compiler import load_compiled
from flowc_parity import check, load_scenarios
from flowc_parity.canonical import CASES, check_case, play_case
from flowc_parity.random_flows import check_random

ROOT = Path(__file__).parents[2]
FULL = os.environ.get("FLOWC_TEMPORAL_FULL") == "1"
SCENARIOS = sorted((ROOT / "examples/scenarios").glob("*.scenarios.yaml"))
UNKILLED = [case for case in CASES if not case.kills]


@pytest.mark.parametrize("case", UNKILLED, ids=lambda case: case.name)
async def test_canonical_case_natively(case):
    await check_as_stated(case, "temporal")


async def test_the_cases_that_kill_natively():
    """All at once, as each waits for the server to miss a dead worker's heartbeat."""
    cases = {case.name: case for case in CASES if case.kills}
    results = await asyncio.gather(*(play_case(case, "temporal") for case in cases.values()))
    stated = {name: STATED.get(("temporal", name), PASSED) for name in cases}
    assert dict(zip(cases, results, strict=True)) == stated


@pytest.mark.parametrize("case", CASES[:: 1 if FULL else 6], ids=lambda case: case.name)
async def test_canonical_case(case):
    assert await check_case(case, "temporal", runner=True) == []


# A case that kills its process would take the worker beside it along.
@pytest.mark.parametrize("either_worker", ["outside"], indirect=True)
@pytest.mark.parametrize("case", UNKILLED if FULL else UNKILLED[3::12], ids=lambda case: case.name)
async def test_canonical_case_on_an_outside_worker(either_worker, case):
    assert await check_case(case, "temporal", runner=True) == []


@pytest.mark.timeout(3600)
def test_random_flows(either_worker):
    assert check_random(200 if FULL else 4, seed=7, targets=["temporal"], runner=True) is None


@pytest.mark.timeout(3600)
def test_random_flows_natively():
    count, reasons = 200 if FULL else 2, set()
    assert check_random(count, 7, ["temporal"], on_fallback=lambda _, why: reasons.add(why)) is None
    assert reasons <= {"Temporal's client cannot resume a failed or canceled workflow."}


@pytest.mark.parametrize("runner", [False, True])
@pytest.mark.parametrize("file", SCENARIOS, ids=lambda file: file.name)
async def test_the_examples_scenarios(file, runner, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    for scenario in load_scenarios(file)[: None if FULL else 1]:
        verdict = await check(scenario, ["local", "temporal"], runner=runner)
        assert [result.findings for result in verdict.results] == [[], []]


@pytest.mark.parametrize("shape", SHAPES)
async def test_golden_files_run(shape):
    flow, input, expected = SHAPES[shape]
    async with load_compiled(flow, "temporal", ROOT / "tests/golden/temporal" / shape) as runner:
        result = await runner.run(input)
        while result.status == "paused":
            approvals = {request.id: Approve() for request in result.pending}
            result = await runner.resume(result.run_id, approvals)
    assert (result.status, result.state.model_dump()) == ("done", expected)
