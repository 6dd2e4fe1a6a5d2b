import asyncio
import json
import subprocess
import sys

import pytest
from pydantic import BaseModel, SecretStr
from support import canvases as c
from support.postgres import postgres_url  # noqa: F401
from support.served_flows import asking, gated, order
from support.serving import until

from flowc import END, Answer, Approve, Deny, Flow, FlowRunner
from flowc.canvas import Limits, Settings
from flowc.errors import FlowDefinitionError, InputError, ResumeError, StoreError, UsageError
from flowc.serve import Bounds, Busy, TaskService, UnknownFlow, UnknownTask

ECHO = c.canvas(c.start(["x"], x="string"), c.end(x=c.ref("s.x")))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["local", "langgraph", "adk", "temporal"])
def target(request):
    if request.param == "temporal":
        request.getfixturevalue("temporal")
    return request.param


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_store(request, store):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return store if request.param == "sqlite" else ":memory:"


def steps(task):
    return [(each.node, each.status) for each in task.executions.values()]


async def held(service, latch, flow="order"):
    """A task that stays in its second node until `latch` exists."""
    task = await service.report(await service.run(flow, {"item": "tea", "wait_for": str(latch)}))
    await until(lambda: len(task.executions) == 2)
    return task


async def test_a_canvas_and_a_gated_flow_run_on_each_target(target, store):
    async with TaskService([gated], store=store, target=target) as service:
        echo = await service.wait(await service.run_canvas(ECHO, {"x": "a", "unread": 1}))
        assert (echo.result, echo.inputs) == ({"x": "a"}, {"x": "a", "unread": 1})
        assert steps(echo) == [("s", "succeeded"), ("e", "succeeded")]
        assert [each.inputs for each in echo.executions.values()] == [{}, {"x": "a"}]
        task = await service.wait(await service.run("gated", {"item": "tea", "count": 2}))
        assert (task.status, task.paused, task.result) == ("processing", True, None)
        assert task.pending[0]["payload"] == {"item": "tea", "total": 6}
        await service.resume(task.id, {task.pending[0]["id"]: Approve({"total": 5})})
        assert (await service.wait(task.id)).result["receipt"] == "tea for 5"
        assert steps(task) == [(name, "succeeded") for name in ("check", "price", "pay")]
        (call,) = task.calls.values()
        assert (call.node, call.result, call.cost) == ("pay", "tea for 5", 0.25)


async def test_closing_keeps_queued_running_and_paused_tasks(target, store, tmp_path):
    latch, options = tmp_path / "go", {"store": store, "bounds": Bounds(running=1)}
    async with TaskService([order, gated], target=target, **options) as service:
        paused = await service.wait(await service.run("gated", {"item": "tea"}))
        running = await held(service, latch)
        queued = await service.run_canvas(ECHO, {"x": "later"})
        assert (await service.report(queued)).status == "pending"
    latch.touch()
    async with TaskService([order, gated], **options) as service:  # they keep their target
        assert await service.wait(queued) and await service.result(queued) == {"x": "later"}
        task = await service.wait(running.id)
        assert (task.result["notes"], task.target) == (["checked"], target)
        assert steps(task) == [(name, "succeeded") for name in ("check", "price", "pay")]
        assert (await service.report(paused.id)).to_dict() == paused.to_dict()
        await service.resume(paused.id, {paused.pending[0]["id"]: {"approve": True}})
        assert (await service.wait(paused.id)).result["receipt"] == "tea for 3"
    assert latch.with_suffix(".checks").read_text() == "x"


async def test_listing_and_pruning(any_store):
    async with TaskService([gated], store=any_store, bounds=Bounds(keep_tasks=2)) as service:
        paused = await service.wait(await service.run("gated", {"item": "tea"}))
        ids = [(await service.wait(await service.run_canvas(ECHO, {"x": x}))).id for x in "abcd"]

        async def listed(*args, **filters):
            return [task["id"] for task in await service.tasks(*args, **filters)]

        assert await listed(2) == [ids[3], ids[2]]
        assert await listed(before=ids[1]) == [ids[0], paused.id]
        assert await listed(status="paused") == await listed(flow="gated") == [paused.id]
        assert await service.prune() == 2
        assert await listed() == [ids[3], ids[2], paused.id]
        assert service.store.info(ids[0]) is None
        with pytest.raises(UnknownTask):
            await service.report(ids[0])
        service.bounds = Bounds(keep_days=1e-12)
        assert await service.prune() == 2
        assert await listed() == [paused.id]
        if service.store.durable:
            service.store.flush()
            assert service.store.read("SELECT * FROM flowc_canvases") == []
            assert service.store.read("SELECT DISTINCT task FROM flowc_task_parts") == [
                (paused.id,)
            ]


