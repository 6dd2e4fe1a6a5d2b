import asyncio
import random
from typing import Annotated

import pytest
from pydantic import BaseModel, ValidationError

from flowc import (
    END,
    Answer,
    Approve,
    Blocker,
    Deny,
    Flow,
    FlowDefinitionError,
    FlowError,
    FlowRunner,
    Merge,
    PlanState,
    SubFlow,
    Task,
    TaskResult,
    add_plan_executor,
    plan_blockers,
    plan_complete,
    plan_stalled,
    tool,
)


class Rounds(PlanState):
    round: Annotated[int, Merge.sum] = 0


def planned(handlers, *rounds, **options):
    """A flow whose planner proposes each round's tasks in turn."""
    flow = Flow("planned", Rounds)
    flow.node("planner", lambda s: {"tasks": [*rounds, []][s.round], "round": 1})
    add_plan_executor(flow, handlers, on_idle="planner", **options)
    flow.route(
        "planner",
        lambda s: END if s.round > len(rounds) else "dispatch",
        ["dispatch", END],
        max_loops=9,
    )
    return flow


async def run(handlers, *rounds, **options):
    return (await FlowRunner(planned(handlers, *rounds, **options)).run()).state


async def echo(task):
    return task.input


def test_tasks_and_results_round_trip():
    task, result = Task("b", "k", {"x": [1]}, ["a"]), TaskResult("b", [1], True, "no")
    assert task.to_dict() == {"id": "b", "kind": "k", "input": {"x": [1]}, "prerequisites": ["a"]}
    assert result.to_dict() == {"task_id": "b", "output": [1], "failed": True, "error": "no"}
    assert Task.from_dict(task.to_dict()) == task
    assert TaskResult.from_dict(result.to_dict()) == result


@pytest.mark.parametrize(
    "given, kept", [("ab", ("ab",)), (None, ()), ({"b", "a"}, ("a", "b")), ([1, 2], ("1", "2"))]
)
def test_prerequisites_as_people_write_them(given, kept):
    assert Task("t", "k", prerequisites=given).prerequisites == kept


async def test_a_misspelt_key_is_refused():
    task = {"id": "a", "kind": "k", "depends_on": ["b"]}
    with pytest.raises(ValidationError, match="depends_on"):
        Task.from_dict(task)
    with pytest.raises(FlowError, match="depends_on"):
        await run({"k": echo}, [task])


async def test_a_task_does_not_wait_for_its_wave():
    second_ran = asyncio.Event()

    async def slow(task):
        await second_ran.wait()

    async def second(task):
        second_ran.set()

    tasks = [Task("slow", "slow"), Task("first", "k"), Task("second", "second", None, ["first"])]
    state = await run({"slow": slow, "k": echo, "second": second}, tasks)
    assert [result.task_id for result in state.results] == ["slow", "first", "second"]
    assert plan_complete(state) and not plan_stalled(state)


async def test_fanout_is_used_and_capped():
    running, peak = set(), 0

    async def work(task):
        nonlocal peak
        running.add(task.id)
        peak = max(peak, len(running))
        await asyncio.sleep(0.001)
        running.remove(task.id)

    await run({"k": work}, [Task(n, "k") for n in range(20)], max_fanout=3)
    assert peak == 3


@pytest.mark.parametrize("seed", range(20))
async def test_random_plans_match_a_naive_reading(seed):
    rng = random.Random(seed)
    ids = [f"t{n}" for n in range(25)]
    tasks = [
        Task(id, "k", rng.random() < 0.1, rng.sample([*ids, "x"], rng.choice([0, 0, 1, 1, 2])))
        for id in ids
    ]

    async def work(task, state, ctx):
        await asyncio.sleep(rng.random() / 1000)
        assert not task.input
        return [result.task_id for result in state.results]

    failed = {}
    for _ in tasks:
        for task in tasks:
            if all(failed.get(id) is False for id in task.prerequisites):
                failed[task.id] = task.input
    state = await run({"k": work}, tasks[:12], tasks[12:], max_fanout=rng.randint(1, 9))
    assert [(r.task_id, r.failed, r.output) for r in state.results] == [
        (t.id, t.input, None if t.input else [id for id in ids if id in t.prerequisites])
        for t in tasks
        if t.id in failed
    ]
    assert list(plan_blockers(state)) == [id for id in ids if id not in failed]
    assert plan_stalled(state) is not plan_complete(state)


