"""What a model is told, and how what it writes is read."""

from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from support.chat import Verdict, runner_of

from flowc import (
    LLM,
    Agent,
    Approve,
    Call,
    FlowError,
    ScriptedModel,
    Tool,
    ToolRequest,
    generate,
    tool,
)

RIGHT, DRAFT = '{"ok": true, "score": 3}', '{"ok": false, "score": 0}'
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


async def told(*tools, call=None):
    """The model's last request, after it has made the call."""
    model = ScriptedModel([*filter(None, [call]), "Done"])
    await runner_of(Agent(model, "Go", tools=tools, into="answer")).run()
    return model.requests[-1]


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Perhaps ```json\n{DRAFT}\n``` but no.</think>\n{RIGHT}",
        f"Perhaps {DRAFT}.\n</think>\n{RIGHT}",
        f"As [1] says, {{this}} is fine:\n{RIGHT}\nI hope that helps.",
        f"Here:\n```json\n{RIGHT}\n```\nAgain: {RIGHT}",
    ],
)
async def test_the_answer_is_found_after_reasoning_or_prose(text):
    result = await runner_of(LLM(ScriptedModel([text]), "Judge", into="verdict")).run()
    assert result.state.verdict == Verdict(ok=True, score=3)


@pytest.mark.parametrize(
    "text",
    [f"<think>{DRAFT}", f"<think>{DRAFT}</think>", f"{DRAFT} or {RIGHT}", f'{{"draft": {DRAFT}, '],
)
async def test_a_draft_is_never_taken_for_the_answer(text):
    result = await runner_of(LLM(ScriptedModel([text, RIGHT]), "Judge", into="verdict")).run()
    assert (result.state.verdict.score, len(result.ledger)) == (3, 2)


async def test_a_text_answer_is_without_its_reasoning():
    model = ScriptedModel(["<think>Hm.</think>\n\nClose it with </think>."])
    result = await runner_of(LLM(model, "How?", into="answer")).run()
    assert result.state.answer == "Close it with </think>."


def find(code: Annotated[str, "Six capitals"], shop: str, limit: int = 3, key=SecretStr("k")):  # noqa: B008
    """Finds a booking."""


class Finder:
    """Holds a connection."""

    def __call__(self, code: str):
        """Finds a booking."""


async def test_a_tool_is_shown_with_its_words_and_defaults():
    first, second = (await told(partial(find, shop="A"), Finder())).tools
    assert first["description"] == second["description"] == "Finds a booking."
    code, limit, key = first["parameters"]["properties"].values()
    assert (code["description"], limit["default"], "default" in key) == ("Six capitals", 3, False)


class Box(BaseModel):
    size: int


async def test_a_list_or_an_object_may_come_as_json_text():
    def pack(items: list[int] | None, box: Box, label: str | list[int]):
        return [items, box.size, label]

    call = ToolRequest("pack", {"items": "[1]", "box": '{"size": 2}', "label": "[3]"})
    assert (await told(pack, call=call)).messages[-1]["content"] == '[[1], 2, "[3]"]'


async def test_names_that_are_alike_once_cleaned_stay_apart():
    tools = [Tool(lambda name=name: name, name=name) for name in ("files.read", "files_read")]
    first, second = (shown["name"] for shown in (await told(*tools)).tools)
    for name, reached in [(first, "files.read"), (second, "files_read")]:
        assert (await told(*tools, call=ToolRequest(name))).messages[-1]["content"] == reached


@pytest.mark.parametrize(
    "block",
    [
        PICTURE,
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
    ],
    ids=["own", "mcp", "langchain"],
)
async def test_a_tool_shows_the_model_a_picture(block):
    words = {"type": "text", "text": "Load"}
    request = await told(Tool(lambda: [words, block], name="chart"), call=ToolRequest("chart"))
    assert request.messages[-1]["content"] == [words, PICTURE]


async def test_data_about_pictures_stays_text():
    search = Tool(lambda: [{"type": "image", "url": "a.png"}], name="search")
    request = await told(search, call=ToolRequest("search"))
    assert request.messages[-1]["content"] == '[{"type": "image", "url": "a.png"}]'


async def test_a_subclass_of_str_is_a_result_like_any_text():
    class Markup(str):
        pass

    async def node(state, ctx):
        (text,) = await ctx.call(Tool(lambda: [Markup("b")], name="mark"))
        return {"answer": type(text).__name__}

    assert (await runner_of(node).run()).state.answer == "str"
    node = Call(Tool(lambda: Markup("b"), name="mark"), into="answer")
    assert (await runner_of(node).run()).state.answer == "b"


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


async def test_trimming_chooses_what_is_sent_and_the_history_stays_whole():
    model = ScriptedModel([ToolRequest("look"), ToolRequest("look"), "Done"])
    look = Tool(lambda: "seen", name="look")
    agent = Agent(
        model, system="Be brief.", history="messages", tools=[look], trim=lambda m: m[-3:]
    )
    result = await runner_of(agent).run({"messages": said("a", "b", "c", "d")})
    sent = [[message["role"][0] for message in request.messages] for request in model.requests]
    # The last three began with a result, whose call was cut away.
    assert sent == [[*"suuu"], [*"suat"], [*"sat"]]
    assert len(result.state.messages) == 9


async def test_a_summary_is_made_once_though_the_run_pauses():
    writer = ScriptedModel(lambda request: f"{len(request.messages)} before", name="writer")
    model = ScriptedModel([ToolRequest("pay"), "Done"])

    async def summarised(messages, ctx):
        return [await generate(ctx, writer, messages[:2]), *messages[2:]]

    pay = tool(lambda: "paid", name="pay", confirm=True)
    runner = runner_of(Agent(model, history="messages", tools=[pay], trim=summarised))
    (request,) = (await runner.run({"messages": said("a", "b", "c")}, run_id="r")).pending
    assert (await runner.resume("r", {request.id: Approve()})).status == "done"
    assert [request.messages[:2] for request in model.requests] == [said("2 before", "c")] * 2
    assert len(writer.requests) == 2  # one for each turn


async def test_trimming_everything_away_is_an_error():
    with pytest.raises(FlowError, match="trim= left no message"):
        await runner_of(LLM(ScriptedModel([]), "Go", into="answer", trim=lambda m: [])).run()
