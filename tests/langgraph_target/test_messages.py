"""A field of messages, and tool approvals, in the forms of LangGraph's chat clients."""

import asyncio
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite
from pydantic import BaseModel, SecretStr
from support import twin_flows
from support.langgraph_flows import THREAD, YES, fork, line, plain, saved
from support.twin_flows import Chat

from flowc import (
    LLM,
    Agent,
    FlowError,
    InputError,
    Merge,
    Message,
    ModelReply,
    Reset,
    ResumeError,
    ScriptedModel,
    SubFlow,
    ToolRequest,
    tool,
)
from flowc.kernel.drafts import IN_DOUBT, NOT_RUN

TEXT = {"type": "text", "text": "hi"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def talker(model=None, **more):
    model = model or ScriptedModel(lambda request: "ok")
    return line(state=Chat, remember=["messages"], **more, talk=LLM(model, history="messages"))


def said(*texts):
    return {"messages": [("user", text) for text in texts]}


def contents(state):
    return [message["content"] for message in state["messages"]]


def ids(state):
    return [message["id"] for message in state["messages"]]


@pytest.mark.parametrize(
    ("given", "content"),
    [
        ([{"type": "human", "content": "hi", "id": "1", "additional_kwargs": {}}], "hi"),
        ([{"role": "user", "content": "hi"}], "hi"),
        ([HumanMessage("hi")], "hi"),
        ([HumanMessage("hi").to_json()], "hi"),
        ([("user", "hi")], "hi"),
        ([["user", "hi"]], "hi"),
        ([{"role": "human", "content": "hi"}], "hi"),
        ("hi", "hi"),
        ([{"type": "human", "content": [TEXT]}], "hi"),
        ([{"type": "human", "content": [TEXT, IMAGE]}], [TEXT, IMAGE]),
        ([HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])], [IMAGE]),
        (
            {
                "type": "human",
                "content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}],
            },
            [IMAGE],
        ),
    ],
)
def test_what_clients_send_reaches_the_model_in_its_own_form(given, content):
    model = ScriptedModel(["ok"])
    output = saved(talker(model)).invoke({"messages": given}, THREAD)
    assert model.requests[0].messages == [{"role": "user", "content": content}]
    assert [message["type"] for message in output["messages"]] == ["human", "ai"]


@pytest.mark.parametrize("given", [{"type": "human"}, ("nobody", "hunter2"), {"type": "remove"}])
def test_a_message_that_cannot_be_read_is_refused(given):
    with pytest.raises(InputError, match="a message cannot be read") as refused:
        plain(talker()).invoke({"messages": [given]})
    assert "hunter2" not in str(refused.value)


def test_what_is_shown_can_be_read_by_langchain_and_sent_back():
    graph = saved(twin_flows.chat)
    graph.invoke(said("refund me"), THREAD)
    shown = graph.invoke(Command(resume=YES), THREAD)["messages"]
    objects = convert_to_messages(shown)
    assert [(each.type, each.id) for each in objects] == [(m["type"], m["id"]) for m in shown]
    assert objects[1].tool_calls[0]["args"] == {"order": "A1"}
    original = twin_flows.SUPPORT_MODEL.requests[-1].messages
    for history in (shown, objects):
        plain(twin_flows.chat).invoke({"messages": [*history, ("user", "thanks")]})
        asked = twin_flows.SUPPORT_MODEL.requests[-1].messages[:5]
        assert [{k: m[k] for k in m if k != "name"} for m in asked] == original


def test_calls_in_langchains_form_are_read_whatever_names_the_speaker():
    call = {"id": "1", "name": "look", "args": {"n": 1}}
    function = {"name": "look", "arguments": '{"n": 1}'}
    for role in ("ai", "assistant"):
        model = ScriptedModel(["ok"])
        asking = {"role": role, "content": "", "tool_calls": [call]}
        plain(talker(model)).invoke({"messages": [asking]})
        calls = [{"id": "1", "type": "function", "function": function}]
        assert model.requests[0].messages == [asking | {"role": "assistant", "tool_calls": calls}]


def test_a_history_that_comes_back_as_objects_loses_nothing():
    asking = ToolRequest("look_up", '{"order":"A1"}')
    script = [ModelReply("", (asking,), provider_fields={"x": "signed"}), "ok", "ok", "ok"]
    model = ScriptedModel(script)
    agent = Agent(model, history="messages", tools=[twin_flows.look_up])
    graph = saved(line(state=Chat, remember=["messages"], agent=agent))
    first = graph.invoke(said("a"), THREAD)["messages"]
    again = {"messages": [*convert_to_messages(first), "b"]}
    assert graph.invoke(again, THREAD)["messages"][:4] == first
    elsewhere = graph.invoke(again, {"configurable": {"thread_id": "u"}})
    assert elsewhere["messages"][1]["provider_fields"] == {"x": "signed"}


