"""`update_state`, and `Command(update=...)`."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Overwrite, StateUpdate
from pydantic import BaseModel, SecretStr, model_validator
from support import twin_flows
from support.langgraph_flows import THREAD, YES, Notes, Tally, asked, fork, line, plain, saved

from flowc import (
    END,
    Flow,
    FlowError,
    InputError,
    Map,
    ResumeError,
    SubFlow,
    ThreadBusy,
    UsageError,
)

ORDER = {"item": "tea", "count": 2}


@pytest.fixture(params=["sync", "async"])
def update(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.update_state(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.aupdate_state(*args, **options))


def before(graph, *nodes):
    return next(each.config for each in graph.get_state_history(THREAD) if each.next == nodes)


def test_writes_merge_at_a_pause_and_the_request_stays_answerable(update):
    graph = saved(twin_flows.pipeline)
    (id,) = asked(graph.invoke(ORDER, THREAD))
    update(graph, THREAD, {"total": "7", "checks": "by hand"})
    checks = ["no fraud", "in stock", "by hand"]
    assert graph.get_state(THREAD).values == {"total": 7, "checks": checks, "receipt": ""}
    update(graph, THREAD, {"checks": Overwrite([])})
    done = graph.invoke(Command(resume={id: YES}), THREAD)
    assert done == {"total": 7, "checks": [], "receipt": "paid 7 for tea"}


def test_a_gate_asks_about_the_state_as_it_is_now(update):
    graph = saved(twin_flows.pipeline)
    graph.invoke(ORDER, THREAD)
    update(graph, THREAD, {"total": 700})
    (request,) = graph.get_state(THREAD).interrupts[0].value["requests"]
    assert request["payload"] == {"total": 700}


@pytest.mark.parametrize("by_interrupt", [False, True])
def test_a_command_updates_and_resumes(call, by_interrupt):
    graph = saved(twin_flows.pipeline)
    (pause,) = call(graph, ORDER, THREAD)["__interrupt__"]
    command = Command(update={"total": 7}, resume={pause.id: YES} if by_interrupt else YES)
    config = graph.get_state(THREAD).config if by_interrupt else THREAD
    assert call(graph, command, config)["receipt"] == "paid 7 for tea"


class Capped(Tally):
    @model_validator(mode="after")
    def few(self):
        assert len(self.notes) <= self.n, "too many notes"
        return self


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n": "x"}, "valid integer"),
        ({"note": "x"}, "Did you mean 'notes'"),
        ({"notes": "x"}, "too many notes"),
        ("text", "give a mapping"),
    ],
)
def test_what_the_model_refuses_changes_nothing(update, values, message):
    graph = saved(line(state=Capped, a=lambda state: None, gated=["a"]))
    graph.invoke({}, THREAD)
    paused = graph.get_state(THREAD)
    with pytest.raises(InputError, match=message):
        update(graph, THREAD, values)
    assert graph.get_state(THREAD) == paused


def test_only_inputs_can_be_set_away_from_a_gate(update):
    graph = saved(twin_flows.pipeline)
    graph.invoke(ORDER, THREAD)
    with pytest.raises(InputError, match="'total' is not an input"):
        update(graph, before(graph, "fraud", "stock"), {"total": 0})


def test_a_fork_goes_on_from_its_checkpoint_and_leaves_the_other_branch(update):
    ran = Notes()
    graph = saved(fork(a=lambda state: {"notes": str(state.n)}, b=ran.node("b")))
    graph.invoke({}, THREAD)
    first = graph.get_state(THREAD).config
    forked = update(graph, before(graph, "a", "b"), {"n": 5})
    assert graph.get_state(forked).next == ("a", "b")
    assert graph.invoke(None, forked) == {"n": 5, "notes": ["5", "b"]}
    assert (graph.get_state(first).values, ran) == ({"n": 0, "notes": ["0", "b"]}, {"b": 2})


def routed(ran):
    async def pick(state):
        return "again" if state.n < 0 else "big" if state.n > 9 else "small"

    flow = Flow("routed", Tally)
    for name in ("sort", "big", "small"):
        flow.node(name, ran.node(name))
    targets = {"again": "sort", "big": "big", "small": "small"}
    flow.route("sort", pick, targets, max_loops=1, on_exhausted=END)
    flow.edge(["big", "small"], END)
    return saved(flow)


@pytest.mark.parametrize("as_node", [None, "sort"])
def test_the_last_nodes_route_is_asked_again(update, as_node):
    graph = routed(Notes())
    graph.invoke({}, THREAD)
    forked = update(graph, before(graph, "small"), {"n": -1}, as_node)
    assert graph.get_state(forked).next == ("sort",)
    assert graph.invoke(None, forked)["notes"] == ["sort", "sort"]  # the repeat has counted
    forked = update(graph, forked, {"n": 10}, as_node)
    assert graph.invoke(None, forked)["notes"] == ["sort", "big"]


def test_an_update_stands_in_for_the_next_node(update):
    graph = routed(ran := Notes())
    graph.invoke({}, THREAD, interrupt_before=["sort"])
    with pytest.raises(UsageError, match="neither the node that ran last"):
        update(graph, THREAD, {}, "big")
    with pytest.raises(UsageError, match="no node 'nobody'"):
        update(graph, THREAD, {}, "nobody")
    update(graph, THREAD, {"n": 10, "notes": "by hand"}, "sort")
    assert (graph.invoke(None, THREAD)["notes"], ran) == (["by hand", "big"], {"big": 1})


def test_but_never_for_a_gated_one(update):
    graph = saved(line(pay=lambda state: None, gated=["pay"]))
    graph.invoke({}, THREAD)
    for config in (THREAD, before(graph, "_pause")):
        with pytest.raises(UsageError, match="Leave as_node out"):
            update(graph, config, {"notes": "paid"}, "pay")


def test_nor_in_a_flow_that_declares_its_inputs(update):
    graph = saved(twin_flows.pipeline)
    graph.invoke(ORDER, THREAD, interrupt_before=["price"])
    with pytest.raises(UsageError, match="lets no caller take a node's place"):
        update(graph, THREAD, {}, "price")


def test_a_failed_run_is_mended_and_keeps_its_finished_work(update):
    ran = Notes()

    async def share(state, ctx):
        await ctx.once("charge", lambda: ran.update(["charge"]))
        return {"notes": str(6 // state.n)}

    for flow, notes in [(line(a=share), ["3"]), (fork(a=share, b=ran.node("b")), ["3", "b"])]:
        graph = saved(flow)
        with pytest.raises(FlowError):
            graph.invoke({}, THREAD)
        update(graph, THREAD, {"n": 2})
        assert graph.invoke(None, THREAD)["notes"] == notes
    assert ran == {"charge": 2, "b": 1}


@pytest.mark.parametrize(
    "work",
    [
        Map("notes", lambda item, state, ctx: ctx.ask("Well?", type(None))),
        SubFlow(line(a=lambda state: None, gated=["a"])),
    ],
)
def test_a_field_that_a_node_is_working_on_is_refused(update, work):
    graph = saved(line(work=work))
    graph.invoke({"notes": ["a"]}, THREAD)
    with pytest.raises(UsageError, match="'work' is part of the way through its work on 'notes'"):
        update(graph, THREAD, {"notes": Overwrite(["b"])})


def test_an_agents_messages_can_be_sent_back_unchanged_but_not_added_to(update):
    graph = saved(twin_flows.chat)
    messages = graph.invoke({"messages": "refund me"}, THREAD)["messages"]
    with pytest.raises(UsageError, match="part of the way"):
        update(graph, THREAD, {"messages": "and quickly"})
    update(graph, THREAD, {"messages": messages})
    done = graph.invoke(Command(resume=YES), THREAD)["messages"]
    assert (done[:4], len(done)) == (messages, 6)


def test_a_thread_remembers_updates_before_and_between_its_runs(update):
    graph = saved(line(a=Notes().node("a"), remember=["notes"]))
    with pytest.raises(InputError, match="no run yet"):
        update(graph, THREAD, {"n": 1})
    graph.bulk_update_state(THREAD, [[StateUpdate({"notes": text}, None)] for text in "xy"])
    assert graph.get_state(THREAD).values == {"notes": ["x", "y"]}
    graph.invoke({}, THREAD)
    update(graph, THREAD, {"notes": "z"})
    assert graph.get_state(THREAD).next == ()
    assert graph.invoke({}, THREAD)["notes"] == [*"xyaza"]


def test_langgraphs_own_ways_to_copy_and_to_clear(update):
    graph = saved(line(a=lambda state: None, b=lambda state: {"notes": str(state.n)}))
    graph.invoke({}, THREAD)
    forked = update(graph, before(graph, "b"), [({"n": 4}, "a")], "__copy__")
    assert graph.invoke(None, forked)["notes"] == ["4"]
    assert graph.get_state(update(graph, before(graph, "b"), None, END)).next == ()
    with pytest.raises(UsageError, match="has not begun"):
        update(graph, before(graph, START), {"n": 1})


def test_it_is_updated_as_a_subgraph(update):
    inner = plain(line(a=lambda state: {"notes": str(state.n)}, gated=["a"]))
    graph = StateGraph(dict).add_node("inner", inner).add_edge(START, "inner")
    graph = graph.compile(InMemorySaver())
    (id,) = asked(graph.invoke({}, THREAD))
    update(graph, graph.get_state(THREAD).tasks[0].state, {"n": 3})
    assert graph.invoke(Command(resume={id: YES}), THREAD)["notes"] == ["3"]


class Login(BaseModel):
    user: str = "ann"
    pin: SecretStr = SecretStr("12345")


class Keyed(Tally):
    key: SecretStr = SecretStr("open sesame")
    login: Login = Login()


def test_a_mask_never_takes_the_place_of_its_secret(update):
    graph = saved(line(state=Keyed, gated=["a"], a=lambda state: None))
    shown = Keyed(**graph.invoke({}, THREAD)).model_dump(mode="json")
    update(graph, THREAD, shown | {"n": 1})
    with pytest.raises(InputError, match="'login' still has the mask"):
        update(graph, THREAD, {"login": shown["login"] | {"user": "bob"}})
    assert Keyed(**graph.invoke(Command(resume=YES), THREAD)) == Keyed(n=1)


def test_a_right_guess_at_a_hidden_field_is_refused_like_a_wrong_one(update):
    flow = Flow("hiding", Tally, inputs=["notes"], outputs=["notes"])
    flow.node("a", lambda state: {"n": 7})
    flow.edge("a", END)
    graph = saved(flow)
    graph.invoke({}, THREAD)
    for guess in (6, 7):
        with pytest.raises(InputError, match="'n' is not an input"):
            update(graph, THREAD, {"n": guess})


def test_a_finished_sibling_cannot_undo_an_update(update):
    ask = lambda state, ctx: ctx.ask("Well?", type(None))  # noqa: E731
    graph = saved(fork(a=lambda state: {"n": 1, "notes": "a"}, b=ask))
    graph.invoke({}, THREAD)
    with pytest.raises(UsageError, match="'a' has set 'n'"):
        update(graph, THREAD, {"n": 2})
    update(graph, THREAD, {"notes": "mine"})
    assert graph.invoke(Command(resume={"value": None}), THREAD) == {"n": 1, "notes": ["mine", "a"]}


def test_an_update_is_not_stored_if_its_reply_is_refused(call):
    graph = saved(line(gated=["a"], a=lambda state: None))
    (id,) = asked(call(graph, {}, THREAD))
    good = Command(update={"notes": "once"}, resume={id: YES})
    for bad in (True, {"other": YES}, {"approve": True, "edit": {"n": "many"}}):
        with pytest.raises(ResumeError):
            call(graph, Command(update=good.update, resume=bad), THREAD)
    call(graph, good, THREAD)
    with pytest.raises(ResumeError, match="waits for no reply"):
        call(graph, good, THREAD)
    assert graph.get_state(THREAD).values["notes"] == ["once"]


@pytest.mark.parametrize("earlier", [[], ["old"]])
def test_a_thread_can_be_updated_after_an_input_was_refused(update, earlier):
    graph = saved(line(remember=["notes"], a=lambda state: None))
    if earlier:
        graph.invoke({"notes": earlier}, THREAD)
    with pytest.raises(InputError):
        graph.invoke({"n": "many"}, THREAD)
    update(graph, THREAD, {"notes": "mine"})
    assert graph.get_state(THREAD).next == ()
    assert graph.invoke({}, THREAD)["notes"] == [*earlier, "mine"]


def test_a_thread_can_be_seeded_as_the_server_does_it():
    graph = saved(line(remember=["notes"], a=lambda state: None))
    steps = [[StateUpdate({"notes": "asked"}, "__input__")], [StateUpdate({"notes": "said"}, "a")]]
    graph.bulk_update_state(THREAD, steps)
    assert graph.invoke({}, THREAD)["notes"] == ["asked", "said"]


async def test_an_update_waits_its_turn_while_a_node_is_at_work():
    started, may_end = asyncio.Event(), asyncio.Event()

    async def slow(state):
        started.set()
        await may_end.wait()
        return {"notes": "slow"}

    graph = saved(line(a=slow, b=lambda state: {"notes": "b"}))
    calling = asyncio.create_task(graph.ainvoke({}, THREAD))
    await started.wait()
    with pytest.raises(ThreadBusy, match="Wait for it"):
        await graph.aupdate_state(THREAD, {"notes": "mine"})
    may_end.set()
    assert await calling == (await graph.aget_state(THREAD)).values
    await graph.aupdate_state(THREAD, {"notes": "mine"})


def test_and_between_two_chunks_of_a_stream():
    graph = saved(line(a=lambda state: {"notes": "a"}, b=lambda state: {"notes": "b"}))
    stream = graph.stream({}, THREAD, stream_mode="updates")
    next(stream)
    with pytest.raises(ThreadBusy, match="close its stream"):
        graph.update_state(THREAD, {"notes": "mine"})
    stream.close()
    graph.update_state(THREAD, {"notes": "mine"})
    assert graph.invoke(None, THREAD)["notes"] == ["a", "mine", "b"]


@pytest.mark.parametrize("options", [{}, {"stream_mode": "values", "version": "v2"}])
def test_but_not_once_the_stream_has_shown_its_interrupt(options):
    graph = saved(line(gated=["b"], a=lambda state: {"notes": "a"}, b=lambda state: {"notes": "b"}))
    for chunk in graph.stream({}, THREAD, **options):
        if "__interrupt__" in chunk or chunk.get("interrupts"):
            graph.update_state(THREAD, {"notes": "mine"})
    assert graph.invoke(Command(resume=YES), THREAD)["notes"] == ["a", "mine", "b"]
