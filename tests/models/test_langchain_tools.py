"""A LangChain tool wherever a tool goes."""

import threading
from typing import Annotated

import pytest
from langchain_core import tools as langchain
from langchain_core.runnables import RunnableLambda
from langgraph.prebuilt import ToolRuntime
from pydantic import AfterValidator
from support.chat import flow_of, runner_of

from flowc import (
    Agent,
    Approve,
    Call,
    Executor,
    FlowDefinitionError,
    FlowError,
    Map,
    ResumeError,
    ScriptedModel,
    ToolRequest,
    compile_flow,
    tool,
)


@langchain.tool
def search(
    question: Annotated[str, AfterValidator(lambda text: text + "!")], limit: int = 2
) -> str:
    """Searches the catalogue."""
    return question * limit


@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
async def test_in_a_call_node(target):
    result = await compile_flow(flow_of(Call(search, into="answer")), target).run({})
    assert (result.state.answer, result.ledger[0].tool) == ("Why?!Why?!", "search")


async def test_in_a_map_an_executor_and_a_node():
    each = Map(lambda state: ["a", "b"], search, into="tags")
    assert (await runner_of(each).run()).state.tags == {"a!a!", "b!b!"}
    assert await Executor([search]).run("search", question="a", limit="1") == "a!"

    async def node(state, ctx):
        return {"answer": await ctx.call(search, question="c")}

    assert (await runner_of(node).run()).state.answer == "c!c!"


async def test_an_agent_is_shown_what_langchain_shows():
    @langchain.tool
    async def count(items: list[int]) -> int:
        """Counts."""
        return len(items)

    plain = langchain.Tool("shout", str.upper, "Shouts.")
    calls = [ToolRequest("count", {"items": [1, 2]}), ToolRequest("shout", {"__arg1": "hi"})]
    model = ScriptedModel([calls, "Done"])
    await runner_of(Agent(model, "Go", tools=[search, count, plain], into="answer")).run()
    request = model.requests[1]
    assert request.tools[0]["description"] == "Searches the catalogue."
    assert request.tools[0]["parameters"]["properties"]["limit"] == {
        "default": 2,
        "type": "integer",
    }
    assert [message["content"] for message in request.messages[2:]] == ["2", "HI"]


async def test_an_approval_shows_its_defaults_and_checks_edits():
    runner = runner_of(Call(tool(search, confirm=True), into="answer"))
    (request,) = (await runner.run(run_id="r")).pending
    assert request.payload == {"question": "Why?", "limit": 2}
    with pytest.raises(ResumeError, match="valid integer"):
        await runner.resume("r", {request.id: Approve(edit={"limit": "many"})})
    result = await runner.resume("r", {request.id: Approve(edit={"limit": 1})})
    assert result.state.answer == "Why?!"


async def test_a_sync_one_that_outlives_its_timeout_is_not_repeated():
    calls, go = [], threading.Event()

    class Pay(langchain.BaseTool):
        name: str = "pay"
        description: str = "Pays."

        def _run(self, question: str) -> str:
            calls.append(go.wait(60))
            return "paid"

    paying = tool(Pay(), timeout=0.5)
    runner = runner_of(Call(paying, into="answer"))
    with pytest.raises(FlowError, match="did not finish"):
        await runner.run(run_id="r")
    paying.timeout = None
    go.set()
    assert ((await runner.resume("r")).state.answer, calls) == ("paid", [True])


def test_what_cannot_be_a_tool_is_named():
    @langchain.tool
    def who(runtime: ToolRuntime) -> str:
        """Says who is asking."""

    for given, words in [(who, "'runtime' injected"), (RunnableLambda(id), "as_tool")]:
        with pytest.raises(FlowDefinitionError, match=words):
            flow_of(Call(given)).validate()
