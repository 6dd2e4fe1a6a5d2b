import asyncio

import pytest
from support.chat import Verdict, flow_of, runner_of

from flowc import (
    Agent,
    Answer,
    Approve,
    Deny,
    Executor,
    FlowError,
    FlowRunner,
    ModelError,
    ScriptedModel,
    SubFlow,
    ToolRequest,
    compile_flow,
    generate,
    tool,
)


def agent(model, *tools, **options):
    return Agent(model, "{question}", tools=tools, **{"into": "answer", **options})


def results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


async def test_a_turns_calls_run_at_once_and_answer_in_order():
    second_done = asyncio.Event()

    async def first():
        await second_done.wait()
        return Verdict(ok=True, score=1)

    async def second():
        second_done.set()

    model = ScriptedModel([[ToolRequest("first"), ToolRequest("second")], "Done"])
    state = (await runner_of(agent(model, first, second, history="messages")).run()).state
    _, asked, one, two, last = state.messages
    assert [call["id"] for call in asked["tool_calls"]] == [m["tool_call_id"] for m in (one, two)]
    assert [m["content"] for m in (one, two, last)] == ['{"ok": true, "score": 1}', "null", "Done"]


async def test_every_kind_of_bad_call_goes_back_to_the_model():
    def divide(a: int, b: int):
        return a / b

    calls = [
        ToolRequest("divide", {"a": 1, "b": 0}),
        ToolRequest("divide", {"a": "x", "b": 1}),
        ToolRequest("divide", '{"a": 1,'),
        ToolRequest("divide", "[1, 2]"),
        ToolRequest("devide"),
    ]
    model = ScriptedModel([calls, "Sorry"])
    assert (await runner_of(agent(model, divide)).run()).state.answer == "Sorry"
    expected = ["division by zero", "a: Input should", "not valid JSON", "JSON object", "'divide'?"]
    for words, result in zip(expected, results(model.requests[1]), strict=True):
        assert result.startswith("Error: ") and words in result


@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
async def test_approvals_pause_together_and_nothing_repeats(target, tmp_path):
    ran = []

    @tool(confirm=True)
    async def pay(amount: int):
        ran.append(amount)
        return f"paid {amount}"

    def look():
        ran.append("look")
        return {"b", "a"}

    def broken():
        ran.append("broken")
        Verdict(ok="perhaps")

    payments = [ToolRequest("pay", {"amount": amount}) for amount in (1, 1, 3)]
    first = [ToolRequest("broken")]
    model = ScriptedModel([first, [*payments, ToolRequest("look")], "Paid"])
    flow, store = flow_of(agent(model, pay, look, broken)), tmp_path / "runs.db"
    async with compile_flow(flow, target, store=store) as runner:
        paused = await runner.run()
    assert [request.payload["amount"] for request in paused.pending] == [1, 1, 3]
    assert ran == ["broken", "look"]
    replies = zip(paused.pending, [Approve(), Deny("twice"), Approve({"amount": 2})], strict=True)
    for request, reply in reversed(list(replies)):
        async with compile_flow(flow, target, store=store) as runner:
            result = await runner.resume(paused.run_id, {request.id: reply})
    assert (result.state.answer, ran, len(model.requests)) == ("Paid", ["broken", "look", 2, 1], 3)
    assert results(model.requests[2])[1:] == [
        "paid 1",
        "Error: ApprovalDenied: The call of 'pay' was denied: twice",
        "paid 2",
        '["a", "b"]',
    ]


async def test_a_sub_flow_is_a_tool_and_may_pause():
    async def consult(state, ctx):
        return {"answer": await ctx.ask(state.question)}

    expert = SubFlow(flow_of(consult), output=lambda s: s.answer)
    model = ScriptedModel([ToolRequest("chat", {"question": "Colour?"}), "Blue it is"])
    runner = runner_of(agent(model, expert))
    paused = await runner.run()
    [request] = paused.pending
    assert (request.question, request.path) == ("Colour?", "ask/ask")
    await runner.resume(paused.run_id, {request.id: Answer("blue")})
    assert results(model.requests[1]) == ["blue"]


async def test_a_denied_gate_in_a_sub_flow_ends_the_run():
    gated = SubFlow(flow_of(lambda state: None, pause=True))
    runner = runner_of(agent(ScriptedModel([ToolRequest("chat")]), gated))
    paused = await runner.run()
    assert (await runner.resume(paused.run_id, {paused.pending[0].id: Deny()})).status == "denied"


async def test_the_loop_is_bounded_and_a_higher_bound_goes_on(tmp_path):
    ran = []

    async def tick():
        ran.append(1)

    model = ScriptedModel([ToolRequest("tick")] * 3 + ["Enough"])
    async with runner_of(agent(model, tick, max_turns=3), store=tmp_path / "db") as runner:
        with pytest.raises(FlowError, match="after 3 turns"):
            await runner.run(run_id="r")
    assert len(ran) == 2
    async with runner_of(agent(model, tick, max_turns=4), store=tmp_path / "db") as runner:
        assert (await runner.resume("r")).state.answer == "Enough"
    assert (len(ran), len(model.requests)) == (3, 4)


@pytest.mark.parametrize("by", ["resume", "retry"])
async def test_a_model_that_fails_in_mid_loop_repeats_no_tool(by):
    ran = []

    async def send():
        ran.append(1)

    model = ScriptedModel([ToolRequest("send"), ModelError("Down"), "Sent"], retries=0)
    runner = FlowRunner(flow_of(agent(model, send), retries=int(by == "retry"), backoff=0))
    if by == "resume":
        with pytest.raises(FlowError, match="Down"):
            await runner.run(run_id="r")
    result = await (runner.resume("r") if by == "resume" else runner.run())
    assert (result.state.answer, ran) == ("Sent", [1])


async def test_a_result_that_cannot_be_stored_fails_the_node():
    model = ScriptedModel([ToolRequest("lambda"), "Never"])
    with pytest.raises(FlowError, match="cannot be stored"):
        await runner_of(agent(model, lambda: object())).run()


async def test_a_function_node_runs_the_same_loop_with_the_executors_tools():
    model = ScriptedModel([ToolRequest("shop_count"), {"ok": True, "score": 3}])

    async def node(state, ctx):
        return {"verdict": await generate(ctx, model, "Judge", Verdict, tools=["shop.count"])}

    executor = Executor([tool(name="shop.count")(lambda: 3)])
    assert (await runner_of(node, executor=executor).run()).state.verdict.score == 3
    assert results(model.requests[1]) == ["3"]