async def test_tasks_are_stored_by_default_and_one_service_has_the_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLOWC_STORE", raising=False)
    async with TaskService() as service:
        task = await service.wait(await service.run_canvas(ECHO, {"x": "\x00é"}))
        with pytest.raises(UsageError, match="Another task service"):
            await TaskService().open()
    async with TaskService() as service:
        assert (await service.report(task.id)).to_dict() == task.to_dict()


async def test_bad_submissions_make_no_task(tmp_path):
    (file := tmp_path / "canvas.json").write_text(json.dumps(ECHO))
    async with TaskService([order], store=":memory:") as service:
        with pytest.raises(FlowDefinitionError, match="not valid JSON"):
            await service.run_canvas(str(file), {"x": "a"})
        with pytest.raises(InputError, match="x is required"):
            await service.run_canvas(ECHO, {})
        with pytest.raises(InputError, match="count"):
            await service.run("order", {"item": "tea", "count": "many"})
        with pytest.raises(UnknownFlow, match="Did you mean 'order'"):
            await service.run("ordr")
        assert [problem.node for problem in await service.validate(ECHO)] == ["s"]
        assert await service.tasks() == []


async def test_bounds_and_cancellation(store, tmp_path):
    bounds = Bounds(running=1, queued=2)
    async with TaskService([order, gated], store=store, bounds=bounds) as service:
        paused = await service.wait(await service.run("gated", {"item": "tea"}))
        running = await held(service, tmp_path / "go")
        tries = [service.run("order", {"item": "tea"}) for _ in range(5)]
        ids = await asyncio.gather(*tries, return_exceptions=True)
        assert [type(each) for each in ids] == [str, str, Busy, Busy, Busy]
        for id in (ids[0], paused.id, running.id):
            assert [await service.cancel(id), await service.cancel(id)] == [True, False]
            assert (await service.report(id)).status == "canceled"
        assert steps(running) == [("check", "succeeded"), ("price", "canceled")]
        assert paused.pending == []
        assert (await service.wait(ids[1])).status == "succeeded"
    async with TaskService([order], store=store) as service:
        (tmp_path / "go").touch()
        for id in (ids[0], running.id):
            assert (await service.wait(id)).status == "canceled"
            await service.resume(id)
            assert (await service.wait(id)).status == "succeeded"


async def test_a_cancellation_at_any_moment_is_final(store):
    async def cancel_after(service, turns):
        id = await service.run("gated", {"item": "tea"})
        await asyncio.sleep(turns / 1000)
        assert await service.cancel(id)
        return await service.report(id)

    async with TaskService([gated], store=store, bounds=Bounds(running=8)) as service:
        tasks = await asyncio.gather(*(cancel_after(service, n * 4) for n in range(40)))
        assert {(task.status, task.paused) for task in tasks} == {("canceled", False)}
        assert {run.status for run in service.store.runs()} <= {"canceled"}


async def test_answers_are_checked_and_bind_once(any_store):
    async with TaskService([asking, gated], store=any_store) as service:
        task = await service.wait(await service.run("asking", {"item": "tea"}))
        id = task.pending[0]["id"]
        for bad in ({id: Answer("many")}, {id: {"approve": "yes"}}, {"other": Answer(1)}):
            with pytest.raises(ResumeError):
                await service.resume(task.id, bad)
            assert task.paused
        both = [service.resume(task.id, {id: Answer(4)}) for _ in "ab"]
        outcomes = await asyncio.gather(*both, return_exceptions=True)
        assert {type(each) for each in outcomes} == {type(None), ResumeError}
        assert (await service.wait(task.id)).result["count"] == 4
        task = await service.wait(await service.run("gated", {"item": "tea"}))
        await service.resume(task.id, {task.pending[0]["id"]: Deny("too dear")})
        assert (await service.wait(task.id)).status == "failed"
        assert task.error == {"kind": "denied", "node": None, "message": "It was denied: too dear"}


async def test_a_pause_that_is_answered_elsewhere_is_noticed(store):
    async with TaskService([gated], store=store) as service:
        task = await service.wait(await service.run("gated", {"item": "tea"}))
        async with FlowRunner(gated, store=store) as runner:
            await runner.resume(task.id, {task.pending[0]["id"]: Approve()})
        assert (await service.result(task.id))["receipt"] == "tea for 3"


