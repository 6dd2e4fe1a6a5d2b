from typing import Literal

import pytest
from pydantic import BaseModel
from support.chat import Chat, Verdict, events_of, flow_of, runner_of, tokens

from flowc import (
    END,
    LLM,
    Agent,
    Answer,
    Executor,
    Flow,
    FlowDefinitionError,
    FlowError,
    FlowRunner,
    Map,
    Message,
    ModelError,
    ScriptedModel,
    SubFlow,
    Task,
    compile_flow,
    generate,
)

GOOD = {"ok": True, "score": 7}


def said(request):
    return [(message["role"], message["content"]) for message in request.messages]


async def test_templates_show_data_as_json_and_leave_users_braces_alone():
    model = ScriptedModel(["Fine"])
    node = LLM(
        model, "{question} {tags} {verdict.score:02d} {{x}}", system=lambda s: "Hi", into="answer"
    )
    given = {"question": "{answer}", "tags": {"é", "a"}, "verdict": GOOD}
    assert (await runner_of(node).run(given)).state.answer == "Fine"
    assert said(model.requests[0]) == [("system", "Hi"), ("user", '{answer} ["a", "é"] 07 {x}')]


@pytest.mark.parametrize(
    "into, reply, value",
    [
        ("verdict", GOOD, Verdict(**GOOD)),
        ("verdict", 'Here:\n```json\n{"ok": true, "score": 7}\n```', Verdict(**GOOD)),
        ("score", {"value": 4}, 4),
        ("score", "4", 4),
        ("tasks", {"value": [{"id": 1, "kind": "k"}]}, [Task("1", "k")]),
        ("tasks", [Task("a", "k", None, ["b"])], [Task("a", "k", None, ["b"])]),
    ],
)
async def test_the_output_takes_its_fields_type(into, reply, value):
    model = ScriptedModel([reply])
    assert getattr((await runner_of(LLM(model, "Go", into=into)).run()).state, into) == value
    assert model.requests[0].schema["type"] == "object"


async def test_without_into_the_outputs_fields_are_the_writes():
    state = (await runner_of(LLM(ScriptedModel([GOOD]), "Go", output=Verdict)).run()).state
    assert (state.ok, state.score) == (True, 7)


async def test_invalid_output_goes_back_with_the_reason_and_stays_out_of_history():
    model = ScriptedModel(["no json", {"ok": True, "score": 11}, GOOD])
    result = await runner_of(LLM(model, "Go", into="verdict", history="messages")).run()
    assert result.state.verdict == Verdict(**GOOD)
    assert "score: Input should be less than or equal to 10" in said(model.requests[2])[-1][1]
    assert [message["role"] for message in result.state.messages] == ["user", "assistant"]
    assert len(result.ledger) == 3


@pytest.mark.parametrize("into, good", [("verdict", GOOD), ("short", "Yes")])
async def test_a_resume_after_invalid_output_asks_afresh(into, good, tmp_path):
    model = ScriptedModel(["Far too long"] * 4 + [good])
    node = LLM(model, "Go", into=into)
    async with runner_of(node, store=tmp_path / "runs.db") as runner:
        with pytest.raises(FlowError, match=r"invalid output \(3 of 3 tries\)"):
            await runner.run(run_id="r")
    async with runner_of(node, store=tmp_path / "runs.db") as runner:
        assert (await runner.resume("r")).status == "done"
    assert [len(request.messages) for request in model.requests] == [1, 3, 5, 1, 3]


async def test_a_pause_replays_every_reply_even_those_given_up_on():
    model = ScriptedModel(["bad", "worse", "spam"])

    async def node(state, ctx):
        try:
            await generate(ctx, model, "Judge", Verdict, output_retries=1)
        except ModelError as error:
            label = await generate(ctx, model, str(error), Literal["spam", "ham"])
        return {"answer": label + await ctx.ask("Sure?")}

    runner = runner_of(node)
    paused = await runner.run()
    result = await runner.resume(paused.run_id, {paused.pending[0].id: Answer("!")})
    assert (result.state.answer, len(model.requests)) == ("spam!", 3)