def test_a_message_that_is_removed_and_sent_again_stays():
    graph = saved(talker())
    asked, answer = graph.invoke(said("a"), THREAD)["messages"]
    again = {"messages": [RemoveMessage(asked["id"]), RemoveMessage(answer["id"]), asked]}
    assert contents(graph.invoke(again, THREAD)) == ["a", "ok"]


def test_of_two_new_messages_with_one_id_the_last_counts():
    twice = {"messages": [HumanMessage("a", id="1"), HumanMessage("b", id="1")]}
    assert contents(plain(talker()).invoke(twice)) == ["b", "ok"]


@pytest.mark.parametrize("write", [Overwrite(["b"]), {"__overwrite__": ["b"]}])
def test_an_input_can_overwrite_the_history(call, write):
    graph = saved(talker())
    call(graph, said("a"), THREAD)
    assert contents(call(graph, {"messages": write}, THREAD)) == ["b", "ok"]


def test_the_state_itself_is_as_on_any_target():
    seen = []
    saved(talker(look=lambda state: seen.append(list(state.messages)))).invoke(said("a"), THREAD)
    assert seen == [[{"role": "user", "content": "a"}]]


def test_ids_last_from_turn_to_turn_and_a_history_sent_again_is_not_doubled(call):
    graph = saved(talker())
    first = call(graph, {"messages": [HumanMessage("a", id="mine")]}, THREAD)
    second = call(graph, {"messages": [*first["messages"], ("user", "b")]}, THREAD)
    assert contents(second) == ["a", "ok", "b", "ok"]
    assert (ids(second)[:2], len({*ids(second)}), ids(first)[0]) == (ids(first), 4, "mine")
    assert graph.get_state(THREAD).values == second
    assert {*ids(call(graph, said("a"), {"configurable": {"thread_id": "u"}}))}.isdisjoint(
        ids(second)
    )


def test_ids_follow_their_messages_when_a_node_trims_the_list(call):
    graph = saved(talker(trim=lambda state: {"messages": Reset(state.messages[-3:])}))
    known = {}
    for text in "abcd":
        modes = ["messages", "values"]
        chunks = call(graph, said(text), THREAD, stream_mode=modes)
        state = graph.get_state(THREAD).values
        assert state == chunks[-1][1]
        assert {data[0].id for mode, data in chunks if mode == "messages"} == {ids(state)[-1]}
        assert ids(state)[-1] not in known
        assert all(known.setdefault(m["id"], m) == m for m in state["messages"])
    assert (contents(state), len(known)) == (["c", "ok", "d", "ok"], 8)


def test_siblings_messages_keep_the_ids_that_they_were_streamed_under(call):
    async def slowly(request):
        await asyncio.sleep(0.05)
        return "slow"

    graph = saved(
        fork(
            state=Chat,
            a=LLM(ScriptedModel(slowly), history="messages"),
            b=SubFlow(line(state=Chat, b=LLM(ScriptedModel(["quick"]), history="messages"))),
            c=lambda state: {"messages": {"role": "assistant", "content": "plain"}},
        )
    )
    chunks = call(graph, said("go"), THREAD, stream_mode="messages", subgraphs=True)
    streamed = {message.id: message.text for _, (message, _) in chunks if message.text}
    _, *kept = graph.get_state(THREAD).values["messages"]
    assert streamed == {message["id"]: message["content"] for message in kept}
    assert [message["content"] for message in kept] == ["slow", "quick", "plain"]


def test_an_update_replaces_and_removes_messages_by_id(call):
    graph = saved(talker())
    call(graph, said("a"), THREAD)
    before = ids(call(graph, said("b"), THREAD))
    graph.update_state(THREAD, {"messages": [RemoveMessage(before[0])]})
    graph.update_state(THREAD, {"messages": [AIMessage("better", id=before[3]), ("user", "c")]})
    after = call(graph, said("d"), THREAD)
    assert contents(after) == ["ok", "b", "better", "c", "d", "ok"]
    assert (ids(after)[:3], len({*ids(after), *before})) == (before[1:], 7)
    with pytest.raises(InputError, match="no message"):
        graph.update_state(THREAD, {"messages": [RemoveMessage(before[0])]})