async def test_a_task_waits_for_a_missing_flow_and_refuses_a_changed_one(store, tmp_path):
    async with TaskService([order], store=store) as service:
        id = (await held(service, tmp_path / "go")).id
    async with TaskService(store=store) as service:
        assert (await service.report(id)).status == "processing"
    changed = Flow("order", order.validate().state)
    changed.node("price", lambda state: {"total": 9})
    changed.edge("price", END)
    async with TaskService([changed], store=store) as service:
        assert "changed" in (await service.wait(id)).error["message"]
        await service.resume(id, force=True)
        assert (await service.wait(id)).result["total"] == 9


async def test_listeners_hear_everything_and_no_secret(store):
    heard, inputs = [], {"item": "tea", "count": -1, "key": SecretStr("hunter2-hunter2")}
    async with TaskService([order], store=store, listeners=[lambda e: 1 / 0, heard.append]) as s:
        task = await s.wait(await s.run("order", inputs))
    assert [(event.type, event.node) for event in heard] == [
        ("TASK_ACCEPTED", None), ("TASK_STARTED", None),
        ("NODE_STARTED", "check"), ("NODE_FINISHED", "check"),
        ("NODE_STARTED", "price"), ("NODE_FAILED", "price"), ("TASK_FAILED", None),
    ]  # fmt: skip
    assert task.error["message"] == "ValueError: no such count, with **********"
    assert "hunter2" not in f"{heard} {task} {task.to_dict()}"


async def test_threads_remember():
    class Chat(BaseModel):
        turns: int = 0

    chat = Flow("chat", Chat, remember=["turns"])
    chat.node("talk", lambda state: {"turns": state.turns + 1})
    chat.edge("talk", END)
    async with TaskService([chat], store=":memory:") as service:
        for turns in (1, 2):
            task = await service.wait(await service.run("chat", thread="t"))
            assert task.result == {"turns": turns}
        with pytest.raises(UsageError, match="printable"):
            await service.run("chat", thread="")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("for (;;) {}", "second"),
        ("const a = []; for (;;) a.push('x'.repeat(1e5) + a.length)", "memory"),
    ],
)
async def test_a_runaway_script_fails_alone(script, cause, store):
    settings = Settings(limits=Limits(code_seconds=2))
    runaway = c.canvas(c.start(), c.code("c", f"function main() {{ {script} }}"), c.end())
    adding = c.code("c", "function main({params}) { return {n: params.n + 1} }", n=c.ref("s.n"))
    sound = c.canvas(c.start(), adding, c.end(n=c.ref("c.n")))
    async with TaskService(store=store, settings=settings) as service:
        stuck = await service.report(await service.run_canvas(runaway))
        assert (await service.wait(await service.run_canvas(ECHO, {"x": "a"}))).result == {"x": "a"}
        assert cause == "memory" or not stuck.terminated
        others = [await service.run_canvas(sound, {"n": n}) for n in range(5)]
        assert [(await service.wait(id)).result for id in others] == [
            {"n": n + 1} for n in range(5)
        ]
        assert (await service.wait(stuck.id)).error["node"] == "c"
        assert cause in stuck.error["message"]


async def test_a_task_that_grows_without_end_is_stopped(store):
    copies = [c.node(f"n{i}", "variable", {"x": c.template(f"{i}{{{{s.x}}}}")}) for i in range(60)]
    async with TaskService(store=store, bounds=Bounds(task_bytes=10_000_000)) as service:
        id = await service.run_canvas(c.canvas(c.start(), *copies, c.end()), {"x": "x" * 1_200_000})
        task = await service.wait(id)
        assert task.status == "failed"
        assert "over 10,000,000 bytes" in task.error["message"]
        assert len(task.executions) < 12


async def test_more_canvases_than_runners_are_kept():
    async with TaskService(store=":memory:") as service:
        texts = [json.dumps(ECHO) + " " * n for n in range(80)]
        ids = [await service.run_canvas(text, {"x": str(len(text))}) for text in texts]
        for id, text in zip(ids, texts, strict=True):
            task = await service.wait(id)
            assert task.result == {"x": str(len(text))}
            assert list((await service.catalog.of(task)).nodes) == ["s", "e"]


async def test_a_task_that_could_not_be_stored_is_refused_and_never_runs(store, monkeypatch):
    def full():
        raise StoreError("The disk is full.")

    async with TaskService(store=store) as service:
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(service.store, "flush", full)
            await service.run_canvas(ECHO, {"x": "a"})
    async with TaskService(store=store) as service:
        assert await service.tasks() == []


def test_the_service_needs_no_web_framework():
    script = "import sys, flowc.serve; assert not {'fastapi', 'starlette'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