async def test_a_nodes_retry_asks_again():
    model = ScriptedModel(["", "Now"])
    flow = flow_of(LLM(model, "Go", into="answer"), retries=1, backoff=0)
    assert (await FlowRunner(flow).run()).state.answer == "Now"


async def test_hooks_may_answer_for_a_model_and_repair_its_reply():
    model = ScriptedModel(["{'ok': true, 'score': 7}"])
    node = LLM(model, "Go", into="verdict")
    answering = Executor(before_tool=lambda call: '{"ok": true, "score": 7}')
    repairing = Executor(after_tool=lambda call, reply: reply.text.replace("'", '"'))
    for executor in (answering, repairing):
        assert (await runner_of(node, executor=executor).run()).state.verdict == Verdict(**GOOD)
    assert len(model.requests) == 1


async def test_a_model_works_under_a_bare_executor():
    messages = [{"role": "user", "content": "Hi"}]
    reply = await Executor().run_spec(ScriptedModel(["Hello"]), messages=messages)
    assert reply.text == "Hello"


class Replaced(BaseModel):
    question: str
    messages: list[Message] = []


@pytest.mark.parametrize("state", [Chat, Replaced])
async def test_a_thread_remembers_the_chat(state):
    model = ScriptedModel(lambda request: f"Reply {len(request.messages)}")
    flow = Flow("chat", state, remember=["messages"])
    flow.node("talk", LLM(model, "{question}", system="Be kind.", history="messages"))
    flow.edge("talk", END)
    runner = FlowRunner(flow)
    await runner.run({"question": "One"}, thread="t")
    result = await runner.run({"question": "Two"}, thread="t")
    assert [m["content"] for m in result.state.messages] == ["One", "Reply 2", "Two", "Reply 4"]


@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
async def test_tokens_arrive_from_any_depth(target):
    child = flow_of(LLM(ScriptedModel(lambda request: "a b"), "Go", into="answer"))
    worker = SubFlow(child, input=lambda item: {}, output=lambda s: None)
    events = await events_of(compile_flow(flow_of(Map(lambda s: [0, 1], worker)), target))
    for path in ("ask[0]/ask", "ask[1]/ask"):
        assert tokens(event for event in events if event.path == path) == ["a ", "b"]


async def test_a_script_that_runs_out_says_so():
    with pytest.raises(FlowError, match="no reply left for request 1"):
        await runner_of(LLM(ScriptedModel([]), "Go", into="answer")).run()


MODEL = ScriptedModel([])


@pytest.mark.parametrize(
    "node, words",
    [
        (LLM("gpt", "Go", into="answer"), "Name the provider"),
        (LLM(MODEL, "{questoin}", into="answer"), "Did you mean 'question'?"),
        (LLM(MODEL, 'Say {"a": 1}', into="answer"), "double any other brace"),
        (LLM(MODEL, "Say {", into="answer"), "double any other brace"),
        (LLM(MODEL, lambda: "", into="answer"), "function of (state)"),
        (LLM(MODEL, "Go", into="anser"), "Did you mean 'answer'?"),
        (LLM(MODEL, "Go"), "would go nowhere"),
        (LLM(MODEL, into="answer"), "nothing to ask"),
        (LLM(MODEL, history="tags"), "cannot hold messages"),
        (LLM(MODEL, "Go", into="answer", output=FlowRunner), "no JSON schema"),
        (LLM(MODEL, "Go", into="answer", output_retries=-1), "0 or more"),
        (Agent(MODEL, "Go", into="answer", max_turns=0), "1 or more"),
        (Agent(MODEL, "Go", into="answer", tools=said), "Give a list"),
        (Agent(MODEL, "Go", into="answer", tools=[said, said]), "Two tools are called 'said'"),
        (Agent(MODEL, "Go", into="answer", tools=[3]), "not a tool"),
    ],
)
def test_mistakes_show_before_a_run(node, words):
    with pytest.raises(FlowDefinitionError) as caught:
        flow_of(node).validate()
    [problem] = caught.value.problems
    assert words in str(problem)
