"""What a thread must withstand: stray answers, calls at once, lost checkpoints and upgrades."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from support import langgraph_paused as paused
from support.langgraph_flows import THREAD, YES, Notes, Tally, fork, line, plain, saved

from flowc import END, Flow, FlowError, InputError, LogGap, ResumeError, ThreadBusy

STORED = Path(__file__).parents[1] / "stored_runs"


def asked(output):
    (request,) = output["__interrupt__"][0].value["requests"]
    return request["id"]


@pytest.fixture
def ran():
    return Notes()


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield connection


@pytest.mark.parametrize("earlier", ["answered", "abandoned"])
@pytest.mark.parametrize("turns", [1, 2])
def test_an_approval_never_reaches_a_later_run(call, ran, earlier, turns):
    graph = saved(line(pay=ran.node("pay"), gated=["pay"]))
    for _ in range(turns):
        approval = Command(resume={asked(call(graph, {}, THREAD)): YES})
        if earlier == "answered":
            call(graph, approval, THREAD)
    before, own = ran["pay"], asked(call(graph, {}, THREAD))
    with pytest.raises(ResumeError, match=f"earlier run.*waits for {own}"):
        call(graph, approval, THREAD)
    assert asked(call(graph, None, THREAD)) == own
    assert ran["pay"] == before
    assert call(graph, Command(resume={own: YES}), THREAD)["notes"] == ["pay"]


def test_an_answer_to_a_finished_run_does_not_wait_for_the_next(call, ran):
    graph = saved(line(pay=ran.node("pay"), gated=["pay"]))
    call(graph, {}, THREAD)
    for _ in range(2):
        call(graph, Command(resume=YES), THREAD)
    assert asked(call(graph, {}, THREAD))
    assert ran == {"pay": 1}


def test_an_approval_never_reaches_a_subgraphs_later_run(call, ran):
    inner = plain(line(pay=ran.node("pay"), gated=["pay"]))
    outer = StateGraph(dict).add_node("inner", inner).add_edge(START, "inner")
    graph = outer.compile(InMemorySaver())
    approval = Command(resume={asked(call(graph, {}, THREAD)): YES})
    call(graph, approval, THREAD)
    own = asked(call(graph, {}, THREAD))
    with pytest.raises(ResumeError, match="earlier run"):
        call(graph, approval, THREAD)
    call(graph, Command(resume={own: YES}), THREAD)
    assert ran == {"pay": 2}


@pytest.mark.parametrize("how", ["forked", "deleted by the server", "called twice by one node"])
def test_an_approval_never_reaches_a_run_that_seems_to_be_the_first(ran, how):
    flow, saver, config = line(pay=ran.node("pay"), gated=["pay"]), InMemorySaver(), THREAD
    graph = saved(flow, saver)
    if how == "deleted by the server":
        config = THREAD | {"metadata": {"run_id": "its own"}}
    elif how == "called twice by one node":
        inner = plain(flow)
        outer = StateGraph(dict).add_node("both", lambda state: inner.invoke({}) | inner.invoke({}))
        graph = outer.add_edge(START, "both").compile(saver)
    approval = Command(resume={asked(graph.invoke({}, config)): YES})
    if how == "forked":
        graph.invoke({}, [*graph.get_state_history(THREAD)][-1].config)
    elif how == "deleted by the server":
        saver.delete_thread("t")
        graph.invoke({}, config)
    else:
        graph.invoke(approval, config)
    before = ran["pay"]
    with pytest.raises(ResumeError, match="earlier run"):
        graph.invoke(approval, THREAD)
    assert ran["pay"] == before


@pytest.mark.parametrize(
    ("input", "error"),
    [({"m": 1}, InputError), ({"n": "x"}, InputError), (Command(update={"n": "x"}), InputError)],
)
def test_what_is_refused_leaves_a_pause_as_it_was(call, ran, input, error):
    graph = saved(line(a=ran.node("a"), pay=ran.node("pay"), gated=["pay"]))
    id = asked(call(graph, {}, THREAD))
    with pytest.raises(error):
        call(graph, input, THREAD)
    assert asked(call(graph, Command(goto="a"), THREAD)) == id
    assert call(graph, Command(resume={id: YES}), THREAD)["notes"] == ["a", "pay"]


async def test_new_input_is_refused_while_the_threads_run_is_at_work():
    inside, leave = asyncio.Event(), asyncio.Event()

    async def work(state):
        inside.set()
        await leave.wait()
        return {"notes": str(state.n)}

    graph = saved(line(work=work, remember=["notes"]))
    first = asyncio.create_task(graph.ainvoke({"n": 1}, THREAD))
    await inside.wait()
    with pytest.raises(ThreadBusy):
        await graph.ainvoke({"n": 2}, THREAD)
    leave.set()
    await first
    assert (await graph.ainvoke({"n": 3}, THREAD))["notes"] == ["1", "3"]


@pytest.mark.parametrize("stop", ["pause", "failure", "failure among siblings"])
@pytest.mark.parametrize("turns_apart", [0, 3, 10, 30])
async def test_of_two_resumes_at_once_one_runs(ran, stop, turns_apart):
    failures = int(stop != "pause")
    nodes = {"pay": ran.node("pay", failures), "ship": ran.node("ship")}
    flow = fork(**nodes) if "siblings" in stop else line(**nodes, gated=[] if failures else ["pay"])
    saver = InMemorySaver()
    await asyncio.gather(saved(flow, saver).ainvoke({}, THREAD), return_exceptions=True)

    async def resume(graph, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return await graph.ainvoke(None if failures else Command(resume=YES), THREAD)

    both = [resume(saved(flow, saver), turns) for turns in (0, turns_apart)]
    endings = await asyncio.gather(*both, return_exceptions=True)
    assert all(isinstance(each, dict | ResumeError) for each in endings)
    assert ran == {"pay": 1 + failures, "ship": 1}
    assert saved(flow, saver).get_state(THREAD).values["notes"] == ["pay", "ship"]


def test_a_resume_from_another_thread_is_refused_while_one_runs(ran):
    inside, leave = threading.Event(), threading.Event()

    def pay(state):
        ran["pay"] += 1
        inside.set()
        assert leave.wait(30)

    graph = saved(line(pay=pay, gated=["pay"]))
    graph.invoke({}, THREAD)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(graph.invoke, Command(resume=YES), THREAD)
        assert inside.wait(30)
        with pytest.raises(ResumeError, match="already running"):
            graph.invoke(None, THREAD)
        leave.set()
        first.result()
    assert ran == {"pay": 1}


async def test_a_stream_that_was_left_open_does_not_hold_its_run(ran):
    graph = saved(line(a=ran.node("a"), pay=ran.node("pay"), gated=["pay"]))
    stream = graph.astream({}, THREAD)
    while "__interrupt__" not in await anext(stream):
        pass
    assert (await graph.ainvoke(Command(resume=YES), THREAD))["notes"] == ["a", "pay"]
    await stream.aclose()
    assert ran == {"a": 1, "pay": 1}


def lose(database, which):
    """Deletes the writes of one step, or all of a thread but its last few checkpoints."""
    query = "SELECT DISTINCT checkpoint_id FROM writes WHERE channel = 'flowc:log' ORDER BY 1"
    steps = [id for (id,) in database.execute(query)]
    if isinstance(which, int):
        database.execute("DELETE FROM writes WHERE checkpoint_id = ?", [steps[which]])
        return
    for table in ("writes", "checkpoints"):
        last = steps[-1 if which == "all but the latest" else -2]
        database.execute(f"DELETE FROM {table} WHERE checkpoint_id <= ?", [last])


LOSSES = [0, 1, -2, -1, "all but the latest", "the oldest"]


@pytest.mark.parametrize("which", LOSSES)
def test_a_paused_run_with_a_gap_is_refused(database, ran, which):
    graph = saved(line(**{n: ran.node(n) for n in "abcd"}, gated=["d"]), SqliteSaver(database))
    graph.invoke({}, THREAD)
    lose(database, which)
    for attempt in (graph.get_state, lambda thread: graph.invoke(Command(resume=YES), thread)):
        with pytest.raises(LogGap, match="deleted or have expired"):
            attempt(THREAD)
    assert ran == dict.fromkeys("abc", 1)


@pytest.mark.parametrize("which", LOSSES)
@pytest.mark.parametrize("remember", [["notes"], []])
def test_a_thread_with_a_gap_is_refused_if_it_remembers(database, ran, which, remember):
    flow = line(**{n: ran.node(n) for n in "abc"}, remember=remember)
    graph = saved(flow, SqliteSaver(database))
    graph.invoke({}, THREAD)
    lose(database, which)
    if remember:
        with pytest.raises(LogGap):
            graph.invoke({}, THREAD)
        assert ran == dict.fromkeys("abc", 1)
    else:
        assert graph.invoke({}, THREAD) == graph.get_state(THREAD).values == ABC


ABC = {"n": 0, "notes": ["a", "b", "c"]}


@pytest.mark.parametrize("shape", [line, fork])
@pytest.mark.parametrize("stop", ["pause", "failure"])
def test_deleting_the_checkpoints_of_earlier_calls_breaks_no_later_one(database, ran, shape, stop):
    def called(input, number):
        graph.invoke(input, THREAD | {"metadata": {"run_id": f"call-{number}"}})
        earlier = "SELECT checkpoint_id FROM checkpoints WHERE metadata ->> 'run_id' != ?"
        for table in ("writes", "checkpoints"):
            query = f"DELETE FROM {table} WHERE checkpoint_id IN ({earlier})"
            assert database.execute(query, [f"call-{number}"]).rowcount or table == "writes"
        assert all(state.next is not None for state in graph.get_state_history(THREAD))
        return graph.get_state(THREAD).values["notes"]

    nodes = {"a": ran.node("a", int(stop == "failure")), "b": ran.node("b")}
    flow = shape(**nodes, gated=["b"] if stop == "pause" else [])
    flow.remember = ("notes",)
    graph = saved(flow, SqliteSaver(database))
    try:
        graph.invoke({}, THREAD | {"metadata": {"run_id": "call-0"}})
    except FlowError:
        assert stop == "failure"
    assert called(Command(resume=YES) if stop == "pause" else None, 1) == ["a", "b"]
    notes = called({}, 2)
    assert (called(Command(resume=YES), 3) if stop == "pause" else notes) == ["a", "b"] * 2


async def test_a_run_whose_caller_leaves_is_canceled_and_can_go_on(ran):
    events, inside = [], asyncio.Event()

    async def hang_once(state):
        if not inside.is_set():
            inside.set()
            await asyncio.Event().wait()

    graph = saved(line(a=ran.node("a"), b=hang_once), listeners=[events.append])
    calling = asyncio.create_task(graph.ainvoke({}, THREAD))
    await inside.wait()
    calling.cancel()
    await asyncio.wait([calling])
    assert events[-1].type == "run.canceled"
    assert await graph.ainvoke(None, THREAD) == Tally(notes=["a"]).model_dump()


@pytest.mark.parametrize("format", ["format-1", "format-2"])
def test_runs_that_an_earlier_release_paused_natively_resume(database, format, monkeypatch):
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the fixtures' key")
    database.executescript((STORED / format / "native/langgraph.sql").read_text(encoding="utf-8"))
    graph, paused.calls[:] = paused.graph_on(database), []

    def answered(thread):
        (request,) = graph.get_state(paused.on(thread)).interrupts[0].value["requests"]
        return graph.invoke(Command(resume={request["id"]: {"value": 2}}), paused.on(thread))

    assert answered("first")["notes"] == ["2 reserved for a on 42"]
    notes = ["1 reserved for b on None", "2 reserved for c on None"]
    assert answered("second")["notes"] == notes
    assert paused.calls == []
    graph.invoke({"who": "d"}, paused.on("second"))
    assert answered("second")["notes"] == [*notes, "2 reserved for d on None"]


def test_a_stream_that_is_read_on_after_the_next_turn_does_not_hide_that_turn():
    flow = Flow("siblings", Tally, remember=["notes"])
    for name in "abc":
        flow.node(name, lambda state: None)
    flow.edge("a", ["b", "c"])
    flow.edge(["b", "c"], END)
    graph = saved(flow)
    stream = graph.stream({"notes": ["first"]}, THREAD, stream_mode="updates")
    assert {name for _ in "abc" for name in next(stream)} == {*"abc"}
    graph.invoke({"notes": ["second"]}, THREAD)
    with pytest.raises(ResumeError, match="another call"):
        next(stream)
    assert graph.get_state(THREAD).values["notes"] == ["first", "second"]
