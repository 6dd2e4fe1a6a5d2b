"""Plans: graphs of tasks that a planner writes into the state."""

from typing import Any

from flowc import (
    END,
    Answer,
    Context,
    Flow,
    PlanState,
    Task,
    TaskResult,
    add_plan_executor,
    plan_complete,
    plan_stalled,
)
from flowc_parity.canonical.expected import done, paused, question
from flowc_parity.canonical.kit import Broken, Kit, Logged, until
from flowc_parity.canonical.script import Resume, Run, case


class Plan(PlanState, Logged):
    verdict: str = ""


def planned(kit: Kit, tasks: list[Task], handler: Any = None, **options: Any) -> Flow[Any]:
    """Each task's output is its id, after those of the results that it sees."""

    async def work(task: Task, s: Any, ctx: Context) -> str:
        kit.count(task.id)
        if handler:
            await handler(task, ctx)
        return "".join(result.output for result in s.results) + task.id

    def judge(s: Any) -> Any:
        return {"verdict": "complete" if plan_complete(s) else "stalled" if plan_stalled(s) else ""}

    flow = kit.flow("plan; judge -> END", Plan, plan={"tasks": tasks}, judge=judge)
    flow.edge("plan", "dispatch")
    add_plan_executor(flow, {"work": work}, on_idle="judge", **options)
    return flow


#: y follows x, and z follows both w and y.
DIAMOND = [
    Task("z", "work", None, ("w", "y")),
    Task("w", "work"),
    Task("x", "work"),
    Task("y", "work", None, ("x",)),
]


def diamond_done(also: str) -> Any:
    results = [
        TaskResult("z", "wxyz"),
        TaskResult("w", "w"),
        TaskResult("x", "x"),
        TaskResult("y", "xy"),
    ]
    return done(
        "plan | (dispatch) | judge", tasks=DIAMOND, results=results, verdict="complete", also=also
    )


@case(diamond_done("w x y z"))
def a_task_waits_for_no_wave(kit: Kit) -> Flow[Any]:
    async def handler(task: Task, ctx: Context) -> None:
        await until(lambda: task.id != "w" or kit.ran["y"])

    return planned(kit, DIAMOND, handler)


@case(
    paused("plan", question("f:dispatch:1:y", "Go?"), tasks=DIAMOND, also="w x y t(1)"),
    Resume(Answer("")),
    diamond_done("w x y*2 z t(1)"),
)
def a_task_pauses(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def handler(task: Task, ctx: Context) -> None:
        if task.id == "y":
            await ctx.call(t, n=1)
            await ctx.ask("Go?")

    return planned(kit, DIAMOND, handler)


@case(Run(stop="kill"), Resume(), diamond_done("w x y z*2"))
def finished_tasks_survive_a_kill(kit: Kit) -> Flow[Any]:
    async def handler(task: Task, ctx: Context) -> None:
        if task.id == "z":
            await kit.hang()

    return planned(kit, DIAMOND, handler, max_fanout=1)


BLOCKED = [
    Task("bad", "work"),
    Task("after", "work", None, ("bad",)),
    Task("lost", "work", None, ("nobody",)),
    Task("p", "work", None, ("q",)),
    Task("q", "work", None, ("p",)),
    Task("fine", "work"),
]


@case(
    done(
        "plan | (dispatch) | judge",
        tasks=BLOCKED,
        verdict="stalled",
        also="bad fine",
        results=[TaskResult("bad", None, True, "Broken: bad"), TaskResult("fine", "fine")],
    )
)
def failures_unknowns_and_cycles_stall_a_plan(kit: Kit) -> Flow[Any]:
    async def handler(task: Task, ctx: Context) -> None:
        if task.id == "bad":
            raise Broken("bad")

    return planned(kit, BLOCKED, handler)


FIRST, SECOND = Task("x", "echo", 1), Task("y", "echo", 2, ("x",))


@case(
    done(
        "plan | (dispatch) | plan | (dispatch) | plan",
        tasks=[FIRST, SECOND],
        results=[TaskResult("x", 1), TaskResult("y", 2)],
        also="x y",
    )
)
def replanning_repeats_no_task(kit: Kit) -> Flow[Any]:
    def echo(task: Task, s: Any, ctx: Context) -> Any:
        kit.count(task.id)
        return task.input

    flow = kit.flow("plan", Plan, plan=lambda s: {"tasks": [FIRST, SECOND][: len(s.tasks) + 1]})
    flow.route(
        "plan", lambda s: END if plan_complete(s) else "dispatch", ["dispatch", END], max_loops=5
    )
    add_plan_executor(flow, {"echo": echo}, on_idle="plan")
    return flow