async def test_failures_block_dependents_and_say_why():
    async def cancels(task):
        raise asyncio.CancelledError

    handlers = {
        "echo": echo,
        "raises": lambda task: 1 / 0,
        "gives_up": lambda task: TaskResult(task.id, failed=True, error="no luck"),
        "cancels": cancels,
        "unstorable": lambda task: object(),
        "other": lambda task: TaskResult("else"),
    }
    failing = [Task(kind, kind) for kind in [*handlers, "ecko"][1:]]
    needs = {"a": "gives_up", "b": "a", "c": "ghost", "d": "e", "e": "d", "f": "e", "g": "g"}
    state = await run(handlers, [*failing, *(Task(k, "echo", 0, v) for k, v in needs.items())])
    assert all(result.failed for result in state.results)
    assert [result.error.split(". ")[0] for result in state.results] == [
        "ZeroDivisionError: division by zero",
        "no luck",
        "CancelledError",
        "Unstorable: An object cannot be stored",
        "ValueError: The handler returned the result of 'else'",
        "No handler for kind 'ecko'",
    ]
    assert plan_stalled(state) and not plan_complete(state)
    blockers = plan_blockers(state)
    assert blockers["b"] == Blocker("failed", ("gives_up",), "no luck")
    assert {id: str(why) for id, why in blockers.items()} == {
        **dict.fromkeys("ab", "prerequisite 'gives_up' failed: no luck"),
        "c": "prerequisite 'ghost' is unknown",
        **dict.fromkeys("def", "its prerequisites form a cycle: 'd', 'e'"),
        "g": "its prerequisites form a cycle: 'g'",
    }


def test_a_plan_that_can_still_run_is_not_stalled():
    state = PlanState(tasks=[Task("a", "k"), Task("b", "k", 0, "a"), Task("c", "k", 0, "x")])
    assert not plan_stalled(state) and not plan_complete(state)
    assert list(plan_blockers(state)) == ["c"]
    assert plan_complete(PlanState()) and not plan_stalled(PlanState())


async def test_replanning_repairs_waiting_tasks_and_never_repeats_finished_ones():
    ran = []

    async def work(task):
        ran.append(task.id)

    first = [Task("late", "k", None, ["ghost"]), Task("early", "k")]
    state = await run({"k": work}, first, [Task("early", "k"), Task("late", "k", None, ["early"])])
    assert ran == ["early", "late"]
    assert [result.task_id for result in state.results] == ["late", "early"]


async def test_a_handler_cannot_change_what_another_sees():
    handlers = {"k": echo, "bad": lambda task, state, ctx: state.results[0].output.append(2)}
    state = await run(handlers, [Task("a", "k", [1]), Task("b", "bad", None, "a")])
    assert state.results[0].output == [1]
    assert "read-only" in state.results[1].error


async def test_pauses_keep_finished_tasks_and_keys(tmp_path):
    ran, keys, paid = [], [], []

    @tool(confirm=True)
    def pay(amount: int):
        paid.append(amount)

    async def work(task):
        ran.append(task.id)

    async def ask(task, state, ctx):
        keys.append(ctx.idempotency_key)
        return await ctx.ask("Name?", str)

    handlers = {"k": work, "ask": ask, "pay": lambda t, s, ctx: ctx.call(pay, amount=t.input)}
    tasks = [Task("who", "ask"), Task("yes", "pay", 1), Task("no", "pay", 2), Task("free", "k")]
    flow = planned(handlers, [*tasks, Task("after", "k", None, ["who", "yes"])])
    async with FlowRunner(flow, store=tmp_path / "runs.db") as runner:
        paused = await runner.run(run_id="r")
    assert [r.path for r in paused.pending] == ["dispatch[who]", "dispatch[yes]", "dispatch[no]"]
    replies = zip(paused.pending, [Answer("Ann"), Approve(), Deny("too much")], strict=True)
    async with FlowRunner(flow, store=tmp_path / "runs.db") as runner:
        for request, reply in replies:
            result = await runner.resume("r", {request.id: reply})
    assert (result.status, ran, paid) == ("done", ["free", "after"], [1])
    assert keys == ["r:planned:dispatch:1:who"] * 2
    assert [r.failed for r in result.state.results] == [False, False, True, False, False]


async def test_cancelling_keeps_finished_tasks():
    ran, hung = [], asyncio.Event()

    async def work(task):
        ran.append(task.id)
        if ran == ["a", "b"]:
            hung.set()
            await asyncio.Event().wait()

    runner = FlowRunner(planned({"k": work}, [Task("a", "k"), Task("b", "k", None, "a")]))
    run_id = await runner.start()
    await hung.wait()
    assert (await runner.cancel(run_id)).status == "canceled"
    assert plan_complete((await runner.resume(run_id)).state)
    assert ran == ["a", "b", "b"]


async def test_a_sub_flow_as_handler():
    class Number(BaseModel):
        n: int

    double = Flow("double", Number)
    double.node("double", lambda s: {"n": s.n * 2})
    double.edge("double", END)
    handlers = {
        "plain": SubFlow(double, output=lambda s: s.n),
        "fed": SubFlow(double, input=lambda t, s: {"n": s.results[0].output}, output=lambda s: s.n),
    }
    state = await run(handlers, [Task("a", "plain", {"n": 2}), Task("b", "fed", None, "a")])
    assert [result.output for result in state.results] == [4, 8]


def test_mistakes_are_reported_together_at_the_users_line():
    class Plain(BaseModel):
        pass

    flow = Flow("wrong", Plain)
    add_plan_executor(flow, {"a": lambda x, y: 0, "b": tool(echo)}, "nowhere", max_fanout=0)
    with pytest.raises(FlowDefinitionError) as caught:
        flow.validate()
    codes = ["bad-option", "bad-signature", "bad-signature", "bad-state", "unknown-node"]
    assert sorted(problem.code for problem in caught.value.problems) == codes
    assert {problem.file for problem in caught.value.problems} == {__file__}