def test_so_does_an_input(call):
    graph = saved(talker())
    asked, answer = ids(call(graph, said("a"), THREAD))
    again = {"messages": [HumanMessage("b", id=asked), RemoveMessage(answer)]}
    after = call(graph, again, THREAD)
    assert (contents(after), ids(after)[0], answer in ids(after)) == (["b", "ok"], asked, False)
    with pytest.raises(InputError, match="no message"):
        call(plain(line(state=Chat, a=lambda state: None)), again)


def test_a_history_of_the_users_own_class_takes_them_too():
    class Said(BaseModel, extra="forbid"):
        role: str
        content: str

    class Typed(BaseModel):
        log: Annotated[list[Said], Merge.append] = []

    graph = plain(line(state=Typed, talk=LLM(ScriptedModel(["ok"]), history="log")))
    output = graph.invoke({"log": [HumanMessage("a", id="1")]})
    assert output["log"] == [Said(role="user", content="a"), Said(role="assistant", content="ok")]


def test_a_history_that_is_replaced_whole(call):
    class Plain(BaseModel):
        log: list[Message] = []

    graph = saved(line(state=Plain, talk=LLM(ScriptedModel(["ok"]), history="log")))
    chunks = call(graph, {"log": [HumanMessage("a")]}, THREAD, stream_mode=["messages", "updates"])
    assert chunks[-1][1]["talk"] == graph.get_state(THREAD).values
    assert chunks[0][1][0].id == chunks[-1][1]["talk"]["log"][1]["id"]


def test_it_is_a_node_of_a_graph_of_messages(call):
    outer = StateGraph(MessagesState).add_node("chat", plain(twin_flows.chat))
    graph = outer.add_edge(START, "chat").compile(InMemorySaver())
    call(graph, said("a"), THREAD)
    messages = call(graph, said("b"), THREAD)["messages"]
    assert [message.text for message in messages] == ["a", "You said a", "b", "You said b"]


def test_dicts_that_are_no_messages_are_left_alone():
    class Inbox(BaseModel):
        messages: Annotated[list[dict], Merge.append] = []

    given = {"messages": [{"type": "sms", "id": "1"}, {"role": "admin"}]}
    assert plain(line(state=Inbox, a=lambda state: None)).invoke(given) == given


# Approvals


@pytest.fixture
def paying():
    """A graph that waits for two calls and a question."""
    paid = []

    @tool(confirm=True)
    def pay(who: str, pin: SecretStr, amount: int = 1) -> str:
        paid.append((who, pin.get_secret_value(), amount))
        return who

    async def both(state, ctx):
        calls = [ctx.call(pay, who=who, pin=SecretStr("12345")) for who in "ab"]
        await asyncio.gather(*calls, return_exceptions=True)

    graph = saved(fork(both=both, ask=lambda state, ctx: ctx.ask("Why?", type(None))))
    graph.paid, graph.pause = paid, graph.invoke({}, THREAD)["__interrupt__"][0].value
    return graph


def edit(name="pay", **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def test_decisions_answer_the_calls_in_order_and_leave_other_requests(paying):
    first, second = paying.pause["action_requests"]
    assert first["args"] == {"who": "a", "pin": "**********", "amount": 1}
    decisions = [{"type": "reject"}, edit(**second["args"] | {"amount": 9})]
    (pause,) = paying.invoke(Command(resume={"decisions": decisions}), THREAD)["__interrupt__"]
    assert paying.paid == [("b", "12345", 9)]
    assert (pause.value.keys(), len(pause.value["requests"])) == ({"run_id", "requests"}, 1)
    with pytest.raises(ResumeError, match="No tool waits"):
        paying.invoke(Command(resume={"decisions": decisions}), THREAD)
    with pytest.raises(ResumeError, match=r'takes \{"value"'):
        paying.invoke(Command(resume=YES), THREAD)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([], "a list of 2 decisions"),
        ([{"type": "respond", "message": "done"}], "one of approve, edit, reject"),
        (["approve"], "one of approve, edit, reject"),
        ([edit("steal", who="b")], "To call another tool"),
        ([edit(who="b", pin="x")], "lacks the argument 'amount'"),
        ([edit(who="b", pin="x", amount="many")], "valid integer"),
    ],
)
def test_one_bad_decision_and_none_is_taken(paying, second, message):
    with pytest.raises(ResumeError, match=message):
        paying.invoke(Command(resume={"decisions": [{"type": "approve"}, *second]}), THREAD)
    assert paying.paid == []
    paying.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}), THREAD)
    assert len(paying.paid) == 2


