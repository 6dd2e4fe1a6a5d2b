"""SIGKILL at many points, and a race for one request. `FLOWC_KILLS=200` runs the long form."""

import asyncio
import os
import random
import time
from itertools import pairwise
from uuid import uuid4

import pytest
from support import crashes

from flowc import compile_flow
from flowc_parity.canonical.processes import CONTEXT, in_new_process, started

KILLS = int(os.environ.get("FLOWC_KILLS", 6))
#: A start and an end for each piece. The answer in the log is not a piece.
MOMENTS = 2 * (len(crashes.UNDISTURBED["log"]) - 1)


def moments(diary):
    return [line for line in crashes.read(diary) if line[1] != "tick"]


def time_awake(lines, since):
    """How long the process had after `since`, less any stalls that a busy machine imposed."""
    times = [at for at, _, _ in lines if at >= since]
    return sum(min(later - earlier, 2 * crashes.TICK) for earlier, later in pairwise(times))


async def test_an_undisturbed_run(target, tmp_path):
    diary = tmp_path / "diary"
    assert await crashes.finish(target, None, "run", diary) == crashes.UNDISTURBED
    assert len(moments(diary)) == MOMENTS


@pytest.mark.parametrize("number", range(KILLS))
async def test_a_killed_run_loses_nothing(target, number, tmp_path, record_property):
    chance = random.Random(f"{target} {number}")
    moment = int((number + chance.random()) / KILLS * (MOMENTS + 1))
    run, first, second = (target, str(tmp_path / "runs.db"), "run"), tmp_path / "1", tmp_path / "2"
    with started(crashes.finish, *run, first) as victim:
        while not (first.exists() and len(moments(first)) >= moment) and not victim.poll(0.002):
            pass
        time.sleep(chance.uniform(0, 0.03))
        killed = time.monotonic()

    assert await in_new_process(crashes.finish, *run, second) == crashes.UNDISTURBED
    before = crashes.read(first)
    again = {name for _, event, name in moments(second) if event == "start"}
    repeated = {name: at for at, event, name in before if event == "end" and name in again}
    record_property("oldest_repeat", max((killed - at for at in repeated.values()), default=0))
    assert [name for name, at in repeated.items() if time_awake(before, at) > 0.1] == []


async def test_of_two_processes_that_answer_at_once_one_wins(target, store, tmp_path):
    for attempt in range(3):
        diary, barrier = tmp_path / f"diary{attempt}", CONTEXT.Barrier(2)
        async with compile_flow(crashes.payment, target, store=store) as runner:
            paused = await runner.run(run_id=uuid4().hex)
            job = (target, store, (paused.run_id, paused.pending[0].id), diary, barrier)
            outcomes = await asyncio.gather(
                *(in_new_process(crashes.approve_at_once, *job) for _ in range(2))
            )
            assert sorted(outcomes) == ["done", "refused"]
            assert [event for _, event, _ in moments(diary)] == ["start", "end"]
            assert (await runner.get(paused.run_id)).state.log == ["pay"]