def test_an_edit_cannot_put_the_mask_in_place_of_a_secret_within_an_argument():
    @tool(confirm=True)
    def pay(pins: dict[str, SecretStr]) -> None: ...

    graph = saved(line(a=lambda state, ctx: ctx.call(pay, pins={"ann": SecretStr("12345")})))
    (action,) = graph.invoke({}, THREAD)["__interrupt__"][0].value["action_requests"]
    decision = edit(pins=action["args"]["pins"] | {"bob": "67890"})
    with pytest.raises(ResumeError, match="'pins' still has the mask"):
        graph.invoke(Command(resume={"decisions": [decision]}), THREAD)


# Turns that are cut off


def test_a_new_message_closes_a_call_that_waited_for_approval(call):
    graph = saved(twin_flows.chat)
    paused = call(graph, said("refund me"), THREAD)
    after = call(graph, said("never mind"), THREAD)
    assert after["messages"][:4] == paused["messages"]
    assert contents(after)[4:] == [NOT_RUN, "never mind", "You said never mind"]


@pytest.fixture
def half_answered():
    """A graph whose turn has a result for its second call, and waits with its first."""
    calls = [ToolRequest("pay"), ToolRequest("look_up", {"order": "A1"})]
    model = ScriptedModel(lambda request: "ok" if request.messages[1:] else calls)
    tools = [tool(lambda: "paid", name="pay", confirm=True), twin_flows.look_up]
    agent = Agent(model, history="messages", tools=tools)
    graph = saved(line(state=Chat, remember=["messages"], agent=agent))
    return graph, graph.invoke(said("go"), THREAD)["messages"]


def test_a_result_keeps_its_id_when_an_earlier_call_is_answered(half_answered):
    graph, shown = half_answered
    assert graph.invoke(Command(resume=YES), THREAD)["messages"][3] == shown[2]


@pytest.mark.parametrize("sends", ["the history", "placeholders"])
def test_each_call_keeps_one_result_whatever_a_client_sends(half_answered, sends):
    graph, shown = half_answered
    placeholders = [
        {"type": "tool", "content": "Handled.", "tool_call_id": call["id"]}
        for call in shown[1]["tool_calls"]
    ]
    given = [*(shown if sends == "the history" else placeholders), "no"]
    after = graph.invoke({"messages": given}, THREAD)
    assert contents(after) == ["go", "", NOT_RUN, "A1 cost 40", "no", "ok"]


def test_results_go_with_the_message_that_asked_for_them(half_answered):
    graph, shown = half_answered
    after = graph.invoke({"messages": [RemoveMessage(shown[1]["id"]), "no"]}, THREAD)
    assert contents(after) == ["go", "no", "ok"]


def clerk(second_call):
    def script(request):
        *_, last = request.messages
        if last["content"] == "next":
            return "ok"
        return ToolRequest("second_call" if last["role"] == "tool" else "first_call")

    def first_call():
        return "found"

    agent = Agent(ScriptedModel(script), history="messages", tools=[first_call, second_call])
    return line(state=Chat, remember=["messages"], agent=agent)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("names_the_checkpoint", [False, True])
async def test_a_new_message_keeps_a_turn_that_was_cancelled(durability, names_the_checkpoint):
    inside = asyncio.Event()

    async def second_call():
        inside.set()
        await asyncio.Event().wait()

    graph = saved(clerk(second_call))
    calling = asyncio.create_task(graph.ainvoke(said("go"), THREAD, durability=durability))
    await inside.wait()
    calling.cancel()
    await asyncio.wait([calling])
    state = await graph.aget_state(THREAD)
    assert contents(state.values) == ["go", "", "found", "", IN_DOUBT]
    config = state.config if names_the_checkpoint else THREAD
    after = await graph.ainvoke(said("next"), config, durability=durability)
    assert after["messages"][:5] == state.values["messages"]
    assert contents(after)[5:] == ["next", "ok"]


def test_a_failed_turn_is_shown_and_kept(call):
    script = [ToolRequest("look_up", {"order": "A1"}), ValueError("down"), "ok"]
    agent = Agent(ScriptedModel(script, retries=0), history="messages", tools=[twin_flows.look_up])
    graph = saved(line(state=Chat, remember=["messages"], agent=agent))
    with pytest.raises(FlowError):
        call(graph, said("go"), THREAD)
    assert contents(graph.get_state(THREAD).values) == ["go", "", "A1 cost 40"]
    assert contents(call(graph, said("again"), THREAD)) == ["go", "", "A1 cost 40", "again", "ok"]


def test_a_fork_keeps_nothing_of_the_other_branch(call):
    graph = saved(talker())
    call(graph, said("a"), THREAD)
    (before,) = [each for each in graph.get_state_history(THREAD) if each.next == ("talk",)]
    assert contents(call(graph, said("b"), before.config)) == ["a", "b", "ok"]
